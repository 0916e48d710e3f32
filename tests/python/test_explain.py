"""shardwise explain and shardwise show."""

import json
import re

import pytest
from conftest import ROOT

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def explain(run, mesh, *operands):
    return run("explain", "--json", "--mesh", mesh, *operands).answer


def reasons(answer):
    return [entry["reason"] for entry in answer["ruled_out"]]


@pytest.mark.parametrize("objective", ["bytes", "seconds"])
def test_explanations_agree_with_solve(run, objective):
    texts = [path.read_text() for path in sorted(ROOT.glob("testdata/*.jsonl"))]
    cases = "\n".join(line for text in texts for line in text.splitlines() if '"op"' in line)
    options = ("--json", "--objective", objective, "-")
    solved = run("solve", *options, stdin=cases).answers
    explained = run("explain", *options, stdin=cases).answers
    losses = set()
    for decision, why in zip(solved, explained, strict=True):
        assert decision.items() <= why.items()
        if "error" in decision or "exact" in decision:
            continue
        won = decision["cost"][objective]
        costs = [won] + [other["cost"][objective] for other in why["runners_up"]]
        assert costs == pytest.approx(sorted(costs), rel=1e-12, abs=0)
        strategies = {json.dumps(other["strategy"]) for other in why["runners_up"]}
        assert len(strategies) == len(why["runners_up"])
        losses |= {other["lost"] for other in why["runners_up"]}
    assert losses == {"dearer", "more_steps", "later_in_rule"}


def test_the_runners_up_are_the_next_cheapest(run, mm):
    answer = run("explain", "--json", "--objective", "bytes", "-", stdin=mm).answer
    assert answer["cost"]["bytes"] == 24
    # An all_to_all of `self` sends a quarter of its 960 bytes.
    second = answer["runners_up"][0]
    assert (second["cost"]["bytes"], second["strategy"]["inputs"]) == (240, [["S(1)"], ["S(0)"]])


def test_heads_that_do_not_divide(run):
    answer = explain(run, "tp=4", ATTENTION, "f32[2,12,8,8]@S(1)", *["f32[2,6,8,8]"] * 2)
    assert "6 key heads do not divide over 4 ranks" in reasons(answer)


def test_a_row_is_ruled_out_on_axes_together(run):
    (entry,) = explain(run, "2,2", "view", "f32[8,24]@S(1),S(1)", "[8,6,4]")["ruled_out"]
    assert entry["axes"] == [[0, 1]]
    assert entry["reason"] == (
        "dim 1 of 'self' (size 24) is 6 blocks of 4, which do not divide over 4 ranks"
    )


def test_restrictions(run):
    assert explain(run, "2", "_softmax", "f32[4,6]@P", "1", "False")["restrictions"] == [
        "The rule never splits dim 1 of 'self'.",
        "The rule never takes 'self' as P(sum), so it is reduced first.",
    ]
    assert "do not mix" in explain(run, "2,2", "neg", "f32[4]")["restrictions"][0]


def test_a_rewrite_is_shown_with_its_cause(run):
    text = run("explain", "--mesh", "4", "mean", "f32[6]@S(0)").out
    assert "dim 0 of 'self' (size 6) does not divide over 4 ranks" in text
    assert "needs the rewrite weigh_mean" in text
    assert "rank 1" in text


def test_the_fallback_and_foreach_entries(run):
    assert "--no-rule set" in run("explain", "--no-rule", "--mesh", "2", "neg", "f32[4]").out
    answer = explain(run, "2", "_foreach_neg", "[f32[4]@S(0), f32[4]]")
    assert [entry["inputs"] for entry in answer["entries"]] == [[["S(0)"]], [["R"]]]


def test_eight_axes_rank_only_the_strategies_near_the_winner(run):
    operands = [
        "f32[64,64]@S(0),S(1),R,P,S(0),S(1),R,R",
        "f32[64,64]@S(1),P,S(0),S(0),R,S(1),S(0),R",
    ]
    answer = explain(run, "2,2,2,2,2,2,2,2", "mm", *operands)
    assert (len(answer["runners_up"]), answer["runners_up_exact"]) == (5, False)


def test_a_reshard_is_walked_through(run):
    walk = explain(run, "2,4", "bf16[4096,1024]@P,S(1)", "--to", "S(0),R")["walk"]
    assert [(step["before"], step["after"], step["cost"]["bytes"]) for step in walk] == [
        ([4096, 256], [2048, 256], 1 << 20),
        ([2048, 256], [2048, 1024], 3 << 20),
    ]


def boxes(run, mesh, tensor):
    result = run("show", "-", stdin={"mesh": mesh, "tensor": tensor, "to": tensor["placements"]})
    lines = [line.split("│") for line in result.out.splitlines() if "│" in line]
    return [[cell.strip() for cell in line[:-1]] for line in lines]


@pytest.mark.parametrize(
    ("mesh", "shape", "placements", "drawn"),
    [
        ([2], [], ["R"], [["", "ranks 0, 1"], ["", "4 B"]]),
        (
            [4],
            [5],
            ["S(0)"],
            [["", "rank 0", "rank 1", "rank 2", "rank 3"], ["", "8 B", "8 B", "4 B", "empty"]],
        ),
        (
            [2, 2],
            [4],
            ["S(0)[1]", "S(0)[0]"],
            [["", "rank 0", "rank 2", "rank 1", "rank 3"], ["", *["4 B"] * 4]],
        ),
        ([2, 2], [3], ["R", "P(max)"], [["", "max of 0, 1"], ["", "max of 2, 3"], ["", "12 B"]]),
        (
            {"shape": [2, 2], "ranks": [7, 5, 3, 1]},
            [3, 2],
            ["S(1)", "S(0)"],
            [
                ["0:2", "rank 7", "rank 3"],
                ["", "8 B", "8 B"],
                ["2:3", "rank 5", "rank 1"],
                ["", "4 B", "4 B"],
            ],
        ),
    ],
)
def test_each_box_names_its_holders(run, mesh, shape, placements, drawn):
    assert boxes(run, mesh, {"shape": shape, "placements": placements}) == drawn


def test_a_third_split_dim_gets_a_grid_for_each_piece(run):
    text = run("show", "--mesh", "2,2,2", "f32[4,4,4]@S(0),S(1),S(2)").out
    assert re.findall(r"dim 0 at (\S+)", text) == ["0:2", "2:4"]
    assert re.findall(r"rank (\d)", text) == list("01234567")


@pytest.mark.parametrize("command", ["explain", "show"])
def test_names_stay_text(run, command):
    text = run(command, "--mesh", "a\x1b[2J=2", "f32[4]@P", "--to", "R").out
    assert "\x1b" not in text
    assert "a\\u001b[2J" in text
