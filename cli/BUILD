# Apart from the rest, so that CLI11 is seldom compiled.
cc_library(
    name = "command_line",
    srcs = ["command_line.cc"],
    hdrs = [
        "command.h",
        "command_line.h",
    ],
    # It runs once, on a few words, and optimising it takes longer than all the commands.
    copts = ["-O1"],
    deps = [
        "//engine/base",
        "@deps//:abseil",
        "@deps//:cli11",
    ],
)

# Apart from the program, so that it can be fuzzed.
cc_library(
    name = "one_line",
    srcs = [
        "one_line.cc",
        "operand.cc",
    ],
    hdrs = [
        "flags.h",
        "one_line.h",
        "operand.h",
    ],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = [
        ":command_line",
        "//engine/interop",
        "//engine/json",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

# It has main(), for the tests that are the program with some arguments.
cc_library(
    name = "program",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "command.h",
            "command_line.*",
            "flags.*",
            "one_line.*",
            "operand.*",
        ],
    ),
    visibility = ["//testdata:__pkg__"],
    deps = [
        ":command_line",
        ":one_line",
        "//api:json",
        "//api:options",
        "//api:questions",
        "//api:service",
        "//api:validation",
        "//api:version",
        "//engine/json",
        "//engine/optimise",
        "//engine/plan",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

cc_binary(
    name = "shardwise",
    visibility = ["//tools/bazel:above_cli"],
    deps = [
        ":program",
        "@deps//:own_runtime",
    ],
)
