// The form of a problem that the searches work on: a cost network with memory rows.
//
// A variable stands for one or more nodes, and each of its values for one strategy of each.
// A row stands for a stretch of time at which the usage limit might be passed.

#ifndef SHARDWISE_ENGINE_OPTIMISE_NETWORK_H_
#define SHARDWISE_ENGINE_OPTIMISE_NETWORK_H_

#include <functional>
#include <vector>

#include "engine/optimise/problem.h"
#include "engine/optimise/table.h"

namespace shardwise::optimise {

// Says whether to abandon the work in hand. Once it says so, it always does.
using ShouldStop = std::function<bool()>;

// A value for each variable.
using Assignment = std::vector<int>;

// Memory that a variable holds in the rows [first, last).
struct Demand {
  int first = 0;
  int last = 0;
  std::vector<double> amounts;  // For each value.
};

// One direction of an edge. The table has a row for each value of the variable that owns the arc.
struct Arc {
  int to = 0;
  const Table* table = nullptr;
};

struct Member {
  int node = 0;
  std::vector<int> strategies;  // For each value.
};

struct Variable {
  std::vector<double> costs;    // For each value; finite, and none negative.
  std::vector<Arc> arcs;        // In order of `to`, with one at most for each neighbour.
  std::vector<Demand> demands;  // In order, and disjoint.
  std::vector<Member> members;

  int size() const { return static_cast<int>(costs.size()); }
};

// A variable that a search is free to change.
struct Choice {
  int variable = 0;
  std::vector<int> values;    // Those it may take, the present one first, which wins ties.
  std::vector<double> costs;  // For each of those, in place of the variable's own.
};

struct Change {
  int variable = 0;
  int value = 0;
};

struct Network {
  std::vector<Variable> variables;
  std::vector<double> capacities;  // For each row.
  double constant = 0;             // What the settled nodes cost.
  Solution settled;                // Final for the nodes that are in no variable.
  TablePool tables;

  int size() const { return static_cast<int>(variables.size()); }
  int rows() const { return static_cast<int>(capacities.size()); }

  // Infinite if the assignment is forbidden.
  double Cost(const Assignment& assignment) const;

  // By how much each row is over its capacity; negative where there is room.
  std::vector<double> Excess(const Assignment& assignment) const;

  // The solution of the original problem that `assignment` stands for.
  Solution Expand(const Assignment& assignment) const;

  // The assignment that agrees with `solution` on the most nodes.
  Assignment Nearest(const Solution& solution) const;
};

// The worst row of each unbroken run of rows that are over capacity.
std::vector<int> WorstRows(const std::vector<double>& excess);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_NETWORK_H_
