cc_test(
    name = "json_test",
    srcs = ["json_test.cc"],
    deps = [
        "//engine/json",
        "@deps//:catch2",
    ],
)
