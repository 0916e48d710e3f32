"""What the registry knows of one op: its samples, its rows with their conditions, its kernel."""

import json
from collections.abc import Mapping
from typing import Any

import shardwise
from shardwise._json import dumps
from shardwise._native import Error

Arguments = Mapping[str, Any]  # By name, as a description has them.
Buffers = list[bytearray | None]  # The float64 values of each slot.


class Reference:
    """An op of the shared engine. python/reference.h describes the answers."""

    def __init__(self, name: str) -> None:
        self.engine = shardwise._shared
        self._service = self.engine._service
        overloads = self.engine.ops(name)
        named = [op for op in overloads if name in (op["name"], *op["aliases"])]
        self.entry = (named or overloads)[0]
        self.name: str = name if named else self.entry["name"]
        self.schema: str = self.entry["schema"]

    @staticmethod
    def find(name: str) -> "Reference | None":
        try:
            return Reference(name)
        except Error:
            return None

    @property
    def rule_files(self) -> list[bytes]:
        """Those that the engine has loaded, for any op."""
        return self.engine._rule_files

    def samples(self) -> list[dict[str, Any]]:
        return list(json.loads(self._service.samples(self.name)))

    def rows(self, arguments: Arguments, features: list[str] | None = None) -> dict[str, Any]:
        return dict(json.loads(self._service.rows(self._describe(arguments, features))))

    def has_rule(self, arguments: Arguments) -> bool:
        return not self.engine.strategies(json.loads(self._describe(arguments)))["fallback"]

    def draw(self, arguments: Arguments, seed: int) -> Buffers:
        return self._service.draw(self._describe(arguments), seed)

    def run(self, arguments: Arguments, inputs: Buffers) -> Buffers:
        """The inputs as the kernel leaves them, and then the outputs."""
        return self._service.run(self._describe(arguments), inputs)

    def _describe(self, arguments: Arguments, features: list[str] | None = None) -> str:
        return dumps({"op": self.name, "mesh": [2], "args": arguments, "features": features or []})
