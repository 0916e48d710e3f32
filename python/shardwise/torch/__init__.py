"""shardwise in PyTorch. docs/pytorch.md is the manual, and docs/checking.md that of `check`."""

# First, so that an untested PyTorch is refused before anything else can fail on it.
from shardwise.torch import _hooks, moe  # noqa: F401
from shardwise.torch._apply import apply
from shardwise.torch._export import export
from shardwise.torch._plugin import decisions, install, uninstall
from shardwise.torch.check_rule import check, replay

__all__ = ["apply", "check", "decisions", "export", "install", "moe", "replay", "uninstall"]
