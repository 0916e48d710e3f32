// Looks for the memory prices that give the highest bound, by subgradient ascent with momentum.

#ifndef SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
#define SHARDWISE_ENGINE_OPTIMISE_PRICES_H_

#include <vector>

namespace shardwise::optimise {

class PriceAscent {
 public:
  explicit PriceAscent(int rows) : prices_(rows), direction_(rows), watched_(rows) {}

  const std::vector<double>& prices() const { return prices_; }

  // Moves the prices, given the cost and each row's excess of the cheapest assignment at the
  // present ones. `pace` is the length of the step as a share of the prices themselves.
  void Step(double cost, const std::vector<double>& excess, double pace);

 private:
  std::vector<double> prices_;
  std::vector<double> direction_;
  std::vector<bool> watched_;  // Neighbouring rows are much alike, so only the worst get a price.
  double usual_length_ = 0;
  bool warming_up_ = true;
};

// The worst row of each unbroken run of rows that are over capacity.
std::vector<int> WorstRows(const std::vector<double>& excess);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
