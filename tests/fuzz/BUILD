cc_library(
    name = "targets",
    testonly = True,
    srcs = [
        "hostile_call.cc",
        "targets.cc",
    ],
    hdrs = [
        "hostile_call.h",
        "targets.h",
    ],
    deps = [
        "//api:c",
        "//api:json",
        "//cli:one_line",
        "//engine/json",
        "//engine/rulefile",
        "//engine/wire",
        "@deps//:abseil",
    ],
)

# `./dev fuzz` builds it, and supplies libFuzzer.
cc_binary(
    name = "fuzzer",
    testonly = True,
    srcs = ["main.cc"],
    linkopts = ["-Wl,--wrap=__sanitizer_cov_trace_pc"],
    tags = ["manual"],
    deps = [":targets"],
)

cc_test(
    name = "replay_test",
    srcs = ["replay_test.cc"],
    data = ["//testdata:fuzz"],
    deps = [
        ":targets",
        "@deps//:catch2",
    ],
)
