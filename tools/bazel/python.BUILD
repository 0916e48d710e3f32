cc_library(
    name = "nanobind",
    srcs = ["@deps//:nanobind/src/nb_combined.cpp"],
    hdrs = glob(["include/**/*.h"]),
    copts = [
        "-fno-strict-aliasing",
        "-w",
    ],
    includes = ["include"],
    visibility = ["//visibility:public"],
    deps = ["@deps//:nanobind_headers"],
)
