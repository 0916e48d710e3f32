#include "engine/optimise/prices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardwise::optimise {
namespace {

// Prices grow without end when nothing fits. This is above any that a real trade could justify.
constexpr double kMaxPrice = 1e24;

}  // namespace

void PriceAscent::Step(double cost, const std::vector<double>& excess, double pace) {
  for (const int row : WorstRows(excess)) watched_[row] = true;
  const double total = std::reduce(prices_.begin(), prices_.end());
  double length = 0;
  double slope = 0;  // Of the bound, as all prices grow together.
  for (size_t row = 0; row < prices_.size(); ++row) {
    if (!watched_[row]) continue;
    direction_[row] = std::lerp(direction_[row], excess[row], 0.5);
    if (prices_[row] == 0) direction_[row] = std::max(direction_[row], 0.0);
    length += std::abs(direction_[row]);
    slope += prices_[row] * excess[row];
  }
  if (length == 0) return;
  if (slope < 0) warming_up_ = false;
  usual_length_ = warming_up_ ? length : std::max(length, std::lerp(usual_length_, length, 0.2));
  double step = (warming_up_ ? 1 : pace) * total;
  if (total == 0)
    step = 0.01 * std::clamp(cost, 1.0, kMaxPrice) / std::max(1.0, std::ranges::max(excess));
  for (size_t row = 0; row < prices_.size(); ++row) {
    const double price = prices_[row] + (step * direction_[row] / usual_length_);
    prices_[row] = std::clamp(price, 0.0, kMaxPrice);
  }
}

std::vector<int> WorstRows(const std::vector<double>& excess) {
  std::vector<int> worst;
  for (int row = 0; row < std::ssize(excess); ++row) {
    if (excess[row] <= 0) continue;
    if (row == 0 || excess[row - 1] <= 0) {
      worst.push_back(row);
    } else if (excess[row] > excess[worst.back()]) {
      worst.back() = row;
    }
  }
  return worst;
}

}  // namespace shardwise::optimise
