#include "engine/solve/solve.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "api/engine.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/op/samples.h"
#include "engine/op/value_text.h"
#include "engine/solve/candidates.h"
#include "tests/search/brute_force.h"

namespace shardwise {
namespace {

const Engine& TheEngine() {
  static const Engine* const kEngine = new Engine(*Engine::Create());
  return *kEngine;
}

Call Bind(std::string op, std::string_view arguments, int axes) {
  Request request = {.op = std::move(op)};
  REQUIRE(ParseArguments(arguments, axes, request).ok());
  absl::StatusOr<Call> call = TheEngine().registry().Bind(request);
  INFO(call.status().ToString());
  REQUIRE(call.ok());
  return *std::move(call);
}

struct Question {
  Call call;
  Mesh mesh;
  SolveOptions options;
};

Question RandomQuestion(Random& random, Call call, const Mesh& mesh) {
  const auto layout_for = [&](const TensorSpec& tensor) {
    return RandomLayout(random, mesh, tensor.dims(),
                        Pick(random, 6) == 0 ? Reduce::kMax : Reduce::kSum);
  };
  for (int slot = 0; slot < call.inputs().size(); ++slot) {
    if (call.inputs()[slot]) call.SetLayout(slot, layout_for(*call.inputs()[slot]));
  }
  SolveOptions options = {.objective = static_cast<Objective>(Pick(random, 2)),
                          .inplace = Pick(random, 4) == 0 ? InPlace::kFollow : InPlace::kKeep};
  for (const Slot& output : call.outputs()) {
    options.to.emplace_back();
    if (output && Pick(random, 3) == 0) options.to.back() = layout_for(*output);
  }
  return {std::move(call), mesh, options};
}

// Where a slot's tensor must be before the kernel, or after it.
struct Duty {
  int slot;
  bool is_before;
  Layout fixed;
};

std::vector<Duty> DutiesOf(const Question& question) {
  const Call& call = question.call;
  const int inputs = static_cast<int>(call.inputs().size());
  std::vector<Duty> duties;
  std::map<int, Layout> after;
  for (int slot = 0; slot < inputs; ++slot) {
    if (call.slots()[slot]) duties.push_back({slot, true, call.slots()[slot]->layout});
  }
  for (const Write& write : call.writes()) {
    const int slot = write.output < 0 ? write.input : inputs + write.output;
    const TensorSpec& written = *call.slots()[write.input];
    if (question.options.inplace == InPlace::kKeep && call.slots()[slot]->shape == written.shape) {
      after[slot] = written.layout;
    }
  }
  for (int i = 0; i < question.options.to.size(); ++i) {
    if (question.options.to[i]) after[inputs + i] = *question.options.to[i];
  }
  for (const auto& [slot, layout] : after) duties.push_back({slot, false, layout});
  return duties;
}

bool HasOrder(Layout layout, const std::vector<int>& order) {
  Layout rebuilt;
  for (const int axis : order) rebuilt = rebuilt.With(axis, layout[axis]);
  return rebuilt == layout;
}

struct Best {
  double cost = INFINITY;
  size_t steps = 0;
  Strategy strategy;
};

// Prices every row on every axis, in every order that the solver promises to consider.
class BruteForce {
 public:
  explicit BruteForce(const Question& question)
      : question_(question), duties_(DutiesOf(question)), rows_(*Rows::Of(question.call)) {}

  Best Run() {
    std::vector<int> order(question_.mesh.axes());
    std::iota(order.begin(), order.end(), 0);
    TryRows(order, {});
    while (std::next_permutation(order.begin(), order.end())) {
      if (std::any_of(duties_.begin(), duties_.end(), [&](const Duty& duty) {
            return !duty.fixed.InDefaultOrder() && HasOrder(duty.fixed, order);
          })) {
        TryRows(order, {});
      }
    }
    return best_;
  }

 private:
  void TryRows(const std::vector<int>& order, std::vector<Choice> choices) {
    if (choices.size() == order.size()) {
      if (const auto strategy = Combine(rows_, choices, question_.mesh)) Try(*strategy);
      return;
    }
    choices.push_back({.axis = order[choices.size()]});
    for (; choices.back().row < rows_.size(); ++choices.back().row) TryRows(order, choices);
  }

  void Try(const Strategy& strategy) {
    Best priced = {.cost = 0, .strategy = strategy};
    for (int i = 0; i < duties_.size(); ++i) {
      const ReshardPlan& plan = PlanFor(i, strategy.layouts[duties_[i].slot]);
      priced.cost += Measure(plan.cost, question_.options.objective);
      priced.steps += plan.steps.size();
    }
    // Without features only an op whose kernel communicates has any, and they are no steps.
    const auto inner = InnerCollectivesOf(question_.call, strategy, question_.mesh);
    for (const InnerCollective& collective : *inner) {
      priced.cost += Measure(collective.cost, question_.options.objective);
    }
    if (priced.cost < best_.cost || (priced.cost == best_.cost && priced.steps < best_.steps)) {
      best_ = priced;
    }
  }

  const ReshardPlan& PlanFor(int index, Layout placed) {
    const auto [entry, is_new] = plans_.try_emplace({index, placed.bits()});
    if (is_new) {
      const Duty& duty = duties_[index];
      TensorSpec tensor = *question_.call.slots()[duty.slot];
      tensor.layout = duty.is_before ? duty.fixed : placed;
      entry->second = *PlanReshard(tensor, duty.is_before ? placed : duty.fixed, question_.mesh,
                                   question_.options.objective);
    }
    return entry->second;
  }

  const Question& question_;
  const std::vector<Duty> duties_;
  const Rows rows_;
  std::map<std::pair<int, uint64_t>, ReshardPlan> plans_;
  Best best_;
};

void RequireEqualsBruteForce(const Question& question) {
  std::string text = question.call.op().name + " on " + ToString(question.mesh.shape());
  for (const Duty& duty : DutiesOf(question)) {
    text += ", " + ToString(*question.call.slots()[duty.slot]) +
            (duty.is_before ? " from " : " to ") + ToString(duty.fixed, question.mesh);
  }
  INFO(text);
  const Objective objective = question.options.objective;
  const Decision decision = *Solve(question.call, question.mesh, question.options);
  const Best best = BruteForce(question).Run();
  REQUIRE(decision.exact);
  REQUIRE(std::isfinite(best.cost));  // Or any cost would be near enough.
  REQUIRE(std::abs(Measure(decision.cost, objective) - best.cost) <= best.cost * 1e-12);
  const IntList& sizes = question.mesh.shape();
  if (objective != Objective::kBytes || std::count(sizes.begin(), sizes.end(), 1) > 0) return;
  size_t steps = 0;
  for (const Reshard& reshard : decision.reshards) steps += reshard.plan.steps.size();
  REQUIRE(steps == best.steps);
  const std::vector<Duty> duties = DutiesOf(question);
  if (std::all_of(duties.begin(), duties.end(),
                  [](const Duty& duty) { return duty.fixed.InDefaultOrder(); })) {
    REQUIRE((decision.strategy.layouts == best.strategy.layouts));
  }
}

TEST_CASE("The solver equals brute force on the samples of every op") {
  Random random(1);
  int solved = 0;
  for (const Op* op : TheEngine().registry().ops()) {
    const std::vector<Call> samples = *SampleCalls(*op);
    if (samples.empty() || op->form == Form::kEntrywise) continue;
    const Call& call = samples[Pick(random, samples.size())];
    const int axes = 1 + Pick(random, Rows::Of(call)->size() <= 12 ? 3 : 2);
    RequireEqualsBruteForce(
        RandomQuestion(random, call, RandomMesh(random, axes, {1, 2, 2, 2, 3, 3})));
    ++solved;
  }
  CHECK(solved > 250);
}

TEST_CASE("The solver equals brute force on up to four axes") {
  const std::vector<Call> calls = {
      Bind("mm", "f32[1152,576], f32[576,2304]", 1),
      Bind("mm", "f32[7,10], f32[10,5]", 1),
      Bind("add_", "f32[1152,1152], f32[1152]", 1),
      Bind("mul", "f32[9,4000], bf16[9,4000]", 1),
      Bind("mean.dim", "f32[6,8000], [0]", 1),
      Bind("embedding", "f32[5000,96], i64[144]", 1),
      Bind("moe_token_unpermute", "f32[288,1152], i32[288], f32[144,2]", 1),
      Bind("npu_mm_reduce_scatter_base", "f32[1152,576], f32[576,96], 'tp', 4", 1),
  };
  Random random(2);
  for (int trial = 0; trial < 420; ++trial) {
    const int axes = trial % 15 == 0 ? 4 : 1 + Pick(random, 3);
    const Mesh mesh = RandomMesh(random, axes, {2, 2, 3, 4});
    RequireEqualsBruteForce(RandomQuestion(random, calls[trial % calls.size()], mesh));
  }
}

TEST_CASE("The solver equals brute force on a cluster") {
  const std::vector<Call> calls = {Bind("mm", "f32[1152,576], f32[576,2304]", 1),
                                   Bind("add_", "f32[7,1000], f32[1000]", 1)};
  Random random(4);
  for (int trial = 0; trial < 100; ++trial) {
    const Mesh mesh = OnRandomCluster(random, RandomMesh(random, 1 + trial % 3, {2, 2, 3, 4}));
    RequireEqualsBruteForce(RandomQuestion(random, calls[trial % calls.size()], mesh));
  }
}

TEST_CASE("The entries of a foreach op cost what they cost alone") {
  const Mesh mesh = *Mesh::Create({.shape = {2, 3}});
  const std::string first = "f32[6,12]@S(0),P";
  const std::string second = "f32[12]@R,S(0)";
  const std::string other = "f32[6,12]@S(1),S(0)";
  const SolveOptions options = {.objective = Objective::kBytes};
  const Call list =
      Bind("_foreach_add_.List", "[" + first + "," + second + "], [" + other + ", f32[12]@P,P]", 2);
  CHECK(Solve(list, mesh, options)->cost.bytes ==
        Solve(Bind("add_", first + "," + other, 2), mesh, options)->cost.bytes +
            Solve(Bind("add_", second + ", f32[12]@P,P", 2), mesh, options)->cost.bytes);
}

TEST_CASE("Bytes that overflow 64 bits are refused") {
  const TensorSpec huge = {.shape = {int64_t{1} << 54}, .layout = {Placement::Partial()}};
  const auto solve = [&](int tensors) {
    return TheEngine().Solve({.op = "_foreach_exp", .args = {Value(Value::List(tensors, huge))}},
                             *Mesh::Create({.shape = {2}}));
  };
  CHECK((*solve(128))->cost.bytes == int64_t{1} << 62);
  CHECK(solve(256).status().message() == "_foreach_exp: the bytes to send overflow 64 bits");
}

TEST_CASE("Past four axes the solver beats replicating, and says when it may not be cheapest") {
  Random random(3);
  int inexact = 0;
  for (int axes = 5; axes <= kMaxAxes; ++axes) {
    const Question question = RandomQuestion(
        random, Bind("mm", "f32[4096,4096], f32[4096,4096]", 1), RandomMesh(random, axes, {2}));
    SolveOptions replicating = question.options;
    replicating.no_rule = true;
    const Decision decision = *Solve(question.call, question.mesh, question.options);
    CHECK(Measure(decision.cost, replicating.objective) <
          Measure(Solve(question.call, question.mesh, replicating)->cost, replicating.objective));
    inexact += !decision.exact;
  }
  CHECK(inexact > 0);
}

}  // namespace
}  // namespace shardwise
