cc_library(
    name = "json",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//engine/base",
        "@deps//:abseil",
        "@deps//:json",
        "@deps//:zlib",
    ],
)
