cc_library(
    name = "problems",
    testonly = True,
    srcs = ["problems.cc"],
    hdrs = ["problems.h"],
    deps = ["//engine/optimise"],
)

cc_test(
    name = "optimiser_test",
    srcs = ["optimiser_test.cc"],
    deps = [
        ":problems",
        "//engine/optimise",
        "@deps//:catch2",
    ],
)

cc_test(
    name = "threads_test",
    srcs = ["threads_test.cc"],
    tags = ["threads"],
    deps = [
        ":problems",
        "//engine/optimise",
        "@deps//:catch2",
    ],
)
