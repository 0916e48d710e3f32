# Bazel set-up: the toolchain, the libraries from conda-forge and the clang-tidy aspect.

load(":clang_tidy.bzl", "precompiled_header")

precompiled_header(
    name = "tidy_headers",
    src = "precompiled.h",
    tags = ["manual"],
    visibility = ["//visibility:public"],
)
