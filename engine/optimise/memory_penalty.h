// Tracks an assignment's memory, and penalises it with an augmented Lagrangian:
// a row with excess e costs max(0, price + weight * e)^2 / (2 * weight).
//
// With little weight that is a plain price, and moves in distant parts of the graph can trade
// memory through it. With much it is the limit itself. Only rows seen to overflow are charged for.

#ifndef SHARDWISE_ENGINE_OPTIMISE_MEMORY_PENALTY_H_
#define SHARDWISE_ENGINE_OPTIMISE_MEMORY_PENALTY_H_

#include <span>
#include <vector>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

class MemoryPenalty {
 public:
  // `network` must outlive this.
  explicit MemoryPenalty(const Network& network);

  // Starts afresh from `assignment`, and watches the worst of its overflowing rows.
  void Reset(const Assignment& assignment);

  // Charges as above, with a price for each row of the network.
  void Soften(const std::vector<double>& prices, double weight);

  // Moves each price to the row's marginal charge, and then multiplies the weight by `factor`.
  void Tighten(double factor);

  // Charges nothing within capacity, and more than any cost beyond. The prices remain as a guide.
  void Harden();

  bool Fits() const;

  // Adds to each cost of `choice` the change in the charge, if that variable alone took the value.
  void AddCharges(Choice& choice) const;

  // Adds to each cost of `choice` its memory at `scale` times the marginal prices.
  void AddPrices(Choice& choice, double scale) const;

  // Applies `changes` to `present` if they raise the charge by no more than `allowance`.
  bool TryApply(std::span<const Change> changes, const Assignment& present, double allowance);

 private:
  struct Multiplier {
    int row = 0;
    double price = 0;
    double excess = 0;
  };

  std::span<const Multiplier> MultipliersOf(const Demand& demand) const;
  double MarginalPrice(const Multiplier& multiplier) const;
  double ExtraCharge(const Multiplier& multiplier, double amount) const;
  double ExtraCharge(std::span<const Change> changes, const Assignment& present);
  void Watch(const std::vector<int>& rows);
  void Apply(std::span<const Change> changes, const Assignment& present, double sign);

  const Network& network_;
  std::vector<double> excess_;           // Of every row.
  std::vector<Multiplier> multipliers_;  // Of the watched rows, in order.
  std::vector<int> multipliers_before_;
  std::vector<double> steps_;
  double weight_ = 1;
  bool hard_ = true;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_MEMORY_PENALTY_H_
