#include <algorithm>
#include <cmath>
#include <cstdint>

#include "rules/paddle/family_kernels.h"
#include "rules/training/kernels.h"

namespace shardwise::paddle {
namespace {

void StartFromWritten(const Call& call, Tensors& t) {
  for (const Write& write : call.writes()) t.Out(write.output) = t.inputs()[write.input]->Clone();
}

enum AdamWResult : uint8_t { kParam, kMoment1, kMoment2, kMoment2Max, kPow1, kPow2, kMaster };

void AdamW(const Call& call, Tensors& t) {
  StartFromWritten(call, t);
  if (call.Has("skip_update") && t.In("skip_update")[0] != 0) return;
  const double beta1 = call.Float("beta1");
  const double beta2 = call.Float("beta2");
  const double lr = t.In("learning_rate")[0] * call.Float("lr_ratio");
  const double shrink = call.Bool("with_decay") ? 1 - lr * call.Float("coeff") : 1;
  const double root_bias2 = std::sqrt(1 - t.Out(kPow2)[0]);
  const double step = lr * root_bias2 / (1 - t.Out(kPow1)[0]);
  const double epsilon = call.Float("epsilon") * root_bias2;
  const bool amsgrad = call.Bool("amsgrad");
  const Tensor& grad = t.In("grad");
  Tensor& precise = t.Out(call.Bool("multi_precision") ? kMaster : kParam);
  for (int64_t i = 0; i < grad.elements(); ++i) {
    const double m = Decay(t.Out(kMoment1)[i], beta1, grad[i]);
    double v = Decay(t.Out(kMoment2)[i], beta2, grad[i] * grad[i]);
    if (amsgrad) v = Raise(t.Out(kMoment2Max)[i], v);
    precise[i] = precise[i] * shrink - step * m / (std::sqrt(v) + epsilon);
    t.Out(kParam)[i] = precise[i];
  }
  if (call.Bool("use_global_beta_pow")) return;
  t.Out(kPow1)[0] *= beta1;
  t.Out(kPow2)[0] *= beta2;
}

void Sgd(const Call& call, Tensors& t) {
  StartFromWritten(call, t);
  Tensor& precise = t.Out(call.Bool("multi_precision") ? 1 : 0);
  for (int64_t i = 0; i < precise.elements(); ++i) {
    t.Out()[i] = precise[i] -= t.In("learning_rate")[0] * t.In("grad")[i];
  }
}

// As on a GPU, every element is scaled, whatever is found.
void Unscale(const Call& call, Tensors& t) {
  StartFromWritten(call, t);
  const int entries = static_cast<int>(call.Tensors("x").size());
  for (int entry = 0; entry < entries; ++entry) {
    for (double& x : t.Out(entry).values()) {
      x /= t.In("scale")[0];
      if (!std::isfinite(x)) t.Out(entries)[0] = 1;
    }
  }
}

void UpdateLossScaling(const Call& call, Tensors& t) {
  StartFromWritten(call, t);
  const int entries = static_cast<int>(call.Tensors("x").size());
  const bool overflowed = t.In("found_infinite")[0] != 0;
  for (int entry = 0; overflowed && entry < entries; ++entry) {
    std::ranges::fill(t.Out(entry).values(), 0);
  }
  if (call.Float("stop_update") != 0) return;
  // The steps in a row that were good, or that were bad.
  double& run = t.Out(entries + (overflowed ? 2 : 1))[0];
  t.Out(entries + (overflowed ? 1 : 2))[0] = 0;
  if (++run != call.Float(overflowed ? "decr_every_n_nan_or_inf" : "incr_every_n_steps")) return;
  run = 0;
  double& scaling = t.Out(entries)[0];
  const double next = overflowed ? std::max(scaling * call.Float("decr_ratio"), 1.0)
                                 : scaling * call.Float("incr_ratio");
  if (std::isfinite(next)) scaling = next;
}

}  // namespace

void AddOptimiserKernels(Kernels& kernels) {
  kernels.Add("adamw_", AdamW);
  kernels.Add("paddle.sgd_", Sgd);
  kernels.Add("paddle.check_finite_and_unscale_", Unscale);
  kernels.Add("paddle.update_loss_scaling_", UpdateLossScaling);
}

}  // namespace shardwise::paddle
