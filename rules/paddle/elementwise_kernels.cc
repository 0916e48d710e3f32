#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "engine/op/adapter.h"
#include "rules/elementwise/pointwise_kernels.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise::paddle {
namespace {

using reduction::Sigmoid;
using std::numbers::inv_sqrtpi;

double Square(double x) { return x * x; }

// Past `limit` it is taken to be the identity.
double Softplus(double x, double limit) { return x > limit ? x : std::log1p(std::exp(x)); }

// Near 0 the difference is all rounding, and would not rise with x.
double TanhShrink(double x) {
  if (std::abs(x) >= 0.01) return x - std::tanh(x);
  return x * x * x * (1.0 / 3 - x * x * (2.0 / 15 - x * x * 17 / 315));
}

double MishGradient(double x, double g, double limit) {
  const double gate = std::tanh(Softplus(x, limit));
  return g * (gate + x * (1 - gate * gate) * (x > limit ? 1 : Sigmoid(x)));
}

// The arguments come in the order of the signature. `y` is the forward result, and `g` its
// gradient.
void AddFormulas(Kernels& kernels) {
  for (const PointwiseKernels::Line& line : std::initializer_list<PointwiseKernels::Line>{
           {"hardsigmoid",
            [](double x, double slope, double offset) {
              return Minimum(Maximum(x * slope + offset, 0), 1);
            }},
           {"mish", [](double x, double limit) { return x * std::tanh(Softplus(x, limit)); }},
           {"softsign", [](double x) { return x / (1 + std::abs(x)); }},
           {"stanh", [](double x, double a, double b) { return b * std::tanh(a * x); }},
           {"tanh_shrink", TanhShrink},

           {"abs_grad", [](double x, double g) { return x == 0  ? 0
                                                        : x > 0 ? g
                                                                : -g; }},
           {"acos_grad", [](double x, double g) { return -g / std::sqrt(1 - x * x); }},
           {"acosh_grad", [](double x, double g) { return g / std::sqrt(x * x - 1); }},
           {"asin_grad", [](double x, double g) { return g / std::sqrt(1 - x * x); }},
           {"asinh_grad", [](double x, double g) { return g / std::sqrt(x * x + 1); }},
           {"atan_grad", [](double x, double g) { return g / (1 + x * x); }},
           {"atanh_grad", [](double x, double g) { return g / (1 - x * x); }},
           {"clip_grad", [](double x, double g, double low,
                            double high) { return x > low && x < high ? g : 0; }},
           {"cos_grad", [](double x, double g) { return -g * std::sin(x); }},
           {"cosh_grad", [](double x, double g) { return g * std::sinh(x); }},
           {"erf_grad", [](double x, double g) { return g * 2 * inv_sqrtpi * std::exp(-x * x); }},
           {"erfinv_grad",
            [](double y, double g) { return g * std::exp(y * y) / (2 * inv_sqrtpi); }},
           {"expm1_grad", [](double y, double g) { return g * (y + 1); }},
           {"log_grad", [](double x, double g) { return g / x; }},
           {"log10_grad", [](double x, double g) { return g / (x * std::numbers::ln10); }},
           {"log1p_grad", [](double x, double g) { return g / (x + 1); }},
           {"log2_grad", [](double x, double g) { return g / (x * std::numbers::ln2); }},
           {"logsigmoid_grad", [](double x, double g) { return g * Sigmoid(-x); }},
           {"mish_grad", MishGradient},
           {"pow_grad",
            [](double x, double g, double n) { return n == 0 ? 0 : g * n * std::pow(x, n - 1); }},
           {"reciprocal_grad", [](double y, double g) { return -g * y * y; }},
           {"rsqrt_grad", [](double y, double g) { return -g * y * y * y / 2; }},
           {"sin_grad", [](double x, double g) { return g * std::cos(x); }},
           {"sinh_grad", [](double x, double g) { return g * std::cosh(x); }},
           {"softsign_grad", [](double x, double g) { return g / Square(1 + std::abs(x)); }},
           {"sqrt_grad", [](double y, double g) { return g / (2 * y); }},
           {"square_grad", [](double x, double g) { return g * 2 * x; }},
           {"stanh_grad", [](double x, double g, double a,
                             double b) { return g * a * b * (1 - Square(std::tanh(a * x))); }},
           {"tan_grad", [](double x, double g) { return g / Square(std::cos(x)); }},
           {"tanh_shrink_grad", [](double x, double g) { return g * Square(std::tanh(x)); }},
       }) {
    kernels.Add(absl::StrCat("paddle.", line.name), line.formula);
  }
}

// ---- Gradients of two tensors, each summed over the dims on which it was repeated.

// The derivatives by x and by y.
using Slopes = std::array<double, 2>;

KernelFn OfTwo(Slopes (*slopes_at)(double x, double y)) {
  return [slopes_at](const Call& call, Tensors& t) {
    const Tensor& g = t.In("out_grad");
    ForEachIndex(g.shape(), [&](const IntList& i) {
      const Slopes slopes = slopes_at(t.In("x").Broadcast(i), t.In("y").Broadcast(i));
      for (int k = 0; k < 2; ++k) {
        if (call.outputs()[k]) t.Out(k)[PositionIn(t.Out(k).shape(), i)] += slopes[k] * g.at(i);
      }
    });
  };
}

Slopes FirstIf(bool is_first) { return is_first ? Slopes{1, 0} : Slopes{0, 1}; }

void AddGradientsOfTwo(Kernels& kernels) {
  const auto add = [&](std::string_view name, Slopes (*slopes_at)(double, double)) {
    kernels.Add(absl::StrCat("paddle.", name, "_grad"), OfTwo(slopes_at));
  };
  add("add", [](double, double) { return Slopes{1, 1}; });
  add("subtract", [](double, double) { return Slopes{1, -1}; });
  add("multiply", [](double x, double y) { return Slopes{y, x}; });
  add("elementwise_pow", [](double x, double y) {
    return Slopes{y == 0 ? 0 : y * std::pow(x, y - 1), std::log(x) * std::pow(x, y)};
  });
  add("atan2",
      [](double x, double y) { return Slopes{y / (x * x + y * y), -x / (x * x + y * y)}; });
  add("maximum", [](double x, double y) { return FirstIf(x > y); });
  add("fmax", [](double x, double y) { return FirstIf(x >= y || std::isnan(y)); });
  add("fmin", [](double x, double y) { return FirstIf(x <= y || std::isnan(y)); });
}

// It reads the saved quotient, and not `x`.
void DivideGradient(const Call& call, Tensors& t) {
  const Tensor& g = t.In("out_grad");
  ForEachIndex(g.shape(), [&](const IntList& i) {
    const double share = g.at(i) / t.In("y").Broadcast(i);
    if (call.outputs()[0]) t.Out(0)[PositionIn(t.Out(0).shape(), i)] += share;
    if (!call.outputs()[1]) return;
    t.Out(1)[PositionIn(t.Out(1).shape(), i)] -= share * t.In("out")[g.PositionOf(i)];
  });
}

// ---- The rest.

void Scale(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  const double scale = StoredAs(out.dtype(), call.Float("scale"));
  const double bias = StoredAs(out.dtype(), call.Float("bias"));
  const double added = call.Bool("bias_after_scale") ? bias : bias * scale;
  for (int64_t i = 0; i < out.elements(); ++i) out[i] = t.In("x")[i] * scale + added;
}

void AddN(const Call& /*call*/, Tensors& t) {
  for (const std::optional<Tensor>& input : t.inputs()) {
    for (int64_t i = 0; i < input->elements(); ++i) t.Out()[i] += (*input)[i];
  }
}

// The results of the adapter's target, which takes "x" alone.
SlotData RunTargetOnX(const Kernels& kernels, const Call& call, Tensors& t) {
  if (call.op().adapter == nullptr) Refuse("the op was replaced, and needs a kernel of its own");
  const TargetCall target = OrRefuse(call.op().adapter->Map(call));
  SlotData inputs(target.call.inputs().size(), t.In("x"));
  return OrRefuse(RunKernel(kernels, target.call, inputs, t.seed()));
}

void Multiply(const Tensor& a, const Tensor& b, double factor, Tensor& product) {
  for (int64_t i = 0; i < product.elements(); ++i) product[i] = a[i] * b[i] * factor;
}

void DropoutGradient(const Call& call, Tensors& t) {
  Tensor mask = t.In("mask").Clone();
  if (call.Bool("is_test")) std::ranges::fill(mask.values(), 1);
  Multiply(t.In("out_grad"), mask, KeptFactor(call), t.Out());
}

void DropoutAdd(const Call& call, Tensors& t) {
  const bool is_backward = call.Has("out_grad");
  const Tensor& dropped = t.In(is_backward ? "out_grad" : "x");
  const uint32_t seed = SavedSeed(call, t);
  ForEachIndex(dropped.shape(), [&](const IntList& i) {
    t.Out().at(i) = Keeps(call, t, seed, i) ? dropped.at(i) * KeptFactor(call) : 0;
    if (!is_backward) t.Out().at(i) += t.In("y").Broadcast(i);
  });
  if (is_backward) t.Out(1) = dropped;
}

}  // namespace

void AddElementwiseKernels(const Earlier& earlier, Kernels& kernels) {
  AddFormulas(kernels);
  AddGradientsOfTwo(kernels);
  kernels.Add("paddle.divide_grad", DivideGradient);
  kernels.Add("paddle.scale", Scale);
  kernels.Add("paddle.add_n", AddN);
  kernels.Add("paddle.lgamma_grad", [earlier](const Call& call, Tensors& t) {
    Multiply(t.In("out_grad"), *RunTargetOnX(*earlier, call, t)[0], 1, t.Out());
  });
  kernels.Add("paddle.dropout", [earlier](const Call& call, Tensors& t) {
    t.Out(1) = *RunTargetOnX(*earlier, call, t)[1];
    Multiply(t.In("x"), t.Out(1), KeptFactor(call), t.Out());
  });
  kernels.Add("paddle.dropout_grad", DropoutGradient);
  kernels.Add({"paddle.fused_dropout_add", "paddle.fused_dropout_add_grad"}, DropoutAdd);
}

}  // namespace shardwise::paddle
