// Reference kernels for the ops of rules/training/ops.h.
#ifndef SHARDWISE_RULES_TRAINING_KERNELS_H_
#define SHARDWISE_RULES_TRAINING_KERNELS_H_

#include <algorithm>

#include "engine/kernel/kernel.h"

namespace shardwise {

// Moves a running average towards `value`, and returns it.
inline double Decay(double& average, double beta, double value) {
  return average = beta * average + (1 - beta) * value;
}

// Raises a running maximum to `value`, and returns it.
inline double Raise(double& maximum, double value) { return maximum = std::max(maximum, value); }

void AddTrainingKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_TRAINING_KERNELS_H_
