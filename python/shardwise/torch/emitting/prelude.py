"""What emitted rules are written with. `emit` copies the parts that a rule uses into its file, so
they may use nothing but PyTorch, and that of any supported version."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

R = Replicate()
META_RESULTS: dict[str, Any] = {}  # Those of recent calls.


def is_tensor(value: Any) -> bool:
    """A rule is given DTensor's specs in place of tensors."""
    return hasattr(value, "shape")


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for entry in value for tensor in tensors_in(entry)]
    return [value] if is_tensor(value) else []


def dtype_of(value: Any) -> Any:
    """None unless there are tensors, and of one dtype."""
    dtypes = {getattr(tensor, "tensor_meta", tensor).dtype for tensor in tensors_in(value)}
    return dtypes.pop() if len(dtypes) == 1 else None


def kinds_of(*values: Any) -> set[str]:
    """Of the dtypes that are given, and of the tensors'."""
    named = {torch.bool: "bool", torch.int32: "int", torch.int64: "int"}
    dtypes = [*map(dtype_of, tensors_in(values)), *(v for v in values if type(v) is torch.dtype)]
    return {
        "float" if d.is_floating_point else "complex" if d.is_complex else named.get(d, "other")
        for d in dtypes
    }


def is_float(*values: Any) -> bool:
    return kinds_of(*values) <= {"float"}


def ndim_of(value: Any) -> int:
    """0 if there is no tensor, and -1 if a list's differ."""
    if is_tensor(value):
        return len(value.shape)
    counts = {len(tensor.shape) for tensor in tensors_in(value)} or {0}
    return counts.pop() if len(counts) == 1 else -1


def size_of(value: Any, dim: int) -> int:
    """1 if there is no such dim, and -1 if a list's sizes differ."""
    if is_tensor(value):
        return int(value.shape[dim]) if -len(value.shape) <= dim < len(value.shape) else 1
    sizes = {size_of(tensor, dim) for tensor in tensors_in(value)} or {1}
    return sizes.pop() if len(sizes) == 1 else -1


def is_empty(*values: Any) -> bool:
    return any(0 in tensor.shape for tensor in tensors_in(values))


def number_in(value: Any) -> Any:
    """NaN for None, a tensor or a complex number."""
    return value if isinstance(value, int | float) else math.nan


def entry_of(entries: Sequence[Any] | None, index: int) -> Any:
    return entries[index] if entries and -len(entries) <= index < len(entries) else None


def dims_in(dims: Any, ndim: int) -> list[int]:
    """A dim or a list of dims, counted from the front."""
    listed = dims if isinstance(dims, list | tuple) else [] if dims is None else [dims]
    return [dim % max(ndim, 1) for dim in listed]


def dim_named(layout: str | None, letters: str) -> int:
    """The dim that has one of these letters in a layout such as "BSND", or else -1."""
    return next((dim for dim, letter in enumerate(layout or "") if letter in letters), -1)


def count_in(tensor: Any, dim: int, count: int | None, counted: Any) -> int:
    """How many parts the tensor has on a dim, if `counted` has `count` of the same size."""
    return (count or 0) * size_of(tensor, dim) // max(size_of(counted, dim), 1)


def without(dim: int, removed: Iterable[int]) -> int:
    """Where `dim` is, once those dims are gone."""
    return dim - len({other for other in removed if other < dim})


def swapped(dim: int, pair: Sequence[int]) -> int:
    return pair[1 - pair.index(dim)] if dim in pair and len(pair) == 2 else dim


def same_start(tensor: Any, dim: int, reshaped: Any) -> int:
    """The dim of `reshaped` that has as many elements before it as `dim` has, or else -1."""
    before = math.prod(tensor.shape[:dim])
    starts = (d for d in range(len(reshaped.shape)) if math.prod(reshaped.shape[:d]) == before)
    return next((d for d in starts if reshaped.shape[d] != 1), -1)


def along(value: Any, whole: Any, dim: int, otherwise: Any = R) -> Any:
    """Splits a tensor that broadcasts to `whole` along with its `dim`, unless it is repeated."""
    own = dim - ndim_of(whole) + ndim_of(value)
    return Shard(own) if own >= 0 and size_of(value, own) == size_of(whole, dim) else otherwise


def unless_repeated(value: Any, dim: int) -> Any:
    """Splits a dim, counted from the end, unless the tensor lacks it or broadcasts along it."""
    return R if size_of(value, dim) == 1 else Shard(ndim_of(value) + dim)


def results_of(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The op's results as meta tensors. They are kept, since a meta kernel may take long."""

    def outline(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(outline, value))
        if is_tensor(value):
            stride = list(map(int, value.stride())) if isinstance(value, torch.Tensor) else None
            return list(map(int, value.shape)), stride, dtype_of(value)
        return torch.device("meta") if isinstance(value, torch.device) else value

    def on_meta(value: Any) -> Any:
        if not isinstance(value, tuple):
            return list(map(on_meta, value)) if isinstance(value, list) else value
        shape, stride, dtype = value
        if stride is None:
            return torch.empty(shape, dtype=dtype, device="meta")
        return torch.empty_strided(shape, stride, dtype=dtype, device="meta")

    call = outline([args, list(kwargs.values())])
    key = repr([op, call, list(kwargs), torch.get_default_dtype()])
    if (results := META_RESULTS.get(key)) is None:
        if len(META_RESULTS) > 1000:
            META_RESULTS.clear()
        by_position, by_keyword = on_meta(call)
        results = op(*by_position, **dict(zip(kwargs, by_keyword, strict=True)))
        META_RESULTS[key] = results
    return results


class Rows(list[tuple[list[Any], list[Any]]]):
    """Pairs of the results' and the inputs' placements, as `register_sharding` takes them. The
    first is all-replicate. An input that is None, or a result that is undefined, has None."""

    def __init__(self, inputs: dict[str, Any], results: Any, written: Any = ()) -> None:
        self.inputs, self.written = inputs, tensors_in(written)
        self.results = results if isinstance(results, dict) else dict.fromkeys(results, True)
        first = tensors_in(list(inputs.values()))[0]
        self.mesh = first.device_mesh
        self.pending: dict[str, str] = {}
        self.counts: list[dict[str, int]] = []  # For each row, the arguments that it makes local.
        self.add()

    def add(self, /, local: Any = None, **placements: Any) -> None:
        """What is not named is replicated. The inputs' split dims must be of one size. `local` has
        the arguments of which each rank is to pass its share."""
        split = [(self.inputs.get(name), p.dim) for name, p in placements.items() if p.is_shard()]
        if len({size_of(tensor, dim) for value, dim in split for tensor in tensors_in(value)}) < 2:
            self.add_at_any_sizes(local, **placements)

    def add_at_any_sizes(self, /, local: Any = None, **placements: Any) -> None:
        pending = {
            name: placement.reduce_op.replace("avg", "sum")
            for name, placement in placements.items()
            if placement.is_partial()
        }
        # DTensor takes a row for each axis, and a tensor can have one kind of reduction pending.
        if self.mesh.ndim > 1 and any(self.pending.get(n, k) != k for n, k in pending.items()):
            return
        # That is the kind that it starts with. An old DTensor would take one kind for another.
        for name in pending if self.mesh.ndim > 1 or torch.__version__ < "2.12" else ():
            starts = [p for tensor in tensors_in(self.inputs.get(name)) for p in tensor.placements]
            if any(start.is_partial() and start != placements[name] for start in starts):
                return
        self.pending |= pending
        results = [None if r is None else placements.get(n, R) for n, r in self.results.items()]
        inputs = [
            placements.get(name, R) if is_tensor(entry) else None
            for name, value in self.inputs.items()
            for entry in (value if isinstance(value, list | tuple) else [value])
        ]
        if (results, inputs) not in self:
            self.append((results, inputs))
            self.counts.append(local or {})

    def are_even(self, *sizes: int) -> bool:
        """Whether these split evenly, even if all the mesh's axes split them."""
        return all(size % self.mesh.size() == 0 for size in sizes)

    def least_piece(self, size: int) -> int:
        """Whichever of the mesh's axes split it."""
        pieces = {size}
        for ranks in self.mesh.shape:
            steps = [(piece, -(-piece // ranks)) for piece in pieces]
            pieces |= {n for p, step in steps for n in (step, max(0, p - step * (ranks - 1)))}
        return min(pieces)


def give_way_to_rule(op: Any) -> None:
    """Removes what DTensor would run before the op's rule, and what it has decided so far."""
    dispatcher: Any = DTensor._op_dispatcher
    dispatcher._custom_op_handlers.pop(op, None)
    getattr(dispatcher.sharding_propagator, "op_single_dim_strategy_funcs", {}).pop(op, None)
    dispatcher.sharding_propagator.propagate_op_sharding.cache_clear()
    torch._C._clear_DTensor_sharding_propagator_cache()


def put_in_cache_key(op: Any, keywords: Sequence[str] = (), takes_lists: bool = False) -> None:
    """With these keywords, every argument by position. `register_sharding` leaves out all before
    the first int, and so would give one call the answer of another."""
    info = RuntimeSchemaInfo(0, list(keywords) or None, needs_pytree=takes_lists)
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op] = info


def make_size_local(op: Any, position: int) -> None:
    """That argument is the result's shape, and each rank is to pass its piece's."""
    DTensor._op_dispatcher.sharding_propagator.op_to_shape_and_stride_idx[op] = position


def for_whole_op(rule: Any) -> Any:
    """Says that the rule is meant for a device on which PyTorch does not take the op apart."""
    rule.is_for_whole_op = True
    return rule


def piece_under(tensor: Any, placements: Sequence[Any]) -> torch.Tensor:
    """This rank's piece. Of a pending sum or product that is made, the first rank has it all."""
    moves = enumerate(zip(tensor.placements, placements, strict=True))
    made = [axis for axis, (old, new) in moves if new.is_partial() and new != old]
    whole = [R if axis in made else placement for axis, placement in enumerate(placements)]
    is_moved = whole != list(tensor.placements)
    piece: torch.Tensor = (tensor.redistribute(placements=whole) if is_moved else tensor).to_local()
    piece = piece.wait() if hasattr(piece, "wait") else piece
    if is_moved and tensor.is_contiguous():
        piece = piece.contiguous()  # A fused kernel takes that on trust.
    neutral = {"sum": 0, "bxor": 0, "product": 1}
    for axis in made:
        if placements[axis].reduce_op in neutral and tensor.device_mesh.get_local_rank(axis):
            return torch.full_like(piece, neutral[placements[axis].reduce_op])
    return piece


def choose_rows(rows: Rows, tensors: Sequence[Any]) -> tuple[list[Any], list[Any], dict[str, int]]:
    """For each axis, the row that moves the fewest elements. It returns the placements of each
    result and of each tensor, and the counts that are made local."""
    listed = [(results, [p for p in inputs if p is not None]) for results, inputs in rows]

    def moved(axis: int, index: int) -> int:
        pairs = zip(tensors, listed[index][1], strict=True)
        return sum(t.numel() for t, wanted in pairs if t.placements[axis] not in (R, wanted))

    axes = []
    counts: dict[str, int] = {}
    for axis, ranks in enumerate(rows.mesh.shape):
        index = min(range(len(listed)), key=functools.partial(moved, axis))
        axes.append(listed[index])
        counts |= {name: counts.get(name, n) // ranks for name, n in rows.counts[index].items()}
    results, inputs = (list(zip(*(row[side] for row in axes), strict=True)) for side in (0, 1))
    return results, inputs, counts


def with_tensors(value: Any, supply: Any) -> Any:
    """The value with the next of `supply` in each tensor's place."""
    if isinstance(value, list | tuple):
        return [with_tensors(entry, supply) for entry in value]
    return next(supply) if isinstance(value, torch.Tensor) else value


def joined(piece: Any, mesh: Any, placements: Sequence[Any], whole: Any) -> Any:
    return DTensor.from_local(piece, mesh, placements, shape=whole.shape, stride=whole.stride())


def local_shape(shape: Sequence[int], mesh: Any, placements: Sequence[Any]) -> list[int]:
    sizes = list(shape)
    for axis, placement in enumerate(placements):
        if placement.is_shard():
            size, rank = sizes[placement.dim], mesh.get_local_rank(axis)
            step = -(-size // mesh.size(axis))
            sizes[placement.dim] = max(0, min(step, size - rank * step))
    return sizes


def write_back(tensor: Any, piece: Any, placements: Sequence[Any]) -> None:
    """`piece` is what the op made of the tensor's piece under `placements`."""
    if any(type(p) is not Partial for p in tensor.placements if p.is_partial()):
        raise RuntimeError(f"no valid sharding strategy writes to {tensor.placements}")
    if piece is tensor.to_local() and tuple(placements) == tuple(tensor.placements):
        return
    moved = joined(piece, tensor.device_mesh, placements, tensor)
    tensor.to_local().copy_(piece_under(moved, tensor.placements))


def run_by_rows(op: Any, rule: Any, args: Any, kwargs: Any, size_argument: str | None) -> Any:
    given = tensors_in([args, *kwargs.values()])
    mesh = next(tensor.device_mesh for tensor in given if isinstance(tensor, DTensor))
    if any(tensor.numel() != 1 for tensor in given if not isinstance(tensor, DTensor)):
        raise RuntimeError(f"{op}: got both DTensors and plain tensors")
    tensors = [t if isinstance(t, DTensor) else joined(t, mesh, [R] * mesh.ndim, t) for t in given]

    def each_result(returned: Any) -> list[Any]:
        return [returned] if len(of_results) == 1 else list(returned or ())

    values = with_tensors([*args, *kwargs.values()], iter(tensors))
    args, kwargs = values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
    rows = rule(*args, **kwargs)
    of_results, of_tensors, counts = choose_rows(rows, tensors)
    pieces = list(map(piece_under, tensors, of_tensors))
    shapes = [piece.shape for piece in pieces]
    names = [*(argument.name for argument in op._schema.arguments[: len(args)]), *kwargs]
    local = dict(zip(names, with_tensors(values, iter(pieces)), strict=True)) | counts
    are_split = [any(p.is_shard() for p in placements) for placements in of_results]
    if any(are_split):
        wholes = each_result(results_of(op, *args, **kwargs))
    if size_argument is not None and are_split[0]:
        local[size_argument] = local_shape(wholes[0].shape, mesh, of_results[0])
    made = op(**local)
    if shapes != [piece.shape for piece in pieces]:
        raise RuntimeError(f"{op}: a DTensor cannot be resized in place")

    written = {id(p): i for i, p in enumerate(pieces) if any(tensors[i] is w for w in rows.written)}
    results = []
    for index, result in enumerate(each_result(made)):
        for entry, piece in enumerate(tensors_in(result)):
            if (slot := written.get(id(piece))) is None:
                whole = tensors_in(wholes[index])[entry] if are_split[index] else piece
                results.append(joined(piece, mesh, of_results[index], whole))
            else:
                of_tensors[slot] = of_results[index]
                results.append(given[slot])
    for slot in written.values():
        write_back(tensors[slot], pieces[slot], of_tensors[slot])
    packed = with_tensors(made, iter(results))
    return tuple(packed) if isinstance(made, tuple) else packed


def run_by_entries(op: Any, rule: Any, args: Any, kwargs: Any) -> Any:
    lengths = {len(value) for value in args if isinstance(value, list | tuple)} - {0}
    if len(lengths) != 1:
        raise RuntimeError(f"{op}: expected lists of one length, found {sorted(lengths)}")
    results: list[Any] = []
    for i in range(lengths.pop()):
        own = [value[i : i + 1] if isinstance(value, list | tuple) else value for value in args]
        results += run_by_rows(op, rule, own, kwargs, None) or []
    return results or None


def register_handler(
    op: Any, size_argument: str | None = None, entrywise: bool = False
) -> Callable[[Any], Any]:
    """`register_sharding`, for an op that DTensor cannot run by rows. With `entrywise`, the rule is
    asked about one entry of the op's lists at a time."""

    def register(rule: Any) -> Any:
        @functools.wraps(rule)
        def handler(op: Any, args: Any, kwargs: Any) -> Any:
            with torch.no_grad():
                if entrywise:
                    return run_by_entries(op, rule, args, kwargs)
                return run_by_rows(op, rule, args, kwargs, size_argument)

        dispatcher: Any = DTensor._op_dispatcher
        dispatcher._custom_op_handlers[op] = handler
        return rule

    return register
