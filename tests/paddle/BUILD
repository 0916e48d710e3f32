cc_test(
    name = "paddle_test",
    srcs = [
        "gradients_test.cc",
        "meaning_test.cc",
    ],
    deps = [
        "//tests/sim:support",
        "@deps//:catch2",
    ],
)
