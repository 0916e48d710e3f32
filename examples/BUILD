cc_test(
    name = "moe_layer",
    srcs = ["moe_layer.cc"],
    deps = [
        ":or_exit",
        "//api:layouts",
        "//api:validation",
    ],
)

cc_library(
    name = "or_exit",
    hdrs = ["or_exit.h"],
    deps = ["@deps//:abseil"],
)

cc_test(
    name = "train_mlp",
    srcs = glob(["eager/*"]),
    deps = [
        ":or_exit",
        "//api:layouts",
        "//api:validation",
    ],
)

cc_test(
    name = "custom_op",
    srcs = ["custom_op.cc"],
    deps = [
        ":or_exit",
        "//api:layouts",
        "//api:rules",
        "//api:validation",
    ],
)

cc_test(
    name = "convert_layout",
    srcs = ["convert_layout.cc"],
    deps = [
        "//api:layouts",
    ],
)

cc_test(
    name = "plan_graph",
    srcs = ["plan_graph.cc"],
    deps = [
        ":or_exit",
        "//api:questions",
    ],
)

cc_test(
    name = "c_client",
    srcs = ["c_client.c"],
    copts = [
        "-std=c99",
        "-pedantic",
    ],
    deps = ["//api:shared"],
)
