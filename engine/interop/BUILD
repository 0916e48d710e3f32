cc_library(
    name = "interop",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "@deps//:abseil",
    ],
)
