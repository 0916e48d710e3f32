cc_library(
    name = "rulefile",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/json",
        "//engine/op",
        "//engine/solve",
        "//engine/wire",
        "@deps//:abseil",
    ],
)
