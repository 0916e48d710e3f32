// The small calls that prove an op's rule.
#ifndef SHARDWISE_ENGINE_OP_SAMPLES_H_
#define SHARDWISE_ENGINE_OP_SAMPLES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/op.h"

namespace shardwise {

// OpDef::samples, bound, with every tensor R. A derived form has those of its op that it can take,
// and an adapter with none of its own those of its target.
absl::StatusOr<std::vector<Call>> SampleCalls(const Op& op);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_SAMPLES_H_
