"""Times decisions on seeded calls that are hard: four axes, uneven dims and clashing placements."""

import random
import statistics
import time

import shardwise
from bench.common import Json, duration, times

_SIZES = (3, 5, 7, 12, 33, 64, 100, 129, 1000, 4097)


def draw(generator: random.Random) -> Json:
    mesh = [generator.choice((2, 2, 3, 4, 8)) for _ in range(4)]
    a, b, c, d, e = (generator.choice(_SIZES) for _ in range(5))

    def layout(dims: int) -> list[str]:
        return generator.choices(["R", "P(sum)", *(f"S({i})" for i in range(dims))], k=len(mesh))

    calls: list[tuple[str, list[list[int]], list[object]]] = [
        ("aten.add.Tensor", [[a, b, c, d], [a, b, c, d]], []),
        ("aten.mul.Tensor", [[a, b, c, d], [b, 1, d]], []),
        ("aten.addcmul.default", [[a, b, c], [a, b, c], [a, b, c]], []),
        ("aten.bmm.default", [[a, b, c], [a, c, e]], []),
        ("aten.baddbmm.default", [[a, b, e], [a, b, c], [a, c, e]], []),
        ("aten._softmax.default", [[a, b, c, d]], [-1, False]),
    ]
    op, shapes, rest = generator.choice(calls)
    args = [{"shape": shape, "placements": layout(len(shape))} for shape in shapes]
    return {"op": op, "mesh": mesh, "args": [*args, *rest], "to": [layout(len(shapes[0]))]}


def summary(calls: list[Json], features: str | None, peer_seconds: float) -> str:
    seconds, exact = [], 0
    for call in calls:
        start = time.process_time()
        exact += shardwise.solve(call, features=features).get("exact", True)
        seconds.append(time.process_time() - start)
    return (
        f"median {duration(statistics.median(seconds))}, {exact} exact; the slowest "
        f"{duration(max(seconds))}, {times(peer_seconds / max(seconds))} faster than DTensor's "
        f"`mm` on four axes"
    )


def report(mm_on_four_axes: float) -> dict[str, str]:
    """It is given DTensor's seconds."""
    generators = map(random.Random, range(3))
    calls = [draw(generator) for generator in generators for _ in range(300)]
    return {
        f"{len(calls)} hard calls": summary(calls, None, mm_on_four_axes),
        "The same with all features": summary(calls, "all", mm_on_four_axes),
    }
