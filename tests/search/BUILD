cc_library(
    name = "brute_force",
    testonly = True,
    srcs = ["brute_force.cc"],
    hdrs = ["brute_force.h"],
    deps = ["//engine/reshard"],
)

cc_test(
    name = "reshard_test",
    size = "large",
    srcs = ["reshard_test.cc"],
    deps = [
        ":brute_force",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "solve_test",
    size = "large",
    srcs = ["solve_test.cc"],
    deps = [
        ":brute_force",
        "//api:engine",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "transfer_test",
    srcs = ["transfer_test.cc"],
    deps = [
        "//engine/sim",
        "//engine/transfer",
        "//engine/transfer:simulate",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "exchange_test",
    srcs = ["exchange_test.cc"],
    deps = [
        "//engine/layout",
        "//engine/sim",
        "//tests/sim:support",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "shortcuts_test",
    srcs = ["shortcuts_test.cc"],
    deps = [
        ":brute_force",
        "//engine/plan",
        "@deps//:catch2",
    ],
)
