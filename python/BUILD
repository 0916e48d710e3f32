load("//tools/bazel:conda.bzl", "OLDER_PYTHONS")

STABLE = "shardwise/_native.so"

# Each module, and the nanobind that it is built with. They share the engine's objects.
MODULES = {STABLE: "@deps//:nanobind"} | {
    "shardwise/_native.cpython-%s-x86_64-linux-gnu.so" % version.replace(".", ""): "@python_%s//:nanobind" % version
    for version in OLDER_PYTHONS
}

[
    cc_binary(
        name = module,
        srcs = [
            "convert.cc",
            "convert.h",
            "native.cc",
            "plain.cc",
            "plain.h",
            "reference.cc",
            "reference.h",
        ],
        copts = ["-fvisibility=hidden"],
        linkopts = ["-Wl,--version-script=$(location native.lds)"],
        linkshared = True,
        tags = [] if module == STABLE else ["manual"],
        deps = [
            nanobind,
            "native.lds",
            "//api:service",
            "//api:version",
            "//engine/json",
            "//engine/kernel",
            "//engine/layout",
            "//engine/op",
            "//engine/sim",
            "//engine/wire",
            "@deps//:own_runtime",
        ],
    )
    for module, nanobind in MODULES.items()
]

filegroup(
    name = "modules",
    srcs = MODULES.keys(),
    tags = ["manual"],
)
