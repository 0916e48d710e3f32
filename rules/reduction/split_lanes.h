// Ops along a dim that is split: each rank reduces its part of every lane to a statistic, the ranks
// combine those, and each goes on with its own piece.
#ifndef SHARDWISE_RULES_REDUCTION_SPLIT_LANES_H_
#define SHARDWISE_RULES_REDUCTION_SPLIT_LANES_H_

#include "engine/op/steps.h"
#include "rules/reduction/lanes.h"

namespace shardwise::reduction {

// Statistics are taken in at least float32.
inline DType Widened(DType dtype) {
  return IsFloating(dtype) ? Promote(dtype, DType::kFloat32) : dtype;
}

IntList ListOf(DimSet dims);

// The sum of a variable over `dims`, which stay with size 1.
Value SumOver(LocalProgram& p, const Value& tensor, DimSet dims);

// What a row that cuts the lanes does with the op's results.
enum class Results : uint8_t { kSplitAlike, kWhole };

// With Features::collectives, a row for each dim along the lanes. It splits every input, and runs
// `rewrite`. A rewrite that is `unordered` reads no offsets.
void SplitLanes(const Call& call, Strategies& s, Results results, const Rewrite& rewrite,
                bool unordered = true);

// In lane_collectives.cc.
extern const Rewrite kSplitSoftmax;
extern const Rewrite kSplitSoftmaxBackward;
extern const Rewrite kSplitLogSumExp;
extern const Rewrite kSplitVariance;
extern const Rewrite kSplitNorm;
// In order_collectives.cc.
extern const Rewrite kSplitExtreme;
extern const Rewrite kSplitTopK;
extern const Rewrite kSplitScan;

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_SPLIT_LANES_H_
