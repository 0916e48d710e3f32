load("//tools/package:archive.bzl", "cc_archive")

cc_test(
    name = "api_test",
    srcs = ["api_test.cc"],
    deps = [
        "//api:engine",
        "//api:shared",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "questions_test",
    srcs = ["questions_test.cc"],
    deps = [
        "//api:layouts",
        "//api:questions",
        "//api:rules",
        "//api:validation",
        "@deps//:catch2",
    ],
)

sh_test(
    name = "symbols_test",
    srcs = ["symbols_test.sh"],
    args = [
        "$(NM)",
        "$(rootpath //api:shardwise.h)",
        "$(rootpath //api:libshardwise.so.1)",
        "$(rootpath //tools/package:shardwise_engine)",
        "$(rootpath //tools/package:shardwise_prover)",
        "$(rootpath :json)",
    ],
    data = [
        ":json",
        "//api:libshardwise.so.1",
        "//api:shardwise.h",
        "//tools/package:shardwise_engine",
        "//tools/package:shardwise_prover",
    ],
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
)

cc_archive(
    name = "json",
    deps = ["//engine/json"],
)

cc_test(
    name = "startup_test",
    srcs = ["startup_test.cc"],
    tags = ["threads"],
    deps = [
        "//api:engine",
        "@deps//:catch2",
    ],
)
