# Plans whole graphs. The simulation is a target of its own, so that an embedder links no kernels.

package(default_visibility = ["//tools/bazel:above_engine/plan"])

cc_library(
    name = "plan",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "input_domains.cc",
            "simulate.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "input_domains.h",
            "simulate.h",
        ],
    ),
    deps = [
        "//engine/base",
        "//engine/layout",
        "//engine/op",
        "//engine/optimise",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "simulate",
    srcs = [
        "input_domains.cc",
        "input_domains.h",
        "simulate.cc",
    ],
    hdrs = ["simulate.h"],
    deps = [
        ":plan",
        "//engine/base",
        "//engine/sim",
        "@deps//:abseil",
    ],
)
