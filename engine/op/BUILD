cc_library(
    name = "op",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "@deps//:abseil",
    ],
)
