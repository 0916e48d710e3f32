# Bazel set-up: the toolchain, the libraries from conda-forge and the clang-tidy aspect.
