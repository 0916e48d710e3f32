cc_library(
    name = "reshard",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/reshard"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "@deps//:abseil",
    ],
)
