package(default_visibility = ["//tools/bazel:above_api"])

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        "//engine/op",
        "//engine/solve",
        "//moe",
        "//rules",
        "//rules/paddle",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "prover",
    srcs = ["prover.cc"],
    hdrs = ["prover.h"],
    deps = [
        ":engine",
        "//engine/sim",
        "//moe",
        "//moe:kernels",
        "//rules",
        "//rules:kernels",
        "//rules/paddle",
        "//rules/paddle:kernels",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "rules",
    hdrs = ["rules.h"],
    deps = [
        ":engine",
        "//engine/base",
        "//engine/op",
    ],
)

cc_library(
    name = "layouts",
    hdrs = ["layouts.h"],
    deps = [
        "//engine/base",
        "//engine/interop",
        "//engine/layout",
        "//engine/reshard",
    ],
)

cc_library(
    name = "questions",
    srcs = [
        "questions.cc",
        "settings.cc",
    ] + glob(["render/*.cc"]),
    hdrs = [
        "questions.h",
        "settings.h",
    ] + glob(["render/*.h"]),
    deps = [
        ":engine",
        "//engine/description",
        "//engine/explain",
        "//engine/interop",
        "//engine/json:unicode",
        "//engine/plan",
        "//engine/transfer",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "validation",
    srcs = ["validation.cc"],
    hdrs = ["validation.h"],
    deps = [
        ":prover",
        ":questions",
        "//engine/plan:simulate",
        "//engine/sim",
        "//engine/transfer:simulate",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "options",
    srcs = ["options.cc"],
    hdrs = ["options.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":questions",
        ":validation",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "json",
    srcs = glob(["json/*.cc"]),
    hdrs = glob(["json/*.h"]),
    visibility = ["//:__subpackages__"],
    deps = [
        ":options",
        ":questions",
        ":validation",
        "//engine/json",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)

cc_library(
    name = "service",
    srcs = [
        "commands.cc",
        "service.cc",
    ],
    hdrs = ["service.h"],
    deps = [
        ":json",
        "//engine/json",
        "//engine/rulefile",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "c",
    srcs = ["shardwise.cc"],
    hdrs = ["shardwise.h"],
    deps = [
        ":service",
        ":version",
    ],
    alwayslink = True,
)

# The number in its name is SHARDWISE_ABI_VERSION.
cc_binary(
    name = "libshardwise.so.1",
    linkopts = [
        "-Wl,-soname,libshardwise.so.1",
        "-Wl,--version-script=$(location shardwise.lds)",
    ],
    linkshared = True,
    deps = [
        "shardwise.lds",
        ":c",
        "@deps//:own_runtime",
    ],
)

# For a program that includes <shardwise.h> and links the shared library.
cc_library(
    name = "shared",
    srcs = ["libshardwise.so.1"],
    hdrs = ["shardwise.h"],
    strip_include_prefix = ".",
)
