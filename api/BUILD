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

cc_library(
    name = "prover",
    srcs = ["prover.cc"],
    hdrs = ["prover.h"],
    deps = [
        ":engine",
        "//engine/sim",
        "//moe:kernels",
        "//rules:kernels",
        "@deps//:abseil",
    ],
)
