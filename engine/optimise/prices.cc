#include "engine/optimise/prices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardwise::optimise {
namespace {

// Prices grow without end when nothing fits. This is above any that a real trade could justify.
constexpr double kMaxPrice = 1e24;

}  // namespace

void PriceAscent::Step(const std::vector<double>& excess, double pace, double cost) {
  const double length = Steer(excess);
  if (length == 0) return;
  const double total = std::accumulate(prices_.begin(), prices_.end(), 0.0);
  if (std::inner_product(prices_.begin(), prices_.end(), excess.begin(), 0.0) <= 0) {
    warm_up_pace_ = 0;
  }
  // A short direction, after long ones, means that the prices are nearly right.
  usual_length_ = std::max(length, std::lerp(usual_length_, length, 0.2));
  double step = pace * total / usual_length_;
  if (total == 0) {
    step = 0.02 * std::max(cost, 1.0) / (std::max(std::ranges::max(excess), 1.0) * length);
    warm_up_pace_ = 1;
  } else if (warm_up_pace_ > 0) {
    step = warm_up_pace_ * total / length;
    warm_up_pace_ += 0.5;
  }
  for (size_t row = 0; row < prices_.size(); ++row) {
    prices_[row] = std::clamp(prices_[row] + (step * direction_[row]), 0.0, kMaxPrice);
  }
}

double PriceAscent::Steer(const std::vector<double>& excess) {
  for (const int row : WorstRows(excess)) watched_[row] = true;
  double length = 0;
  for (size_t row = 0; row < prices_.size(); ++row) {
    if (!watched_[row]) continue;
    direction_[row] = std::midpoint(direction_[row], excess[row]);
    if (prices_[row] == 0) direction_[row] = std::max(direction_[row], 0.0);
    length += std::abs(direction_[row]);
  }
  return length;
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
