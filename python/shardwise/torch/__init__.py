"""shardwise in PyTorch. docs/python.md is the manual."""

from shardwise.torch.check_rule import check

__all__ = ["check"]
