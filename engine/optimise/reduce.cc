#include "engine/optimise/reduce.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/optimise/rows.h"

namespace shardwise::optimise {
namespace {

// Later rounds find little, and a long chain could otherwise take a round for each link.
constexpr int kMaxRounds = 24;

class Reducer {
 public:
  Reducer(const Goal& goal, const ShouldStop& should_stop)
      : goal_(goal), should_stop_(should_stop) {}

  std::optional<Network> Run(const Problem& problem) && {
    if (!Load(problem)) return std::nullopt;
    // A model has a leaf for each further tensor that a node holds, and they would slow the rest.
    for (int v = network_.size() - 1; v >= 0; --v) {
      if (neighbours_[v].size() == 1 && IsCopy(*neighbours_[v].begin()->second))
        FoldIntoNeighbour(v);
    }
    for (int round = 0; std::ranges::count(dirty_, true) > 0 || HasForbiddenValues(); ++round) {
      if (!Round(round)) return std::nullopt;
    }
    Compact();
    return std::move(network_);
  }

 private:
  std::vector<double> Convert(const std::vector<int64_t>& costs) const {
    std::vector<double> converted;
    converted.reserve(costs.size());
    for (const int64_t cost : costs) {
      const double allowed = goal_.ignore_costs ? 0 : static_cast<double>(cost);
      converted.push_back(cost >= kForbidden ? kInfinity : allowed);
    }
    return converted;
  }

  bool Load(const Problem& problem) {
    for (const Node& node : problem.nodes) {
      Member member{.node = network_.size(), .strategies = std::vector<int>(node.costs.size())};
      std::iota(member.strategies.begin(), member.strategies.end(), 0);
      Variable& variable = network_.variables.emplace_back();
      variable.costs = Convert(node.costs);
      variable.members.push_back(std::move(member));
    }
    network_.settled.resize(network_.size());
    neighbours_.resize(network_.size());
    dirty_.assign(network_.size(), true);
    if (goal_.usage_limit.has_value()) AddRows(problem, *goal_.usage_limit, network_);

    std::map<std::pair<int, int>, const Table*> converted;  // By index and count of rows.
    for (const Edge& edge : problem.edges) {
      const int rows = At(edge.from).size();
      const Table*& table = converted[{edge.table, rows}];
      if (table == nullptr) {
        if (should_stop_()) return false;
        table =
            network_.tables.Intern(rows, At(edge.to).size(), Convert(problem.tables[edge.table]));
      }
      Connect(edge.from, edge.to, table);
    }
    return true;
  }

  // Visits the variables near a change, forwards and backwards by turns. False means give up.
  bool Round(int round) {
    const bool thorough = round < kMaxRounds;
    if (thorough && !TightenRows(network_)) return false;
    for (int i = 0; i < network_.size(); ++i) {
      const int v = round % 2 == 0 ? i : network_.size() - 1 - i;
      if (IsAbsorbed(v) || (!dirty_[v] && !HasForbiddenValue(At(v)))) continue;
      if (should_stop_()) return false;
      dirty_[v] = false;
      ForbidUnsupportedValues(v);
      if (thorough) ForbidDominatedValues(v);
      if (!DropForbiddenValues(v)) return false;
      DissolveSeparableEdges(v);
      if (thorough) FoldIntoNeighbour(v);
    }
    // Leaves the demands disjoint and current, should this be the last round.
    return std::ranges::count(dirty_, true) > 0 || TightenRows(network_);
  }

  Variable& At(int v) { return network_.variables[v]; }
  bool IsAbsorbed(int v) { return At(v).members.empty(); }

  static bool HasForbiddenValue(const Variable& variable) {
    return std::ranges::count(variable.costs, kInfinity) > 0;
  }
  bool HasForbiddenValues() const {
    return std::ranges::any_of(network_.variables, HasForbiddenValue);
  }

  static bool IsCopy(const Table& table) { return table.functional && table.transposed == &table; }

  void Connect(int a, int b, const Table* table) {
    if (a == b) {
      for (int value = 0; value < table->rows; ++value) {
        At(a).costs[value] += table->At(value, value);
      }
    } else {
      const Table*& edge = neighbours_[a][b];
      edge = edge == nullptr ? table : network_.tables.Sum(edge, table);
      neighbours_[b][a] = edge->transposed;
    }
    dirty_[a] = dirty_[b] = true;
  }

  void ForbidUnsupportedValues(int v) {
    for (const auto& [other, table] : neighbours_[v]) {
      for (int value = 0; value < table->rows; ++value) {
        if (table->RowMinimum(value) == kInfinity) At(v).costs[value] = kInfinity;
      }
    }
  }

  // Whether `rival` needs no more memory than `value`, and costs no more whatever the neighbours
  // do.
  bool Dominates(int v, int rival, int value) {
    for (const Demand& demand : At(v).demands) {
      if (demand.amounts[rival] > demand.amounts[value]) return false;
    }
    double extra = At(v).costs[rival] - At(v).costs[value];
    double magnitude = std::abs(extra);
    for (const auto& [other, table] : neighbours_[v]) {
      double worst = -kInfinity;
      for (int column = 0; column < table->columns; ++column) {
        const double own = table->At(value, column);
        if (own < kInfinity) worst = std::max(worst, table->At(rival, column) - own);
      }
      if (worst == kInfinity) return false;
      extra += worst;
      magnitude += std::abs(worst);
    }
    return extra <= (magnitude < kExactBelow ? 0 : -1e-9 * magnitude);
  }

  void ForbidDominatedValues(int v) {
    std::vector<double>& costs = At(v).costs;
    std::vector<double> trial;
    for (int value = At(v).size() - 1; value >= 0; --value) {
      if (costs[value] == kInfinity) continue;
      // Most rivals already lose when every neighbour does what suits `value`.
      trial = costs;
      for (const auto& [other, table] : neighbours_[v]) {
        AddTo(trial, table->transposed->Row(table->cheapest_column[value]));
      }
      for (int rival = 0; rival < At(v).size(); ++rival) {
        if (rival != value && trial[rival] <= trial[value] && Dominates(v, rival, value)) {
          costs[value] = kInfinity;
          break;
        }
      }
    }
  }

  // Makes the i-th value of `v` what its value `values[i]` was.
  void Renumber(int v, const std::vector<int>& values) {
    Variable& variable = At(v);
    variable.costs = Select(variable.costs, values);
    for (Demand& demand : variable.demands) demand.amounts = Select(demand.amounts, values);
    for (Member& member : variable.members) member.strategies = Select(member.strategies, values);
    for (auto& [other, table] : neighbours_[v]) {
      table = network_.tables.SelectRows(table, values);
      neighbours_[other][v] = table->transposed;
      dirty_[other] = true;
    }
  }

  // False if no value is left.
  bool DropForbiddenValues(int v) {
    std::vector<int> allowed;
    for (int value = 0; value < At(v).size(); ++value) {
      if (At(v).costs[value] < kInfinity) allowed.push_back(value);
    }
    if (allowed.empty()) return false;
    if (std::ssize(allowed) < At(v).size()) Renumber(v, allowed);
    return true;
  }

  void DissolveSeparableEdges(int v) {
    std::erase_if(neighbours_[v], [&](const auto& edge) {
      const auto& [other, table] = edge;
      if (!table->separable) return false;
      for (int row = 0; row < table->rows; ++row) At(v).costs[row] += table->RowMinimum(row);
      for (int column = 0; column < table->columns; ++column) {
        At(other).costs[column] += table->At(0, column) - table->RowMinimum(0);
      }
      neighbours_[other].erase(v);
      dirty_[v] = dirty_[other] = true;
      return true;
    });
  }

  // If some neighbour's value leaves `v` no choice, the two become one variable.
  void FoldIntoNeighbour(int v) {
    if (At(v).size() == 1) return;  // Its edges dissolve instead.
    const auto found = std::ranges::find_if(neighbours_[v], [&](const auto& edge) {
      const auto& [other, table] = edge;
      // Between equals the smaller moves, so that a hub is not copied over and over.
      return table->transposed->functional && (!table->functional || Bulk(v) <= Bulk(other));
    });
    if (found == neighbours_[v].end()) return;
    const int host = found->first;
    Renumber(v, found->second->transposed->cheapest_column);
    for (const auto& [other, table] : std::exchange(neighbours_[v], {})) {
      neighbours_[other].erase(v);
      Connect(host, other, table);
    }
    Variable guest = std::exchange(At(v), {});
    AddTo(At(host).costs, guest.costs);
    std::ranges::move(guest.demands, std::back_inserter(At(host).demands));
    std::ranges::move(guest.members, std::back_inserter(At(host).members));
    dirty_[v] = false;
  }

  size_t Bulk(int v) { return neighbours_[v].size() + At(v).members.size(); }

  // Settles the variables that have one value and no edge, and numbers the rest from zero.
  void Compact() {
    std::vector<int> kept;
    std::vector<int> new_index(network_.size());
    for (int v = 0; v < network_.size(); ++v) {
      if (IsAbsorbed(v)) continue;
      if (At(v).size() > 1 || !neighbours_[v].empty()) {
        new_index[v] = static_cast<int>(kept.size());
        kept.push_back(v);
        continue;
      }
      network_.constant += At(v).costs[0];
      for (const Member& member : At(v).members) {
        network_.settled[member.node] = member.strategies[0];
      }
    }
    for (const int v : kept) {
      for (const auto& [other, table] : neighbours_[v]) {
        At(v).arcs.push_back({.to = new_index[other], .table = table});
      }
    }
    network_.variables = Select(network_.variables, kept);
  }

  const Goal& goal_;
  const ShouldStop& should_stop_;
  Network network_;
  std::vector<std::map<int, const Table*>> neighbours_;  // Stands in for the arcs until the end.
  std::vector<bool> dirty_;
};

}  // namespace

std::optional<Network> Reduce(const Problem& problem, const Goal& goal,
                              const ShouldStop& should_stop) {
  return Reducer(goal, should_stop).Run(problem);
}

}  // namespace shardwise::optimise
