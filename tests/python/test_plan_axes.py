"""Plans on three axes and more."""

import pytest
from test_plan import plan, plan_graphs, validate


def seconds_of(answer):
    return answer["cost"]["seconds"]


@pytest.mark.parametrize(
    ("name", "coarse", "fine"),
    [
        ("resnet-50", [4, 16], [4, 4, 4]),
        ("gpt2", [8, 8], [8, 2, 4]),
        ("gpt2", [4, 16], [4, 2, 2, 2, 2]),
    ],
)
def test_a_finer_mesh_is_no_dearer_and_near_its_bound(name, coarse, fine):
    graph = plan_graphs.load(name)
    few, many = (plan(plan_graphs.on_mesh(graph, shape)) for shape in (coarse, fine))
    assert seconds_of(many) <= seconds_of(few) * (1 + 1e-9)
    assert many["lower_bound"] <= seconds_of(many) <= 1.05 * many["lower_bound"]


@pytest.mark.parametrize("features", [[], ["--features", "all"]], ids=["plain", "features"])
@pytest.mark.parametrize("seed", range(3))
def test_a_plan_on_six_uneven_axes_is_right_even_with_no_time(seed, features):
    graph = plan_graphs.random_graph(seed, 10, [3, 2, 2, 2, 2, 2])
    validate(graph, "--time-limit", 0, *features)
    validate(graph, "--work-limit", 20_000, *features)
