#include "engine/optimise/stretch.h"

#include <algorithm>

namespace shardwise::optimise {
namespace {

// The shares of the room that a stretch is to fill, and that may stay empty.
constexpr Range kFilled = {0.65, 1.2};
constexpr double kLeftOver = 0.05;

// As multiples of the prices: what memory costs, and what it earns back in the stretch.
constexpr double kPremium = 1.7;
constexpr Range kReward = {1.9, 3.2};

constexpr int kSweeps = 28;

}  // namespace

std::optional<Assignment> SpendOnStretch(const Network& network, const MessagePassing& relaxation,
                                         const std::vector<Assignment>& mixture, Random& random,
                                         const ShouldStop& should_stop) {
  const auto overspend = [&](const Assignment& assignment) {
    return relaxation.Overspend(assignment);
  };
  if (mixture.size() < 2) return std::nullopt;
  const auto [light, heavy] = std::ranges::minmax(mixture, {}, overspend);
  const double room = -overspend(light);
  if (room <= 0 || overspend(heavy) <= 0) return std::nullopt;

  // At either end of the model, a stretch changes layout only once.
  const int step = random.Chance(0.5) ? 1 : -1;
  int v = step > 0 ? 0 : network.size() - 1;
  if (random.Chance(0.25)) v = random.Below(network.size());
  const double reward = random.Scale(kReward);
  MessagePassing uneven = relaxation;
  double left = room * random.Scale(kFilled);
  for (; v >= 0 && v < network.size() && left > kLeftOver * room; v += step) {
    const double most = relaxation.Rent(v, heavy[v]);
    const double swing = most - relaxation.Rent(v, light[v]);
    if (swing <= 0 || swing > left) continue;
    for (int value = 0; value < network.variables[v].size(); ++value) {
      uneven.Surcharge(v, value, -reward * std::min(relaxation.Rent(v, value), most));
    }
    left -= swing;
  }
  uneven.SetPrices(Times(relaxation.prices(), kPremium));
  for (int i = 0; i < kSweeps; ++i) uneven.Iterate(should_stop);
  return uneven.assignment();
}

}  // namespace shardwise::optimise
