#include "engine/optimise/cutting_planes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace shardwise::optimise {
namespace {

// Prices grow without end when nothing fits. This is above any that a real trade could justify.
constexpr double kMaxPrice = 1e24;

// Balancing ends after so many shifts of weight, or once the planes agree to within this share.
constexpr int kMostShifts = 300;
constexpr double kAgreement = 0.02;

// Of the reach, to fit a move to its length.
constexpr int kMostDoublings = 8;
constexpr int kMostHalvings = 20;

double Dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double Length(const std::vector<double>& changes) {
  double length = 0;
  for (const double change : changes) length += std::abs(change);
  return length;
}

// out[i] += factor * values[i].
void AddScaled(std::vector<double>& out, double factor, const std::vector<double>& values) {
  for (size_t i = 0; i < out.size(); ++i) out[i] += factor * values[i];
}

}  // namespace

CuttingPlanes::CuttingPlanes(const Network& network, std::vector<double> prices,
                             const Assignment& cheapest)
    : network_(network), best_prices_(std::move(prices)) {
  for (int row = 0; row < network.rows(); ++row) {
    if (best_prices_[row] > 0) rows_.push_back(row);
  }
  Add(cheapest).weight = 1;
}

std::vector<double> CuttingPlanes::PricesAfter(const PriceMove& move) const {
  std::vector<double> prices = best_prices_;
  for (const int row : rows_) {
    prices[row] = std::clamp(prices[row] + move.changes[row], 0.0, kMaxPrice);
  }
  return prices;
}

CuttingPlanes::Plane& CuttingPlanes::Add(const Assignment& assignment) {
  Plane& plane = planes_.emplace_back(Plane{assignment, network_.Excess(assignment)});
  for (const int row : WorstRows(plane.slopes)) {
    if (std::ranges::count(rows_, row) == 0) rows_.push_back(row);
  }
  return plane;
}

PriceMove CuttingPlanes::Propose(double length) {
  if (reach_ == 0) {
    double steepness = 0;
    for (const int row : rows_) {
      const double slope = planes_.front().slopes[row];
      if (best_prices_[row] > 0 || slope > 0) steepness += std::abs(slope);
    }
    if (steepness == 0) return {};
    reach_ = length / steepness;
  }
  PriceMove move = Balance();
  // A move that stays short has met the model's peak.
  for (int i = 0; i < kMostDoublings && Length(move.changes) < length / 1.5; ++i) {
    reach_ *= 2;
    move = Balance();
  }
  for (int i = 0; i < kMostHalvings && Length(move.changes) > 1.5 * length; ++i) {
    reach_ /= 2;
    move = Balance();
  }
  return move;
}

// Maximises the model less |move|^2 / (2 * reach_). The move follows a weighted mean of the planes'
// slopes, and is the best once all the planes that have weight promise the same. So weight shifts
// from the plane that promises the most to that which promises the least.
PriceMove CuttingPlanes::Balance() {
  const std::vector<double> prices = Select(best_prices_, rows_);
  std::vector<std::vector<double>> slopes;
  std::vector<double> mean(rows_.size());
  for (const Plane& plane : planes_) {
    AddScaled(mean, plane.weight, slopes.emplace_back(Select(plane.slopes, rows_)));
  }
  PriceMove move = {.changes = std::vector<double>(network_.rows())};
  std::vector<double> changes(rows_.size());
  std::vector<double> promises(planes_.size());
  for (int shift = 0; shift < kMostShifts; ++shift) {
    for (size_t i = 0; i < rows_.size(); ++i) changes[i] = std::max(reach_ * mean[i], -prices[i]);
    int most = -1;
    for (int i = 0; i < std::ssize(planes_); ++i) {
      promises[i] = planes_[i].height + Dot(slopes[i], changes);
      if (planes_[i].weight > 0 && (most < 0 || promises[i] > promises[most])) most = i;
    }
    const int least = ArgMin(promises);
    move.gain = promises[most];
    const double difference = promises[most] - promises[least];
    if (difference <= kAgreement * std::abs(move.gain)) break;
    std::vector<double> turn = slopes[least];
    AddScaled(turn, -1, slopes[most]);
    const double weight = std::min(planes_[most].weight, difference / (reach_ * Dot(turn, turn)));
    planes_[most].weight -= weight;
    planes_[least].weight += weight;
    AddScaled(mean, weight, turn);
  }
  for (size_t i = 0; i < rows_.size(); ++i) move.changes[rows_[i]] = changes[i];
  return move;
}

void CuttingPlanes::Learn(const PriceMove& move, const Assignment& cheapest) {
  if (move.gain > 0) {
    for (Plane& plane : planes_) {
      plane.height = std::max(0.0, plane.height + Dot(plane.slopes, move.changes) - move.gain);
    }
    best_prices_ = PricesAfter(move);
    Add(cheapest);
    return;
  }
  Plane& plane = Add(cheapest);
  plane.height = move.gain - Dot(plane.slopes, move.changes);
  if (plane.height >= 0) return;
  // Where values tie, an assignment can point the wrong way. The two bounds cannot.
  AddScaled(plane.slopes, plane.height / Dot(move.changes, move.changes), move.changes);
  plane.height = 0;
}

std::vector<Assignment> CuttingPlanes::Mixture() const {
  std::vector<Assignment> mixture;
  for (const Plane& plane : planes_) {
    if (plane.weight > 0 || &plane == &planes_.back()) mixture.push_back(plane.assignment);
  }
  return mixture;
}

}  // namespace shardwise::optimise
