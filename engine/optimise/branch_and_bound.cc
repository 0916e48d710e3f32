#include "engine/optimise/branch_and_bound.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

namespace shardwise::optimise {
namespace {

// Assigns the variables in order. Each unassigned one has a lookahead for each value: a bound on
// its own cost, its edges to assigned variables, and its edges to later ones.
class Tree {
 public:
  Tree(const Network& network, const MessagePassing& guide, double to_beat, double budget,
       const ShouldStop& should_stop)
      : network_(network),
        guide_(guide),
        should_stop_(should_stop),
        to_beat_(to_beat),
        budget_(budget),
        room_(network.capacities),
        assignment_(network.size()) {}

  Enumeration Run() && {
    double bound = guide_.constant();
    for (int v = 0; v < network_.size(); ++v) {
      lookaheads_.push_back(FirstLookahead(v));
      bound += std::ranges::min(lookaheads_.back());
    }
    const bool complete = Visit(0, bound);
    return {.best = std::move(best_), .complete = complete};
  }

 private:
  // An edge's costs given `value` of `v`, less the message to its far end. Returns their least.
  double Residual(int v, int arc, int value) {
    const std::span<const double> row = network_.variables[v].arcs[arc].table->Row(value);
    const std::span<const double> message = guide_.MessageFrom(v, arc);
    residual_.resize(row.size());
    std::ranges::transform(row, message, residual_.begin(), std::minus());
    budget_ -= static_cast<double>(4 * row.size()) + 50;
    return std::ranges::min(residual_);
  }

  std::vector<double> FirstLookahead(int v) {
    const std::vector<Arc>& arcs = network_.variables[v].arcs;
    std::vector<double> lookahead(guide_.Belief(v).begin(), guide_.Belief(v).end());
    for (int arc = 0; arc < std::ssize(arcs); ++arc) {
      for (int value = 0; value < std::ssize(lookahead) && arcs[arc].to > v; ++value) {
        lookahead[value] += Residual(v, arc, value) - guide_.MessageTo(v, arc)[value];
      }
    }
    return lookahead;
  }

  // Costs are integers, so a better assignment is better by one at least.
  bool IsHopeless(double bound) const {
    return bound - (4 * guide_.rounding_error()) - (1e-12 * std::abs(to_beat_)) > to_beat_ - 1;
  }

  // Takes (or, with a sign of -1, gives back) the memory of `v`. Returns whether all still fits.
  bool Hold(int v, double sign) {
    bool fits = true;
    for (const Demand& demand : network_.variables[v].demands) {
      for (int row = demand.first; row < demand.last; ++row) {
        room_[row] -= sign * demand.amounts[assignment_[v]];
        if (room_[row] < 0) fits = false;
      }
      budget_ -= demand.last - demand.first;
    }
    return fits;
  }

  // Returns false if the search was cut short.
  bool Visit(int v, double bound) {  // NOLINT(misc-no-recursion)
    budget_ -= 200;
    if (budget_ < 0 || should_stop_()) return false;
    if (v == network_.size()) {
      if (const double cost = network_.Cost(assignment_); cost < to_beat_) {
        to_beat_ = cost;
        best_ = assignment_;
      }
      return true;
    }
    const std::vector<double>& lookahead = lookaheads_[v];
    std::vector<int> values(lookahead.size());
    std::iota(values.begin(), values.end(), 0);
    std::ranges::sort(values, {}, [&](int value) { return std::pair(lookahead[value], value); });
    for (const int value : values) {
      const double raised = bound + (lookahead[value] - lookahead[values.front()]);
      if (IsHopeless(raised)) break;
      assignment_[v] = value;
      if (Hold(v, 1) && !Descend(v, raised)) return false;
      Hold(v, -1);
    }
    return true;
  }

  // Tells the later neighbours of `v` its value, and goes on to the next variable.
  bool Descend(int v, double bound) {  // NOLINT(misc-no-recursion)
    const std::vector<Arc>& arcs = network_.variables[v].arcs;
    std::vector<std::pair<int, std::vector<double>>> saved;
    for (int arc = 0; arc < std::ssize(arcs) && !IsHopeless(bound); ++arc) {
      if (arcs[arc].to < v) continue;
      std::vector<double>& lookahead = lookaheads_[arcs[arc].to];
      saved.emplace_back(arcs[arc].to, lookahead);
      const double counted = Residual(v, arc, assignment_[v]);
      const double before = std::ranges::min(lookahead);
      for (size_t k = 0; k < lookahead.size(); ++k) lookahead[k] += residual_[k] - counted;
      bound += std::ranges::min(lookahead) - before;
    }
    const bool complete = IsHopeless(bound) || Visit(v + 1, bound);
    for (auto& [to, lookahead] : saved) lookaheads_[to] = std::move(lookahead);
    return complete;
  }

  const Network& network_;
  const MessagePassing& guide_;
  const ShouldStop& should_stop_;
  double to_beat_;
  double budget_;
  std::vector<std::vector<double>> lookaheads_;
  std::vector<double> room_;
  std::vector<double> residual_;
  Assignment assignment_;
  std::optional<Assignment> best_;
};

}  // namespace

Enumeration BranchAndBound(const Network& network, const MessagePassing& guide, double to_beat,
                           double budget, const ShouldStop& should_stop) {
  return Tree(network, guide, to_beat, budget, should_stop).Run();
}

}  // namespace shardwise::optimise
