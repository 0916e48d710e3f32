// Pointwise arithmetic on two or three operands.
#include <cmath>
#include <optional>

#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

bool IsBool(const Call& call, std::string_view name) {
  return call.Tensor(name).dtype == DType::kBool;
}

// ---- Algebra.

// kept + factor * scaled.
void AddsMultiple(const Call& call, Strategies& s, const char* kept, double factor,
                  const char* scaled) {
  if (!std::isfinite(factor)) return;
  if (factor == 0) return CopiesOnly(call, s, kept, scaled);
  s.LinearIn({kept, scaled}).MonotoneIn(kept).MonotoneIn(scaled, factor);
  // A mask stops a sum, but not an average in the other operand.
  if (call.Tensor(kept).dtype != call.Tensor(scaled).dtype) s.AffineIn({kept}).AffineIn({scaled});
}

void Add(const Call& call, Strategies& s) {
  if (IsBool(call, "self") && IsBool(call, "other")) {
    return TakesExtreme(s, Reduce::kMax, "self", "other");
  }
  AddsMultiple(call, s, "self", call.Float("alpha"), "other");
}

void Sub(const Call& call, Strategies& s) {
  AddsMultiple(call, s, "self", -call.Float("alpha"), "other");
}

void Rsub(const Call& call, Strategies& s) {
  AddsMultiple(call, s, "other", -call.Float("alpha"), "self");
}

void MultipliesBy(const Call& call, Strategies& s, const char* operand, const char* factor) {
  if (call.Number(operand)) return;
  const std::optional<double> number = call.Number(factor);
  if (number == 0) return IsConstant(call, s, 0, operand);
  if (number && !std::isfinite(*number)) return;
  s.LinearIn({operand}).MonotoneIn(operand, SignOf(call, factor));
}

void Mul(const Call& call, Strategies& s) {
  MultipliesBy(call, s, "self", "other");
  MultipliesBy(call, s, "other", "self");
}

// Terms of both signs over zero add up to NaN, and zero is an everyday value of a mask or a count.
bool IsSafeDivisor(const Call& call, std::string_view name) {
  const std::optional<double> number = call.Number(name);
  return number ? *number != 0 : IsFloating(call.Tensor(name).dtype);
}

void RoundedDiv(const Call& call, Strategies& s) {
  if (IsSafeDivisor(call, "other")) s.MonotoneIn("self", SignOf(call, "other"));
}

void Div(const Call& call, Strategies& s) {
  if (!call.Has("rounding_mode") && IsSafeDivisor(call, "other")) s.LinearIn({"self"});
  RoundedDiv(call, s);
}

void RaisesToNumber(const Call& call, Strategies& s, double exponent) {
  if (exponent == 0) return IsConstant(call, s, 1, "self");
  if (exponent == 1) return Copies(call, s);
  // Powers of integers soon overflow.
  if (!IsFloating(call.Tensor("self").dtype) || !std::isfinite(exponent)) return;
  if (std::fmod(exponent, 2) == 1) return Rises(call, s);
  if (std::trunc(exponent) != exponent) (exponent > 0 ? RisesAboveBound : FallsAboveBound)(call, s);
}

void Pow(const Call& call, Strategies& s) {
  if (const std::optional<double> exponent = call.Number("exponent")) {
    return RaisesToNumber(call, s, *exponent);
  }
  const std::optional<double> base = call.Number("self");
  if (base == 1) return IsConstant(call, s, 1, "exponent");
  if (base > 0 && IsFloating(call.Tensor("exponent").dtype)) s.MonotoneIn("exponent", *base - 1);
}

// (1 - weight) * self + weight * end.
void Lerp(const Call& call, Strategies& s) {
  const std::optional<double> weight = call.Number("weight");
  if (weight && !std::isfinite(*weight)) return;
  if (weight == 0) return CopiesOnly(call, s, "self", "end");
  if (weight == 1) return CopiesOnly(call, s, "end", "self");
  s.LinearIn({"self", "end"}).AffineIn({"weight"});
  if (weight) s.MonotoneIn("self", 1 - *weight).MonotoneIn("end", *weight);
}

// self + value * tensor1 * tensor2.
void Addcmul(const Call& call, Strategies& s) {
  const double value = call.Float("value");
  if (!std::isfinite(value)) return;
  s.LinearIn({"self", "tensor1"}).LinearIn({"self", "tensor2"}).MonotoneIn("self");
  s.MonotoneIn("tensor1", value * SignOf(call, "tensor2"));
  s.MonotoneIn("tensor2", value * SignOf(call, "tensor1"));
}

// self + value * tensor1 / tensor2.
void Addcdiv(const Call& call, Strategies& s) {
  if (!std::isfinite(call.Float("value"))) return;
  if (IsSafeDivisor(call, "tensor2")) s.LinearIn({"self", "tensor1"});
  s.AffineIn({"self"}).MonotoneIn("self");
}

void RisesInBoth(const Call& /*call*/, Strategies& s) { s.MonotoneIn("self").MonotoneIn("other"); }

// ---- Refusals and dtypes.

absl::Status CheckAlpha(const Call& call) {
  const DType result = call.output().dtype;
  const DType alpha = call.Tensor("alpha").dtype;
  if (IsFloating(alpha) && !IsFloating(result)) {
    return BadArgument(call, "alpha", "an integer, as the operands are not floating");
  }
  if (alpha == DType::kBool && result != DType::kBool) {
    return BadArgument(call, "alpha", "a number that is no bool, as the operands are not");
  }
  return absl::OkStatus();
}

absl::Status CheckSub(const Call& call) {
  for (const std::string_view name : {"self", "other"}) {
    if (IsBool(call, name)) return BadArgument(call, name, "a dtype other than bool");
  }
  return CheckAlpha(call);
}

absl::Status CheckDivisor(const Call& call) {
  if (IsFloating(call.output().dtype) || call.Number("other") != 0) return absl::OkStatus();
  return BadArgument(call, "other", "a divisor other than zero, as the operands are integers");
}

DType QuotientType(const Call& call, DType promoted) {
  return call.Has("rounding_mode") ? promoted : AsFloat(call, promoted);
}

absl::Status CheckDiv(const Call& call) {
  if (!call.Has("rounding_mode")) return absl::OkStatus();
  const std::string_view mode = call.String("rounding_mode");
  if (mode != "floor" && mode != "trunc") {
    return BadArgument(call, "rounding_mode", "None, 'floor' or 'trunc'");
  }
  const DType dtype = call.output().dtype;
  if (dtype == DType::kBool || IsComplex(dtype)) {
    return BadArgument(call, "self", "an integer or floating dtype, as the quotient is rounded");
  }
  return CheckDivisor(call);
}

absl::Status CheckPow(const Call& call) {
  const std::optional<double> exponent = call.Number("exponent");
  const DType dtype = call.output().dtype;
  if (!exponent && dtype == DType::kBool) {
    return BadArgument(call, "exponent", "a dtype other than bool");
  }
  if (!exponent || *exponent >= 0 || IsFloating(dtype)) return absl::OkStatus();
  return BadArgument(call, "exponent", "no negative integer, as the base is an integer");
}

DType AsDouble(const Call& /*call*/, DType promoted) { return Promote(promoted, DType::kFloat64); }

absl::Status CheckFloatPower(const Call& call) {
  if (call.op().form != Form::kInPlace) return absl::OkStatus();
  return ExpectDType(call, "self", call.output().dtype);
}

absl::Status CheckLerp(const Call& call) {
  const DType dtype = call.Tensor("self").dtype;
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  RETURN_IF_ERROR(ExpectDType(call, "end", dtype));
  return call.Tensor("weight").dims() == 0 ? absl::OkStatus() : ExpectDType(call, "weight", dtype);
}

absl::Status CheckAddcdiv(const Call& call) {
  if (IsFloating(call.Tensor("tensor1").dtype)) return absl::OkStatus();
  return ExpectFloating(call, "tensor2");
}

absl::Status CheckHeaviside(const Call& call) {
  return ExpectDType(call, "values", call.Tensor("self").dtype);
}

// ---- Domains.

void NonZeroDivisor(const Call& call, Domains& domains) {
  domains.NonZero(call.Has("other") ? "other" : "tensor2");
}

void PositiveOther(const Call& /*call*/, Domains& domains) { domains.Positive("other"); }

void BothPositive(const Call& /*call*/, Domains& domains) {
  domains.Positive("self").Positive("other");
}

void ZetaDomain(const Call& /*call*/, Domains& domains) {
  domains.Range("self", 2, 6).Positive("other");
}

void PowDomain(const Call& call, Domains& domains) {
  const std::optional<double> exponent = call.Number("exponent");
  if (!exponent || std::trunc(*exponent) != *exponent) {
    domains.Positive("self");
  } else if (*exponent < 0) {
    domains.NonZero("self");
  }
}

void PolynomialDomain(const Call& /*call*/, Domains& domains) {
  domains.Range("x", -2, 2).Range("n", 0, 6);
}

// ---- Overloads.

constexpr std::string_view kSumSamples =
    "#[6,5], #[6,5]; #[4,1,3], #[2,3], alpha=-2; #[5], #[], alpha=0; #[5], i64[5]; #[5], 0.5; "
    "c64[3], #[3]";
constexpr std::string_view kShiftedSamples = "#[5,4], 2; #[5], 0; #[], 1.5, -2";
constexpr std::string_view kProductSamples =
    "#[6,5], #[6,5]; #[4,1,3], #[2,3]; #[5], #[]; #[5], -0.5; c64[3,2], c64[2]";
constexpr std::string_view kScaledSamples = "#[5,4], 2; #[5], -3; #[], 0.5";

constexpr std::string_view kSumOfTensors = "$.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)";
constexpr std::string_view kSumWithNumber = "$.Scalar(Tensor self, Scalar other, Scalar alpha=1)";

constexpr Overload kShifted = {kSumWithNumber, kWithNumber.forms, kShiftedSamples,
                               kListsAndNumbers};
constexpr Overload kAdd[] = {
    {kSumOfTensors, "$_.Tensor; $.out", kSumSamples,
     "_foreach_$.List; _foreach_$_.List; "
     "_foreach_$.Tensor(Tensor[] self, Tensor other, *, Scalar alpha=1) -> Tensor[]; "
     "_foreach_$_.Tensor"},
    kShifted};
constexpr Overload kSub[] = {
    {kSumOfTensors, "$_.Tensor; $.out", kSumSamples, "_foreach_$.List; _foreach_$_.List"},
    kShifted};
constexpr Overload kRsub[] = {{kSumOfTensors, "$.Tensor_out", "#[4,1,3], #[2,3], alpha=2"},
                              {kSumWithNumber, "$.Scalar_out", kShiftedSamples}};

constexpr Overload kProduct = {kWithTensor.signature, "$_.Tensor; $.out", kProductSamples,
                               "_foreach_$.List; _foreach_$_.List; "
                               "_foreach_$.Tensor(Tensor[] self, Tensor other) -> Tensor[]; "
                               "_foreach_$_.Tensor"};
constexpr Overload kScaled = {kWithNumber.signature, kWithNumber.forms, kScaledSamples,
                              kListsAndNumbers};
constexpr Overload kMul[] = {kProduct, kScaled};
constexpr Overload kDiv[] = {
    kProduct,
    kScaled,
    {"$.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
     "$_.Tensor_mode; $.out_mode",
     R"(#[5,3], #[3], rounding_mode=None; #[5], #[5], rounding_mode="floor"; )"
     R"(i64[5], i64[5], rounding_mode="trunc")"},
    {"$.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)",
     "$_.Scalar_mode; $.Scalar_mode_out",
     R"(#[5], 2, rounding_mode=None; i64[5], -2, rounding_mode="floor"; )"
     R"(#[5], 0.5, rounding_mode="trunc")"}};
constexpr Overload kWithTensorAndOut = {kWithTensor.signature, "$_.Tensor; $.out", kTwoTensors};
constexpr Overload kTrueDivide[] = {kWithTensorAndOut,
                                    {kWithNumber.signature, "$_.Scalar", kTensorAndNumber}};
constexpr Overload kFloorDivide[] = {
    {"$(Tensor self, Tensor other)", "$_.Tensor; $.out", kTwoTensors},
    {kWithNumber.signature, kWithNumber.forms, kScaledSamples}};
constexpr Overload kCopysign[] = {kWithTensorAndOut, kWithNumber};

constexpr Overload WithLists(Overload overload, std::string_view list_forms) {
  overload.list_forms = list_forms;
  return overload;
}

constexpr Overload kFloatPower[] = {
    {"$.Tensor_Tensor(Tensor self, Tensor exponent)", "$_.Tensor; $.Tensor_Tensor_out",
     "#[5,3], f32[3]; i64[5], i64[5]; f64[5], f64[5]"},
    {"$.Tensor_Scalar(Tensor self, Scalar exponent)", "$_.Scalar; $.Tensor_Scalar_out",
     "#[5,4], 2; #[5], 0; #[5], 1; #[5], 3; #[5], 0.5; #[5], -1; f64[5], -1.5"},
    {"$.Scalar(Scalar self, Tensor exponent)", "$.Scalar_out", "2, #[5,4]; 0.5, #[5]; 1, #[5]"}};
constexpr Overload kPow[] = {
    WithLists(kFloatPower[0], "_foreach_$.List; _foreach_$_.List"),
    WithLists(kFloatPower[1],
              "_foreach_$.Scalar; _foreach_$_.Scalar; "
              "_foreach_$.ScalarList(Tensor[] self, Scalar[] exponent) -> Tensor[]; "
              "_foreach_$_.ScalarList"),
    WithLists(kFloatPower[2], "_foreach_$.ScalarAndTensor")};

constexpr Overload kLerp[] = {
    {"$.Scalar(Tensor self, Tensor end, Scalar weight)", kWithNumber.forms,
     "#[5,4], #[4], 0.1; #[5], #[5], 1.5; #[3], #[3], 0; #[3], #[3], 1",
     "_foreach_$.Scalar(Tensor[] self, Tensor[] tensors1, Scalar weight) -> Tensor[]; "
     "_foreach_$_.Scalar; "
     "_foreach_$.ScalarList(Tensor[] self, Tensor[] tensors1, Scalar[] weight) -> Tensor[]; "
     "_foreach_$_.ScalarList"},
    {"$.Tensor(Tensor self, Tensor end, Tensor weight)", kWithTensor.forms, "#[5,4], #[4], #[5,1]",
     "_foreach_$.List(Tensor[] self, Tensor[] tensors1, Tensor[] weights) -> Tensor[]; "
     "_foreach_$_.List"}};
constexpr Overload kAddProduct[] = {
    {"$(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)", "$_; $.out",
     "#[5,4], #[4], #[5,1], value=2; #[5], #[5], i32[5], value=-0.5",
     "_foreach_$.Scalar(Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, Scalar value=1) "
     "-> Tensor[]; _foreach_$_.Scalar; "
     "_foreach_$.ScalarList(Tensor[] self, Tensor[] tensor1, Tensor[] tensor2, Scalar[] scalars) "
     "-> Tensor[]; _foreach_$_.ScalarList"}};

constexpr Overload kLdexp[] = {{kWithTensor.signature, "$_; $.out", "#[5,3], i32[3]"}};
constexpr Overload kHeaviside[] = {{"$(Tensor self, Tensor values)", "$_; $.out", "#[5,3], #[3]"}};
constexpr Overload kXlogy[] = {
    {kWithTensor.signature, "$_.Tensor; $.OutTensor", "#[5,3], #[3]"},
    {"$.Scalar_Other(Tensor self, Scalar other)", "$_.Scalar_Other; $.OutScalar_Other",
     kTensorAndNumber},
    {"$.Scalar_Self(Scalar self, Tensor other)", "$.OutScalar_Self", kNumberAndTensor}};
constexpr Overload kSpecial[] = {
    kBinaryNotInPlace[0],
    {"$.other_scalar(Tensor self, Scalar other)", "$.other_scalar_out", kTensorAndNumber},
    {"$.self_scalar(Scalar self, Tensor other)", "$.self_scalar_out", kNumberAndTensor}};
constexpr Overload kPolynomial[] = {
    {"$(Tensor x, Tensor n)", "$.out", "#[5,3], i64[3]"},
    {"$.n_scalar(Tensor x, Scalar n)", "$.n_scalar_out", "#[5], 3"},
    {"$.x_scalar(Scalar x, Tensor n)", "$.x_scalar_out", "0.25, i64[5]"}};

constexpr PointwiseOp kArithmetic[] = {
    {"add", kAdd, Keeps(kAnyKind, CheckAlpha), Add},
    {"sub", kSub, Keeps(kNumbers, CheckSub), Sub},
    {"rsub", kRsub, Keeps(kNumbers, CheckSub), Rsub},
    {"mul", kMul, Keeps(kAnyKind), Mul},
    {"div", kDiv, {kAnyKind, QuotientType, CheckDiv}, Div, NonZeroDivisor},
    {"true_divide", kTrueDivide, ToFloat(kAnyKind), Div, NonZeroDivisor},
    {"floor_divide", kFloorDivide, Keeps(kReals, CheckDivisor), RoundedDiv, NonZeroDivisor},
    {"pow", kPow, Keeps(kAnyKind, CheckPow), Pow, PowDomain},
    {"float_power", kFloatPower, {kAnyKind, AsDouble, CheckFloatPower}, Pow, PowDomain},
    {"lerp", kLerp, {kInexact, AsSelf, CheckLerp}, Lerp},
    {"addcmul", kAddProduct, Keeps(kNumbers), Addcmul},
    {"addcdiv", kAddProduct, Keeps(kInexact, CheckAddcdiv), Addcdiv, NonZeroDivisor},
    {"ldexp", kLdexp, ToFloat(kAnyKind), ScalesKeepingOrder},
    {"logaddexp", kBinaryNotInPlace, Keeps(kInexact), RisesInBoth},
    {"logaddexp2", kBinaryNotInPlace, Keeps(kFloats), RisesInBoth},

    // No pending reduction passes through these.
    {"remainder", kWithNumberEitherSide, Keeps(kReals, CheckDivisor), nullptr, NonZeroDivisor},
    {"fmod", kWithTensorOrNumber, Keeps(kReals, CheckDivisor), nullptr, NonZeroDivisor},
    {"atan2", kBinary, ToFloat(kOrdered)},
    {"copysign", kCopysign, ToFloat(kOrdered)},
    {"hypot", kBinary, Keeps(kFloats)},
    {"nextafter", kBinary, Keeps(kFloats)},
    {"heaviside", kHeaviside, Keeps(kOrdered, CheckHeaviside)},
    {"gcd", kBinary, Keeps(kIntegers)},
    {"lcm", kBinary, Keeps(kIntegers)},
    {"xlogy", kXlogy, ToFloat(kOrdered), nullptr, PositiveOther},
    {"igamma", kBinary, Keeps(kFloats), nullptr, BothPositive},
    {"igammac", kBinary, Keeps(kFloats), nullptr, BothPositive},
    {"special_xlog1py", kSpecial, ToFloat(kOrdered), nullptr, PositiveOther},
    {"special_zeta", kSpecial, ToFloat(kOrdered), nullptr, ZetaDomain},
};

constexpr std::string_view kPolynomials[] = {
    "special_chebyshev_polynomial_t",         "special_chebyshev_polynomial_u",
    "special_chebyshev_polynomial_v",         "special_chebyshev_polynomial_w",
    "special_shifted_chebyshev_polynomial_t", "special_shifted_chebyshev_polynomial_u",
    "special_shifted_chebyshev_polynomial_v", "special_shifted_chebyshev_polynomial_w",
    "special_hermite_polynomial_h",           "special_hermite_polynomial_he",
    "special_laguerre_polynomial_l",          "special_legendre_polynomial_p",
};

}  // namespace

void AddArithmeticOps(OpList& ops) {
  AddPointwise(ops, kArithmetic);
  for (const std::string_view name : kPolynomials) {
    AddPointwise(ops, {{name, kPolynomial, ToFloat(kOrdered), nullptr, PolynomialDomain}});
  }
}

}  // namespace shardwise
