#include "tests/optimise/problems.h"

#include <algorithm>
#include <limits>
#include <random>
#include <vector>

namespace shardwise::optimise {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  template <typename Integer>
  Integer Below(Integer count) {
    return static_cast<Integer>(engine_() % static_cast<uint64_t>(count));
  }

  std::vector<int64_t> Values(size_t count, int64_t most, int forbidden_percent = 0) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) {
      value = Below(100) < forbidden_percent ? kForbidden : Below(most + 1);
    }
    return values;
  }

 private:
  std::mt19937_64 engine_;
};

int64_t LimitAt(const Problem& problem, int percent) {
  Solution smallest;
  Solution largest;
  for (const Node& node : problem.nodes) {
    const auto [low, high] = std::ranges::minmax_element(node.usages);
    smallest.push_back(static_cast<int>(low - node.usages.begin()));
    largest.push_back(static_cast<int>(high - node.usages.begin()));
  }
  const absl::int128 low = Evaluate(problem, smallest).peak_usage;
  const absl::int128 high = Evaluate(problem, largest).peak_usage;
  return static_cast<int64_t>(std::clamp<absl::int128>(low + ((high - low) * percent / 100), 0,
                                                       std::numeric_limits<int64_t>::max()));
}

// Steps through every solution. False after the last.
bool Next(const Problem& problem, Solution& solution) {
  for (size_t i = 0; i < solution.size(); ++i) {
    if (++solution[i] < std::ssize(problem.nodes[i].costs)) return true;
    solution[i] = 0;
  }
  return false;
}

void KeepLeast(std::optional<absl::int128>& least, absl::int128 value) {
  least = std::min(least.value_or(value), value);
}

}  // namespace

Problem RandomProblem(const Recipe& recipe, uint64_t seed) {
  Dice dice(seed);
  Problem problem;
  for (int i = 0; i < recipe.nodes; ++i) {
    const int count = 1 + dice.Below(recipe.max_strategies);
    const int start = dice.Below(recipe.nodes);
    problem.nodes.push_back(
        {.costs = dice.Values(count, recipe.max_cost, recipe.forbidden_percent / 4),
         .usages = dice.Values(count, recipe.max_usage),
         .start = start,
         .end = start + dice.Below(recipe.nodes)});
  }
  for (int i = 0; i < recipe.edges; ++i) {
    Edge edge{.from = dice.Below(recipe.nodes),
              .to = dice.Below(recipe.nodes),
              .table = dice.Below(i + 1)};
    const size_t size = problem.nodes[edge.from].costs.size() * problem.nodes[edge.to].costs.size();
    if (edge.table >= std::ssize(problem.tables) || problem.tables[edge.table].size() != size) {
      edge.table = static_cast<int>(problem.tables.size());
      const int forbidden_percent = size < 4 ? 0 : recipe.forbidden_percent;
      problem.tables.push_back(dice.Values(size, recipe.max_cost, forbidden_percent));
    }
    problem.edges.push_back(edge);
  }
  if (recipe.limit_percent.has_value()) {
    problem.usage_limit = LimitAt(problem, *recipe.limit_percent);
  }
  return problem;
}

Problem LayeredProblem(int layers, uint64_t seed) {
  constexpr int kStrategies = 6;
  constexpr int kNodesInLayer = 5;
  Dice dice(seed);
  Problem problem;
  std::vector<Node> layer;
  for (int i = 0; i < kNodesInLayer; ++i) {
    layer.push_back(
        {.costs = dice.Values(kStrategies, 1000), .usages = dice.Values(kStrategies, 1000)});
    std::vector<int64_t> table = dice.Values(size_t{kStrategies} * kStrategies, 500);
    for (int s = 0; s < kStrategies; ++s) table[(s * kStrategies) + s] = 0;
    problem.tables.push_back(table);
  }
  const int forward = layers * kNodesInLayer;
  for (int i = 0; i < 2 * forward; ++i) {
    const int kind = i % kNodesInLayer;
    const int mirror = (2 * forward) - 1 - i;
    Node& node = problem.nodes.emplace_back(layer[kind]);
    node.start = i;
    node.end = std::max(i + 1, mirror) + 1;
    const auto join = [&](int from) { problem.edges.push_back({from, i, kind}); };
    if (i > 0) join(i - 1);
    if (i > 0 && kind == 0) join(i - kNodesInLayer);
    if (i > forward && kind == 2) join(mirror);
  }
  problem.usage_limit = LimitAt(problem, 15);
  return problem;
}

Truth BruteForce(const Problem& problem) {
  Truth truth;
  Solution solution(problem.nodes.size());
  do {
    const Evaluation evaluation = Evaluate(problem, solution);
    if (evaluation.feasible) KeepLeast(truth.optimum, evaluation.cost);
    if (evaluation.allowed) KeepLeast(truth.least_peak, evaluation.peak_usage);
  } while (Next(problem, solution));
  return truth;
}

Options Untimed() { return {.time_limit_seconds = std::numeric_limits<double>::infinity()}; }

}  // namespace shardwise::optimise
