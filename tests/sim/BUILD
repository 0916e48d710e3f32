cc_library(
    name = "support",
    testonly = True,
    srcs = ["support.cc"],
    hdrs = ["support.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//api:prover",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "sim_test",
    size = "large",
    srcs = [
        "executor_test.cc",
        "large_calls_test.cc",
        "mesh_test.cc",
        "prover_test.cc",
    ],
    deps = [
        ":support",
        "//api:prover",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "registry_test",
    srcs = ["registry_test.cc"],
    tags = ["threads"],
    deps = [
        ":support",
        "//api:prover",
        "@deps//:catch2",
    ],
)
