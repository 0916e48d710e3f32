// Pointwise ops as lines of a table: a name, its overloads, its dtypes and its algebra.
//
//   AddPointwise(ops, {{"exp", kUnaryAndLists, ToFloat(kAnyKind), Rises}});
//
// All tensors broadcast to the result, and any dim of it may be split.
#ifndef SHARDWISE_RULES_ELEMENTWISE_POINTWISE_H_
#define SHARDWISE_RULES_ELEMENTWISE_POINTWISE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/op.h"
#include "engine/op/strategies.h"

namespace shardwise {

// A set of kinds of dtype.
using Kinds = unsigned;
inline constexpr Kinds kBools = 1;
inline constexpr Kinds kIntegers = 2;
inline constexpr Kinds kFloats = 4;
inline constexpr Kinds kComplexes = 8;
inline constexpr Kinds kBits = kBools | kIntegers;
inline constexpr Kinds kReals = kIntegers | kFloats;
inline constexpr Kinds kOrdered = kBools | kReals;
inline constexpr Kinds kInexact = kFloats | kComplexes;
inline constexpr Kinds kNumbers = kReals | kComplexes;
inline constexpr Kinds kAnyKind = kBools | kNumbers;

using CheckFn = absl::Status (*)(const Call& call);

// What an op takes and gives, in terms of the dtype that its operands promote to.
struct Types {
  Kinds accepts;
  DType (*result)(const Call& call, DType promoted);
  CheckFn check = nullptr;  // Further refusals. It runs once the result is inferred.
};

DType AsPromoted(const Call& call, DType promoted);
DType AsFloat(const Call& call, DType promoted);
DType AsBool(const Call& call, DType promoted);
// The dtype of `self`, unless the call names another.
DType AsSelf(const Call& call, DType promoted);

constexpr Types Keeps(Kinds kinds, CheckFn check = nullptr) { return {kinds, AsPromoted, check}; }
constexpr Types ToFloat(Kinds kinds, CheckFn check = nullptr) { return {kinds, AsFloat, check}; }
constexpr Types ToBool(Kinds kinds) { return {kinds, AsBool}; }

// In its texts, "$" stands for the op's name, and "; " parts the entries of a list.
struct Overload {
  // Without a result if that is one tensor. "OPTIONS" stands for kTensorOptions.
  std::string_view signature;
  // As OpDef::forms. "$.grad_input" is the out form of a backward op.
  std::string_view forms;
  // "#" stands for a dtype. The first sample is taken in each kind that the op computes in.
  std::string_view samples;
  std::string_view list_forms;
};

struct PointwiseOp {
  std::string_view name;
  absl::Span<const Overload> overloads;
  Types types;
  // The rows that pass pending reductions, if any do.
  void (*algebra)(const Call& call, Strategies& s) = nullptr;
  void (*domain)(const Call& call, Domains& domains) = nullptr;
};

void AddPointwise(OpList& ops, absl::Span<const PointwiseOp> table);

// The ATen schema that an Overload::signature stands for.
std::string AtenSchema(std::string_view signature, std::string_view name = "");

// Refuses a number that `dtype`, if that is an integer type, cannot hold. Passes anything else.
absl::Status ExpectFits(const Call& call, std::string_view name, DType dtype);
// Refuses a `memory_format` that is not for a tensor of the result's dims.
absl::Status CheckMemoryFormat(const Call& call);

// ---- What several families share.

inline constexpr std::string_view kTensorOptions =
    "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";

inline constexpr std::string_view kOneTensor = "#[5,4]";
inline constexpr std::string_view kTwoTensors = "#[4,2,3], #[2,1]";
inline constexpr std::string_view kTensorAndNumber = "#[5,4], 2";
inline constexpr std::string_view kNumberAndTensor = "2, #[5,4]";

inline constexpr std::string_view kListsAndNumbers =
    "_foreach_$.Scalar(Tensor[] self, Scalar scalar) -> Tensor[]; _foreach_$_.Scalar; "
    "_foreach_$.ScalarList(Tensor[] self, Scalar[] scalars) -> Tensor[]; _foreach_$_.ScalarList";

inline constexpr Overload kUnary[] = {{"$(Tensor self)", "$_; $.out", kOneTensor}};
inline constexpr Overload kUnaryAndLists[] = {
    {"$(Tensor self)", "$_; $.out", kOneTensor, "_foreach_$; _foreach_$_"}};
inline constexpr Overload kUnaryNotInPlace[] = {{"$(Tensor self)", "$.out", kOneTensor}};
inline constexpr Overload kUnaryView[] = {{"$(Tensor(a) self) -> Tensor(a)", "", kOneTensor}};
inline constexpr Overload kBinary[] = {{"$(Tensor self, Tensor other)", "$_; $.out", kTwoTensors}};
inline constexpr Overload kBinaryNotInPlace[] = {
    {"$(Tensor self, Tensor other)", "$.out", kTwoTensors}};

inline constexpr Overload kWithTensor = {"$.Tensor(Tensor self, Tensor other)",
                                         "$_.Tensor; $.Tensor_out", kTwoTensors};
inline constexpr Overload kWithNumber = {"$.Scalar(Tensor self, Scalar other)",
                                         "$_.Scalar; $.Scalar_out", kTensorAndNumber};
inline constexpr Overload kOfNumber = {"$.Scalar_Tensor(Scalar self, Tensor other)",
                                       "$.Scalar_Tensor_out", kNumberAndTensor};
inline constexpr Overload kWithTensorOrNumber[] = {kWithTensor, kWithNumber};
inline constexpr Overload kWithNumberEitherSide[] = {kWithTensor, kWithNumber, kOfNumber};

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_POINTWISE_H_
