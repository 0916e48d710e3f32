# Runs `shardwise test testdata`. A new case needs only a line in a file here.
cc_test(
    name = "cases_test",
    size = "large",
    args = [
        "test",
        "testdata",
    ],
    data = glob(["**/*.jsonl"]),
    deps = ["//cli:program"],
)
