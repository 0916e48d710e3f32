load(":archive.bzl", "cc_archive")

package(default_visibility = ["//tests/api:__pkg__"])

ENGINE = [
    "//api:layouts",
    "//api:questions",
]

cc_archive(
    name = "shardwise_engine",
    deps = ENGINE,
)

cc_archive(
    name = "shardwise_prover",
    without = ENGINE,
    deps = ["//api:validation"],
)
