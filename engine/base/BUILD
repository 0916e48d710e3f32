cc_library(
    name = "base",
    srcs = [
        "status.cc",
        "text.cc",
    ],
    hdrs = [
        "limits.h",
        "status.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@deps//:abseil"],
)
