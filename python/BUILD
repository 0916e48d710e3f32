cc_binary(
    name = "shardwise/_native.so",
    srcs = ["native.cc"],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--version-script=$(location native.lds)"],
    linkshared = True,
    deps = [
        "native.lds",
        "//api:service",
        "//api:version",
        "@deps//:nanobind",
        "@deps//:own_runtime",
    ],
)
