cc_library(
    name = "kernel",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/kernel"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "@deps//:abseil",
    ],
)
