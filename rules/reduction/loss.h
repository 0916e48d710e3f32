// What the losses share, among themselves and with their kernels.
#ifndef SHARDWISE_RULES_REDUCTION_LOSS_H_
#define SHARDWISE_RULES_REDUCTION_LOSS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/program.h"

namespace shardwise::reduction {

// The values of the argument `reduction`.
inline constexpr int64_t kNoReduction = 0;
inline constexpr int64_t kMeanReduction = 1;
inline constexpr int64_t kSumReduction = 2;

absl::Status CheckReduction(const Call& call);

inline bool TakesMean(const Call& call) { return call.Int("reduction") == kMeanReduction; }

// For a loss that compares element by element: the shape of its terms, before any reduction.
absl::StatusOr<Shape> TermShape(const Call& call);

// For nll_loss: the dim of `self` that holds the classes. Each other dim is one of `target` too.
inline int ClassDim(const Call& call) { return call.Tensor("self").dims() == 1 ? 0 : 1; }

// For nll_loss: whether there is a loss for each target. `total_weight` is then zero.
inline bool IsPerTarget(const Call& call) {
  return call.Int("reduction") == kNoReduction && ClassDim(call) > 0;
}

// A step of a rewrite: the weight of those `targets` that are not ignored, whichever ranks hold
// their classes.
Value TotalWeight(const Call& call, LocalProgram& p, const Value& targets, DType dtype);

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_LOSS_H_
