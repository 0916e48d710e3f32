cc_library(
    name = "wire",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/interop",
        "//engine/json",
        "//engine/layout",
        "//engine/op",
        "//engine/optimise",
        "//engine/plan",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)
