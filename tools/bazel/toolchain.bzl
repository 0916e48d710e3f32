"""Describes the environment's compilers and mold to Bazel."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")
load("//:prefix.bzl", "PREFIX")

_TOOLS = ["ar", "cpp", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]

# Not the whole environment: Bazel works inside it, and would then ignore changes to our headers.
_SYSTEM_FOLDERS = ["bin", "include", "lib", "share/precompiled", "x86_64-conda-linux-gnu"]
_COMPILE = [ACTION_NAMES.c_compile, ACTION_NAMES.cpp_compile]
_LINK = [
    ACTION_NAMES.cpp_link_dynamic_library,
    ACTION_NAMES.cpp_link_executable,
    ACTION_NAMES.cpp_link_nodeps_dynamic_library,
]

def _flags(name, actions, flags, enabled = True):
    return feature(
        name = name,
        enabled = enabled,
        flag_sets = [flag_set(actions = actions, flag_groups = [flag_group(flags = flags)])],
    )

def _gcc_config_impl(ctx):
    tool_prefix = PREFIX + "/bin/x86_64-conda-linux-gnu-"
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "conda-gcc",
        compiler = "gcc",
        target_cpu = "k8",
        target_libc = "glibc",
        target_system_name = "linux",
        cxx_builtin_include_directories = [PREFIX + "/" + folder for folder in _SYSTEM_FOLDERS],
        tool_paths = [tool_path(name = "gcc", path = "cc.sh")] +
                     [tool_path(name = name, path = tool_prefix + name) for name in _TOOLS],
        features = [
            feature(name = "supports_pic", enabled = True),
            feature(name = "supports_start_end_lib", enabled = True),
            _flags("default_compile_flags", _COMPILE, [
                "-pipe",
                "-fno-semantic-interposition",
                "-ffunction-sections",
                "-fdata-sections",
            ]),
            _flags("cxx20", [ACTION_NAMES.cpp_compile], ["-std=c++20", "-fvisibility-inlines-hidden"]),
            _flags("opt", _COMPILE, ["-O2", "-DNDEBUG"], enabled = False),
            _flags("dbg", _COMPILE, ["-g"], enabled = False),
            _flags("default_link_flags", _LINK, [
                "-B%s/bin" % PREFIX,
                "-fuse-ld=mold",
                "-Wl,--gc-sections",
            ]),
            _flags("cxx_runtime", _LINK, ["-lstdc++", "-lm"]),
        ],
    )

gcc_config = rule(_gcc_config_impl, provides = [CcToolchainConfigInfo])
