cc_library(
    name = "wire",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/bazel:above_engine/wire"],
    deps = [
        "//engine/base",
        "//engine/description",
        "//engine/interop",
        "//engine/json",
        "//engine/layout",
        "//engine/op",
        "//engine/optimise",
        "//engine/plan",
        "//engine/reshard",
        "//engine/solve",
        "@deps//:abseil",
    ],
)
