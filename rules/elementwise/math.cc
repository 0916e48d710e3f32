// Mathematical functions of one tensor.
#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

// ---- Algebra.

void Negates(const Call& call, Strategies& s) {
  Scales(call, s);
  Falls(call, s);
}

// With `eps`, every value is first clamped into the domain.
void Logit(const Call& call, Strategies& s) {
  const double eps = call.FloatOr("eps", -1);
  if (eps >= 0 && eps <= 0.5) Rises(call, s);
}

// ---- Dtypes and refusals.

DType AsReal(const Call& /*call*/, DType promoted) {
  if (!IsComplex(promoted)) return promoted;
  return promoted == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

DType AsRealFloat(const Call& call, DType promoted) {
  return AsFloat(call, AsReal(call, promoted));
}

DType AsNumber(const Call& /*call*/, DType promoted) {
  return promoted == DType::kBool ? DType::kInt64 : promoted;
}

absl::Status CheckPolygamma(const Call& call) {
  return call.Int("n") >= 0 ? absl::OkStatus() : BadArgument(call, "n", "an order of at least 0");
}

absl::Status CheckMvlgamma(const Call& call) {
  return call.Int("p") >= 1 ? absl::OkStatus()
                            : BadArgument(call, "p", "a dimension of at least 1");
}

absl::Status InferFrexp(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  RETURN_IF_ERROR(InferLikeFirst(call));
  call.AddOutput(call.Tensor("self").shape, DType::kInt32);
  return absl::OkStatus();
}

// ---- Domains.

std::string_view Argument(const Call& call) { return call.Has("x") ? "x" : "self"; }

void Positive(const Call& call, Domains& domains) { domains.Positive(Argument(call)); }

void NonZero(const Call& /*call*/, Domains& domains) { domains.NonZero("self"); }

void WithinOne(const Call& /*call*/, Domains& domains) { domains.Range("self", -0.95, 0.95); }

void AboveOne(const Call& /*call*/, Domains& domains) { domains.Range("self", 1, 5); }

void Probability(const Call& /*call*/, Domains& domains) { domains.Range("self", 0.05, 0.95); }

void MvlgammaDomain(const Call& call, Domains& domains) {
  const double lowest = call.Float("p") / 2;
  domains.Range("self", lowest, lowest + 4);
}

// ---- Overloads.

constexpr Overload kOfX[] = {{"$(Tensor x)", "$.out", kOneTensor}};
constexpr Overload kAlone[] = {{"$(Tensor self)", "", kOneTensor}};
constexpr Overload kRoundToDecimals[] = {{"$.decimals(Tensor self, *, int decimals)",
                                          "$_.decimals; $.decimals_out",
                                          "#[5,4], decimals=1; #[5], decimals=-1"}};
constexpr Overload kLogit[] = {
    {"$(Tensor self, float? eps=None)", "$_; $.out", "#[5,4]; #[5], 0.25"}};
constexpr Overload kLogitBackward[] = {{"$(Tensor grad_output, Tensor self, float? eps=None)",
                                        "$.grad_input", "#[5,4], #[5,4]; #[5], #[5], 0.25"}};
constexpr Overload kNanToNum[] = {
    {"$(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)", "$_; $.out",
     "#[5,4]; #[5], 1.0, 2.0, -2.0"}};
constexpr Overload kPolygamma[] = {{"$(int n, Tensor self)", "$.out", "0, #[5]; 2, #[5,4]"}};
constexpr Overload kMvlgamma[] = {{"$(Tensor self, int p)", "$_; $.out", "#[5,4], 3"}};

constexpr PointwiseOp kMath[] = {
    // Linear.
    {"neg", kUnaryAndLists, Keeps(kNumbers), Negates},
    {"deg2rad", kUnary, ToFloat(kOrdered), ScalesKeepingOrder},
    {"rad2deg", kUnary, ToFloat(kOrdered), ScalesKeepingOrder},
    {"conj_physical", kUnary, Keeps(kAnyKind), ScalesKeepingOrder},
    {"logit_backward", kLogitBackward, Keeps(kFloats), Scales, Probability},

    // Monotone everywhere.
    {"ceil", kUnaryAndLists, Keeps(kReals), Rises},
    {"floor", kUnaryAndLists, Keeps(kReals), Rises},
    {"round", kUnaryAndLists, Keeps(kReals), Rises},
    {"round", kRoundToDecimals, Keeps(kFloats), Rises},
    {"trunc", kUnaryAndLists, Keeps(kReals), Rises},
    {"sign", kUnaryAndLists, Keeps(kOrdered), Rises},
    {"sgn", kUnary, Keeps(kAnyKind), Rises},
    {"exp", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"exp2", kUnary, ToFloat(kAnyKind), Rises},
    {"expm1", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"atan", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"sinh", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"asinh", kUnary, ToFloat(kAnyKind), Rises},
    {"erf", kUnaryAndLists, ToFloat(kOrdered), Rises},
    {"erfc", kUnaryAndLists, ToFloat(kOrdered), Falls},
    {"logit", kLogit, ToFloat(kOrdered), Logit, Probability},
    {"special_erfcx", kUnaryNotInPlace, ToFloat(kOrdered), Falls},
    {"special_log_ndtr", kUnaryNotInPlace, ToFloat(kOrdered), Rises},
    {"special_i1", kUnaryNotInPlace, ToFloat(kOrdered), Rises},
    {"special_modified_bessel_i1", kUnaryNotInPlace, ToFloat(kOrdered), Rises},

    // Monotone on a half line.
    {"sqrt", kUnaryAndLists, ToFloat(kAnyKind), RisesAboveBound, Positive},
    {"rsqrt", kUnaryAndLists, ToFloat(kAnyKind), FallsAboveBound, Positive},
    {"log", kUnaryAndLists, ToFloat(kAnyKind), RisesAboveBound, Positive},
    {"log2", kUnaryAndLists, ToFloat(kAnyKind), RisesAboveBound, Positive},
    {"log10", kUnaryAndLists, ToFloat(kAnyKind), RisesAboveBound, Positive},
    {"log1p", kUnaryAndLists, ToFloat(kAnyKind), RisesAboveBound, Positive},
    {"acosh", kUnary, ToFloat(kAnyKind), RisesAboveBound, AboveOne},
    {"special_modified_bessel_k0", kUnaryNotInPlace, ToFloat(kOrdered), FallsAboveBound, Positive},
    {"special_modified_bessel_k1", kUnaryNotInPlace, ToFloat(kOrdered), FallsAboveBound, Positive},
    {"special_scaled_modified_bessel_k0", kOfX, ToFloat(kOrdered), FallsAboveBound, Positive},
    {"special_scaled_modified_bessel_k1", kOfX, ToFloat(kOrdered), FallsAboveBound, Positive},

    // Monotone on an interval, which the terms of any pending reduction may leave.
    {"asin", kUnaryAndLists, ToFloat(kAnyKind), nullptr, WithinOne},
    {"acos", kUnaryAndLists, ToFloat(kAnyKind), nullptr, WithinOne},
    {"atanh", kUnary, ToFloat(kAnyKind), nullptr, WithinOne},
    {"erfinv", kUnary, ToFloat(kOrdered), nullptr, WithinOne},
    {"special_ndtri", kUnaryNotInPlace, ToFloat(kOrdered), nullptr, Probability},

    // For values that order does not tell apart: NaN, and the two zeros.
    {"isfinite", kAlone, ToBool(kAnyKind)},
    {"isinf", kUnaryNotInPlace, ToBool(kAnyKind)},
    {"isnan", kUnaryNotInPlace, ToBool(kAnyKind)},
    {"isposinf", kUnaryNotInPlace, ToBool(kOrdered)},
    {"isneginf", kUnaryNotInPlace, ToBool(kOrdered)},
    {"signbit", kUnaryNotInPlace, ToBool(kOrdered)},
    {"nan_to_num", kNanToNum, Keeps(kAnyKind)},

    // Neither linear nor monotone.
    {"abs", kUnaryAndLists, {kNumbers, AsReal}},
    {"angle", kUnaryNotInPlace, {kAnyKind, AsRealFloat}},
    {"square", kUnary, {kAnyKind, AsNumber}},
    {"reciprocal", kUnaryAndLists, ToFloat(kAnyKind), nullptr, NonZero},
    {"frac", kUnaryAndLists, Keeps(kFloats)},
    {"sin", kUnaryAndLists, ToFloat(kAnyKind)},
    {"cos", kUnaryAndLists, ToFloat(kAnyKind)},
    {"tan", kUnaryAndLists, ToFloat(kAnyKind)},
    {"sinc", kUnary, ToFloat(kAnyKind)},
    {"cosh", kUnaryAndLists, ToFloat(kAnyKind)},
    {"lgamma", kUnaryAndLists, ToFloat(kOrdered), nullptr, Positive},
    {"digamma", kUnary, ToFloat(kOrdered), nullptr, Positive},
    {"polygamma", kPolygamma, ToFloat(kOrdered, CheckPolygamma), nullptr, Positive},
    {"mvlgamma", kMvlgamma, ToFloat(kReals, CheckMvlgamma), nullptr, MvlgammaDomain},
    {"i0", kUnary, ToFloat(kOrdered)},
    {"special_i0e", kUnaryNotInPlace, ToFloat(kOrdered)},
    {"special_i1e", kUnaryNotInPlace, ToFloat(kOrdered)},
    {"special_modified_bessel_i0", kUnaryNotInPlace, ToFloat(kOrdered)},
    {"special_bessel_j0", kUnaryNotInPlace, ToFloat(kOrdered)},
    {"special_bessel_j1", kUnaryNotInPlace, ToFloat(kOrdered)},
    {"special_bessel_y0", kUnaryNotInPlace, ToFloat(kOrdered), nullptr, Positive},
    {"special_bessel_y1", kUnaryNotInPlace, ToFloat(kOrdered), nullptr, Positive},
    {"special_spherical_bessel_j0", kOfX, ToFloat(kOrdered)},
    {"special_airy_ai", kOfX, ToFloat(kOrdered)},
    {"special_entr", kUnaryNotInPlace, ToFloat(kOrdered), nullptr, Positive},
};

}  // namespace

void AddMathOps(OpList& ops) {
  AddPointwise(ops, kMath);
  ops.push_back({
      .schema = "aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
      .infer = InferFrexp,
      .rule = [](const Call& /*call*/, Strategies& s) { s.Pointwise(); },
      .samples = {"f32[5,4]"},
  });
}

}  // namespace shardwise
