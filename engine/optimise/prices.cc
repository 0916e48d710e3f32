#include "engine/optimise/prices.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/optimise/cutting_planes.h"

namespace shardwise::optimise {
namespace {

// The first move is this share of the prices or, without any, of those that would double the bound.
constexpr double kFirstMove = 0.15;
constexpr int kMostGrowth = 4;
constexpr double kShrinkage = 0.8;

// As shares of the gap: the least gain that is worth another sweep, and another trial.
constexpr double kLeastSweepGain = 0.003;
constexpr double kLeastPromise = 0.02;

double FirstLength(const Network& network, const MessagePassing& relaxation, double bound) {
  const std::vector<double>& prices = relaxation.prices();
  const double total = std::accumulate(prices.begin(), prices.end(), 0.0);
  if (total > 0) return kFirstMove * total;
  const double excess = std::ranges::max(network.Excess(relaxation.Favourites()));
  return kFirstMove * std::max(bound, 1.0) / std::max(excess, 1.0);
}

}  // namespace

PricedBound ImprovePrices(const Network& network, PriceEffort effort, const ShouldStop& should_stop,
                          Incumbent& incumbent, MessagePassing& relaxation) {
  const auto bound_at = [&](const std::vector<double>& prices) {
    relaxation.SetPrices(prices);
    double bound = relaxation.Iterate(should_stop);
    double gain = 0;
    for (int i = 1; i < effort.sweeps && bound < incumbent.to_beat() && !should_stop(); ++i) {
      const double before = std::exchange(bound, relaxation.Iterate(should_stop));
      // While the gains grow, the sweeps are still gathering speed.
      const double earlier_gain = std::exchange(gain, bound - before);
      if (gain <= std::min(earlier_gain, kLeastSweepGain * incumbent.GapOver(bound))) break;
    }
    if (!should_stop()) incumbent.Offer(relaxation.assignment());
    return bound;
  };
  double best = bound_at(relaxation.prices());
  if (network.rows() == 0 || should_stop()) return {.bound = best};
  CuttingPlanes planes(network, relaxation.prices(), relaxation.Favourites());
  std::vector<double> best_messages = relaxation.messages();
  double length = FirstLength(network, relaxation, best);
  bool is_at_best = true;
  int streak = 1;  // Of moves that kept half of their promise.
  for (int i = 0; i < effort.trials && best < incumbent.to_beat(); ++i) {
    PriceMove move = planes.Propose(length);
    const double promise = move.gain;
    if (promise <= (streak > 0 ? 0 : kLeastPromise * incumbent.GapOver(best))) break;
    if (!is_at_best) relaxation.Restore(best_messages);
    const double bound = bound_at(planes.PricesAfter(move));
    if (should_stop()) return {.bound = best};
    move.gain = bound - best;
    planes.Learn(move, relaxation.Favourites());
    is_at_best = move.gain > 0;
    if (is_at_best) {
      best = bound;
      best_messages = relaxation.messages();
    }
    streak = move.gain > promise / 2 ? streak + 1 : 0;
    length *= is_at_best ? std::min(streak + 1, kMostGrowth) : kShrinkage;
  }
  if (!is_at_best) {
    relaxation.Restore(std::move(best_messages));
    relaxation.SetPrices(planes.best_prices());
    best = std::max(best, relaxation.Iterate(should_stop));
  }
  return {.bound = best, .mixture = planes.Mixture()};
}

}  // namespace shardwise::optimise
