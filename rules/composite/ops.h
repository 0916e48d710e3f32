// Ops that PyTorch builds from others. A dispatcher meets them whole in inference mode, and they
// are the names that people know. Most are adapters, so these come after their targets.
#ifndef SHARDWISE_RULES_COMPOSITE_OPS_H_
#define SHARDWISE_RULES_COMPOSITE_OPS_H_

#include <string>
#include <utility>
#include <vector>

#include "engine/op/op.h"

namespace shardwise {

// An adapter that refuses more than its target, or for some calls is more than it.
inline OpDef Composite(std::string schema, std::string same_as, InferFn infer,
                       std::vector<std::string> samples, RuleFn rule = nullptr) {
  return {.schema = std::move(schema),
          .infer = std::move(infer),
          .rule = std::move(rule),
          .samples = std::move(samples),
          .same_as = std::move(same_as)};
}

void AddCompositeShapeOps(OpList& ops);
void AddPaddingOps(OpList& ops);
void AddCompositeConvolutionOps(OpList& ops);
void AddCompositeNormOps(OpList& ops);
void AddCompositeLossOps(OpList& ops);
void AddCompositeAttentionOps(OpList& ops);

inline void AddCompositeOps(OpList& ops) {
  AddCompositeShapeOps(ops);
  AddPaddingOps(ops);
  AddCompositeConvolutionOps(ops);
  AddCompositeNormOps(ops);
  AddCompositeLossOps(ops);
  AddCompositeAttentionOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_COMPOSITE_OPS_H_
