#include "engine/optimise/memory_penalty.h"

#include <algorithm>

namespace shardwise::optimise {
namespace {

// For a unit over a hard limit: more than any cost, but less than a forbidden one.
constexpr double kHardPenalty = 1e30;

// Calls `visit(demand, amount)` with how much more each demand holds after the changes.
template <typename Visit>
void ForEachShift(const Network& network, std::span<const Change> changes,
                  const Assignment& present, const Visit& visit) {
  for (const auto [v, value] : changes) {
    for (const Demand& demand : network.variables[v].demands) {
      const double amount = demand.amounts[value] - demand.amounts[present[v]];
      if (amount != 0) visit(demand, amount);
    }
  }
}

}  // namespace

MemoryPenalty::MemoryPenalty(const Network& network)
    : network_(network), multipliers_before_(network.rows() + 1) {}

void MemoryPenalty::Reset(const Assignment& assignment) {
  excess_ = network_.Excess(assignment);
  Watch(WorstRows(excess_));
}

void MemoryPenalty::Soften(const std::vector<double>& prices, double weight) {
  multipliers_.clear();
  for (int row = 0; row < network_.rows(); ++row) {
    if (prices[row] > 0) multipliers_.push_back({.row = row, .price = prices[row]});
  }
  Watch(WorstRows(excess_));
  weight_ = weight;
  hard_ = false;
}

void MemoryPenalty::Tighten(double factor) {
  for (Multiplier& multiplier : multipliers_) multiplier.price = MarginalPrice(multiplier);
  weight_ *= factor;
  Watch(WorstRows(excess_));
}

void MemoryPenalty::Harden() {
  hard_ = true;
  Watch(WorstRows(excess_));
}

bool MemoryPenalty::Fits() const {
  return std::ranges::all_of(excess_, [](double excess) { return excess <= 0; });
}

void MemoryPenalty::AddCharges(Choice& choice) const {
  for (const Demand& demand : network_.variables[choice.variable].demands) {
    const std::span<const Multiplier> multipliers = MultipliersOf(demand);
    for (size_t k = 1; k < choice.values.size() && !multipliers.empty(); ++k) {
      const double amount = demand.amounts[choice.values[k]] - demand.amounts[choice.values[0]];
      if (amount == 0) continue;
      for (const Multiplier& multiplier : multipliers)
        choice.costs[k] += ExtraCharge(multiplier, amount);
    }
  }
}

void MemoryPenalty::AddPrices(Choice& choice, double scale) const {
  for (const Demand& demand : network_.variables[choice.variable].demands) {
    double price = 0;
    for (const Multiplier& multiplier : MultipliersOf(demand)) price += MarginalPrice(multiplier);
    for (size_t k = 0; k < choice.values.size() && price > 0; ++k) {
      choice.costs[k] += scale * price * demand.amounts[choice.values[k]];
    }
  }
}

bool MemoryPenalty::TryApply(std::span<const Change> changes, const Assignment& present,
                             double allowance) {
  while (ExtraCharge(changes, present) <= allowance) {
    Apply(changes, present, 1);
    if (!hard_ || Fits()) return true;
    const size_t watched = multipliers_.size();
    Watch(WorstRows(excess_));
    if (multipliers_.size() == watched) return true;
    Apply(changes, present, -1);  // It overflows a row that nobody was watching, so think again.
  }
  return false;
}

std::span<const MemoryPenalty::Multiplier> MemoryPenalty::MultipliersOf(
    const Demand& demand) const {
  return {multipliers_.begin() + multipliers_before_[demand.first],
          multipliers_.begin() + multipliers_before_[demand.last]};
}

double MemoryPenalty::MarginalPrice(const Multiplier& multiplier) const {
  return hard_ ? multiplier.price : std::max(0.0, multiplier.price + (weight_ * multiplier.excess));
}

double MemoryPenalty::ExtraCharge(const Multiplier& multiplier, double amount) const {
  if (hard_) {
    return kHardPenalty *
           (std::max(0.0, multiplier.excess + amount) - std::max(0.0, multiplier.excess));
  }
  const double before = MarginalPrice(multiplier);
  const double after = std::max(0.0, multiplier.price + (weight_ * (multiplier.excess + amount)));
  return (after - before) * (after + before) * (0.5 / weight_);
}

double MemoryPenalty::ExtraCharge(std::span<const Change> changes, const Assignment& present) {
  steps_.assign(multipliers_.size() + 1, 0);
  ForEachShift(network_, changes, present, [&](const Demand& demand, double amount) {
    steps_[multipliers_before_[demand.first]] += amount;
    steps_[multipliers_before_[demand.last]] -= amount;
  });
  double amount = 0;
  double charge = 0;
  for (size_t i = 0; i < multipliers_.size(); ++i) {
    amount += steps_[i];
    if (amount != 0) charge += ExtraCharge(multipliers_[i], amount);
  }
  return charge;
}

void MemoryPenalty::Watch(const std::vector<int>& rows) {
  for (const int row : rows) {
    const auto place = std::ranges::lower_bound(multipliers_, row, {}, &Multiplier::row);
    if (place == multipliers_.end() || place->row != row) multipliers_.insert(place, {.row = row});
  }
  int count = 0;
  for (int row = 0; row < network_.rows(); ++row) {
    if (count < std::ssize(multipliers_) && multipliers_[count].row == row) {
      multipliers_[count++].excess = excess_[row];
    }
    multipliers_before_[row + 1] = count;
  }
}

void MemoryPenalty::Apply(std::span<const Change> changes, const Assignment& present, double sign) {
  ForEachShift(network_, changes, present, [&](const Demand& demand, double amount) {
    for (int row = demand.first; row < demand.last; ++row) excess_[row] += sign * amount;
  });
  for (Multiplier& multiplier : multipliers_) multiplier.excess = excess_[multiplier.row];
}

}  // namespace shardwise::optimise
