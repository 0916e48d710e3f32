// Seeded random choices that are the same on every platform.
#ifndef SHARDWISE_ENGINE_SIM_RANDOM_H_
#define SHARDWISE_ENGINE_SIM_RANDOM_H_

#include <cstdint>
#include <utility>

namespace shardwise {

// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // Another sequence for each `key`. It leaves this one where it is.
  Random Fork(uint64_t key) const { return Random(Mix(Mix(state_) + key)); }

  uint64_t Next() { return Mix(state_ += 0x9E3779B97F4A7C15); }
  // From 0 up to but not `count`, which must be positive.
  int64_t Below(int64_t count) { return (static_cast<__uint128_t>(Next()) * count) >> 64; }
  // From `low` to `high`, both included.
  int64_t Between(int64_t low, int64_t high) { return low + Below(high - low + 1); }
  bool OneIn(int64_t count) { return Below(count) == 0; }

  template <typename List>
  auto Pick(const List& list) {
    return list[Below(list.size())];
  }
  template <typename List>
  void Shuffle(List& list) {
    for (int64_t i = list.size(); i > 1; --i) std::swap(list[i - 1], list[Below(i)]);
  }

 private:
  static constexpr uint64_t Mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t state_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_RANDOM_H_
