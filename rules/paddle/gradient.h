// A gradient op, derived from its forward op.
//
// Paddle's names say what each tensor of a gradient is. An argument `out` is the forward result of
// that name, and `out_grad` is the gradient that comes in for it. A result `x_grad` is the gradient
// of the forward argument `x`, or else of the first tensor, and is undefined where that is None.
//
// Each row that splits the forward op gives one here. What was split stays split, and so does its
// gradient. An input that every rank used whole gets a pending sum, and the gradient of a result
// that was a pending sum must be whole.
#ifndef SHARDWISE_RULES_PADDLE_GRADIENT_H_
#define SHARDWISE_RULES_PADDLE_GRADIENT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/registry.h"
#include "rules/paddle/table.h"

namespace shardwise::paddle {

// Gives `def`, which has its schema, its inference, rule, domains and count of operations.
absl::Status DeriveGradient(const Registry& registry, const GradientLine& line, OpDef& def);

// The forward call that a gradient's call belongs to.
struct Forward {
  Call call;  // Each of its inputs has the gradient's slot as its id.
  // For each result of the gradient, the forward slot that it is the gradient of, or -1.
  std::vector<int> sources;
};

// For a call of a derived gradient.
absl::StatusOr<Forward> ForwardOf(const Call& call);

}  // namespace shardwise::paddle

#endif  // SHARDWISE_RULES_PADDLE_GRADIENT_H_
