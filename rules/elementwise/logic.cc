// Pointwise ops that compare, combine bits, or choose between operands.
#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

// ---- Algebra.

void Less(const Call& /*call*/, Strategies& s) { s.MonotoneIn("self", -1).MonotoneIn("other"); }

void Greater(const Call& /*call*/, Strategies& s) { s.MonotoneIn("self").MonotoneIn("other", -1); }

void Maximum(const Call& call, Strategies& s) {
  TakesExtreme(s, Reduce::kMax, "self", call.Has("min") ? "min" : "other");
}

void Minimum(const Call& call, Strategies& s) {
  TakesExtreme(s, Reduce::kMin, "self", call.Has("max") ? "max" : "other");
}

// minimum(maximum(self, min), max).
void Clamp(const Call& /*call*/, Strategies& s) {
  TakesExtreme(s, Reduce::kMax, "self", "min");
  TakesExtreme(s, Reduce::kMin, "self", "max");
  s.Row().Partial(Reduce::kMin, {"min", "max", "result"});
}

// On bools, "and" is a minimum, "or" a maximum, and "not" reverses order.
template <void (*Algebra)(const Call&, Strategies&)>
void OnBools(const Call& call, Strategies& s) {
  if (ResultType(call, {"self", "other"}) == DType::kBool) Algebra(call, s);
}

void Where(const Call& call, Strategies& s) { ChoosesBetween(call, s, "self", "other"); }

void MaskedFill(const Call& call, Strategies& s) { ChoosesBetween(call, s, "self", "value"); }

// ---- Refusals, dtypes and domains.

absl::Status CheckClamp(const Call& call) {
  if (!call.Has("min") && !call.Has("max")) {
    return Invalid("expected at least one of 'min' and 'max', found neither");
  }
  if (call.Has("min") && call.Has("max") && call.output().dtype == DType::kBool) {
    return BadArgument(call, "self", "a dtype other than bool, as there are two bounds");
  }
  return absl::OkStatus();
}

DType ChosenType(const Call& call, DType /*promoted*/) {
  return ResultType(call, {"self", "other"});
}

absl::Status CheckWhere(const Call& call) {
  if (call.Tensor("condition").dtype == DType::kUInt8) return absl::OkStatus();
  return ExpectDType(call, "condition", DType::kBool);
}

absl::Status CheckMaskedFill(const Call& call) {
  RETURN_IF_ERROR(ExpectDType(call, "mask", DType::kBool));
  RETURN_IF_ERROR(ExpectDims(call, "value", 0));
  return ExpectFits(call, "value", call.output().dtype);
}

absl::Status CheckClose(const Call& call) {
  for (const char* tolerance : {"rtol", "atol"}) {
    if (!(call.Float(tolerance) >= 0)) return BadArgument(call, tolerance, "at least 0");
  }
  return ExpectDType(call, "other", call.Tensor("self").dtype);
}

void ShortShift(const Call& /*call*/, Domains& domains) { domains.Range("other", 0, 8); }

// ---- Overloads.

constexpr Overload kOperator[] = {
    {"__$__.Tensor(Tensor self, Tensor other)", "__i$__.Tensor", kTwoTensors},
    {"__$__.Scalar(Tensor self, Scalar other)", "__i$__.Scalar", kTensorAndNumber}};
constexpr Overload kShift[] = {kWithTensor,
                               {"$.Tensor_Scalar(Tensor self, Scalar other)",
                                "$_.Tensor_Scalar; $.Tensor_Scalar_out", kTensorAndNumber},
                               kOfNumber};

constexpr Overload kClose[] = {
    {"$(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)", "",
     "#[4,2,3], #[2,1]; #[5], #[5], 0.5, 0.25, True"}};

constexpr Overload kExtreme[] = {
    {"$(Tensor self, Tensor other)", "$.out", kTwoTensors, "_foreach_$.List; _foreach_$_.List"}};
constexpr Overload kClamp[] = {
    {"$(Tensor self, Scalar? min=None, Scalar? max=None)", "$_; $.out",
     "#[5,4], -1, 2; #[5], None, 0.5; #[5], 0; #[5], 1, -1"},
    {"$.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)", kWithTensor.forms,
     "#[5], None, #[5]; #[5,4], #[4], #[5,1]; #[5], #[]"}};

constexpr std::string_view kListsOfBounds =
    "_foreach_$.List(Tensor[] self, Tensor[] other) -> Tensor[]; _foreach_$_.List";
// Over lists, the maximum or minimum with a number is a clamp under another name.
constexpr Overload kClampMin[] = {
    {"$(Tensor self, Scalar min)",
     "$_; $.out; _foreach_maximum.Scalar(Tensor[] self, Scalar scalar) -> Tensor[]; "
     "_foreach_maximum.ScalarList(Tensor[] self, Scalar[] scalars) -> Tensor[]; "
     "_foreach_maximum_.Scalar; _foreach_maximum_.ScalarList",
     kTensorAndNumber, kListsAndNumbers},
    {"$.Tensor(Tensor self, Tensor min)", kWithTensor.forms, kTwoTensors, kListsOfBounds}};
constexpr Overload kClampMax[] = {
    {"$(Tensor self, Scalar max)",
     "$_; $.out; _foreach_minimum.Scalar(Tensor[] self, Scalar scalar) -> Tensor[]; "
     "_foreach_minimum.ScalarList(Tensor[] self, Scalar[] scalars) -> Tensor[]; "
     "_foreach_minimum_.Scalar; _foreach_minimum_.ScalarList",
     kTensorAndNumber, kListsAndNumbers},
    {"$.Tensor(Tensor self, Tensor max)", kWithTensor.forms, kTwoTensors, kListsOfBounds}};

constexpr Overload kWhere[] = {
    {"$.self(Tensor condition, Tensor self, Tensor other)", "$.self_out",
     "bool[5,1], #[5,4], #[4]; bool[5], #[5], bool[5]"},
    {"$.ScalarOther(Tensor condition, Tensor self, Scalar other)", "",
     "bool[5,4], #[4], 0; bool[5], #[5], -2.5"},
    {"$.ScalarSelf(Tensor condition, Scalar self, Tensor other)", "", "bool[5,4], 1, #[4]"},
    {"$.Scalar(Tensor condition, Scalar self, Scalar other)", "", "bool[5,4], 0.5, 2"}};
constexpr Overload kMaskedFill[] = {{"$.Scalar(Tensor self, Tensor mask, Scalar value)",
                                     "$_.Scalar", "#[5,4], bool[4], 0; #[4], bool[5,1], -2.5"},
                                    {"$.Tensor(Tensor self, Tensor mask, Tensor value)",
                                     "$_.Tensor", "#[5,4], bool[5,1], #[]; bool[5], bool[5], #[]"}};

constexpr PointwiseOp kLogic[] = {
    {"eq", kWithTensorOrNumber, ToBool(kAnyKind)},
    {"ne", kWithTensorOrNumber, ToBool(kAnyKind)},
    {"isclose", kClose, {kAnyKind, AsBool, CheckClose}},
    {"lt", kWithTensorOrNumber, ToBool(kOrdered), Less},
    {"le", kWithTensorOrNumber, ToBool(kOrdered), Less},
    {"gt", kWithTensorOrNumber, ToBool(kOrdered), Greater},
    {"ge", kWithTensorOrNumber, ToBool(kOrdered), Greater},

    {"logical_and", kBinary, ToBool(kAnyKind), OnBools<Minimum>},
    {"logical_or", kBinary, ToBool(kAnyKind), OnBools<Maximum>},
    {"logical_xor", kBinary, ToBool(kAnyKind)},
    {"logical_not", kUnary, ToBool(kAnyKind), OnBools<Falls>},

    {"bitwise_and", kWithNumberEitherSide, Keeps(kBits), OnBools<Minimum>},
    {"bitwise_or", kWithNumberEitherSide, Keeps(kBits), OnBools<Maximum>},
    {"bitwise_xor", kWithNumberEitherSide, Keeps(kBits)},
    {"bitwise_not", kUnary, Keeps(kBits), Falls},
    {"bitwise_left_shift", kShift, Keeps(kIntegers), Scales, ShortShift},
    {"bitwise_right_shift", kShift, Keeps(kIntegers), Rises, ShortShift},
    {"and", kOperator, Keeps(kBits), OnBools<Minimum>},
    {"or", kOperator, Keeps(kBits), OnBools<Maximum>},
    {"xor", kOperator, Keeps(kBits)},
    {"lshift", kOperator, Keeps(kIntegers), Scales, ShortShift},
    {"rshift", kOperator, Keeps(kIntegers), Rises, ShortShift},

    {"maximum", kExtreme, Keeps(kOrdered), Maximum},
    {"minimum", kExtreme, Keeps(kOrdered), Minimum},
    // These two are for data with NaN, which they drop and a pending maximum or minimum keeps.
    {"fmax", kBinaryNotInPlace, Keeps(kOrdered)},
    {"fmin", kBinaryNotInPlace, Keeps(kOrdered)},
    {"clamp", kClamp, Keeps(kOrdered, CheckClamp), Clamp},
    {"clip", kClamp, Keeps(kOrdered, CheckClamp), Clamp},
    {"clamp_min", kClampMin, Keeps(kOrdered), Maximum},
    {"clamp_max", kClampMax, Keeps(kOrdered), Minimum},

    {"where", kWhere, {kAnyKind, ChosenType, CheckWhere}, Where},
    {"masked_fill", kMaskedFill, {kAnyKind, AsSelf, CheckMaskedFill}, MaskedFill},
};

}  // namespace

void AddLogicOps(OpList& ops) { AddPointwise(ops, kLogic); }

}  // namespace shardwise
