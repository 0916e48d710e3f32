cc_library(
    name = "base",
    srcs = [
        "errors.cc",
        "text.cc",
    ],
    hdrs = [
        "errors.h",
        "limits.h",
        "status.h",
        "text.h",
    ],
    visibility = ["//tools/bazel:above_engine/base"],
    deps = ["@deps//:abseil"],
)
