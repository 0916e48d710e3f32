package(default_visibility = ["//tools/bazel:above_engine/transfer"])

cc_library(
    name = "transfer",
    srcs = [
        "crossing.cc",
        "program.cc",
        "transfer.cc",
    ],
    hdrs = [
        "crossing.h",
        "program.h",
        "transfer.h",
    ],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "simulate",
    srcs = ["simulate.cc"],
    hdrs = ["simulate.h"],
    deps = [
        ":transfer",
        "//engine/base",
        "//engine/layout",
        "//engine/sim",
        "@deps//:abseil",
    ],
)
