cc_library(
    name = "description",
    hdrs = ["description.h"],
    visibility = ["//tools/bazel:above_engine/description"],
    deps = [
        "//engine/op",
        "//engine/plan",
        "//engine/solve",
    ],
)
