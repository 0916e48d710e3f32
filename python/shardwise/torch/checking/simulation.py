"""DTensor on simulated ranks."""

import contextlib
import functools
import itertools
import logging
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _register_process_group, _unregister_process_group
from torch._subclasses import fake_tensor
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, _random, _redistribute
from torch.distributed.tensor import _sharding_prop as propagation
from torch.distributed.tensor._collective_utils import MeshTopoInfo
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.utils._pytree import tree_leaves

from shardwise.torch._hooks import dispatch, versions
from shardwise.torch.checking.groups import Collectives
from shardwise.torch.checking.internals import MaskPartial, NormPartial, Op, Registration
from shardwise.torch.checking.ranks import Ranks, Unsimulated
from shardwise.torch.checking.rows import Mesh, Placements, Row, Start

LOCK = threading.Lock()  # One simulation runs at a time.

_PROPAGATOR: Any = DTensor._op_dispatcher.sharding_propagator


class _Group(Collectives, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, name: str, ranks: Ranks, teams: list[list[int]]) -> None:
        cast(Any, dist.ProcessGroup).__init__(self, 0, len(teams[0]))
        self.join(ranks, teams)
        self._name = name

    @property
    def group_name(self) -> Any:
        return self._name

    def getBackendName(self) -> str:
        return "gloo"

    def _get_backend(self, device: torch.device) -> Any:
        return None

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]


versions.add_older_methods(_Group)


class _Mesh(DeviceMesh):
    """All ranks share it, and so can share what DTensor works out about it."""

    def __init__(self, shape: Mesh, ranks: Ranks) -> None:
        self._ranks = ranks
        self._coordinates = list(itertools.product(*map(range, shape)))
        grid = torch.arange(math.prod(shape)).view(shape)
        names = tuple(f"simulated_{axis}" for axis in range(len(shape)))
        super().__init__("cpu", grid, mesh_dim_names=names, _init_backend=False, _rank=0)
        teams = [grid.movedim(a, -1).reshape(-1, size).tolist() for a, size in enumerate(shape)]
        teams += [[grid.flatten().tolist()]] * (len(shape) > 1)
        self.groups = [_Group(f"shardwise {shape} {i}", ranks, t) for i, t in enumerate(teams)]
        self._dim_group_names = [group.group_name for group in self.groups[: len(shape)]]

    @property
    def _coordinate_on_dim(self) -> tuple[int, ...]:
        return self._coordinates[self._ranks.rank]

    @_coordinate_on_dim.setter
    def _coordinate_on_dim(self, coordinate: object) -> None:
        pass

    def _is_current_rank_part_of_mesh(self) -> bool:
        return True


class _World:
    """`torch.distributed`'s groups: the mesh's for a simulated rank, and else the host's."""

    def __init__(self, simulation: "Simulation") -> None:
        vars(self).update(_simulation=simulation, _host=distributed_c10d._world)

    def __getattr__(self, name: str) -> Any:
        if self._simulation.ranks.identity.rank is None:
            return getattr(self._host, name)
        groups = self._simulation.current_mesh.groups
        if name == "default_pg":
            return groups[-1]
        entry: Callable[[_Group], object] | None = {
            "pg_map": lambda group: ("gloo", None),
            "pg_names": lambda group: group.group_name,
            "pg_to_tag": lambda group: group.group_name,
            "pg_backend_config": lambda group: "cpu:gloo",
            "pg_group_ranks": lambda group: {rank: i for i, rank in enumerate(group.team)},
        }.get(name)
        if entry is None and name != "pg_coalesce_state":
            raise Unsimulated("it makes a process group of its own")
        return {group: entry(group) for group in groups} if entry else {}

    def __setattr__(self, name: str, value: Any) -> None:
        if self._simulation.ranks.identity.rank is not None:
            raise Unsimulated("it makes a process group of its own")
        setattr(self._host, name, value)


@dataclass
class Decision:
    """What a rule made of one start."""

    row: Row
    listed: list[Row]  # All that it offered.
    forms: str  # The results' shapes and dtypes, and the arguments that DTensor rewrote.
    reads_rank: bool
    affordable: list[Row] = field(default_factory=list)  # Those that the start can be moved to.


class _Decided(Exception):
    """Ends a call once DTensor has decided."""


class _Thread(threading.local):
    only_decides = False
    selection: SimpleNamespace | None = None


class Simulation:
    """While it is entered, DTensor runs on simulated ranks. Other threads see no change."""

    def __init__(self) -> None:
        self.ranks = Ranks()
        self.current_mesh: _Mesh
        self.forced: tuple[Op, str] | None = None  # A row that DTensor must take, if it is listed.
        self.propagated: set[Op] = set()
        self.inferred: set[Op] = set()  # Those whose results' shapes DTensor could work out.
        self.rows_weighed = 0
        self._meshes: dict[Mesh, _Mesh] = {}
        self._decisions: dict[Hashable, tuple[OutputSharding, Decision]] = {}
        self._metas: dict[Hashable, Any] = {}
        self._thread = _Thread()
        self._last: tuple[OpSchema, Decision]
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> "Simulation":
        with contextlib.ExitStack() as undo:
            undo.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            for module in (_redistribute.__name__, MeshTopoInfo.__module__, fake_tensor.__name__):
                logger = logging.getLogger(module)
                undo.callback(logger.removeFilter, self._is_hosts_record)
                logger.addFilter(self._is_hosts_record)
            for owner, name, value in self._replacements():
                undo.enter_context(patch.object(owner, name, value))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def _is_hosts_record(self, record: logging.LogRecord) -> bool:
        return self.ranks.identity.rank is None

    def _replacements(self) -> list[tuple[Any, str, Any]]:
        def on_ranks(owner: Any, name: str, ours: Callable[..., Any]) -> tuple[Any, str, Any]:
            """Simulated ranks call `ours(original, ...)` in place of the original."""
            original, identity = getattr(owner, name), self.ranks.identity

            def either(*args: Any, **kwargs: Any) -> Any:
                if identity.rank is None:
                    return original(*args, **kwargs)
                return ours(original, *args, **kwargs)

            vars(either).update({n: getattr(original, n) for n in dir(original) if "cache_" in n})
            return owner, name, either

        def uncached(original: Any, schema: OpSchema) -> Any:
            return _PROPAGATOR._propagate_tensor_meta_non_cached(schema)

        self._python_cache = propagation.LocalLRUCache(
            lambda schema: _PROPAGATOR.propagate_op_sharding_non_cached(schema)
        )
        topology = functools.cache(cast(Any, MeshTopoInfo.build_from_mesh).__wrapped__)
        plan = versions.mended(_redistribute._gen_transform_infos_non_cached)

        @functools.cache
        def moves(rank: int, *specs: Any) -> Any:
            versions.forget_planners_rank()
            return plan(*specs)

        self._moves = moves
        return [
            (distributed_c10d, "_world", _World(self)),
            (_random, "_rng_tracker", _random._rng_tracker),
            (_redistribute, "_planner_cache", dict(_redistribute._planner_cache)),
            (_PROPAGATOR, "op_to_schema_info", dict(_PROPAGATOR.op_to_schema_info)),
            on_ranks(MeshTopoInfo, "build_from_mesh", lambda _, mesh: topology(mesh)),
            on_ranks(_redistribute, "_gen_transform_infos", self._plan_move),
            on_ranks(*versions.SELECTING, self._select),
            on_ranks(_PROPAGATOR, "propagate_op_sharding", lambda _, s: self._python_cache(s)),
            on_ranks(_PROPAGATOR, "propagate_op_sharding_non_cached", self._propagate),
            on_ranks(_PROPAGATOR, "_propagate_tensor_meta_non_cached", self._infer),
            on_ranks(*versions.SHAPE_CACHE, uncached),
        ]

    def use_mesh(self, shape: Mesh) -> DeviceMesh:
        if shape not in self._meshes:
            self._meshes[shape] = mesh = _Mesh(shape, self.ranks)
            for group in mesh.groups:
                _register_process_group(group.group_name, group)
                self._undo.callback(_unregister_process_group, group.group_name)
        self.current_mesh = self._meshes[shape]
        return self.current_mesh

    def forget(self) -> None:
        """Empties the calling rank's caches of decisions."""
        dispatch.forget_decisions()
        self._python_cache.cache_clear()

    def decide(self, run: Callable[[], object]) -> Decision:
        """What rank 0 decides for the op that `run` calls. The op itself does not run."""
        self.ranks.stop_if_interrupted()
        self.ranks.identity.rank, self._thread.only_decides = 0, True
        try:
            run()
        except Exception as error:
            if not isinstance(error.__cause__ or error, _Decided):
                raise
        finally:
            self.ranks.identity.rank, self._thread.only_decides = None, False
        return self._last[1]

    def lister(self, rule: Registration) -> Callable[[Start], str]:
        """What a `register_sharding` rule would list, had the last decision's call begun at another
        start. To ask the rule itself is a hundred times quicker than to ask DTensor."""
        schema = self._last[0]
        arguments = [*schema.args_schema, *schema.kwargs_schema.values()]
        originals = _specs(arguments)

        @functools.cache
        def placed(slot: int, placements: Placements) -> DTensorSpec:
            return DTensorSpec(originals[slot].mesh, placements, originals[slot].tensor_meta)

        def fill(value: Any, supply: Iterator[DTensorSpec]) -> Any:
            if isinstance(value, list) and _specs(value):
                entries = [fill(entry, supply) for entry in value]
                return entries if None in value else tuple(entries)
            return next(supply) if isinstance(value, DTensorSpec) else value

        def listing(start: Start) -> str:
            supply = itertools.starmap(placed, enumerate(start))
            args = [fill(value, supply) for value in schema.args_schema]
            kwargs = {name: fill(value, supply) for name, value in schema.kwargs_schema.items()}
            self.ranks.identity.rank = 0
            try:
                return str(list(rule.function(*args, **kwargs)))
            except Exception as error:
                return type(error).__name__
            finally:
                self.ranks.identity.rank = None

        return listing

    def _plan_move(self, original: Any, *specs: Any) -> Any:
        reads = self.ranks.rank_reads
        # A step holds its placements, and masked ones may be equal though their masks differ.
        is_masked = any(isinstance(p, MaskPartial) for s in specs[:2] for p in s.placements)
        try:
            return (self._moves.__wrapped__ if is_masked else self._moves)(self.ranks.rank, *specs)
        finally:
            self.ranks.rank_reads = reads  # A move's cost is alike on all ranks.

    def _infer(self, original: Any, schema: OpSchema) -> Any:
        key = _key(schema, lambda spec: spec.tensor_meta)
        if key not in self._metas:
            self._metas[key] = original(schema)
            self.inferred.add(schema.op)
        return self._metas[key]

    def _propagate(self, original: Any, schema: OpSchema) -> OutputSharding:
        """Decides once for all ranks. DTensor's own caches stand in front, with their own keys."""
        self.propagated.add(schema.op)
        key = (_key(schema, lambda spec: spec), self.forced)
        outer = self._thread.selection
        if key in self._decisions:
            sharding, decision = self._decisions[key]
        else:
            reads = self.ranks.rank_reads
            self._thread.selection = selection = SimpleNamespace(schema=schema, chosen=None)
            try:
                sharding = original(schema)
            finally:
                self._thread.selection = outer
            decision = _read(schema, sharding, selection, self.ranks.rank_reads != reads)
            placed = [p for ps in (*decision.row.inputs, *decision.row.outputs) for p in ps or ()]
            # A subclass of Partial may hold a rank's state, as the masked one does.
            if not decision.reads_rank and all(
                type(p) in (Partial, NormPartial) for p in placed if p.is_partial()
            ):
                self._decisions[key] = sharding, decision
        if self._thread.only_decides and outer is None:
            self._last = schema, decision
            raise _Decided
        return sharding

    def _select(self, original: Any, strategy: Any, schema: OpSchema | None = None) -> Any:
        chosen = original(strategy, schema)
        self.rows_weighed += len(strategy.strategies)
        selection = self._thread.selection
        if schema is None or selection is None or schema is not selection.schema:
            return chosen  # It is for one entry of a list, or for a part of a decomposition.
        start = _start_of(schema)
        selection.options = [(_row_of(option, start), option) for option in strategy.strategies]
        for row, option in selection.options:
            if (schema.op, row.text) == self.forced:
                chosen = option
        selection.chosen = chosen
        return chosen


def _specs(value: Any) -> list[DTensorSpec]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, DTensorSpec)]


def _key(schema: OpSchema, of_spec: Callable[[DTensorSpec], Hashable]) -> Hashable:
    def freeze(value: Any) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(map(freeze, value))
        return of_spec(value) if isinstance(value, DTensorSpec) else repr(value)

    return schema.op, freeze(schema.args_schema), freeze(list(schema.kwargs_schema.items()))


def _start_of(schema: OpSchema) -> Start:
    return tuple(spec.placements for spec in _specs((schema.args_schema, schema.kwargs_schema)))


def _outputs(specs: Any) -> tuple[Placements | None, ...]:
    listed = specs if isinstance(specs, list | tuple) else [] if specs is None else [specs]
    return tuple(spec and spec.placements for spec in listed)


def _row_of(option: Any, start: Start) -> Row:
    specs = option.input_specs or [option.output_specs] * len(start)
    inputs = tuple(spec.placements for spec in specs if spec is not None)
    return Row(inputs[: len(start)] + start[len(inputs) :], _outputs(option.output_specs))


def _read(schema: OpSchema, sharding: Any, selection: Any, reads_rank: bool) -> Decision:
    local = sharding.redistribute_schema if sharding.needs_redistribute else schema
    forms = str([spec.tensor_meta for spec in _specs(sharding.output_spec)])
    if sharding.use_val_from_redistribute_schema:
        forms += str([value for value in schema.args_schema if not _specs(value)])
    if selection.chosen is None:
        row = Row(_start_of(local), _outputs(sharding.output_spec))
        return Decision(row, [row], forms, reads_rank)
    row = next(row for row, option in selection.options if option is selection.chosen)
    affordable = [
        row
        for row, option in selection.options
        if not any(math.isinf(cost) for costs in option.redistribute_cost or () for cost in costs)
    ]
    return Decision(row, [row for row, _ in selection.options], forms, reads_rank, affordable)
