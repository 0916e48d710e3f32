// Looks for the memory prices that give the highest bound, by subgradient ascent with momentum.

#ifndef SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
#define SHARDWISE_ENGINE_OPTIMISE_PRICES_H_

#include <vector>

namespace shardwise::optimise {

class PriceAscent {
 public:
  explicit PriceAscent(int rows) : prices_(rows), direction_(rows), watched_(rows) {}

  const std::vector<double>& prices() const { return prices_; }

  void Scale(double factor) {
    for (double& price : prices_) price *= factor;
  }

  // Moves the prices, given each row's excess under the cheapest assignment at the present ones.
  // `pace` is the length of the step as a share of the prices themselves. The first prices are
  // scaled to `cost`, a low guess at the optimum.
  void Step(const std::vector<double>& excess, double pace, double cost);

 private:
  // Bends the direction towards `excess`, and returns its length.
  double Steer(const std::vector<double>& excess);

  std::vector<double> prices_;
  std::vector<double> direction_;
  std::vector<bool> watched_;  // Neighbouring rows are much alike, so only the worst get a price.
  double usual_length_ = 0;
  double warm_up_pace_ = 0;  // Until the prices first prove high enough, they grow ever faster.
};

// The worst row of each unbroken run of rows that are over capacity.
std::vector<int> WorstRows(const std::vector<double>& excess);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_PRICES_H_
