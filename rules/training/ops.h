// Optimiser steps: PyTorch's fused Adam, AdamW and SGD.
#ifndef SHARDWISE_RULES_TRAINING_OPS_H_
#define SHARDWISE_RULES_TRAINING_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddTrainingOps(OpList& ops);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_TRAINING_OPS_H_
