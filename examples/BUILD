cc_test(
    name = "moe_layer",
    srcs = ["moe_layer.cc"],
    deps = [
        "//api:engine",
        "//api:prover",
        "//engine/layout",
        "//engine/sim",
    ],
)
