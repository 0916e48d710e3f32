cc_library(
    name = "json",
    srcs = glob(
        ["*.cc"],
        exclude = ["unicode.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["unicode.h"],
    ),
    visibility = ["//tools/bazel:above_engine/json"],
    deps = [
        ":unicode",
        "//engine/base",
        "@deps//:abseil",
        "@deps//:json",
        "@deps//:zlib",
    ],
)

# Apart, so that text can be printed safely without linking a parser.
cc_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    visibility = ["//tools/bazel:above_engine/json"],
    deps = ["@deps//:abseil"],
)
