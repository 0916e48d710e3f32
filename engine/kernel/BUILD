cc_library(
    name = "kernel",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "@deps//:abseil",
    ],
)
