package(default_visibility = ["//visibility:public"])

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        "//engine/op",
        "//engine/solve",
        "//moe",
        "//rules",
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
        "//moe:kernels",
        "//rules:kernels",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "answers",
    srcs = ["answers.cc"],
    hdrs = ["answers.h"],
    deps = [
        ":engine",
        "//engine/json",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "explanations",
    srcs = ["explanations.cc"],
    hdrs = ["explanations.h"],
    deps = [
        ":answers",
        "//engine/explain",
        "//engine/json",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "plans",
    srcs = ["plans.cc"],
    hdrs = ["plans.h"],
    deps = [
        ":answers",
        "//engine/json",
        "//engine/optimise",
        "//engine/plan",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "proofs",
    srcs = ["proofs.cc"],
    hdrs = ["proofs.h"],
    deps = [
        ":answers",
        ":plans",
        ":prover",
        "//engine/json",
        "//engine/plan:simulate",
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
    srcs = ["service.cc"],
    hdrs = ["service.h"],
    deps = [
        ":proofs",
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
