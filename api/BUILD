package(default_visibility = ["//visibility:public"])

cc_library(
    name = "engine",
    srcs = ["engine.cc"],
    hdrs = ["engine.h"],
    deps = [
        "//engine/op",
        "//engine/solve",
        "//moe",
        "//rules",
        "@deps//:abseil",
    ],
)
