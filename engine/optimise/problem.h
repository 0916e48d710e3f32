// The problem that the optimiser solves. Choose one strategy x[i] for each node i, to
//
//   minimise    sum over nodes i of costs[i][x[i]] + sum over edges (a, b) of table[x[a]][x[b]]
//   subject to  no chosen cost being forbidden, and, at every time t,
//               sum over nodes i with start[i] <= t < end[i] of usages[i][x[i]] <= usage_limit.
//
// This is the format of the ASPLOS 2025 contest on intra-operator parallelism.

#ifndef SHARDWISE_ENGINE_OPTIMISE_PROBLEM_H_
#define SHARDWISE_ENGINE_OPTIMISE_PROBLEM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"

namespace shardwise::optimise {

// A cost of this or more rules out the strategy, or the pair of strategies.
inline constexpr int64_t kForbidden = 1'000'000'000'000'000'000;

struct Node {
  std::vector<int64_t> costs;   // One for each strategy; at least one, and none negative.
  std::vector<int64_t> usages;  // Likewise.
  int64_t start = 0;            // The node holds its memory over [start, end), which may be empty.
  int64_t end = 0;
};

// A pair of nodes may have several edges, and an edge may join a node to itself.
struct Edge {
  int from = 0;
  int to = 0;
  int table = 0;  // An index into Problem::tables. Sharing tables saves time as well as memory.
};

struct Problem {
  std::vector<Node> nodes;
  std::vector<Edge> edges;
  // An edge costs table[from's strategy * to's count of strategies + to's strategy].
  std::vector<std::vector<int64_t>> tables;
  std::optional<int64_t> usage_limit;
};

// The index of each node's strategy.
using Solution = std::vector<int>;

// What a solution comes to, exactly. Sums may need more than 64 bits.
struct Evaluation {
  absl::int128 cost = 0;  // Forbidden costs count at face value.
  absl::int128 peak_usage = 0;
  bool allowed = true;   // No chosen cost is forbidden.
  bool feasible = true;  // Allowed, and within the usage limit.
};

// InvalidArgument, naming the node, edge or table at fault, unless `problem` is as described above.
absl::Status CheckProblem(const Problem& problem);

// InvalidArgument unless `solution` picks one existing strategy for each node.
absl::Status CheckSolution(const Problem& problem, const Solution& solution);

// Prices a solution. Both arguments must have passed their checks.
Evaluation Evaluate(const Problem& problem, const Solution& solution);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_PROBLEM_H_
