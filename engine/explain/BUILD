cc_library(
    name = "explain",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)
