// What a plan is asked for, and how long the search for it may take.
#ifndef SHARDWISE_ENGINE_PLAN_OPTIONS_H_
#define SHARDWISE_ENGINE_PLAN_OPTIONS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "engine/reshard/reshard.h"

namespace shardwise {

// What one rank sustains.
struct Device {
  double flops = 4e14;             // Floating-point operations a second.
  double memory_bandwidth = 2e12;  // Bytes a second.
};

// Costs are in the objective's unit.
struct PlanProgress {
  double elapsed_seconds = 0;
  std::optional<double> cost;  // Of the best plan that fits, once there is one.
  double lower_bound = 0;
};

struct PlanOptions {
  Objective objective = Objective::kSeconds;
  Device device;
  std::optional<int64_t> memory_limit;  // Bytes on each rank.
  // Bytes kept for each element of a parameter, and placed as it is.
  double optimizer_state = 0;

  double time_limit_seconds = 10;  // May be infinite.
  int threads = 1;
  uint64_t seed = 0;
  // The search ends soon after this turns true. A signal handler may set it.
  const std::atomic<bool>* stop = nullptr;
  // Called when the cost or the bound improves: from any of the threads, but one call at a time.
  std::function<void(const PlanProgress&)> on_progress;
};

// `cost` in the objective's unit.
inline double Measure(const Cost& cost, Objective objective) {
  return objective == Objective::kSeconds ? cost.seconds : static_cast<double>(cost.bytes);
}

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_OPTIONS_H_
