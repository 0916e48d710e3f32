load(":prefix.bzl", "PREFIX")

package(default_visibility = ["//visibility:public"])

# What every library below shares.
cc_library(
    name = "environment",
    includes = ["include"],
    linkopts = [
        "-L%s/lib" % PREFIX,
        "-Wl,-rpath,%s/lib" % PREFIX,
    ],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "abseil",
    hdrs = glob(["include/absl/**"]),
    # Each shared object adds to start-up time, so a program keeps only those that it calls.
    linkopts = ["-Wl,--as-needed"] + ["-labsl_" + name for name in [
        "base",
        "city",
        "cord",
        "cord_internal",
        "cordz_functions",
        "cordz_info",
        "hash",
        "hashtablez_sampler",
        "int128",
        "kernel_timeout_internal",
        "raw_hash_set",
        "raw_logging_internal",
        "spinlock_wait",
        "status",
        "statusor",
        "str_format_internal",
        "strings",
        "strings_internal",
        "synchronization",
        "throw_delegate",
        "time",
    ]],
    deps = [":environment"],
)

config_setting(
    name = "optimised",
    values = {"compilation_mode": "opt"},
)

config_setting(
    name = "optimised_with_asan",
    define_values = {"sanitizer": "address"},
    values = {"compilation_mode": "opt"},
)

# A hidden copy of the C++ runtime, for what is shipped: the machine's libstdc++, or the one that a
# process has loaded already, may be older than our compiler. Sanitizers need the shared one.
cc_library(
    name = "own_runtime",
    linkopts = select({
        ":optimised": [
            "-l:libstdc++.a",
            "-Wl,--exclude-libs,libstdc++.a",
        ],
        ":optimised_with_asan": [],
        "//conditions:default": [],
    }),
)

cc_library(
    name = "json",
    hdrs = glob(["include/nlohmann/**"]),
    deps = [":environment"],
)

cc_library(
    name = "cli11",
    hdrs = glob(["include/CLI/**"]),
    deps = [":environment"],
)

# Supplies main().
cc_library(
    name = "catch2",
    hdrs = glob(["include/catch2/**"]),
    linkopts = [
        "-lCatch2Main",
        "-lCatch2",
    ],
    deps = [":environment"],
)

cc_library(
    name = "benchmark",
    hdrs = glob(["include/benchmark/**"]),
    linkopts = ["-lbenchmark"],
    deps = [":environment"],
)

cc_library(
    name = "zlib",
    hdrs = glob(["include/z*.h"]),
    linkopts = ["-lz"],
    deps = [":environment"],
)

cc_library(
    name = "python",
    hdrs = glob(["python/**/*.h"]),
    includes = ["python"],
)

# For any Python. python.BUILD builds the source against an older one.
cc_library(
    name = "nanobind_headers",
    hdrs = glob(["nanobind/include/**"]),
    includes = [
        "nanobind/ext/robin_map/include",
        "nanobind/include",
    ],
    textual_hdrs = glob([
        "nanobind/ext/robin_map/include/**",
        "nanobind/src/*",
    ]),
)

exports_files(["nanobind/src/nb_combined.cpp"])

cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = [
        "-fno-strict-aliasing",
        "-w",
    ],
    # The stable ABI of CPython 3.12 and later.
    defines = ["Py_LIMITED_API=0x030C0000"],
    deps = [
        ":nanobind_headers",
        ":python",
    ],
)
