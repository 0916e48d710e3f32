cc_library(
    name = "rulefile",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/rulefile"],
    deps = [
        "//engine/json",
        "//engine/op",
        "//engine/solve",
        "//engine/wire",
        "@deps//:abseil",
    ],
)
