#include "engine/optimise/problem.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shardwise::optimise {
namespace {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

int64_t LeastOrZero(const std::vector<int64_t>& values) {
  return values.empty() ? 0 : std::ranges::min(values);
}

absl::Status CheckNode(const Node& node, size_t index) {
  if (node.costs.empty()) {
    return Invalid("node ", index, ": expected at least one strategy, found none");
  }
  if (node.usages.size() != node.costs.size()) {
    return Invalid("node ", index, ": expected ", node.costs.size(),
                   " usages, one for each cost, found ", node.usages.size());
  }
  if (const int64_t least = LeastOrZero(node.costs); least < 0) {
    return Invalid("node ", index, ": expected costs of 0 or more, found ", least);
  }
  if (const int64_t least = LeastOrZero(node.usages); least < 0) {
    return Invalid("node ", index, ": expected usages of 0 or more, found ", least);
  }
  return absl::OkStatus();
}

absl::Status CheckEdge(const Problem& problem, size_t index) {
  const Edge& edge = problem.edges[index];
  for (const int node : {edge.from, edge.to}) {
    if (node < 0 || node >= std::ssize(problem.nodes)) {
      return Invalid("edge ", index, ": expected a node in [0, ", problem.nodes.size(), "), found ",
                     node);
    }
  }
  if (edge.table < 0 || edge.table >= std::ssize(problem.tables)) {
    return Invalid("edge ", index, ": expected a table in [0, ", problem.tables.size(), "), found ",
                   edge.table);
  }
  const size_t rows = problem.nodes[edge.from].costs.size();
  const size_t columns = problem.nodes[edge.to].costs.size();
  if (const size_t found = problem.tables[edge.table].size(); found != rows * columns) {
    return Invalid("edge ", index, ": expected ", rows, " x ", columns, " costs for nodes ",
                   edge.from, " and ", edge.to, ", found ", found);
  }
  return absl::OkStatus();
}

absl::int128 PeakUsage(const Problem& problem, const Solution& solution) {
  std::vector<std::pair<int64_t, int64_t>> changes;  // Time and amount, so releases sort first.
  for (size_t i = 0; i < solution.size(); ++i) {
    const Node& node = problem.nodes[i];
    const int64_t usage = node.usages[solution[i]];
    if (node.start >= node.end || usage == 0) continue;
    changes.emplace_back(node.start, usage);
    changes.emplace_back(node.end, -usage);
  }
  std::ranges::sort(changes);
  absl::int128 usage = 0;
  absl::int128 peak = 0;
  for (const auto& [time, amount] : changes) {
    usage += amount;
    peak = std::max(peak, usage);
  }
  return peak;
}

}  // namespace

absl::Status CheckProblem(const Problem& problem) {
  for (size_t i = 0; i < problem.nodes.size(); ++i) {
    if (absl::Status status = CheckNode(problem.nodes[i], i); !status.ok()) return status;
  }
  for (size_t i = 0; i < problem.edges.size(); ++i) {
    if (absl::Status status = CheckEdge(problem, i); !status.ok()) return status;
  }
  for (size_t i = 0; i < problem.tables.size(); ++i) {
    if (const int64_t least = LeastOrZero(problem.tables[i]); least < 0) {
      return Invalid("table ", i, ": expected costs of 0 or more, found ", least);
    }
  }
  if (problem.usage_limit.has_value() && *problem.usage_limit < 0) {
    return Invalid("usage limit: expected 0 or more, found ", *problem.usage_limit);
  }
  return absl::OkStatus();
}

absl::Status CheckSolution(const Problem& problem, const Solution& solution) {
  if (solution.size() != problem.nodes.size()) {
    return Invalid("solution: expected ", problem.nodes.size(),
                   " strategies, one for each node, found ", solution.size());
  }
  for (size_t i = 0; i < solution.size(); ++i) {
    const auto count = std::ssize(problem.nodes[i].costs);
    if (solution[i] < 0 || solution[i] >= count) {
      return Invalid("solution: expected a strategy in [0, ", count, ") for node ", i, ", found ",
                     solution[i]);
    }
  }
  return absl::OkStatus();
}

Evaluation Evaluate(const Problem& problem, const Solution& solution) {
  Evaluation evaluation;
  const auto pay = [&](int64_t cost) {
    evaluation.cost += cost;
    if (cost >= kForbidden) evaluation.allowed = false;
  };
  for (size_t i = 0; i < solution.size(); ++i) pay(problem.nodes[i].costs[solution[i]]);
  for (const Edge& edge : problem.edges) {
    const size_t columns = problem.nodes[edge.to].costs.size();
    pay(problem.tables[edge.table][(solution[edge.from] * columns) + solution[edge.to]]);
  }
  evaluation.peak_usage = PeakUsage(problem, solution);
  evaluation.feasible = evaluation.allowed && (!problem.usage_limit.has_value() ||
                                               evaluation.peak_usage <= *problem.usage_limit);
  return evaluation;
}

}  // namespace shardwise::optimise
