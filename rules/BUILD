# A family's kernels stand beside its rules, in files named *_kernels, so an embedder links none.

KERNEL_SOURCES = ["**/*kernels.cc"]

KERNEL_HEADERS = ["**/*kernels.h"]

cc_library(
    name = "rules",
    srcs = glob(
        ["**/*.cc"],
        exclude = KERNEL_SOURCES,
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = KERNEL_HEADERS,
    ),
    visibility = ["//tools/bazel:above_rules"],
    deps = [
        "//engine/op",
        "@deps//:abseil",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(KERNEL_SOURCES),
    hdrs = glob(KERNEL_HEADERS),
    visibility = ["//tools/bazel:above_rules"],
    deps = [
        ":rules",
        "//engine/kernel",
        "@deps//:abseil",
    ],
)
