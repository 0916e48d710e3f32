workspace(name = "shardwise")

load("//tools/bazel:workspace.bzl", "shardwise_workspace")

shardwise_workspace()

# A repository of its own, so that its includes find its own files and it sees what users see.
new_local_repository(
    name = "released_0_1_0",
    build_file = "//tests/released:release.BUILD",
    path = "tests/released/0.1.0",
)
