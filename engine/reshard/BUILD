cc_library(
    name = "reshard",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/layout",
        "@deps//:abseil",
    ],
)
