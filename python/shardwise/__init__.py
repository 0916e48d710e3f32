"""Sharding rules for SPMD programs: solve them, prove them and discover them.

The functions are the methods of one shared `Engine`. docs/python.md is the manual.
"""

from shardwise._answers import Drawing, Explanation, Progress
from shardwise._call import Call, TensorSpec
from shardwise._collectives import Collectives, rewrite
from shardwise._engine import Engine
from shardwise._native import VERSION as __version__
from shardwise._native import Error
from shardwise._rewrite import LocalProgram
from shardwise._rule import Row, Strategies

__all__ = [
    "Call",
    "Collectives",
    "Drawing",
    "Engine",
    "Error",
    "Explanation",
    "LocalProgram",
    "Progress",
    "Row",
    "Strategies",
    "TensorSpec",
    "__version__",
    "clear_cache",
    "discover",
    "explain",
    "load_rules",
    "ops",
    "plan",
    "reshard",
    "rewrite",
    "rule",
    "show",
    "solve",
    "strategies",
    "validate",
    "validate_all",
]

_shared = Engine()

ops = _shared.ops
strategies = _shared.strategies
solve = _shared.solve
reshard = _shared.reshard
explain = _shared.explain
show = _shared.show
validate = _shared.validate
validate_all = _shared.validate_all
discover = _shared.discover
plan = _shared.plan
load_rules = _shared.load_rules
rule = _shared.rule
clear_cache = _shared.clear_cache
