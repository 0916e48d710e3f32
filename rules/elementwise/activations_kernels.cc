#include <cmath>
#include <numbers>

#include "rules/elementwise/pointwise_kernels.h"

namespace shardwise {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

double Clamp(double x, double low, double high) { return Minimum(Maximum(x, low), high); }
double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return Maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); }
double Hardsigmoid(double x) { return Clamp(x + 3, 0, 6) / 6; }

double Elu(double x, double alpha, double scale, double input_scale) {
  return scale * (x > 0 ? x : alpha * std::expm1(x * input_scale));
}

double EluBackward(double grad, double alpha, double scale, double input_scale, double is_result,
                   double x) {
  if (x > 0) return grad * scale;
  return grad * input_scale *
         (is_result != 0 ? x + alpha * scale : alpha * scale * std::exp(x * input_scale));
}

double MishBackward(double grad, double x) {
  const double gate = std::tanh(Softplus(x));
  return grad * (gate + x * Sigmoid(x) * (1 - gate * gate));
}

double HardswishBackward(double grad, double x) {
  if (x <= -3) return 0;
  return x < 3 ? grad * (x / 3 + 0.5) : grad;
}

double ShrinkBackward(double grad, double x, double lambda) {
  return std::abs(x) <= lambda ? 0 : grad;
}

// GELU is x times a gate: the normal distribution function, or an approximation by tanh.
constexpr double kGeluScale = sqrt2 * inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

bool UsesTanh(const Call& call) { return call.String("approximate") == "tanh"; }
double NormalGate(double x) { return std::erfc(-x / sqrt2) / 2; }
double TanhGate(double x) { return Sigmoid(2 * kGeluScale * (x + kGeluCubic * x * x * x)); }

double GeluBackward(double grad, double x) {
  return grad * (NormalGate(x) + x * std::exp(-x * x / 2) * kGeluScale / 2);
}

double TanhGeluBackward(double grad, double x) {
  const double gate = TanhGate(x);
  return grad * (gate + x * gate * (1 - gate) * 2 * kGeluScale * (1 + 3 * kGeluCubic * x * x));
}

constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

// Fills each result that has elements by its formula.
KernelFn TwoResults(const ElementFormula& first, const ElementFormula& second) {
  return [first, second](const Call& call, Tensors& t) {
    if (t.Out(1).elements() > 0) {
      second(call, t);
      t.Out(1) = t.Out().Clone();
    }
    first(call, t);
  };
}

// `saved` is e to the power of -|x|.
double LogSigmoidBackward(double g, double x, double saved) {
  return g * (x < 0 ? 1 : saved) / (1 + saved);
}

double Saved(double x) { return std::exp(-std::abs(x)); }

}  // namespace

void AddActivationKernels(PointwiseKernels& kernels) {
  kernels.Add({
      {"relu", [](double x) { return Maximum(x, 0); }},
      {"relu6", [](double x) { return Clamp(x, 0, 6); }},
      {"sigmoid", Sigmoid},
      {"tanh", [](double x) { return std::tanh(x); }},
      {"log_sigmoid", [](double x) { return -Softplus(-x); }},
      {"hardsigmoid", Hardsigmoid},
      {"hardtanh", Clamp},
      {"hardshrink", [](double x, double lambda) { return std::abs(x) <= lambda ? 0 : x; }},
      {"softshrink", [](double x, double lambda) { return x - Clamp(x, -lambda, lambda); }},
      {"selu", [](double x) { return Elu(x, kSeluAlpha, kSeluScale, 1); }},
      {"celu", [](double x, double alpha) { return Elu(x, alpha, 1, 1 / alpha); }},
      {"elu", Elu},
      {"leaky_relu", [](double x, double slope) { return x > 0 ? x : x * slope; }},
      {"softplus", [](double x, double beta,
                      double limit) { return x * beta > limit ? x : Softplus(x * beta) / beta; }},
      {"threshold", [](double x, double limit, double value) { return x <= limit ? value : x; }},
      {"silu", [](double x) { return x * Sigmoid(x); }},
      {"mish", [](double x) { return x * std::tanh(Softplus(x)); }},
      {"hardswish", [](double x) { return x * Hardsigmoid(x); }},

      {"threshold_backward", [](double g, double x, double limit) { return x <= limit ? 0 : g; }},
      {"hardsigmoid_backward", [](double g, double x) { return std::abs(x) < 3 ? g / 6 : 0; }},
      {"hardtanh_backward",
       [](double g, double x, double low, double high) { return x <= low || x >= high ? 0 : g; }},
      {"hardshrink_backward", ShrinkBackward},
      {"softshrink_backward", ShrinkBackward},
      {"softplus_backward",
       [](double g, double x, double beta, double limit) {
         return x * beta > limit ? g : g * Sigmoid(x * beta);
       }},
      {"sigmoid_backward", [](double g, double y) { return g * y * (1 - y); }},
      {"tanh_backward", [](double g, double y) { return g * (1 - y * y); }},
      {"silu_backward", [](double g, double x) { return g * Sigmoid(x) * (1 + x * Sigmoid(-x)); }},
      {"mish_backward", MishBackward},
      {"hardswish_backward", HardswishBackward},
      {"elu_backward", EluBackward},
      {"leaky_relu_backward",
       [](double g, double x, double slope) { return x > 0 ? g : g * slope; }},
      {"native_dropout_backward",
       [](double g, double mask, double scale) { return g * mask * scale; }},
  });
  const ElementFormula prelu = [](double x, double weight) { return x > 0 ? x : weight * x; };
  kernels.Add({"_prelu_kernel"}, prelu);
  kernels.Add({"_prelu_kernel_backward"},
              TwoResults([](double g, double x, double weight) { return x > 0 ? g : weight * g; },
                         [](double g, double x) { return x > 0 ? 0 : x * g; }));
  kernels.Add({"log_sigmoid_forward"}, TwoResults([](double x) { return -Softplus(-x); }, Saved));
  kernels.AddEither(
      "log_sigmoid_backward", [](const Call& call) { return call.Tensor("buffer").elements() > 0; },
      LogSigmoidBackward, [](double g, double x) { return LogSigmoidBackward(g, x, Saved(x)); });
  kernels.AddEither(
      "gelu", UsesTanh, [](double x) { return x * TanhGate(x); },
      [](double x) { return x * NormalGate(x); });
  kernels.AddEither("gelu_backward", UsesTanh, TanhGeluBackward, GeluBackward);
}

}  // namespace shardwise
