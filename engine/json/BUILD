cc_library(
    name = "json",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "//engine/interop",
        "//engine/layout",
        "//engine/op",
        "//engine/optimise",
        "//engine/plan",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
        "@deps//:json",
        "@deps//:zlib",
    ],
)
