cc_library(
    name = "solve",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/solve"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "@deps//:abseil",
    ],
)
