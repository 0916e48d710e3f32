cc_binary(
    name = "engine_bench",
    srcs = ["engine_bench.cc"],
    deps = [
        "//api:engine",
        "//engine/json",
        "//engine/wire",
        "@deps//:benchmark",
    ],
)

cc_binary(
    name = "mutation_calls",
    srcs = ["mutation_calls.cc"],
    deps = [
        "//api:engine",
        "//engine/base",
        "//engine/op",
        "//engine/sim",
        "//engine/wire",
        "@deps//:abseil",
    ],
)
