#include "engine/plan/plan.h"

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <limits>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "api/prover.h"
#include "engine/json/reader.h"
#include "engine/op/infer.h"
#include "engine/plan/memory.h"
#include "engine/plan/roofline.h"
#include "engine/plan/simulate.h"
#include "engine/solve/candidates.h"
#include "engine/wire/graph.h"

namespace shardwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// So slow that splitting a small tensor is worth a collective.
constexpr Device kSlowDevice = {.flops = 1e7, .memory_bandwidth = 1e8};

const Engine& TheEngine() {
  static const Engine* const engine = new Engine(*Engine::Create());
  return *engine;
}
const Registry& Ops() { return TheEngine().registry(); }

// The clock plays no part, so a slow machine or a sanitizer gives the same plans.
absl::StatusOr<Plan> PlanWithinBudget(const Graph& graph, PlanOptions options = {}) {
  constexpr int64_t kAmpleWork = 1'000'000;
  options.time_limit_seconds = kInfinity;
  options.work_limit = options.work_limit.value_or(kAmpleWork);
  return PlanGraph(Ops(), graph, options);
}

Graph Parse(const std::string& text) {
  JsonDocument document;
  REQUIRE(JsonReader::ReadOne(TextInput::FromBytes(text), document).ok());
  absl::StatusOr<GraphDescription> read = ReadGraphDescription(Ops(), document.root());
  INFO(read.status());
  REQUIRE(read.ok());
  return std::move(read->graph);
}

// Each op reads two earlier matrices, or one.
Graph RandomGraph(uint64_t seed, int nodes, const IntList& mesh_shape) {
  Random random(seed);
  const int64_t size = random.Between(4, 7);
  Graph graph(*Mesh::Create({.shape = mesh_shape}));
  REQUIRE(graph.AddInput("0", {.shape = {size, size}}, Layout{Placement::Shard(0)}).ok());
  REQUIRE(graph.AddInput("1", {.shape = {size, size}}, std::nullopt, Role::kParameter).ok());
  for (int made = 2; made < nodes + 2; ++made) {
    const auto pick = [&] {
      return *graph.Ref(absl::StrCat(random.Between(std::max(0, made - 3), made - 1)));
    };
    const std::vector<const char*> ops = {"mm", "mm", "add", "mul", "t", "tanh"};
    const int64_t op = random.Below(ops.size());
    Request request = {.op = ops[op], .args = {pick()}};
    if (op < 4) request.args.emplace_back(pick());
    REQUIRE(graph.AddNode(*Ops().Bind(request), {NamedResult{absl::StrCat(made)}}).ok());
  }
  REQUIRE(graph.AddOutput(absl::StrCat(nodes + 1), std::nullopt, "1", Role::kGradient).ok());
  return graph;
}

// The least cost of the nodes from `node` on, over every strategy that the rules offer.
double CheapestFrom(const Graph& graph, size_t node, Objective objective,
                    std::vector<Layout>& layouts) {
  const Mesh& mesh = graph.mesh();
  if (node == graph.nodes().size()) {
    TensorSpec last = graph.tensors().back().spec;
    last.layout = layouts.back();
    return Measure(PlanReshard(last, layouts[1], mesh, objective)->cost, objective);
  }
  Call call = graph.nodes()[node].call;
  for (int slot = 0; slot < call.inputs().size(); ++slot) {
    call.SetLayout(slot, layouts[call.inputs()[slot]->id]);
  }
  double least = kInfinity;
  const auto visit = [&](const Strategy& strategy) {
    Cost cost = Decide(call, strategy, mesh, {.objective = objective})->cost;
    cost.seconds += *ComputeSeconds(Ops(), call, strategy, mesh, kSlowDevice);
    layouts[call.output().id] = strategy.layouts.back();
    if (const double own = Measure(cost, objective); own < least) {
      least = std::min(least, own + CheapestFrom(graph, node + 1, objective, layouts));
    }
    return true;
  };
  ForEachStrategy(call, mesh, visit).IgnoreError();
  return least;
}

TEST_CASE("A plan costs what the cheapest of all strategies does") {
  const int seed = GENERATE(range(0, 20));
  const Objective objective = GENERATE(Objective::kSeconds, Objective::kBytes);
  CAPTURE(seed, objective);
  const Graph graph = RandomGraph(seed, 4, {3});
  double least = kInfinity;
  for (const Placement weight : {Placement(), Placement::Shard(0), Placement::Shard(1)}) {
    std::vector<Layout> layouts(graph.tensors().size());
    layouts[0] = *graph.inputs()[0].layout;
    layouts[1] = {weight};
    least = std::min(least, CheapestFrom(graph, 0, objective, layouts));
  }
  const Plan plan = *PlanWithinBudget(graph, {.objective = objective, .device = kSlowDevice});
  CHECK(Measure(plan.totals.cost, objective) == Catch::Approx(least).epsilon(1e-9));
  CHECK(plan.lower_bound == Catch::Approx(least).epsilon(1e-9));
}

struct Point {
  int64_t peak;
  double seconds;
};

std::vector<Point> AllPlans(const Graph& graph) {
  const PlanOptions options = {.device = kSlowDevice};
  SearchMonitor monitor(options);
  const Model model = *BuildModel(Ops(), graph, options, monitor);
  Prices prices(model, options.objective, monitor);
  std::vector<Point> points;
  for (Assignment assignment(model.variables.size());;) {
    if (const std::optional<Cost> cost = prices.OfAssignment(assignment)) {
      points.push_back(
          {std::ranges::max(Profile(model, BlocksOf(model, assignment))), cost->seconds});
    }
    size_t s = 0;
    while (s < assignment.size() && ++assignment[s] == model.variables[s].set->size())
      assignment[s++] = 0;
    if (s == assignment.size()) return points;
  }
}

TEST_CASE("Under each memory limit a plan is the cheapest that fits, or else the smallest") {
  const int seed = GENERATE(range(0, 10));
  const Graph graph = RandomGraph(seed, 4, {2});
  std::vector<Point> points = AllPlans(graph);
  std::ranges::sort(points, {}, [](Point point) { return std::pair(point.peak, point.seconds); });
  Point best = {.peak = points[0].peak, .seconds = kInfinity};
  for (const Point point : points) {
    if (point.seconds >= best.seconds * (1 - 1e-6)) continue;
    CAPTURE(seed, point.peak);
    const Plan at = *PlanWithinBudget(graph, {.device = kSlowDevice, .memory_limit = point.peak});
    CHECK(at.totals.peak_bytes <= point.peak);
    CHECK(at.totals.cost.seconds == Catch::Approx(point.seconds));
    const Plan below =
        *PlanWithinBudget(graph, {.device = kSlowDevice, .memory_limit = point.peak - 1});
    if (best.seconds == kInfinity) {
      CHECK_FALSE(below.totals.fits);
      CHECK(below.totals.peak_bytes == point.peak);
    } else {
      CHECK(below.totals.cost.seconds == Catch::Approx(best.seconds));
    }
    best = point;
  }
}

TEST_CASE("A large graph is planned on several threads, within its limit and its bound") {
  const Graph graph = RandomGraph(1, 200, {2, 2});
  const Plan free = *PlanWithinBudget(graph, {.work_limit = 50'000});
  const int64_t limit = free.totals.peak_bytes * 3 / 4;
  std::vector<PlanProgress> reports;  // Unguarded, for only this thread may report.
  const auto on_progress = [&, caller = std::this_thread::get_id()](const PlanProgress& now) {
    CHECK(std::this_thread::get_id() == caller);
    reports.push_back(now);
    return now.cost ? PlanControl::kStop : PlanControl::kContinue;
  };
  const Plan plan =
      *PlanWithinBudget(graph, {.memory_limit = limit, .threads = 2, .on_progress = on_progress});
  CHECK(plan.totals.fits);
  CHECK(plan.totals.peak_bytes <= limit);
  CHECK(plan.totals.cost.seconds >= free.lower_bound);
  CHECK_FALSE(reports.front().cost);
  CHECK(reports.back().cost == plan.totals.cost.seconds);
  CHECK(reports.back().lower_bound == plan.lower_bound);
}

TEST_CASE("A budget of work gives the same plan each time, and none gives a baseline") {
  const Graph graph = RandomGraph(2, 120, {2, 2});
  const auto plan_in = [&](int64_t steps) {
    return *PlanWithinBudget(graph, {.device = kSlowDevice, .work_limit = steps});
  };
  const Plan idle = plan_in(0);
  CHECK(idle.totals.cost.seconds ==
        Catch::Approx(std::min(idle.greedy->cost.seconds, idle.data_parallel->cost.seconds)));
  const Plan plan = plan_in(20'000);
  const Plan again = plan_in(20'000);
  CHECK(plan.totals.cost.seconds < idle.totals.cost.seconds);
  CHECK(again.totals.cost.seconds == plan.totals.cost.seconds);
  CHECK(again.lower_bound == plan.lower_bound);
  CHECK(PlanWithinBudget(graph, {.work_limit = -1}).status().message() ==
        "work limit: expected 0 steps or more, found -1");
}

TEST_CASE("The progress callback can cancel, and is then not called again") {
  const Graph graph = RandomGraph(3, 20, {2, 2});
  const bool waits_for_a_plan = GENERATE(false, true);
  const bool throws = GENERATE(false, true);
  int cancellations = 0;
  const auto on_progress = [&](const PlanProgress& now) {
    if (waits_for_a_plan && !now.cost) return PlanControl::kContinue;
    ++cancellations;
    if (throws) throw std::runtime_error("oops");
    return PlanControl::kCancel;
  };
  CHECK(PlanWithinBudget(graph, {.on_progress = on_progress}).status() ==
        (throws ? Invalid("the progress callback threw: oops")
                : absl::CancelledError("the search was cancelled")));
  CHECK(cancellations == 1);
}

TEST_CASE("The simulation refutes a plan that is wrong") {
  const Prover prover(TheEngine());
  SECTION("A pending sum passes for the whole") {
    const Graph graph = Parse(R"json({"mesh": [2],
      "inputs": [{"name": "x", "shape": [4, 4], "placements": ["S(0)"]}],
      "nodes": [{"op": "sum", "args": [{"ref": "x"}], "outputs": [{"name": "y"}]}],
      "outputs": [{"ref": "y", "placements": ["R"]}]})json");
    Plan plan = *PlanWithinBudget(graph, {.objective = Objective::kBytes});
    REQUIRE(ValidatePlan(prover.runtime(), graph, plan)->verdict == Verdict::kOk);
    Decision& sum = plan.nodes[0].decision;
    sum.reshards.clear();
    sum.strategy.layouts.back() = Layout();
    CHECK(ValidatePlan(prover.runtime(), graph, plan)->verdict == Verdict::kFailed);
  }
  SECTION("A write goes to a view of a resharded copy") {
    const Graph graph = Parse(R"json({"mesh": [2],
      "inputs": [{"name": "x", "shape": [4, 4], "placements": ["S(0)"]}],
      "nodes": [{"op": "t", "args": [{"ref": "x"}], "outputs": [{"name": "view"}]},
                {"op": "mul_", "args": [{"ref": "view"}, 2]}]})json");
    Plan plan = *PlanWithinBudget(graph);
    REQUIRE(ValidatePlan(prover.runtime(), graph, plan)->verdict == Verdict::kOk);
    for (PlannedNode& node : plan.nodes) {
      Call call = node.decision.call;
      if (&node != plan.nodes.data()) call.SetLayout(0, Layout());
      node.decision = *Decide(call, {.layouts = {Layout(), Layout()}}, graph.mesh());
    }
    const Report report = *ValidatePlan(prover.runtime(), graph, plan);
    REQUIRE(report.verdict == Verdict::kFailed);
    CHECK(report.failures[0].tensor == "x");
  }
}

TEST_CASE("what an op's count of flops throws becomes an error") {
  Engine engine = *Engine::Create();
  REQUIRE(engine
              .Register({.schema = "own(Tensor x) -> Tensor",
                         .infer = InferLikeFirst,
                         .flops = [](const Call&) -> double { throw std::runtime_error("oops"); }})
              .ok());
  const Call call = *engine.registry().Bind({.op = "own", .args = {TensorSpec{.shape = {4}}}});
  const Strategy whole = {.layouts = {Layout(), Layout()}};
  const absl::StatusOr<double> seconds =
      ComputeSeconds(engine.registry(), call, whole, *Mesh::Create({.shape = {2}}), kSlowDevice);
  CHECK(seconds.status().message() == "own: its flops function threw: oops");
}

}  // namespace
}  // namespace shardwise
