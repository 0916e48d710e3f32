#include "engine/optimise/rows.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

namespace shardwise::optimise {
namespace {

// The least of any range of values, in constant time.
class RangeMinimum {
 public:
  explicit RangeMinimum(const std::vector<double>& values) : levels_{values} {
    for (size_t width = 1; 2 * width <= values.size(); width *= 2) {
      std::vector<double> level(levels_.back().begin(), levels_.back().end());
      level.resize(level.size() - width);
      LowerTo(level, 0, std::span(levels_.back()).subspan(width));
      levels_.push_back(std::move(level));
    }
  }

  double Over(int first, int last) const {
    const int level = std::bit_width(static_cast<unsigned>(last - first) / 2);
    return std::min(levels_[level][first], levels_[level][last - (1 << level)]);
  }

 private:
  std::vector<std::vector<double>> levels_;  // levels_[k][i] covers 2^k values from i.
};

std::vector<Demand> Disjoint(const std::vector<Demand>& demands, int values) {
  std::map<int, std::vector<double>> changes;
  for (const Demand& demand : demands) {
    AddTo(changes.try_emplace(demand.first, values).first->second, demand.amounts);
    std::vector<double>& release = changes.try_emplace(demand.last, values).first->second;
    for (int value = 0; value < values; ++value) release[value] -= demand.amounts[value];
  }
  std::vector<Demand> pieces;
  Demand piece{.amounts = std::vector<double>(values)};
  for (const auto& [row, change] : changes) {
    if (std::ranges::count(change, 0.0) == values) continue;
    piece.last = row;
    if (std::ranges::max(piece.amounts) > 0) pieces.push_back(piece);
    piece.first = row;
    AddTo(piece.amounts, change);
  }
  return pieces;
}

void ChargeUnavoidableAmounts(Network& network) {
  std::vector<double> changes(network.rows() + 1);
  for (Variable& variable : network.variables) {
    if (variable.demands.size() > 1) variable.demands = Disjoint(variable.demands, variable.size());
    for (Demand& demand : variable.demands) {
      const double least = std::ranges::min(demand.amounts);
      for (double& amount : demand.amounts) amount -= least;
      changes[demand.first] += least;
      changes[demand.last] -= least;
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  for (int row = 0; row < network.rows(); ++row) network.capacities[row] -= changes[row];
}

void ForbidOversizedValues(Network& network) {
  const RangeMinimum capacity(network.capacities);
  for (Variable& variable : network.variables) {
    for (const Demand& demand : variable.demands) {
      const double room = capacity.Over(demand.first, demand.last);
      for (int value = 0; value < variable.size(); ++value) {
        if (demand.amounts[value] > room) variable.costs[value] = kInfinity;
      }
    }
  }
}

// The rows that can overflow while their neighbours do not.
std::vector<int> NeededRows(const Network& network) {
  // The most that the demands which have begun, and which have ended, by each row can hold.
  std::vector<double> begun(network.rows() + 1);
  std::vector<double> ended(network.rows() + 1);
  for (const Variable& variable : network.variables) {
    for (const Demand& demand : variable.demands) {
      const double most = std::ranges::max(demand.amounts);
      begun[demand.first] += most;
      ended[demand.last] += most;
    }
  }
  std::partial_sum(begun.begin(), begun.end(), begun.begin());
  std::partial_sum(ended.begin(), ended.end(), ended.begin());
  const std::vector<double>& capacity = network.capacities;
  const auto implies = [&](int a, int b) {
    const double only_in_b = a < b ? begun[b] - begun[a] : ended[a] - ended[b];
    return capacity[a] + only_in_b <= capacity[b];
  };
  std::vector<int> needed;
  for (int row = 0; row < network.rows(); ++row) {
    if (begun[row] - ended[row] <= capacity[row]) continue;
    if (!needed.empty() && implies(needed.back(), row)) continue;
    while (!needed.empty() && implies(row, needed.back())) needed.pop_back();
    needed.push_back(row);
  }
  return needed;
}

template <typename T>
int CountBelow(const std::vector<T>& sorted, T value) {
  return static_cast<int>(std::ranges::lower_bound(sorted, value) - sorted.begin());
}

void KeepRows(const std::vector<int>& rows, Network& network) {
  network.capacities = Select(network.capacities, rows);
  for (Variable& variable : network.variables) {
    for (Demand& demand : variable.demands) {
      demand.first = CountBelow(rows, demand.first);
      demand.last = CountBelow(rows, demand.last);
    }
    std::erase_if(variable.demands, [](const Demand& demand) {
      return demand.first == demand.last || std::ranges::max(demand.amounts) == 0;
    });
  }
}

}  // namespace

void AddRows(const Problem& problem, int64_t usage_limit, Network& network) {
  std::vector<int64_t> starts;  // Usage peaks only where an interval starts.
  double total = 0;
  for (const Node& node : problem.nodes) {
    if (node.start >= node.end) continue;
    starts.push_back(node.start);
    total += static_cast<double>(std::min(std::ranges::max(node.usages), usage_limit));
  }
  std::ranges::sort(starts);
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  const int shift = std::bit_width(static_cast<uint64_t>(total / kExactBelow));
  network.capacities.assign(starts.size(), static_cast<double>(usage_limit >> shift));

  for (int v = 0; v < network.size(); ++v) {
    const Node& node = problem.nodes[v];
    if (node.start >= node.end) continue;
    Variable& variable = network.variables[v];
    Demand& demand = variable.demands.emplace_back();
    demand.first = CountBelow(starts, node.start);
    demand.last = CountBelow(starts, node.end);
    for (int value = 0; value < variable.size(); ++value) {
      if (node.usages[value] > usage_limit) variable.costs[value] = kInfinity;
      const int64_t usage = std::min(node.usages[value], usage_limit);
      demand.amounts.push_back(static_cast<double>(usage >> shift));
    }
  }
}

bool TightenRows(Network& network) {
  if (network.rows() == 0) return true;
  ChargeUnavoidableAmounts(network);
  if (std::ranges::min(network.capacities) < 0) return false;
  ForbidOversizedValues(network);
  KeepRows(NeededRows(network), network);
  return true;
}

}  // namespace shardwise::optimise
