// Random choices that are the same with every standard library, as its distributions are not.

#ifndef SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_
#define SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_

#include <cmath>
#include <cstdint>
#include <random>

namespace shardwise::optimise {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // In [0, count).
  int Below(int count) { return static_cast<int>(engine_() % static_cast<uint64_t>(count)); }

  // In [0, 1).
  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  bool Chance(double probability) { return Uniform() < probability; }

  // Between two positive numbers, with each order of magnitude as likely as the next.
  double Scale(double low, double high) { return low * std::pow(high / low, Uniform()); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_RANDOM_H_
