// What a plan is asked for, and how long the search for it may take.
#ifndef SHARDWISE_ENGINE_PLAN_OPTIONS_H_
#define SHARDWISE_ENGINE_PLAN_OPTIONS_H_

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

// What a progress callback asks for. Of its answers, the last in this list stands.
enum class PlanControl : uint8_t {
  kContinue,
  kStop,    // End the search, and give the best plan so far.
  kCancel,  // Give no plan, but a Cancelled error, at once.
};

// It is called on the thread that asked for the plan: at the start, when a plan first fits, at the
// end, and in between about twenty times a second. What it throws cancels, and becomes the error.
using ProgressFn = std::function<PlanControl(const PlanProgress&)>;

inline constexpr double kDefaultTimeLimit = 10;

struct PlanOptions {
  Objective objective = Objective::kSeconds;
  Device device;
  std::optional<int64_t> memory_limit;  // Bytes on each rank.
  // Bytes kept for each element of a parameter, and placed as it is.
  double optimizer_state = 0;

  double time_limit_seconds = kDefaultTimeLimit;  // May be infinite.
  // Steps of the search. On one thread, a search that this ends depends on nothing but the seed.
  std::optional<int64_t> work_limit;
  int threads = 1;
  uint64_t seed = 0;
  ProgressFn on_progress;
  Features features;

  bool recompute = false;       // Forward nodes may run again, in place of keeping their results.
  bool uniform_layers = false;  // Repeated layers have one layout.
  bool accumulate = false;      // The gradients of earlier steps are there, and are added to.
  // Where they are not the graph's own: of the stored parameters, and of their gradients' reshards.
  std::optional<DType> parameter_dtype;
  std::optional<DType> reduce_dtype;
};

// `cost` in the objective's unit.
inline double Measure(const Cost& cost, Objective objective) {
  return objective == Objective::kSeconds ? cost.seconds : static_cast<double>(cost.bytes);
}

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_OPTIONS_H_
