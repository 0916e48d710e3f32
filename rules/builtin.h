// The ops of ATen and torch_npu that every engine starts with.
#ifndef SHARDWISE_RULES_BUILTIN_H_
#define SHARDWISE_RULES_BUILTIN_H_

#include "engine/op/op.h"

namespace shardwise {

void AddBuiltinOps(OpList& ops);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_BUILTIN_H_
