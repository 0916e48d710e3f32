load(":clang_tidy.bzl", "precompiled_header")
load(":layers.bzl", "layer_groups")
# Bazel set-up: the toolchain, the libraries from conda-forge and the clang-tidy aspect.

precompiled_header(
    name = "tidy_headers",
    src = "precompiled.h",
    tags = ["manual"],
    visibility = ["//visibility:public"],
)

layer_groups(name = "above")
