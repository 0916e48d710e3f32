# Kernels stand beside their rules, in files named *kernels, so an embedder links none.

cc_library(
    name = "moe",
    srcs = glob(
        ["*.cc"],
        exclude = ["*kernels.cc"],
    ) + ["tokens.h"],
    hdrs = ["ops.h"],
    visibility = ["//tools/bazel:above_moe"],
    deps = [
        "//engine/op",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(["*kernels.cc"]),
    hdrs = ["kernels.h"],
    visibility = ["//tools/bazel:above_moe"],
    deps = [
        "//engine/kernel",
        "@deps//:abseil",
    ],
)
