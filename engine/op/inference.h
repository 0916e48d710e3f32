// Building blocks of shape and dtype inference.
#ifndef SHARDWISE_ENGINE_OP_INFERENCE_H_
#define SHARDWISE_ENGINE_OP_INFERENCE_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/errors.h"
#include "engine/op/call.h"

namespace shardwise {

using Names = absl::Span<const std::string_view>;

// "argument 'NAME': expected EXPECTED, found FOUND", where FOUND is the argument's value.
absl::Status BadArgument(const Call& call, std::string_view name, std::string_view expected);

// Each of these passes an absent optional tensor.
absl::Status ExpectDims(const Call& call, std::string_view tensor, int dims);
absl::Status ExpectShape(const Call& call, std::string_view tensor, const Shape& shape);
absl::Status ExpectDType(const Call& call, std::string_view tensor, DType dtype);
absl::Status ExpectFloating(const Call& call, std::string_view tensor);
// int32 or int64.
absl::Status ExpectIndices(const Call& call, std::string_view tensor);

// A dim counted from the end if it is negative. A 0-d tensor takes 0 and -1, as if it had one dim.
constexpr int WrapDim(int64_t dim, int dims) {
  return static_cast<int>(dim < 0 ? dim + (dims > 0 ? dims : 1) : dim);
}
// The integer argument `name` as a dim of a tensor with `dims` dims, wrapped.
absl::StatusOr<int> CheckDim(const Call& call, std::string_view name, int dims);

// The argument `name`, an integer or a list of them or None, as a set of wrapped dims. CheckDims
// refuses a dim that is repeated or out of range; DimsOf is for a call that has passed it.
absl::StatusOr<DimSet> CheckDims(const Call& call, std::string_view name, int dims);
DimSet DimsOf(const Call& call, std::string_view name, int dims);

// The shape that these tensors broadcast to. Absent ones are skipped, lists count in full.
absl::StatusOr<Shape> Broadcast(const Call& call, Names tensors);
absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);

// The dtype that these arguments promote to, as torch.result_type: within a kind, tensors with dims
// outrank 0-d tensors, which outrank numbers. Absent ones are skipped, lists count in full.
DType ResultType(const Call& call, Names arguments);

// Checks the inputs against factors such as "mk,kn->mn" (see factors.h), and adds the results.
absl::Status InferFactors(Call& call, std::string_view factors, DType dtype);

// One result, of the shape and dtype of the first argument.
absl::Status InferLikeFirst(Call& call);

// The results that the request declares. One that returns an argument written in place defaults to
// that argument, and is undefined if the argument is None. The default for OpDef::infer.
absl::Status InferDeclared(Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_INFERENCE_H_
