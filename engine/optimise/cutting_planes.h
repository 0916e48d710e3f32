// What is known of the bound as a function of the prices. It is concave, so each trial gives a
// plane that lies above it, and the lowest of the planes is a model of it.

#ifndef SHARDWISE_ENGINE_OPTIMISE_CUTTING_PLANES_H_
#define SHARDWISE_ENGINE_OPTIMISE_CUTTING_PLANES_H_

#include <vector>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

// Of the prices, from the best so far.
struct PriceMove {
  std::vector<double> changes;  // For each row.
  double gain = 0;              // Of the bound.
};

class CuttingPlanes {
 public:
  // `cheapest` is the relaxation's assignment at `prices`. `network` must outlive this.
  CuttingPlanes(const Network& network, std::vector<double> prices, const Assignment& cheapest);

  const std::vector<double>& best_prices() const { return best_prices_; }
  std::vector<double> PricesAfter(const PriceMove& move) const;

  // The move of about `length`, summed over the rows, for which the model promises the most.
  PriceMove Propose(double length);

  // Takes in what a move really gave. If that is a gain, its prices become the best.
  void Learn(const PriceMove& move, const Assignment& cheapest);

  // The assignments that the last proposal rests on, and the newest. The relaxation mixes them.
  std::vector<Assignment> Mixture() const;

 private:
  struct Plane {
    Assignment assignment;
    std::vector<double> slopes;  // Its excess in each row.
    double height = 0;           // Above the bound, at the best prices.
    double weight = 0;           // In the direction of the next move.
  };

  Plane& Add(const Assignment& assignment);
  PriceMove Balance();

  const Network& network_;
  std::vector<double> best_prices_;
  std::vector<int> rows_;  // Neighbouring rows are much alike, so only the worst get a price.
  std::vector<Plane> planes_;
  double reach_ = 0;  // The change of a price for each unit of slope.
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_CUTTING_PLANES_H_
