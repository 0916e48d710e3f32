cc_test(
    name = "language_test",
    srcs = ["language_test.cc"],
    data = ["every_word.json"],
    deps = [
        "//api:c",
        "//api:engine",
        "//engine/rulefile",
        "//tests/sim:support",
        "@deps//:catch2",
    ],
)
