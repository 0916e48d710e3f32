// Kernels of arithmetic.cc and logic.cc, but for the special functions.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "engine/op/infer.h"
#include "rules/elementwise/pointwise_kernels.h"

namespace shardwise {
namespace {

double Truth(bool holds) { return holds ? 1 : 0; }

bool ComputesOnIntegers(const Call& call) {
  return !IsFloating(ResultType(call, {"self", "other", "exponent", "tensor1", "tensor2"}));
}

bool ComputesOnBools(const Call& call) {
  return ResultType(call, {"self", "other"}) == DType::kBool;
}

// ---- Division.

// With the sign of the divisor.
double Remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// By way of the exact remainder, since a / b can round up to a whole number.
double FloorDivide(double a, double b) {
  return b == 0 || std::isinf(b) ? std::floor(a / b) : std::round((a - Remainder(a, b)) / b);
}

// Runs `formula`, unless it would divide an integer by zero.
KernelFn Dividing(const ElementFormula& formula) {
  return [formula](const Call& call, Tensors& t) {
    if (ComputesOnIntegers(call) && t.Out().elements() > 0) {
      for (const double divisor : t.In("other").values()) {
        if (divisor == 0) Refuse("an integer is divided by zero");
      }
    }
    formula(call, t);
  };
}

void Div(const Call& call, Tensors& t) {
  if (!call.Has("rounding_mode"))
    return ElementFormula([](double a, double b) { return a / b; })(call, t);
  if (call.String("rounding_mode") == "floor") return Dividing(FloorDivide)(call, t);
  Dividing([](double a, double b) { return std::trunc(a / b); })(call, t);
}

// ---- Integers.

int64_t Bits(double value) {
  if (std::isnan(value) || std::abs(value) >= 0x1p63) Refuse("an integer is too large to simulate");
  return static_cast<int64_t>(value);
}

double And(double a, double b) { return Bits(a) & Bits(b); }
double Or(double a, double b) { return Bits(a) | Bits(b); }
double Xor(double a, double b) { return Bits(a) ^ Bits(b); }

// A negative count shifts every bit out, as one that is too large does.
double ShiftLeft(double a, double count) {
  return count < 0 || count > 63 ? 0 : Bits(a) << Bits(count);
}
double ShiftRight(double a, double count) {
  return Bits(a) >> (count < 0 || count > 63 ? 63 : Bits(count));
}

double Gcd(double a, double b) { return b == 0 ? std::abs(a) : Gcd(b, Bits(a) % Bits(b)); }

double IntegerPower(double base, double exponent) {
  return exponent < 0 && std::abs(base) != 1 ? 0 : std::pow(base, exponent);
}

// ---- The rest.

double Power(double base, double exponent) { return std::pow(base, exponent); }

double LogAddExp(double a, double b) {
  if (std::isinf(a) && a == b) return a;
  return Maximum(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// Zero where `x` is, even if the logarithm is not finite.
double TimesLog(double x, double y, double logarithm) {
  return x == 0 && !std::isnan(y) ? 0 : x * logarithm;
}

void Clamp(const Call& call, Tensors& t) {
  if (!call.Has("max")) return ElementFormula(Maximum)(call, t);
  if (!call.Has("min")) {
    return ElementFormula([](double x, double /*low*/, double high) { return Minimum(x, high); })(
        call, t);
  }
  ElementFormula([](double x, double low, double high) { return Minimum(Maximum(x, low), high); })(
      call, t);
}

void AddLogicKernels(PointwiseKernels& kernels) {
  kernels.Add({
      {"eq", [](double a, double b) { return Truth(a == b); }},
      {"ne", [](double a, double b) { return Truth(a != b); }},
      {"isclose",
       [](double a, double b, double rtol, double atol, double equal_nan) {
         const double gap = std::abs(a - b);
         return Truth(a == b || (std::isfinite(gap) && gap <= atol + std::abs(rtol * b)) ||
                      (equal_nan != 0 && std::isnan(a) && std::isnan(b)));
       }},
      {"lt", [](double a, double b) { return Truth(a < b); }},
      {"le", [](double a, double b) { return Truth(a <= b); }},
      {"gt", [](double a, double b) { return Truth(a > b); }},
      {"ge", [](double a, double b) { return Truth(a >= b); }},
      {"logical_and", [](double a, double b) { return Truth(a != 0 && b != 0); }},
      {"logical_or", [](double a, double b) { return Truth(a != 0 || b != 0); }},
      {"logical_xor", [](double a, double b) { return Truth((a != 0) != (b != 0)); }},
      {"logical_not", [](double a) { return Truth(a == 0); }},
      {"fmax", [](double a, double b) { return std::fmax(a, b); }},
      {"fmin", [](double a, double b) { return std::fmin(a, b); }},
      {"where", [](double condition, double a, double b) { return condition != 0 ? a : b; }},
      {"masked_fill", [](double x, double mask, double value) { return mask != 0 ? value : x; }},
  });
  kernels.AddEither(
      "bitwise_not", ComputesOnBools, [](double a) { return 1 - a; },
      [](double a) { return -1 - a; });
  kernels.Add({"bitwise_and", "__and__"}, ElementFormula(And));
  kernels.Add({"bitwise_or", "__or__"}, ElementFormula(Or));
  kernels.Add({"bitwise_xor", "__xor__"}, ElementFormula(Xor));
  kernels.Add({"bitwise_left_shift", "__lshift__"}, ElementFormula(ShiftLeft));
  kernels.Add({"bitwise_right_shift", "__rshift__"}, ElementFormula(ShiftRight));
  kernels.Add({"maximum", "clamp_min"}, ElementFormula(Maximum));
  kernels.Add({"minimum", "clamp_max"}, ElementFormula(Minimum));
  kernels.Add({"clamp", "clip"}, Clamp);
}

}  // namespace

void AddArithmeticKernels(PointwiseKernels& kernels) {
  using std::numbers::ln2;
  kernels.Add({
      {"sub", [](double a, double b, double alpha) { return a - alpha * b; }},
      {"rsub", [](double a, double b, double alpha) { return b - alpha * a; }},
      {"mul", [](double a, double b) { return a * b; }},
      {"float_power", Power},
      // From the nearer end, so that both ends are exact.
      {"lerp",
       [](double a, double b, double weight) {
         return std::abs(weight) < 0.5 ? a + weight * (b - a) : b - (b - a) * (1 - weight);
       }},
      {"addcdiv", [](double x, double a, double b, double value) { return x + value * a / b; }},
      {"ldexp", [](double a, double b) { return a * std::exp2(b); }},
      {"logaddexp", LogAddExp},
      {"logaddexp2", [](double a, double b) { return LogAddExp(a * ln2, b * ln2) / ln2; }},
      {"atan2", [](double a, double b) { return std::atan2(a, b); }},
      {"copysign", [](double a, double b) { return std::copysign(a, b); }},
      {"hypot", [](double a, double b) { return std::hypot(a, b); }},
      {"nextafter", [](double a, double b) { return std::nextafter(a, b); }},
      {"heaviside", [](double x, double at_zero) { return x == 0 ? at_zero : Truth(x > 0); }},
      {"gcd", Gcd},
      {"lcm", [](double a, double b) { return a == 0 ? 0 : std::abs(a / Gcd(a, b) * b); }},
      {"xlogy", [](double x, double y) { return TimesLog(x, y, std::log(y)); }},
      {"special_xlog1py", [](double x, double y) { return TimesLog(x, y, std::log1p(y)); }},
  });
  kernels.AddEither(
      "add", ComputesOnBools,
      [](double a, double b, double alpha) { return Truth(a != 0 || alpha * b != 0); },
      [](double a, double b, double alpha) { return a + alpha * b; });
  kernels.AddEither(
      "addcmul", ComputesOnIntegers,
      [](double x, double a, double b, double value) { return x + std::trunc(value) * a * b; },
      [](double x, double a, double b, double value) { return x + value * a * b; });
  kernels.AddEither("pow", ComputesOnIntegers, IntegerPower, Power);
  kernels.Add({"div", "true_divide"}, Div);
  kernels.Add({"floor_divide"}, Dividing(FloorDivide));
  kernels.Add({"remainder"}, Dividing(Remainder));
  kernels.Add({"fmod"}, Dividing([](double a, double b) { return std::fmod(a, b); }));
  AddLogicKernels(kernels);
}

}  // namespace shardwise
