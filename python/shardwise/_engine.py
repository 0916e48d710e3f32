"""The engine's questions, as methods on dicts."""

import json
import os
import threading
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from shardwise import _native
from shardwise._json import dumps

type Description = Mapping[str, Any]
type Answer = dict[str, Any]
type Objective = Literal["seconds", "bytes"]


class Engine:
    """The built-in ops, and those that you add. Engines share nothing, and threads may share one.

    Descriptions and answers are those of docs/json.md. Bad input raises `shardwise.Error`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def ops(self) -> list[Answer]:
        """The name, aliases and schema of each op."""
        return list(self._ask("ops", {}))

    def strategies(self, description: Description) -> Answer:
        """The placements that are right for a call on the mesh's first axis."""
        return dict(self._ask("strategies", description))

    def solve(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        strict: bool = False,
        no_rule: bool = False,
        rank: int | None = None,
    ) -> Answer:
        """The strategy that reshards least. With `rank`, that rank's share too."""
        options = {"objective": objective, "strict": strict, "no_rule": no_rule, "rank": rank}
        return dict(self._ask("solve", description, options))

    def reshard(self, description: Description, *, objective: Objective = "seconds") -> Answer:
        """The cheapest collectives between two placements of a tensor."""
        return dict(self._ask("reshard", description, {"objective": objective}))

    def validate(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        strict: bool = False,
        no_rule: bool = False,
        seed: int = 0,
    ) -> Answer:
        """Proves a call's strategies and solved plan, a claim or a reshard on a simulated mesh."""
        options = {"objective": objective, "strict": strict, "no_rule": no_rule, "seed": seed}
        return dict(self._ask("validate", description, options))

    def discover(self, description: Description, *, seed: int = 0) -> Answer:
        """Finds a call's strategies by running it, and holds its rule to them."""
        return dict(self._ask("discover", description, {"seed": seed}))

    def plan(
        self,
        graph: Description,
        *,
        objective: Objective = "seconds",
        memory_limit: float | None = None,
        optimizer_state: float = 0,
        time_limit: float = 10,
        threads: int = 1,
        seed: int = 0,
        strict: bool = False,
        rank: int | None = None,
    ) -> Answer:
        """Chooses a graph's strategies together. See docs/planning.md, and look at `fits`."""
        limits = {"memory_limit": memory_limit, "optimizer_state": optimizer_state}
        search = {
            "objective": objective,
            "time_limit": time_limit,
            "threads": threads,
            "seed": seed,
        }
        return dict(self._ask("plan", graph, {**limits, **search, "strict": strict, "rank": rank}))

    def load_rules(self, path: str | os.PathLike[str]) -> None:
        """Adds the ops of a rule file, up to the first that is at fault."""
        try:
            file = Path(path).read_bytes()
        except OSError as error:
            raise _native.Error(f"cannot read {path}: {error.strerror}") from error
        with self._lock:
            self._service.load_rules(file, os.fspath(path))

    @cached_property
    def _service(self) -> _native.Service:
        return _native.Service()

    def _ask(self, command: str, description: object, options: Description | None = None) -> Any:
        with self._lock:
            text = self._service.ask(command, dumps(description), dumps(options or {}), None)
        return json.loads(text)
