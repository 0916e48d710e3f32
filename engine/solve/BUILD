cc_library(
    name = "solve",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "@deps//:abseil",
    ],
)
