# The examples of a release, built as a user's workspace would build them: from another repository,
# with the dependencies that they had then.

package(default_visibility = ["@shardwise//tests/released:__pkg__"])

cc_library(
    name = "or_exit",
    hdrs = ["examples/or_exit.h"],
    deps = ["@deps//:abseil"],
)

FRONT = [
    ":or_exit",
    "@shardwise//api:engine",
    "@shardwise//api:prover",
]

SIMULATION = [
    "@shardwise//engine/layout",
    "@shardwise//engine/sim",
]

cc_test(
    name = "moe_layer",
    srcs = ["examples/moe_layer.cc"],
    deps = FRONT + SIMULATION,
)

cc_test(
    name = "train_mlp",
    srcs = glob(["examples/eager/*"]),
    deps = FRONT + SIMULATION,
)

cc_test(
    name = "custom_op",
    srcs = ["examples/custom_op.cc"],
    deps = FRONT,
)

cc_test(
    name = "custom_rule",
    srcs = ["examples/custom_rule.cc"],
    deps = FRONT + [
        "@shardwise//engine/base",
        "@shardwise//engine/op",
    ],
)

cc_test(
    name = "convert_layout",
    srcs = ["examples/convert_layout.cc"],
    deps = [
        "@shardwise//engine/interop",
        "@shardwise//engine/reshard",
    ],
)

# With the header of then and the library of today, as a program that is not compiled again.
cc_library(
    name = "abi",
    srcs = ["@shardwise//api:libshardwise.so.1"],
    hdrs = ["include/shardwise.h"],
    strip_include_prefix = "include",
)

cc_test(
    name = "c_client",
    srcs = ["examples/c_client.c"],
    copts = [
        "-std=c99",
        "-pedantic",
    ],
    deps = [":abi"],
)

test_suite(name = "examples")
