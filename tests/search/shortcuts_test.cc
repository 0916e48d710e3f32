// What stands in for a reshard's own search, held to that search.
#include <algorithm>
#include <optional>

#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/plan/reshard_bounds.h"
#include "engine/reshard/merged_axes.h"
#include "engine/reshard/path_tree.h"
#include "tests/search/brute_force.h"

namespace shardwise {
namespace {

TensorSpec UnevenTensor(Random& random, int dims) {
  TensorSpec tensor;
  for (int dim = 0; dim < dims; ++dim) {
    tensor.shape.push_back((1 + Pick(random, 12)) * (Pick(random, 2) == 0 ? 64 : 1));
  }
  return tensor;
}

Path Cheapest(const LayoutGraph& graph, Layout from, Layout to, Reached* learnt = nullptr) {
  Path path = DirectPath(graph, from, to);
  Budget budget = kUnlimited;
  Improve(graph, from, to, kNoPrice, budget, path, learnt);
  return path;
}

bool AreEqual(Price a, Price b) { return !IsCheaper(a, b) && !IsCheaper(b, a); }

TEST_CASE("searches that share their work find the same prices") {
  Random random(1);
  for (int trial = 0; trial < 40; ++trial) {
    Mesh mesh = RandomMesh(random, 3 + (trial % 4 == 0), {2, 3, 4});
    if (trial % 5 == 0) mesh = OnRandomCluster(random, mesh);
    const TensorSpec tensor = UnevenTensor(random, 2 + Pick(random, 2));
    const CostModel costs(mesh, static_cast<Objective>(Pick(random, 2)));
    const LayoutGraph graph(tensor, costs);
    const Layout fixed = RandomLayout(random, mesh, tensor.dims());
    PathTree tree(graph, fixed);
    Reached learnt(fixed);
    for (int i = 0; i < 30; ++i) {
      const Layout other = RandomLayout(random, mesh, tensor.dims());
      INFO(ToString(tensor) << ToString(fixed, mesh) << ToString(other, mesh));
      Path path = DirectPath(graph, fixed, other);
      Budget budget = kUnlimited;
      tree.Improve(other, kNoPrice, budget, path);
      REQUIRE(path.is_cheapest());
      REQUIRE(AreEqual(path.price, Cheapest(graph, fixed, other).price));
      REQUIRE((path.moves.empty() ? fixed : path.moves.back().to) == other);
      REQUIRE(AreEqual(Cheapest(graph, other, fixed, &learnt).price,
                       Cheapest(graph, other, fixed).price));
    }
  }
}

TEST_CASE("a path over merged axes is legal, and no dearer than the coarser mesh's") {
  Random random(2);
  const Mesh fine = *Mesh::Create({.shape = {3, 2, 2, 2, 2, 2}});
  const Mesh coarse = *Mesh::Create({.shape = {6, 16}});
  const auto spread = [](Layout of) { return Layout{of[0], of[0], of[1], of[1], of[1], of[1]}; };
  for (int trial = 0; trial < 200; ++trial) {
    TensorSpec tensor = UnevenTensor(random, 3);
    const Layout start = RandomLayout(random, coarse, 3);
    const Layout goal = RandomLayout(random, coarse, 3);
    const CostModel costs(fine, Objective::kBytes);
    const LayoutGraph graph(tensor, costs);
    Path path = DirectPath(graph, spread(start), spread(goal));
    Budget budget = kUnlimited;
    ImproveOnMergedAxes(tensor, graph, Objective::kBytes, spread(start), spread(goal), budget,
                        path);
    const ReshardPlan plan = PlanOf(graph, spread(start), spread(goal), path);
    Layout at = spread(start);
    for (const Step& step : plan.steps) {
      const std::optional<Step> defined = SingleStep(tensor, at, step.to, fine);
      REQUIRE(defined.has_value());
      REQUIRE(defined->cost.bytes == step.cost.bytes);
      at = step.to;
    }
    REQUIRE(at == spread(goal));
    tensor.layout = {start[0], start[1]};
    REQUIRE(plan.cost.bytes <=
            PlanReshard(tensor, {goal[0], goal[1]}, coarse, Objective::kBytes)->cost.bytes);
  }
}

Layout WithRandomPatterns(Random& random, Layout layout, bool is_ragged) {
  for (const int axis : EachAxis(is_ragged ? layout.AxesSplitting(0) : layout.split_axes())) {
    const Pattern ragged = Pick(random, 2) == 0 ? Pattern::ByToken() : Pattern::ByExpert(4);
    const Pattern strided = {.count = 1 + Pick(random, 4)};
    layout = layout.WithPattern(axis, is_ragged ? ragged : strided).value_or(layout);
  }
  return layout;
}

TEST_CASE("the planner's quick bounds are never above the price") {
  Random random(3);
  int compared = 0;
  int close = 0;
  for (int trial = 0; trial < 12'000; ++trial) {
    const Mesh mesh = RandomMesh(random, 2 + Pick(random, 2), {2, 2, 3, 4, 8});
    TensorSpec tensor = UnevenTensor(random, 1 + Pick(random, 3));
    const int kind = trial % 3;
    const auto draw = [&] {
      const Layout layout = RandomLayout(random, mesh, tensor.dims());
      return kind == 0 || Pick(random, 4) == 0 ? layout
                                               : WithRandomPatterns(random, layout, kind == 2);
    };
    tensor.layout = draw();
    const Layout to = draw();
    const Features features = {.collectives = Pick(random, 4) > 0, .strided = true, .ragged = true};
    const Objective objective = static_cast<Objective>(Pick(random, 2));
    if (!PlanReshard(tensor, to, mesh, objective, features).ok()) continue;
    const CostModel costs(mesh, objective, features);
    const LayoutGraph graph(tensor, costs);
    const Price bound = LowerBound(graph, End(graph, tensor.layout), End(graph, to));
    const Price price = Cheapest(graph, tensor.layout, to).price;
    INFO(ToString(tensor) << " on " << ToString(mesh.shape()) << " from "
                          << ToString(tensor.layout, mesh) << " to " << ToString(to, mesh)
                          << (features.collectives ? " with exchanges" : ""));
    CHECK(bound <= price * (1 + 1e-12) + 16 * kStepPrice);
    ++compared;
    close += bound > price / 2;
  }
  CHECK(compared > 6000);
  CHECK(close > compared / 2);
}

}  // namespace
}  // namespace shardwise
