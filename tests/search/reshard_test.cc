#include "engine/reshard/reshard.h"

#include <cmath>

#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "tests/search/brute_force.h"

namespace shardwise {
namespace {

// Even for every layout, or with short and empty pieces; so small that latency rules, or not.
TensorSpec RandomTensor(Random& random, const Mesh& mesh, int dims) {
  TensorSpec tensor = {.layout = RandomLayout(random, mesh, dims)};
  const int kind = Pick(random, 3);
  for (int dim = 0; dim < dims; ++dim) {
    const bool is_even = kind == 0 || (kind == 1 && Pick(random, 2) == 0);
    tensor.shape.push_back(is_even ? mesh.rank_count() * (1 + Pick(random, 3))
                                   : 1 + Pick(random, 12));
  }
  if (dims > 0 && Pick(random, 2) == 0) tensor.shape[0] *= 1024;
  return tensor;
}

Objective RandomObjective(Random& random) { return static_cast<Objective>(Pick(random, 2)); }

void RequireChain(const ReshardPlan& plan, Layout from, Layout to) {
  for (const Step& step : plan.steps) {
    REQUIRE(step.from == from);
    from = step.to;
  }
  REQUIRE(from == to);
}

void RequireLegalSteps(const ReshardPlan& plan, const TensorSpec& tensor, const Mesh& mesh) {
  for (const Step& step : plan.steps) {
    const std::optional<Step> defined = SingleStep(tensor, step.from, step.to, mesh);
    REQUIRE(defined.has_value());
    REQUIRE(defined->collective == step.collective);
    REQUIRE(defined->axes == step.axes);
    REQUIRE(defined->cost.bytes == step.cost.bytes);
  }
}

void CompareWithBruteForce(Random& random, int axes, int dims, int targets,
                           bool on_cluster = false) {
  Mesh mesh = RandomMesh(random, axes, {2, 2, 3, 4});
  if (on_cluster) mesh = OnRandomCluster(random, mesh);
  const TensorSpec tensor = RandomTensor(random, mesh, dims);
  const Objective objective = RandomObjective(random);
  const std::vector<Distance> distances = AllDistances(tensor, mesh, objective);
  for (int i = 0; i < targets; ++i) {
    const Distance& best = distances[Pick(random, distances.size())];
    INFO(ToString(tensor) << " on " << ToString(mesh.shape()) << " from "
                          << ToString(tensor.layout, mesh) << " to " << ToString(best.to, mesh)
                          << ", objective " << static_cast<int>(objective));
    const ReshardPlan plan = *PlanReshard(tensor, best.to, mesh, objective);
    RequireChain(plan, tensor.layout, best.to);
    RequireLegalSteps(plan, tensor, mesh);
    REQUIRE(plan.exact);
    REQUIRE(std::isfinite(best.cost));  // Or any cost would be near enough.
    REQUIRE(std::abs(Measure(plan.cost, objective) - best.cost) <= best.cost * 1e-12);
    if (objective == Objective::kBytes) REQUIRE(plan.steps.size() == best.steps);
  }
}

TEST_CASE("A reshard is as cheap as brute force finds, on up to three axes") {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    CompareWithBruteForce(random, 1 + trial % 3, Pick(random, 4), 30);
  }
}

TEST_CASE("A reshard is as cheap as brute force finds, on four axes") {
  Random random(2);
  for (int trial = 0; trial < 24; ++trial) CompareWithBruteForce(random, 4, 1 + trial % 3, 100);
}

TEST_CASE("A reshard is as cheap as brute force finds, on a cluster") {
  Random random(6);
  for (int trial = 0; trial < 300; ++trial) {
    CompareWithBruteForce(random, 1 + trial % 3, Pick(random, 4), 30, /*on_cluster=*/true);
  }
}

TEST_CASE("Interchangeable dims hide no cheaper reshard") {
  Random random(3);
  for (int trial = 0; trial < 12; ++trial) CompareWithBruteForce(random, 3, 5, 100);
}

TEST_CASE("No reshard costs more than a detour through a third layout") {
  Random random(4);
  for (int trial = 0; trial < 3000; ++trial) {
    const Mesh mesh = RandomMesh(random, 1 + Pick(random, 4), {1, 2, 2, 3, 4, 8});
    const TensorSpec tensor = RandomTensor(random, mesh, Pick(random, 4));
    const Objective objective = RandomObjective(random);
    TensorSpec midway = tensor;
    midway.layout = RandomLayout(random, mesh, tensor.dims(), kReductions[Pick(random, 5)]);
    const Layout to = RandomLayout(random, mesh, tensor.dims(), kReductions[Pick(random, 5)]);
    const ReshardPlan direct = *PlanReshard(tensor, to, mesh, objective);
    RequireChain(direct, tensor.layout, to);
    Cost detour = PlanReshard(tensor, midway.layout, mesh, objective)->cost;
    detour += PlanReshard(midway, to, mesh, objective)->cost;
    REQUIRE(Measure(direct.cost, objective) <= Measure(detour, objective) * (1 + 1e-12));
  }
}

TEST_CASE("Past four axes a reshard is still right") {
  Random random(5);
  int inexact = 0;
  for (int trial = 0; trial < 40; ++trial) {
    const Mesh mesh = RandomMesh(random, 5 + trial % 4, {2, 2, 3});
    const TensorSpec tensor = RandomTensor(random, mesh, 1 + Pick(random, 3));
    const Layout to = RandomLayout(random, mesh, tensor.dims());
    const ReshardPlan plan = *PlanReshard(tensor, to, mesh, RandomObjective(random));
    RequireChain(plan, tensor.layout, to);
    RequireLegalSteps(plan, tensor, mesh);
    inexact += !plan.exact;
  }
  CHECK(inexact > 0);
}

TEST_CASE("Nothing moves along an axis of one rank") {
  const Mesh mesh = *Mesh::Create({.shape = {2, 1}});
  const TensorSpec tensor = {.shape = {4, 6}, .layout = *ParseLayout("S(0),S(0)", 2, 2)};
  const Layout to = *ParseLayout("S(0),P", 2, 2);
  const ReshardPlan plan = *PlanReshard(tensor, to, mesh);
  RequireChain(plan, tensor.layout, to);
  CHECK(plan.cost.bytes == 0);
  CHECK(plan.cost.seconds == 0);
}

TEST_CASE("A padded piece is spread out before it is gathered") {
  // One rank holds all 2^52 bytes. Padded, a plain gather would send more than 64 bits can count.
  const Mesh mesh = *Mesh::Create({.shape = {1 << 20}});
  const TensorSpec row = {.shape = {1, int64_t{1} << 50}, .layout = {Placement::Shard(0)}};
  const int64_t all_but_own = (int64_t{1} << 52) - (int64_t{1} << 32);
  CHECK(PlanReshard(row, Layout(), mesh, Objective::kBytes)->cost.bytes == 2 * all_but_own);
}

}  // namespace
}  // namespace shardwise
