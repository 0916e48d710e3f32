cc_library(
    name = "sim",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//tools/bazel:above_engine/sim"],
    deps = [
        "//engine/base",
        "//engine/kernel",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)
