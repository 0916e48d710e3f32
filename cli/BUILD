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
        ],
    ),
    visibility = ["//testdata:__pkg__"],
    deps = [
        ":command_line",
        "//api:answers",
        "//api:engine",
        "//api:plans",
        "//api:proofs",
        "//api:prover",
        "//api:service",
        "//api:version",
        "//engine/json",
        "@deps//:abseil",
    ],
)

cc_binary(
    name = "shardwise",
    visibility = ["//visibility:public"],
    deps = [
        ":program",
        "@deps//:own_runtime",
    ],
)
