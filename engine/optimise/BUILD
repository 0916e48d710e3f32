# Minimises node and edge costs under a memory limit. It knows nothing of tensors.

cc_library(
    name = "optimise",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "optimiser.h",
            "problem.h",
        ],
    ),
    hdrs = [
        "optimiser.h",
        "problem.h",
    ],
    # At -O2, GCC leaves the loops over cost tables scalar.
    copts = ["-O3"],
    linkopts = ["-pthread"],
    visibility = ["//tools/bazel:above_engine/optimise"],
    deps = ["@deps//:abseil"],
)
