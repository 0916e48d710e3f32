"""Sharding rules for SPMD programs: solve them, prove them and discover them.

The functions are the methods of one shared `Engine`. docs/python.md is the manual.
"""

from shardwise._call import Call, TensorSpec
from shardwise._engine import Engine
from shardwise._native import VERSION as __version__
from shardwise._native import Error
from shardwise._rule import Row, Strategies

__all__ = [
    "Call",
    "Engine",
    "Error",
    "Row",
    "Strategies",
    "TensorSpec",
    "__version__",
    "discover",
    "load_rules",
    "ops",
    "plan",
    "reshard",
    "rule",
    "solve",
    "strategies",
    "validate",
]

_shared = Engine()

ops = _shared.ops
strategies = _shared.strategies
solve = _shared.solve
reshard = _shared.reshard
validate = _shared.validate
discover = _shared.discover
plan = _shared.plan
load_rules = _shared.load_rules
rule = _shared.rule
