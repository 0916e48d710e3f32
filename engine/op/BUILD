cc_library(
    name = "op",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/op"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "@deps//:abseil",
    ],
)
