// Ops that copy a tensor, convert it, or take only its shape and fill that.
#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

// ---- Algebra.

void Copy(const Call& call, Strategies& s) { CopiesOnly(call, s, "src", "self"); }

std::string_view FillValue(const Call& call) { return call.Has("value") ? "value" : "fill_value"; }

void Fill(const Call& call, Strategies& s) { CopiesOnly(call, s, FillValue(call), "self"); }

void Zeros(const Call& call, Strategies& s) { IsConstant(call, s, 0, "self"); }

void Ones(const Call& call, Strategies& s) { IsConstant(call, s, 1, "self"); }

void Empty(const Call& /*call*/, Strategies& s) { s.IgnoresValuesOf("self"); }

// ---- Refusals.

absl::Status CheckCopy(const Call& call) {
  const Shape& shape = call.Tensor("self").shape;
  if (call.output().shape == shape) return absl::OkStatus();
  return BadArgument(call, "src", absl::StrCat("a shape that broadcasts to ", ToString(shape)));
}

absl::Status CheckFill(const Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, FillValue(call), 0));
  RETURN_IF_ERROR(ExpectFits(call, FillValue(call), call.output().dtype));
  return CheckMemoryFormat(call);
}

absl::Status InferNumber(Call& call) {
  if (call.Tensor("self").elements() != 1) return BadArgument(call, "self", "one element");
  call.AddUndefinedOutput();
  return absl::OkStatus();
}

// ---- Overloads.

constexpr std::string_view kCastSamples =
    "#[5,4], dtype=float64; #[5], dtype=int64; #[5], dtype=bool; i32[5], dtype=int8";

constexpr Overload kClone[] = {
    {"$(Tensor self, *, MemoryFormat? memory_format=None)", "", kOneTensor, "_foreach_$"}};
constexpr Overload kContiguous[] = {
    {"$(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)", "",
     kOneTensor}};
constexpr Overload kFreshCopy[] = {{"$(Tensor self)", "", kOneTensor}};
constexpr Overload kToCopy[] = {
    {"$(Tensor self, *, OPTIONS, bool non_blocking=False, MemoryFormat? memory_format=None)", "",
     kCastSamples}};
constexpr Overload kTo[] = {
    {"$.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
     "MemoryFormat? memory_format=None) -> Tensor(a)",
     "", kCastSamples},
    {"$.dtype_layout(Tensor(a) self, *, OPTIONS, bool non_blocking=False, bool copy=False, "
     "MemoryFormat? memory_format=None) -> Tensor(a)",
     "", "#[5,4], dtype=float64"},
    {"$.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, "
     "bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
     "", R"(#[5,4], "cpu", float64)"}};
constexpr Overload kCopy[] = {{"$(Tensor self, Tensor src, bool non_blocking=False)", "$_",
                               "#[5,4], #[4]; i64[5], #[5]; bool[5], #[5]", "_foreach_$_"}};
constexpr Overload kFill[] = {
    {"$.Scalar(Tensor self, Scalar value)", "$_.Scalar", "#[5,4], 2; #[5], 0"},
    {"$.Tensor(Tensor self, Tensor value)", "$_.Tensor", "#[5,4], #[]"}};
constexpr Overload kZero[] = {{"$(Tensor self)", "$_", kOneTensor, "_foreach_$_"}};
constexpr Overload kLike[] = {{"$(Tensor self, *, OPTIONS, MemoryFormat? memory_format=None)", "",
                               "#[5,4]; #[5], dtype=int32"}};
constexpr Overload kFullLike[] = {
    {"$(Tensor self, Scalar fill_value, *, OPTIONS, MemoryFormat? memory_format=None)", "",
     "#[5,4], 2; #[5], 0; #[5], 2.5, dtype=int32"}};

constexpr Types kLikeSelf = {kAnyKind, AsSelf, CheckMemoryFormat};

constexpr PointwiseOp kCopies[] = {
    {"clone", kClone, kLikeSelf, Copies},
    {"alias", kUnaryView, kLikeSelf, Copies},
    {"detach", kUnaryView, kLikeSelf, Copies},
    {"contiguous", kContiguous, kLikeSelf, Copies},
    {"lift_fresh", kUnaryView, kLikeSelf, Copies},
    {"lift_fresh_copy", kFreshCopy, kLikeSelf, Copies},
    {"positive", kUnaryView, Keeps(kNumbers), Copies},
    {"_to_copy", kToCopy, kLikeSelf, Copies},
    {"to", kTo, kLikeSelf, Copies},

    {"copy", kCopy, {kAnyKind, AsSelf, CheckCopy}, Copy},
    {"fill", kFill, {kAnyKind, AsSelf, CheckFill}, Fill},
    {"full_like", kFullLike, {kAnyKind, AsSelf, CheckFill}, Fill},
    {"zero", kZero, kLikeSelf, Zeros},
    {"zeros_like", kLike, kLikeSelf, Zeros},
    {"ones_like", kLike, kLikeSelf, Ones},
    {"empty_like", kLike, kLikeSelf, Empty},
};

}  // namespace

void AddCopyOps(OpList& ops) {
  AddPointwise(ops, kCopies);
  // A number has no placement and is the same on every rank, so no row but all-R is right.
  ops.push_back({.schema = "aten::_local_scalar_dense(Tensor self) -> Scalar",
                 .infer = InferNumber,
                 .rule = [](const Call& /*call*/, Strategies& /*s*/) {},
                 .samples = {"f32[]", "i64[1,1]"}});
}

}  // namespace shardwise
