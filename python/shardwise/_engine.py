"""The engine's questions, as methods on dicts."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from shardwise import _native
from shardwise._call import Call
from shardwise._json import dumps
from shardwise._kernel import Kernel
from shardwise._native import Error
from shardwise._rule import Outputs, Rule, outputs_callback, rule_callback

type Description = Mapping[str, Any]
type Answer = dict[str, Any]
type Objective = Literal["seconds", "bytes"]


class Engine:
    """The built-in ops, and those that you add. Engines share nothing, and threads may share one.

    Descriptions and answers are those of docs/json.md. Bad input raises `shardwise.Error`.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open_questions = 0
        self._callbacks: list[object] = []  # The native service only borrows them.

    def ops(self) -> list[Answer]:
        """The name, aliases and schema of each op."""
        return sorted(self._ask("ops", {}), key=lambda op: op["name"])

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
        kernel: Callable[..., Any] | None = None,
        objective: Objective = "seconds",
        strict: bool = False,
        no_rule: bool = False,
        seed: int = 0,
    ) -> Answer:
        """Proves a call's strategies and solved plan, a claim or a reshard on a simulated mesh.

        A `kernel` runs in place of the op's own.
        """
        options = {"objective": objective, "strict": strict, "no_rule": no_rule, "seed": seed}
        return self._prove("validate", description, options, kernel)

    def discover(
        self, description: Description, *, kernel: Callable[..., Any] | None = None, seed: int = 0
    ) -> Answer:
        """Finds a call's strategies by running it, and holds its rule to them."""
        return self._prove("discover", description, {"seed": seed}, kernel)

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
            raise Error(f"cannot read {path}: {error.strerror}") from error
        with self._changing() as service:
            service.load_rules(file, os.fsencode(path).decode(errors="replace"))

    def rule[R: Rule](
        self,
        op: object,
        *,
        kernel: Callable[..., Any] | str | None = None,
        outputs: Outputs | Callable[[Call], Outputs] | None = None,
        ranges: Mapping[str, Sequence[float | str]] | None = None,
        size_argument: str | None = None,
        aliases: Sequence[str] | None = None,
    ) -> Callable[[R], R]:
        """A decorator that makes a function of a `Call` and a `Strategies` the rule of `op`.

        `op` is the name of an op that exists, the schema of a new one, or an overload in torch.ops.
        `kernel` is a NumPy or PyTorch callable, or the name of an op to borrow one from. The other
        keywords are a new op's keys in a rule file; `outputs` may also be a function of the call.
        """
        keys = {"ranges": ranges, "size_argument": size_argument, "aliases": aliases}
        entry: dict[str, object] = {key: value for key, value in keys.items() if value is not None}
        if callable(op) and hasattr(op, "_schema"):
            if entry or outputs is not None or not self._knows(str(op)):
                kernel, op = op if kernel is None else kernel, op._schema
        elif not isinstance(op, str):
            raise Error(
                f"expected an op's name, a schema or an overload in torch.ops, found {op!r}"
            )
        is_new = "(" in str(op)
        entry["schema" if is_new else "op"] = str(op)
        if isinstance(kernel, str):
            entry["kernel"] = kernel
        own_kernel = None if kernel is None or isinstance(kernel, str) else Kernel.of(kernel)
        infers = outputs is not None or (is_new and "kernel" not in entry)

        def register(rule: R) -> R:
            infer = outputs_callback(outputs, rule, own_kernel) if infers else None
            callbacks = (infer, rule_callback(rule), own_kernel)
            with self._changing() as service:
                self._callbacks.append(callbacks)
                service.define(dumps(entry), *callbacks)
            return rule

        return register

    @cached_property
    def _service(self) -> _native.Service:
        return _native.Service()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[_native.Service]:
        with self._lock:
            if self._open_questions:
                raise Error("a rule or a kernel cannot add ops to the engine that is running it")
            yield self._service

    def _knows(self, name: str) -> bool:
        return any(name == op["name"] or name in op["aliases"] for op in self.ops())

    def _ask(
        self,
        command: str,
        description: object,
        options: Description | None = None,
        kernel: Kernel | None = None,
    ) -> Any:
        with self._lock:
            self._open_questions += 1
            try:
                text = self._service.ask(command, dumps(description), dumps(options or {}), kernel)
            finally:
                self._open_questions -= 1
        return json.loads(text)

    def _prove(
        self,
        command: str,
        description: Description,
        options: Description,
        kernel: Callable[..., Any] | None,
    ) -> Answer:
        if kernel is None:
            return dict(self._ask(command, description, options))
        adapted = Kernel.of(kernel)
        # Stated outputs say nothing of a piece's shape, which discovery must know.
        if self._is_ad_hoc(description) and (
            command == "discover" or not description.get("outputs")
        ):
            scratch, name = _engine_for(description["schema"], adapted)
            answer = scratch._ask(command, {**description, "op": name}, options)
            return {**answer, "op": description["op"]}
        return dict(self._ask(command, description, options, adapted))

    def _is_ad_hoc(self, description: object) -> bool:
        """Whether it is a call that only its own schema explains."""
        if not isinstance(description, Mapping) or "op" not in description:
            return False
        if not isinstance(description.get("schema"), str):
            return False
        with contextlib.suppress(Error):
            self.strategies({**description, "schema": None})
            return False
        return True


def _engine_for(schema: str, kernel: Kernel) -> tuple[Engine, str]:
    """An engine with one more op, whose shapes come from running `kernel`, and that op's name."""
    name = "ad_hoc::" + schema.partition("(")[0].rpartition("::")[2].strip()
    engine = Engine()
    engine.rule(f"{name}({schema.partition('(')[2]}", kernel=kernel)(lambda call, s: None)
    return engine, name
