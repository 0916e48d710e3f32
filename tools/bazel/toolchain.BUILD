load(":toolchain.bzl", "gcc_config")

gcc_config(name = "config")

filegroup(name = "no_files")

# The script holds the name of the environment's folder, which is named after its pinned packages, so
# the compiler's own files need not be inputs.
filegroup(
    name = "driver",
    srcs = [
        "cc.sh",
        "precompiled.h",
    ],
)

cc_toolchain(
    name = "gcc",
    all_files = ":driver",
    compiler_files = ":driver",
    dwp_files = ":no_files",
    linker_files = ":driver",
    objcopy_files = ":no_files",
    strip_files = ":no_files",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
