#include "engine/optimise/incumbent.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardwise::optimise {
namespace {

double CostCeiling(const Network& network) {
  double ceiling = network.constant;
  for (const Variable& variable : network.variables) {
    ceiling += std::ranges::max(variable.costs);
    for (const Arc& arc : variable.arcs) ceiling += arc.table->dearest_allowed;
  }
  return (2 * ceiling) + 1;
}

}  // namespace

Incumbent::Incumbent(const Network& network, double relative_gap, Listener listener)
    : network_(network),
      relative_gap_(relative_gap),
      listener_(std::move(listener)),
      to_beat_(CostCeiling(network)) {}

void Incumbent::Offer(const Assignment& assignment) {
  const double cost = network_.Cost(assignment);
  if (cost >= to_beat_) return;
  double overflow = 0;
  for (const double excess : network_.Excess(assignment)) overflow = std::max(overflow, excess);

  const std::scoped_lock lock(mutex_);
  if (overflow == 0 ? cost >= to_beat_ : overflow >= overflow_) return;
  overflow_ = overflow;
  if (overflow == 0) {
    best_ = assignment;
    to_beat_ = cost;
  }
  listener_.on_assignment(assignment);
  CheckGap();
}

void Incumbent::RaiseBound(double bound) {
  const std::scoped_lock lock(mutex_);
  bound = std::min(std::ceil(bound), to_beat_.load());  // Costs are integers.
  if (bound <= bound_) return;
  bound_ = bound;
  listener_.on_bound(bound);
  CheckGap();
}

std::optional<Assignment> Incumbent::best() const {
  const std::scoped_lock lock(mutex_);
  return best_;
}

void Incumbent::CheckGap() {
  if (to_beat_ - bound_ <= (best_.has_value() ? relative_gap_ * bound_ : 0)) closed_ = true;
}

}  // namespace shardwise::optimise
