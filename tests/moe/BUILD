cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        "//api:engine",
        "//engine/kernel",
        "//engine/op",
        "//moe:kernels",
        "//rules:kernels",
        "//rules/paddle:kernels",
        "@deps//:abseil",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "npu_device_test",
    srcs = ["npu_device_test.cc"],
    deps = [
        "//tests/sim:support",
        "@deps//:catch2",
    ],
)
