// Kernels of math.cc, and the special functions of two arguments.
#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numbers>

#include "rules/elementwise/pointwise_kernels.h"

namespace shardwise {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bounds the loops whose length an argument decides.
void CheckSteps(double steps) {
  if (steps > 1e5) Refuse("an argument is too large to simulate");
}

// ---- Elementary functions.

double Sign(double x) { return static_cast<int>(x > 0) - static_cast<int>(x < 0); }

double SinOverX(double x) { return x == 0 ? 1 : std::sin(x) / x; }

double RoundToDecimals(double x, double decimals) {
  const double scale = std::pow(10, std::abs(decimals));
  return decimals < 0 ? std::nearbyint(x / scale) * scale : std::nearbyint(x * scale) / scale;
}

// `eps` is NaN for None.
double Logit(double x, double eps) {
  if (eps >= 0) x = x < eps ? eps : Minimum(x, 1 - eps);
  return std::log(x / (1 - x));
}

double LogitBackward(double grad, double x, double eps) {
  if (eps >= 0 && (x < eps || x > 1 - eps)) return 0;
  return x < 0 || x > 1 ? kNan : grad / (x * (1 - x));
}

double Entropy(double x) {
  if (x == 0) return 0;
  return x < 0 ? -kInfinity : -x * std::log(x);
}

double LargestOf(DType dtype) {
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::max()
                                  : std::numeric_limits<float>::max();
}

void NanToNum(const Call& call, Tensors& t) {
  const double largest = LargestOf(call.Tensor("self").dtype);
  t.Out() = t.In("self").Clone();
  for (double& x : t.Out().values()) {
    if (std::isinf(x)) {
      x = call.FloatOr(x > 0 ? "posinf" : "neginf", std::copysign(largest, x));
    } else if (std::isnan(x)) {
      x = call.FloatOr("nan", 0);
    }
  }
}

void Frexp(const Call& /*call*/, Tensors& t) {
  const Tensor& self = t.In("self");
  for (int64_t i = 0; i < self.elements(); ++i) {
    int exponent = 0;
    t.Out(0)[i] = std::frexp(self[i], &exponent);
    t.Out(1)[i] = exponent;
  }
}

// ---- The error function's kin.

double Erfcx(double x) {
  if (x < 25) return std::exp(x * x) * std::erfc(x);
  const double r = 1 / (2 * x * x);
  return inv_sqrtpi / x * (1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r))));
}

double LogNdtr(double x) {
  return x > 0 ? std::log1p(-std::erfc(x / sqrt2) / 2)
               : std::log(Erfcx(-x / sqrt2) / 2) - x * x / 2;
}

// By Newton's method on log(erfc), which is concave, so that it converges from any start.
double InverseErfc(double y) {
  if (y > 1) return -InverseErfc(2 - y);
  if (y <= 0) return y == 0 ? kInfinity : kNan;
  double x = std::sqrt(-std::log(y));
  for (int step = 0; step < 8; ++step) {
    x += (std::log(Erfcx(x) / y) - x * x) * Erfcx(x) / (2 * inv_sqrtpi);
  }
  return x;
}

// ---- The gamma function's kin.

// The standard library's Bessel functions call lgamma, which writes a global.
double Bessel(double (*function)(double, double), double order, double x) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return function(order, x);
}

// std::lgamma writes a global.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double MultivariateLogGamma(double x, double p) {
  CheckSteps(p);
  double sum = p * (p - 1) / 4 * std::log(pi);
  for (int i = 0; i < p; ++i) sum += LogGamma(x - i / 2.0);
  return sum;
}

// The series below sum terms up to here one by one, and the rest by the Euler-Maclaurin formula.
constexpr double kTailStart = 30;

double Digamma(double x) {
  if (x == 0) return std::copysign(kInfinity, -x);
  if (x < 0) return x == std::trunc(x) ? kNan : Digamma(1 - x) - pi / std::tan(pi * x);
  if (x < kTailStart) return Digamma(x + 1) - 1 / x;
  const double r = 1 / (x * x);
  return std::log(x) - 0.5 / x - r * (1.0 / 12 - r * (1.0 / 120 - r / 252));
}

// Hurwitz's: the sum of (q + k)^-s over k.
double Zeta(double s, double q) {
  if (s <= 1) return s == 1 ? kInfinity : kNan;
  if (q <= 0 && q == std::trunc(q)) return kInfinity;
  CheckSteps(-q);
  double sum = 0;
  while (q < kTailStart) sum += std::pow(q++, -s);
  const double r = 1 / (q * q);
  const double corrections = 1 - (s + 1) * (s + 2) * r / 60 * (1 - (s + 3) * (s + 4) * r / 42);
  return sum + std::pow(q, -s) * (q / (s - 1) + 0.5 + s / (12 * q) * corrections);
}

double Polygamma(double n, double x) {
  if (n == 0) return Digamma(x);
  return -std::pow(-1, n) * std::tgamma(n + 1) * Zeta(n + 1, x);
}

// The regularised lower incomplete gamma function, by its power series.
double Igamma(double a, double x) {
  if (a < 0 || x < 0 || std::isnan(a + x)) return kNan;
  if (a == 0 || std::isinf(x)) return x > 0 ? 1 : kNan;
  CheckSteps(x);
  double log_term = a * std::log(x) - x - LogGamma(a + 1);
  double sum = 0;
  for (int k = 1; a + k <= x + 1 || std::exp(log_term) > sum * 1e-17; ++k) {
    sum += std::exp(log_term);
    log_term += std::log(x / (a + k));
  }
  return sum;
}

// ---- Bessel functions. The standard library's throw on a negative, tiny or huge argument.

constexpr double kTiny = 1e-300;
constexpr double kAsymptoticFrom = 600;

// The series that I (at -x) and K (at x) share for large arguments.
double BesselTail(double order, double x) {
  const double m = 4 * order * order;
  const double r = 1 / (8 * x);
  return 1 + (m - 1) * r * (1 + (m - 9) * r / 2 * (1 + (m - 25) * r / 3));
}

// exp(-|x|) I(x), for order 0 or 1.
double ScaledI(double order, double x) {
  if (x < 0) return (order == 0 ? 1 : -1) * ScaledI(order, -x);
  if (x < kAsymptoticFrom)
    return std::exp(-x) * Bessel(std::cyl_bessel_i, order, std::max(x, kTiny));
  return BesselTail(order, -x) / std::sqrt(2 * pi * x);
}

// exp(x) K(x).
double ScaledK(double order, double x) {
  if (x <= 0) return x == 0 ? kInfinity : kNan;
  if (x < kAsymptoticFrom)
    return std::exp(x) * Bessel(std::cyl_bessel_k, order, std::max(x, kTiny));
  return BesselTail(order, x) * std::sqrt(pi / (2 * x));
}

double BesselI0(double x) { return std::exp(std::abs(x)) * ScaledI(0, x); }
double BesselI1(double x) { return std::exp(std::abs(x)) * ScaledI(1, x); }

double AiryAi(double x) {
  if (!std::isfinite(x)) return kNan;
  if (std::abs(x) < 1e-12) return 1 / (std::cbrt(9) * std::tgamma(2.0 / 3));
  const double z = 2.0 / 3 * std::pow(std::abs(x), 1.5);
  if (x > 0) return std::sqrt(x / 3) / pi * std::exp(-z) * ScaledK(1.0 / 3, z);
  return std::sqrt(-x) / 2 *
         (Bessel(std::cyl_bessel_j, 1.0 / 3, z) -
          Bessel(std::cyl_neumann, 1.0 / 3, z) / std::numbers::sqrt3);
}

// ---- Orthogonal polynomials.

// P(n), where P(0) is 1, P(1) is `first`, and P(k + 1) is next(k, P(k), P(k - 1)).
double Recur(double n, double first, absl::FunctionRef<double(double, double, double)> next) {
  if (std::isnan(n) || n <= -1) return 0;
  CheckSteps(n);
  double before = 1;
  double current = n < 1 ? 1 : first;
  for (int k = 1; k + 1 <= n; ++k) before = std::exchange(current, next(k, current, before));
  return current;
}

// The four kinds differ only in their first polynomial, slope * x + shift.
template <int Slope, int Shift>
double Chebyshev(double x, double n) {
  return Recur(n, Slope * x + Shift,
               [x](double /*k*/, double p, double q) { return 2 * x * p - q; });
}

template <int Slope, int Shift>
double ShiftedChebyshev(double x, double n) {
  return Chebyshev<Slope, Shift>(2 * x - 1, n);
}

// The physicists' have a scale of 2, the probabilists' of 1.
template <int Scale>
double Hermite(double x, double n) {
  return Recur(n, Scale * x, [x](double k, double p, double q) { return Scale * (x * p - k * q); });
}

double Laguerre(double x, double n) {
  return Recur(n, 1 - x, [x](double k, double p, double q) {
    return ((2 * k + 1 - x) * p - k * q) / (k + 1);
  });
}

double Legendre(double x, double n) {
  return Recur(
      n, x, [x](double k, double p, double q) { return ((2 * k + 1) * x * p - k * q) / (k + 1); });
}

void AddSpecialKernels(PointwiseKernels& kernels) {
  kernels.Add({
      {"erf", [](double x) { return std::erf(x); }},
      {"erfc", [](double x) { return std::erfc(x); }},
      {"erfinv", [](double x) { return InverseErfc(1 - x); }},
      {"special_erfcx", Erfcx},
      {"special_log_ndtr", LogNdtr},
      {"special_ndtri", [](double p) { return -sqrt2 * InverseErfc(2 * p); }},
      {"special_entr", Entropy},
      {"lgamma", LogGamma},
      {"mvlgamma", MultivariateLogGamma},
      {"digamma", Digamma},
      {"polygamma", Polygamma},
      {"special_zeta", Zeta},
      {"igamma", Igamma},
      {"igammac", [](double a, double x) { return 1 - Igamma(a, x); }},
      {"i0", BesselI0},
      {"special_i1", BesselI1},
      {"special_i0e", [](double x) { return ScaledI(0, x); }},
      {"special_i1e", [](double x) { return ScaledI(1, x); }},
      {"special_modified_bessel_i0", BesselI0},
      {"special_modified_bessel_i1", BesselI1},
      {"special_modified_bessel_k0", [](double x) { return std::exp(-x) * ScaledK(0, x); }},
      {"special_modified_bessel_k1", [](double x) { return std::exp(-x) * ScaledK(1, x); }},
      {"special_scaled_modified_bessel_k0", [](double x) { return ScaledK(0, x); }},
      {"special_scaled_modified_bessel_k1", [](double x) { return ScaledK(1, x); }},
      {"special_bessel_j0", [](double x) { return j0(x); }},
      {"special_bessel_j1", [](double x) { return j1(x); }},
      {"special_bessel_y0", [](double x) { return y0(x); }},
      {"special_bessel_y1", [](double x) { return y1(x); }},
      {"special_spherical_bessel_j0", [](double x) { return std::isinf(x) ? 0 : SinOverX(x); }},
      {"special_airy_ai", AiryAi},
      {"special_chebyshev_polynomial_t", Chebyshev<1, 0>},
      {"special_chebyshev_polynomial_u", Chebyshev<2, 0>},
      {"special_chebyshev_polynomial_v", Chebyshev<2, -1>},
      {"special_chebyshev_polynomial_w", Chebyshev<2, 1>},
      {"special_shifted_chebyshev_polynomial_t", ShiftedChebyshev<1, 0>},
      {"special_shifted_chebyshev_polynomial_u", ShiftedChebyshev<2, 0>},
      {"special_shifted_chebyshev_polynomial_v", ShiftedChebyshev<2, -1>},
      {"special_shifted_chebyshev_polynomial_w", ShiftedChebyshev<2, 1>},
      {"special_hermite_polynomial_h", Hermite<2>},
      {"special_hermite_polynomial_he", Hermite<1>},
      {"special_laguerre_polynomial_l", Laguerre},
      {"special_legendre_polynomial_p", Legendre},
  });
}

}  // namespace

void AddMathKernels(PointwiseKernels& kernels) {
  kernels.Add({
      {"neg", [](double x) { return -x; }},
      {"conj_physical", [](double x) { return x; }},
      {"abs", [](double x) { return std::abs(x); }},
      {"angle", [](double x) { return std::isnan(x) ? x : pi * static_cast<int>(x < 0); }},
      {"deg2rad", [](double x) { return x * (pi / 180); }},
      {"rad2deg", [](double x) { return x * (180 / pi); }},
      {"ceil", [](double x) { return std::ceil(x); }},
      {"floor", [](double x) { return std::floor(x); }},
      {"trunc", [](double x) { return std::trunc(x); }},
      {"frac", [](double x) { return x - std::trunc(x); }},
      {"square", [](double x) { return x * x; }},
      {"reciprocal", [](double x) { return 1 / x; }},
      {"sqrt", [](double x) { return std::sqrt(x); }},
      {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
      {"exp", [](double x) { return std::exp(x); }},
      {"exp2", [](double x) { return std::exp2(x); }},
      {"expm1", [](double x) { return std::expm1(x); }},
      {"log", [](double x) { return std::log(x); }},
      {"log2", [](double x) { return std::log2(x); }},
      {"log10", [](double x) { return std::log10(x); }},
      {"log1p", [](double x) { return std::log1p(x); }},
      {"logit", Logit},
      {"logit_backward", LogitBackward},
      {"sin", [](double x) { return std::sin(x); }},
      {"cos", [](double x) { return std::cos(x); }},
      {"tan", [](double x) { return std::tan(x); }},
      {"sinc", [](double x) { return SinOverX(pi * x); }},
      {"asin", [](double x) { return std::asin(x); }},
      {"acos", [](double x) { return std::acos(x); }},
      {"atan", [](double x) { return std::atan(x); }},
      {"sinh", [](double x) { return std::sinh(x); }},
      {"cosh", [](double x) { return std::cosh(x); }},
      {"asinh", [](double x) { return std::asinh(x); }},
      {"acosh", [](double x) { return std::acosh(x); }},
      {"atanh", [](double x) { return std::atanh(x); }},
      {"isfinite", [](double x) -> double { return std::isfinite(x); }},
      {"isinf", [](double x) -> double { return std::isinf(x); }},
      {"isnan", [](double x) -> double { return std::isnan(x); }},
      {"isposinf", [](double x) -> double { return x == kInfinity; }},
      {"isneginf", [](double x) -> double { return x == -kInfinity; }},
      {"signbit", [](double x) -> double { return std::signbit(x); }},
  });
  kernels.Add({"sign", "sgn"}, ElementFormula(Sign));
  kernels.AddEither(
      "round", [](const Call& call) { return call.Has("decimals"); }, RoundToDecimals,
      [](double x) { return std::nearbyint(x); });
  kernels.Add({"nan_to_num"}, NanToNum);
  kernels.Add({"frexp"}, Frexp);
  AddSpecialKernels(kernels);
}

}  // namespace shardwise
