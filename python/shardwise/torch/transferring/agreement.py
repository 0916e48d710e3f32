"""What the ranks of a transfer were given, made known to all so that all go on or all raise."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from shardwise import Error
from shardwise.torch._hooks import specs
from shardwise.torch._layouts import encode_placement, layout_of
from shardwise.torch.transferring import nests
from shardwise.torch.transferring.nests import Path

T = TypeVar("T")
# All that the ranks must agree on about one thing, by the words that an error uses.
Facts = dict[str, Any]

_VALUES = (int, float, complex, str, bytes, torch.dtype, torch.Size)


class Grid(NamedTuple):
    """A device mesh without its process groups, which only its own ranks may have."""

    shape: tuple[int, ...]
    ranks: tuple[int, ...]
    device: str

    def size(self, axis: int) -> int:
        return self.shape[axis]

    def __repr__(self) -> str:
        return f"{list(self.shape)} of {self.device} ranks {list(self.ranks)}"


class Claims(NamedTuple):
    """What one rank was given or, once they are merged, any rank."""

    entries: dict[Path, Facts]
    settings: Facts


def claims_of(
    given: Mapping[Path, Any], mesh: DeviceMesh | None, placements: Any, bucket_bytes: int
) -> Claims:
    if type(bucket_bytes) is not int or bucket_bytes < 1:
        raise Error(f"bucket_bytes: expected a positive integer, found {bucket_bytes!r}")
    settings: Facts = {"bucket_bytes": bucket_bytes}
    if mesh is not None or placements is not None:
        if not isinstance(mesh, DeviceMesh):
            raise Error(f"to_mesh: expected a DeviceMesh, found {type(mesh).__name__}")
        settings |= {"to_mesh": _grid_of(mesh), "placements": dict(_by_name(placements))}
    grids: dict[int, Grid] = {}  # One object for each mesh is also pickled once.
    return Claims({path: _facts_of(path, value, grids) for path, value in given.items()}, settings)


def _grid_of(mesh: DeviceMesh) -> Grid:
    return Grid(tuple(mesh.shape), tuple(mesh.mesh.flatten().tolist()), mesh.device_type)


def _by_name(placements: Any, path: Path = ()) -> Iterator[tuple[str, tuple[Placement, ...]]]:
    if isinstance(placements, Mapping):
        for key, inner in placements.items():
            yield from _by_name(inner, (*path, key))
    elif isinstance(placements, list | tuple) and all(isinstance(p, Placement) for p in placements):
        for placement in placements:
            encode_placement(placement)  # It refuses what the engine lacks, and pickle might.
        yield nests.dotted(path), tuple(placements)
    else:
        raise Error(
            f"placements: expected a list of them, or a dict of such lists, found {placements!r}"
        )


def _facts_of(path: Path, value: Any, grids: dict[int, Grid]) -> Facts:
    if value is None:
        return {}
    if kind := nests.kind_of(value):
        return {"kind": kind} if kind == "dict" else {"kind": kind, "length": len(value)}
    if isinstance(value, _VALUES):
        return {"kind": "value", "value": value}
    if not isinstance(value, Tensor):
        raise Error(
            f"{nests.label(path)}: expected a tensor, a number, a string, or a dict, list or tuple"
            f" of them, found {type(value).__name__}"
        )
    if value.is_meta or value.layout is not torch.strided:
        found = "a meta tensor" if value.is_meta else value.layout
        raise Error(f"{nests.label(path)}: expected a dense tensor with data, found {found}")
    facts = {"kind": "tensor", "shape": tuple(value.shape), "dtype": value.dtype}
    if not isinstance(value, DTensor):
        return facts | {"device": value.device.type}
    if id(mesh := value.device_mesh) not in grids:
        grids[id(mesh)] = _grid_of(mesh)
    try:
        layout = tuple(layout_of(specs.spec_of(value)))
    except ValueError as error:
        raise Error(f"{nests.label(path)}: {error}") from None
    return facts | {"kind": "DTensor", "mesh": grids[id(mesh)], "placements": layout}


def share(work: Callable[[], T], group: dist.ProcessGroup) -> list[tuple[list[int], T]]:
    """Each different result of `work`, with the ranks that got it. If it raises on any rank, all
    raise."""
    failure = None
    try:
        own = pickle.dumps((None, work()))
    except Exception as error:
        failure, kind = error, "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        own = pickle.dumps((f"{kind}{error}", None))
    gathered: list[Any] = [None] * group.size()
    dist.all_gather_object(gathered, own, group)
    by_result: dict[bytes, list[int]] = {}
    for rank, pickled in zip(dist.get_process_group_ranks(group), gathered, strict=True):
        by_result.setdefault(pickled, []).append(rank)
    results = []
    for pickled, ranks in by_result.items():
        message, result = pickle.loads(pickled)
        if message is not None:
            where = "" if len(ranks) == group.size() else f"on rank {ranks[0]}: "
            raise Error(where + message) from failure
        results.append((ranks, result))
    return results


def merged(shared: Sequence[tuple[list[int], Claims]]) -> tuple[Claims, dict[Path, set[int]]]:
    """The claims of all, and the ranks that gave each entry."""
    by_path: dict[Path, list[tuple[int, Facts]]] = {}
    givers: dict[Path, set[int]] = {}
    for ranks, claims in shared:
        for path, facts in claims.entries.items():
            by_path.setdefault(path, []).append((ranks[0], facts))
            givers.setdefault(path, set()).update(ranks if facts else ())
    entries = {path: _agreed(f"{nests.label(path)}: ", own) for path, own in by_path.items()}
    settings = _agreed("", ((ranks[0], claims.settings) for ranks, claims in shared))
    return Claims(entries, settings), givers


def _agreed(subject: str, claims: Iterable[tuple[int, Facts]]) -> Facts:
    firsts: dict[str, tuple[int, Any]] = {}
    for rank, facts in claims:
        for name, fact in facts.items():
            first, known = firsts.setdefault(name, (rank, fact))
            if fact == known or repr(fact) == repr(known):  # A NaN equals nothing.
                continue
            if isinstance(fact, dict):
                key = next(key for key in (*known, *fact) if known.get(key) != fact.get(key))
                name, known, fact = name + f" of {key!r}" * bool(key), known.get(key), fact.get(key)
            raise Error(
                f"{subject}the ranks disagree on the {name}:"
                f" rank {first} has {known!r}, and rank {rank} has {fact!r}"
            )
    return {name: fact for name, (_, fact) in firsts.items()}
