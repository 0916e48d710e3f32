workspace(name = "shardwise")

load("//tools/bazel:workspace.bzl", "shardwise_workspace")

shardwise_workspace()
