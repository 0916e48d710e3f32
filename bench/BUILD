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
