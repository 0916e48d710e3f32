// Ops that work element by element, and those that make tensors from nothing.
#ifndef SHARDWISE_RULES_ELEMENTWISE_OPS_H_
#define SHARDWISE_RULES_ELEMENTWISE_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

// All the families below.
void AddElementwiseOps(OpList& ops);

// The families that are tables of pointwise.h, and then each of them.
void AddPointwiseOps(OpList& ops);
void AddArithmeticOps(OpList& ops);
void AddLogicOps(OpList& ops);
void AddMathOps(OpList& ops);
void AddActivationOps(OpList& ops);
void AddCopyOps(OpList& ops);
void AddComplexOps(OpList& ops);

void AddCreationOps(OpList& ops);
void AddRandomOps(OpList& ops);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_OPS_H_
