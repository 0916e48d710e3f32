// Reference kernels for the ops of rules/training/ops.h.
#ifndef SHARDWISE_RULES_TRAINING_KERNELS_H_
#define SHARDWISE_RULES_TRAINING_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddTrainingKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_TRAINING_KERNELS_H_
