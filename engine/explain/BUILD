cc_library(
    name = "explain",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/explain"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)
