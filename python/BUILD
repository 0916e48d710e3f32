cc_binary(
    name = "shardwise/_native.so",
    srcs = [
        "convert.cc",
        "convert.h",
        "native.cc",
    ],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--version-script=$(location native.lds)"],
    linkshared = True,
    deps = [
        "native.lds",
        "//api:service",
        "//api:version",
        "//engine/kernel",
        "//engine/op",
        "//engine/wire",
        "@deps//:nanobind",
        "@deps//:own_runtime",
    ],
)
