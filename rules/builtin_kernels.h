// The reference kernels of the ops in builtin.h.
#ifndef SHARDWISE_RULES_BUILTIN_KERNELS_H_
#define SHARDWISE_RULES_BUILTIN_KERNELS_H_

#include "engine/kernel/kernel.h"

namespace shardwise {

void AddBuiltinKernels(Kernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_BUILTIN_KERNELS_H_
