cc_test(
    name = "plan_test",
    srcs = ["plan_test.cc"],
    tags = ["threads"],
    deps = [
        "//api:engine",
        "//api:prover",
        "//engine/json",
        "//engine/plan",
        "//engine/plan:simulate",
        "//engine/wire",
        "@deps//:catch2",
    ],
)
