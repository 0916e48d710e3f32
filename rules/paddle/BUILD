# A family's kernels stand beside its rules, in files named *kernels, so an embedder links none.

cc_library(
    name = "paddle",
    srcs = glob(
        ["*.cc"],
        exclude = ["*kernels.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["*kernels.h"],
    ),
    visibility = ["//tools/bazel:above_rules/paddle"],
    deps = [
        "//engine/op",
        "//rules",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(["*kernels.cc"]),
    hdrs = glob(["*kernels.h"]),
    visibility = ["//tools/bazel:above_rules/paddle"],
    deps = [
        ":paddle",
        "//engine/kernel",
        "//rules:kernels",
        "@deps//:abseil",
    ],
)
