# What was released keeps working. 0.1.0/ holds that release's files, and is never edited;
# tests/python/test_released.py runs those that need no compiler.

test_suite(
    name = "examples",
    tests = ["@released_0_1_0//:examples"],
)

cc_test(
    name = "headers_test",
    srcs = ["headers_test.cc"],
    deps = [
        "//api:engine",
        "//api:prover",
        "//api:version",
        "//engine/interop",
    ],
)
