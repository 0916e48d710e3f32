cc_binary(
    name = "torch_probe",
    testonly = True,
    srcs = ["torch_probe.cc"],
    deps = [
        "//api:engine",
        "//api:prover",
        "//engine/json",
        "//engine/op",
        "//engine/sim",
        "@deps//:abseil",
    ],
)
