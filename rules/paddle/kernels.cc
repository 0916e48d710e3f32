#include "rules/paddle/kernels.h"

#include <cmath>
#include <cstdint>

#include "rules/training/kernels.h"

namespace shardwise {
namespace {

void Reshape(const Call& call, Tensors& t) { t.Out() = t.In("x").View(call.output().shape); }

enum AdamWResult : uint8_t { kParam, kMoment1, kMoment2, kMoment2Max, kPow1, kPow2, kMaster };

void AdamW(const Call& call, Tensors& t) {
  for (const Write& write : call.writes()) t.Out(write.output) = t.inputs()[write.input]->Clone();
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

}  // namespace

void AddPaddleKernels(Kernels& kernels) {
  kernels.Add("reshape_", Reshape);
  kernels.Add("adamw_", AdamW);
}

}  // namespace shardwise
