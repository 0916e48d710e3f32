cc_library(
    name = "base",
    srcs = [
        "errors.cc",
        "text.cc",
    ],
    hdrs = [
        "errors.h",
        "limits.h",
        "status.h",
        "text.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["@deps//:abseil"],
)
