// What the ops of this folder share. A lane is the elements that an op combines: those whose
// indices differ only on the dims that it works along. Lanes are independent of each other.
#ifndef SHARDWISE_RULES_REDUCTION_LANES_H_
#define SHARDWISE_RULES_REDUCTION_LANES_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"

namespace shardwise::reduction {

// ---- Reading a call.

// The dims from `first` up to but not `end`.
constexpr DimSet DimRange(int first, int end) { return (1U << end) - (1U << first); }

// The dims of the first argument that `dim` names, or all of them if it names none.
DimSet LaneDims(const Call& call);

// The count of elements in a lane.
int64_t LaneLength(const Shape& shape, DimSet along);

// `shape` without the dims `along`, or with size 1 on them.
Shape ReducedShape(const Shape& shape, DimSet along, bool keepdim);

// The order of a vector norm, which is its second argument.
inline double NormOrder(const Call& call) {
  return call.FloatOr(call.schema().arguments[1].name, 2);
}

// ---- Inference.

// Refuses a `dim` that the first argument lacks.
absl::Status CheckLaneDims(const Call& call);

// For a reduction that has no identity.
absl::Status ExpectNonEmptyLanes(const Call& call);

// Each of these passes an absent optional tensor.
absl::Status ExpectReal(const Call& call, std::string_view tensor);
absl::Status ExpectRealFloating(const Call& call, std::string_view tensor);

// The dtype of a complex number's parts. Any other dtype stays.
DType RealPart(DType dtype);

// What a sum or a product is taken in: `dtype` if the call gives it, else that of the tensor that
// receives the result, else that of `self` with integers widened.
absl::StatusOr<DType> AccumulatorDType(const Call& call);

// Adds a result for each of `dtypes`, with an element for each lane of `self`.
absl::Status InferReduced(Call& call, absl::Span<const DType> dtypes);

// ---- Rules.

// A row for each dim of the first argument that is not `along`, with `operands` split on it.
void SplitAcross(const Call& call, Strategies& s, DimSet along, Operands operands);

// The rows of a reduction of `self` that keep each lane on one rank.
void SplitKeptDims(const Call& call, Strategies& s);

// The rows that cut each lane of `self` and leave `reduce` pending. With P(avg), uneven pieces are
// weighed by a rewrite; with P(max) and P(min), one stands in for an empty piece.
void SplitReducedDims(const Call& call, Strategies& s, Reduce reduce);

// Whether each lane of `self` is one element, which most reductions then merely copy.
bool HasUnitLanes(const Call& call);

// ---- Rewrites.

// Returns this rank's term of a P(avg) over `pieces` ranks, for an op that takes the mean of
// `whole` elements, `local` of which are here.
void ReturnWeighedMean(const Call& call, LocalProgram& p, int64_t local, int64_t whole,
                       int64_t pieces);

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_LANES_H_
