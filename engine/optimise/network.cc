#include "engine/optimise/network.h"

namespace shardwise::optimise {

double Network::Cost(const Assignment& assignment) const {
  double cost = constant;
  for (int v = 0; v < size(); ++v) {
    cost += variables[v].costs[assignment[v]];
    for (const Arc& arc : variables[v].arcs) {
      if (arc.to > v) cost += arc.table->At(assignment[v], assignment[arc.to]);
    }
  }
  return cost;
}

std::vector<double> Network::Excess(const Assignment& assignment) const {
  std::vector<double> excess(rows() + 1);  // At first, the change from the row before.
  for (int v = 0; v < size(); ++v) {
    for (const Demand& demand : variables[v].demands) {
      excess[demand.first] += demand.amounts[assignment[v]];
      excess[demand.last] -= demand.amounts[assignment[v]];
    }
  }
  excess.pop_back();
  double load = 0;
  for (int row = 0; row < rows(); ++row) {
    load += excess[row];
    excess[row] = load - capacities[row];
  }
  return excess;
}

Solution Network::Expand(const Assignment& assignment) const {
  Solution solution = settled;
  for (int v = 0; v < size(); ++v) {
    for (const Member& member : variables[v].members) {
      solution[member.node] = member.strategies[assignment[v]];
    }
  }
  return solution;
}

Assignment Network::Nearest(const Solution& solution) const {
  Assignment assignment;
  for (const Variable& variable : variables) {
    std::vector<double> misses(variable.size());
    for (const Member& member : variable.members) {
      for (int value = 0; value < variable.size(); ++value) {
        if (member.strategies[value] != solution[member.node]) ++misses[value];
      }
    }
    assignment.push_back(ArgMin(misses));
  }
  return assignment;
}

std::vector<int> WorstRows(const std::vector<double>& excess) {
  std::vector<int> worst;
  for (int row = 0; row < std::ssize(excess); ++row) {
    if (excess[row] <= 0) continue;
    if (row == 0 || excess[row - 1] <= 0) {
      worst.push_back(row);
    } else if (excess[row] > excess[worst.back()]) {
      worst.back() = row;
    }
  }
  return worst;
}

}  // namespace shardwise::optimise
