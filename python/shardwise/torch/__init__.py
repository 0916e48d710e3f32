"""shardwise in PyTorch. The manuals are docs/pytorch.md, checking.md and back-ends.md."""

# First, so that an untested PyTorch is refused before anything else can fail on it.
from shardwise.torch import _hooks, moe  # noqa: F401
from shardwise.torch._apply import apply
from shardwise.torch._audit import audit, audit_cases
from shardwise.torch._emit import emit
from shardwise.torch._export import export
from shardwise.torch._plugin import decisions, install, uninstall
from shardwise.torch._traffic import collectives
from shardwise.torch._transfer import transfer
from shardwise.torch.check_rule import check, replay

__all__ = [
    "apply",
    "audit",
    "audit_cases",
    "check",
    "collectives",
    "decisions",
    "emit",
    "export",
    "install",
    "moe",
    "replay",
    "transfer",
    "uninstall",
]
