load(":toolchain.bzl", "gcc_config")

gcc_config(name = "config")

filegroup(name = "no_files")

# The environment's folder is named after its pinned packages and is part of every command line, so
# the compiler's files need not be inputs.
cc_toolchain(
    name = "gcc",
    all_files = ":no_files",
    compiler_files = ":no_files",
    dwp_files = ":no_files",
    linker_files = ":no_files",
    objcopy_files = ":no_files",
    strip_files = ":no_files",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
