// Random choices that are the same with every standard library, as its distributions are not.

#ifndef SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_
#define SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_

#include <cmath>
#include <cstdint>
#include <random>
#include <span>
#include <utility>

namespace shardwise::optimise {

// Two positive numbers.
struct Range {
  double low = 1;
  double high = 1;
};

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // In [0, count).
  int Below(int count) { return static_cast<int>(engine_() % static_cast<uint64_t>(count)); }

  // In [0, 1).
  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  bool Chance(double probability) { return Uniform() < probability; }

  // Within `range`, with each order of magnitude as likely as the next.
  double Scale(Range range) { return range.low * std::pow(range.high / range.low, Uniform()); }

  // Moves `count` of the values, picked at random, to the front.
  void DrawToFront(std::span<int> values, int count) {
    const int size = static_cast<int>(values.size());
    for (int i = 0; i < count; ++i) std::swap(values[i], values[i + Below(size - i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_
