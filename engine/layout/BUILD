cc_library(
    name = "layout",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/layout"],
    deps = [
        "//engine/base",
        "@deps//:abseil",
    ],
)
