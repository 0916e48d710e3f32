cc_test(
    name = "interop_test",
    srcs = ["interop_test.cc"],
    deps = [
        "//engine/interop",
        "//engine/sim",
        "@deps//:catch2",
    ],
)
