// Paddle's ops, which docs/paddle.md describes. Its moe_combine is in moe/.
#ifndef SHARDWISE_RULES_PADDLE_OPS_H_
#define SHARDWISE_RULES_PADDLE_OPS_H_

#include <vector>

#include "absl/status/status.h"
#include "engine/op/registry.h"

namespace shardwise {

// `registry` must have ATen's ops, which most of these adapt.
absl::Status AddPaddleOps(Registry& registry);

// Those of them that are adapters, unless another op has replaced one. Each maps all sizes alike.
std::vector<const Op*> PaddleAdapters(const Registry& registry);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_PADDLE_OPS_H_
