"""The engine's questions, as methods on dicts."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from shardwise import _native
from shardwise._answers import Drawing, Explanation, Progress
from shardwise._call import Call
from shardwise._json import dumps
from shardwise._kernel import Kernel
from shardwise._native import Error
from shardwise._rule import Outputs, Rule, outputs_callback, rule_callback

if TYPE_CHECKING:
    from typing_extensions import Unpack

Description = Mapping[str, Any]
Answer = dict[str, Any]
Objective = Literal["seconds", "bytes"]
Notation = Literal["placements", "paddle"]
Features = str | Sequence[str] | None
Cluster = str | os.PathLike[str] | Mapping[str, Any] | None
OnProgress = Callable[[Progress], object]
R = TypeVar("R", bound=Rule)


class SearchOptions(TypedDict, total=False):
    """How a graph is planned. They are the options of docs/planning.md."""

    memory_limit: float | str | None
    optimizer_state: float
    recompute: bool
    accumulate: bool
    layers: Literal["uniform", "free"]
    parameter_dtype: object  # Each of these three is a name, or a dtype of PyTorch's.
    compute_dtype: object
    reduce_dtype: object
    load_factor: float
    device_flops: float
    device_bandwidth: float
    time_limit: float
    work_limit: int
    threads: int


class Engine:
    """The built-in ops, and those that you add. Engines share nothing, and threads may share one.

    Descriptions and answers are those of docs/json.md. Bad input raises `shardwise.Error`.
    """

    def __init__(self) -> None:
        self._service = _native.Service()
        self._callbacks: list[object] = []  # The native service only borrows them.
        self._rule_files: list[bytes] = []

    def ops(self, *names: str) -> list[Answer]:
        """The name, aliases and schema of each op, or of those that have these names."""
        return list(self._ask("ops", {}, {"names": names}))

    def strategies(
        self,
        description: Description,
        *,
        features: Features = None,
        notation: Notation = "placements",
    ) -> Answer:
        """The placements that are right for a call on the mesh's first axis.

        Here and below, `features` is "all" or a list of names, beside those of the description.
        With `notation="paddle"`, each layout is a dict of its `dims_mapping` and `partial` axes.
        """
        options = {"features": features, "notation": notation}
        return dict(self._ask("strategies", description, options))

    def solve(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        features: Features = None,
        strict: bool = False,
        no_rule: bool = False,
        rank: int | None = None,
        with_reshards: bool = False,
        notation: Notation = "placements",
        cluster: Cluster = None,
    ) -> Answer:
        """The strategy that sends least. With `rank`, that rank's share too.

        Here and below, `cluster` is a preset's name, the path of a file, or what one would hold.
        """
        given = (objective, features, strict, no_rule, rank, with_reshards, notation, cluster)
        options: Answer = {}
        # To read the options takes as long as to decide.
        if given != ("seconds", None, False, False, None, False, "placements", None):
            options = {"objective": objective, "features": features, "strict": strict}
            options |= {"no_rule": no_rule, "rank": rank, "with_reshards": with_reshards}
            options |= {"notation": notation, **_on(cluster)}
        answer: Answer = self._service.ask("solve", description, options)
        return answer

    def reshard(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        features: Features = None,
        rank: int | None = None,
        notation: Notation = "placements",
        cluster: Cluster = None,
    ) -> Answer:
        """The cheapest collectives between two placements of a tensor."""
        options = {"objective": objective, "features": features, "rank": rank, "notation": notation}
        return dict(self._ask("reshard", description, options | _on(cluster)))

    def explain(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        features: Features = None,
        strict: bool = False,
        no_rule: bool = False,
        rank: int | None = None,
        with_reshards: bool = False,
        notation: Notation = "placements",
        cluster: Cluster = None,
    ) -> Explanation:
        """Why a strategy won, or the steps of a reshard: a dict that prints for people."""
        options: Answer = {"objective": objective, "features": features, "strict": strict}
        options |= {"no_rule": no_rule, "rank": rank, "with_reshards": with_reshards}
        options |= {"notation": notation, **_on(cluster)}
        return Explanation(self._ask("explain", description, {**options, "render": True}))

    def show(
        self,
        description: Description,
        *,
        objective: Objective = "seconds",
        features: Features = None,
        strict: bool = False,
        no_rule: bool = False,
        cluster: Cluster = None,
    ) -> Drawing:
        """Which rank holds which piece: for a call, a reshard, or a tensor with no `to`."""
        options = {"objective": objective, "features": features, "strict": strict}
        answer = self._ask("show", description, {**options, "no_rule": no_rule, **_on(cluster)})
        return Drawing(answer["text"], answer["html"])

    def validate(
        self,
        description: Description,
        *,
        kernel: Callable[..., Any] | None = None,
        objective: Objective = "seconds",
        features: Features = None,
        strict: bool = False,
        no_rule: bool = False,
        seed: int = 0,
        cluster: Cluster = None,
        on_progress: OnProgress | None = None,
        **search: Unpack[SearchOptions],
    ) -> Answer:
        """Proves a call's strategies and solved plan, a claim, a reshard or a graph's plan.

        A `kernel` runs in place of the op's own. `on_progress` and `search` are those of `plan`.
        """
        options: Answer = {
            "objective": objective,
            "strict": strict,
            "no_rule": no_rule,
            "seed": seed,
        }
        options |= {"features": features, **_on(cluster), **_checked(search)}
        return self._prove("validate", description, options, kernel, on_progress)

    def validate_all(self, *names: str, seed: int = 0, features: Features = "all") -> list[Answer]:
        """Proves every op, or those that have these names, on its sample calls."""
        options = {"names": names, "seed": seed, "features": features}
        return list(self._ask_at_length("validate_all", {}, options))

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
        features: Features = None,
        seed: int = 0,
        strict: bool = False,
        rank: int | None = None,
        notation: Notation = "placements",
        cluster: Cluster = None,
        choose_mesh: bool = False,
        on_progress: OnProgress | None = None,
        **search: Unpack[SearchOptions],
    ) -> Answer:
        """Chooses a graph's strategies together. See docs/planning.md, and look at `fits`.

        If `on_progress` returns True, the search ends with the best plan so far. If it raises, or
        on Ctrl-C, so does this.
        """
        options: Answer = {"objective": objective, "seed": seed, "strict": strict, "rank": rank}
        options |= {"features": features, "notation": notation, **_checked(search)}
        options |= {"choose_mesh": choose_mesh, **_on(cluster)}
        return dict(self._ask_at_length("plan", graph, options, on_progress=on_progress))

    def clear_cache(self) -> None:
        """Forgets past decisions, as adding an op does. It is for a rule that has state."""
        self._service.clear_cache()

    def load_rules(self, path: str | os.PathLike[str]) -> None:
        """Adds the ops of a rule file, up to the first that is at fault."""
        try:
            file = Path(path).read_bytes()
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from error
        self._rule_files.append(file)
        self._service.load_rules(file, os.fsencode(path).decode(errors="replace"))

    def rule(
        self,
        op: object,
        *,
        kernel: Callable[..., Any] | str | None = None,
        outputs: Outputs | Callable[[Call], Outputs] | None = None,
        ranges: Mapping[str, Sequence[float | str]] | None = None,
        size_argument: str | None = None,
        aliases: Sequence[str] | None = None,
        samples: Sequence[str] | None = None,
    ) -> Callable[[R], R]:
        """A decorator that makes a function of a `Call` and a `Strategies` the rule of `op`.

        `op` is the name of an op that exists, the schema of a new one, or an overload in torch.ops.
        `kernel` is a NumPy or PyTorch callable, or the name of an op to borrow one from. The other
        keywords are a new op's keys in a rule file; `outputs` may also be a function of the call.
        """
        keys = {"ranges": ranges, "size_argument": size_argument, "aliases": aliases}
        keys["samples"] = samples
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
            self._callbacks.append(callbacks)
            self._service.define(dumps(entry), *callbacks)
            return rule

        return register

    def _knows(self, name: str) -> bool:
        return any(name == op["name"] or name in op["aliases"] for op in self.ops())

    def _ask(self, command: str, description: object, options: Description | None = None) -> Any:
        return self._service.ask(command, description, dict(options or {}))

    def _ask_at_length(
        self,
        command: str,
        description: object,
        options: Description,
        kernel: Kernel | None = None,
        on_progress: OnProgress | None = None,
    ) -> Any:
        """Other threads run meanwhile."""
        question = (command, dumps(description), dumps(options))
        return json.loads(self._service.ask_at_length(*question, kernel, _reporter(on_progress)))

    def _prove(
        self,
        command: str,
        description: Description,
        options: Description,
        kernel: Callable[..., Any] | None,
        on_progress: OnProgress | None = None,
    ) -> Answer:
        if kernel is None:
            return dict(self._ask_at_length(command, description, options, None, on_progress))
        adapted = Kernel.of(kernel)
        # Stated outputs say nothing of a piece's shape, which discovery must know.
        if self._is_ad_hoc(description) and (
            command == "discover" or not description.get("outputs")
        ):
            scratch, name = _engine_for(description["schema"], adapted)
            answer = scratch._ask_at_length(command, {**description, "op": name}, options)
            return {**answer, "op": description["op"]}
        return dict(self._ask_at_length(command, description, options, adapted))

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


def _checked(search: SearchOptions) -> dict[str, Any]:
    for name in search.keys() - SearchOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{name}'")
    return {n: str(v) if n.endswith("dtype") and v is not None else v for n, v in search.items()}


def _on(cluster: Cluster) -> dict[str, Any]:
    if cluster is None:
        return {}
    return {"cluster": os.fspath(cluster) if isinstance(cluster, os.PathLike) else cluster}


def _reporter(on_progress: OnProgress | None) -> Callable[..., bool] | None:
    """What a search calls. Only then can the main thread see a signal, so it always has one."""
    if on_progress is None:
        return (lambda *_: False) if threading.current_thread() is threading.main_thread() else None
    if not callable(on_progress):
        raise Error(f"on_progress: expected a callable, found {on_progress!r}")
    return lambda *progress: bool(on_progress(Progress(*progress)))


def _engine_for(schema: str, kernel: Kernel) -> tuple[Engine, str]:
    """An engine with one more op, whose shapes come from running `kernel`, and that op's name."""
    name = "ad_hoc::" + schema.partition("(")[0].rpartition("::")[2].strip()
    engine = Engine()
    engine.rule(f"{name}({schema.partition('(')[2]}", kernel=kernel)(lambda call, s: None)
    return engine, name
