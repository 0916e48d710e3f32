# Runs `shardwise test testdata`. A new case needs only a line in a file here.
cc_test(
    name = "cases_test",
    size = "large",
    args = [
        "test",
        "testdata",
    ],
    # tests/python/test_proofs.py runs the claims, which are too large for the sanitizers.
    data = glob(
        ["**/*.jsonl"],
        exclude = ["claims.jsonl"],
    ),
    deps = ["//cli:program"],
)

# Hostile inputs to keep, in a folder for each target.
filegroup(
    name = "fuzz",
    srcs = glob(["fuzz/**"]),
    visibility = ["//tests/fuzz:__pkg__"],
)
