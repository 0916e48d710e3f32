cc_test(
    name = "engine_test",
    srcs = [
        "layout_test.cc",
        "op_test.cc",
    ],
    deps = [
        "//engine/solve",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "cache_test",
    srcs = ["cache_test.cc"],
    tags = ["threads"],
    deps = [
        "//api:engine",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "allocation_test",
    srcs = ["allocation_test.cc"],
    deps = [
        "//api:engine",
        "@deps//:catch2",
    ],
)
