# Plans whole graphs. The simulation is a target of its own, so that an embedder links no kernels.

package(default_visibility = ["//tools/bazel:above_engine/plan"])

cc_library(
    name = "plan",
    srcs = glob(
        ["*.cc"],
        exclude = ["simulate.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["simulate.h"],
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
    srcs = ["simulate.cc"],
    hdrs = ["simulate.h"],
    deps = [
        ":plan",
        "//engine/base",
        "//engine/sim",
        "@deps//:abseil",
    ],
)
