"""shardwise in PyTorch. docs/python.md is the manual."""
