// Ops that turn each lane into another: running sums and products, softmax and glu.
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise {
namespace reduction {
namespace {

absl::Status InferScan(Call& call) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  ASSIGN_OR_RETURN(const DType dtype, AccumulatorDType(call));
  if (dtype == DType::kBool) return Invalid("the result cannot be accumulated in bool");
  call.AddOutput(call.Tensor("self").shape, dtype);
  return absl::OkStatus();
}

absl::Status InferLogCumSumExp(Call& call) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  return InferLikeFirst(call);
}

absl::Status InferSoftmax(Call& call) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  if (!call.Has("dtype")) RETURN_IF_ERROR(ExpectRealFloating(call, "self"));
  const TensorSpec& self = call.Tensor("self");
  DType dtype = call.DTypeOr("dtype", self.dtype);
  if (!IsFloating(dtype) || IsComplex(dtype)) {
    return BadArgument(call, "dtype", "a real floating dtype");
  }
  if (call.Has("half_to_float") && call.Bool("half_to_float")) {
    RETURN_IF_ERROR(ExpectDType(call, "self", DType::kFloat16));
    dtype = DType::kFloat32;
  }
  call.AddOutput(self.shape, dtype);
  return absl::OkStatus();
}

absl::Status InferSoftmaxBackward(Call& call) {
  const TensorSpec& grad = call.Tensor("grad_output");
  RETURN_IF_ERROR(CheckLaneDims(call));
  RETURN_IF_ERROR(ExpectRealFloating(call, "grad_output"));
  RETURN_IF_ERROR(ExpectShape(call, "output", grad.shape));
  RETURN_IF_ERROR(ExpectDType(call, "output", grad.dtype));
  const bool was_half_to_float =
      grad.dtype == DType::kFloat32 && call.DTypeOr("input_dtype", grad.dtype) == DType::kFloat16;
  call.AddOutput(grad.shape, was_half_to_float ? DType::kFloat16 : grad.dtype);
  return absl::OkStatus();
}

// The shape of one of the halves that glu cuts `self` into.
absl::StatusOr<Shape> HalfShape(const Call& call) {
  RETURN_IF_ERROR(ExpectRealFloating(call, "self"));
  Shape shape = call.Tensor("self").shape;
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", static_cast<int>(shape.size())));
  if (shape.empty() || shape[dim] % 2 != 0) {
    return BadArgument(call, "self", absl::StrCat("an even size on dim ", dim));
  }
  shape[dim] /= 2;
  return shape;
}

absl::Status InferGlu(Call& call) {
  ASSIGN_OR_RETURN(const Shape half, HalfShape(call));
  call.AddOutput(half, call.Tensor("self").dtype);
  return absl::OkStatus();
}

absl::Status InferGluBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape half, HalfShape(call));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", half));
  call.AddOutput(call.Tensor("self").shape, call.Tensor("self").dtype);
  return absl::OkStatus();
}

void ByLane(const Call& call, Strategies& s) {
  SplitAcross(call, s, LaneDims(call), {"self", "result"});
}

void Softmax(const Call& call, Strategies& s) {
  ByLane(call, s);
  SplitLanes(call, s, Results::kSplitAlike, kSplitSoftmax);
}

void CumSum(const Call& call, Strategies& s) {
  ByLane(call, s);
  s.LinearIn({"self"});
  if (HasUnitLanes(call)) s.Selects({"self"});
  SplitLanes(call, s, Results::kSplitAlike, kSplitScan, /*unordered=*/false);
}

void CumProd(const Call& call, Strategies& s) {
  ByLane(call, s);
  if (call.Tensor("self").dtype == call.output().dtype) {
    s.Row().Partial(Reduce::kProduct, {"self", "result"});
  }
  if (HasUnitLanes(call)) s.Selects({"self"});
  SplitLanes(call, s, Results::kSplitAlike, kSplitScan, /*unordered=*/false);
}

void GluBackward(const Call& call, Strategies& s) {
  SplitAcross(call, s, LaneDims(call), {"grad_output", "self", "result"});
  s.LinearIn({"grad_output"});
}

void SoftmaxBackward(const Call& call, Strategies& s) {
  SplitAcross(call, s, LaneDims(call), {"grad_output", "output", "result"});
  s.LinearIn({"grad_output"});
  SplitLanes(call, s, Results::kSplitAlike, kSplitSoftmaxBackward);
}

void AddScans(OpList& ops) {
  const auto add = [&](std::string_view name, const RuleFn& rule) {
    ops.push_back(
        {.schema = absl::StrCat("aten::", name,
                                "(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor"),
         .infer = InferScan,
         .rule = rule,
         .forms = {absl::StrCat(name, "_"), absl::StrCat(name, ".out")},
         .samples = {"f32[6,3,4], 1", "int32[5,3], -1", "f32[3,4], 0, dtype=int32",
                     "f32[4,1], 1"}});
  };
  add("cumsum", CumSum);
  add("cumprod", CumProd);
  ops.push_back({.schema = "aten::logcumsumexp(Tensor self, int dim) -> Tensor",
                 .infer = InferLogCumSumExp,
                 .rule = ByLane,
                 .forms = {"logcumsumexp.out"},
                 .samples = {"f32[6,4,3], 1"}});
}

void AddSoftmax(OpList& ops, std::string_view name, std::string_view backward_out) {
  ops.push_back({.schema = absl::StrCat("aten::", name,
                                        "(Tensor self, int dim, bool half_to_float) -> Tensor"),
                 .infer = InferSoftmax,
                 .rule = Softmax,
                 .forms = {absl::StrCat(name, ".out")},
                 .samples = {"f32[6,3,4], -1, False", "f32[4,5], 0, False"}});
  constexpr std::string_view kArguments =
      "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype";
  ops.push_back(
      {.schema = absl::StrCat("aten::", name, "_backward_data", kArguments, ") -> Tensor"),
       .infer = InferSoftmaxBackward,
       .rule = SoftmaxBackward,
       .forms = {absl::StrCat(name, "_backward_data.out", kArguments, ", *, Tensor(a!) ",
                              backward_out, ") -> Tensor(a!)")},
       .samples = {"f32[6,3,4], f32[6,3,4], -1, float32", "f32[4,5], f32[4,5], 0, float32"}});
}

}  // namespace
}  // namespace reduction

void AddScanOps(OpList& ops) {
  reduction::AddScans(ops);
  reduction::AddSoftmax(ops, "_softmax", "grad_input");
  reduction::AddSoftmax(ops, "_log_softmax", "out");
  ops.push_back(
      {.schema = "aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
       .infer = reduction::InferSoftmax,
       .rule = reduction::Softmax,
       .samples = {"f32[6,3,4], -1", "int64[4,5], 0, float32"}});
  ops.push_back({.schema = "aten::glu(Tensor self, int dim=-1) -> Tensor",
                 .infer = reduction::InferGlu,
                 .rule = reduction::ByLane,
                 .forms = {"glu.out"},
                 .samples = {"f32[6,3,4]", "f32[4,5], 0"}});
  ops.push_back({.schema = "aten::glu_backward(Tensor grad_output, Tensor self, int dim) -> Tensor",
                 .infer = reduction::InferGluBackward,
                 .rule = reduction::GluBackward,
                 .forms = {"glu_backward.grad_input"},
                 .samples = {"f32[6,3,2], f32[6,3,4], -1", "f32[2,5], f32[4,5], 0"}});
}

}  // namespace shardwise
