#include <cmath>
#include <cstdint>

#include "rules/training/kernels.h"

namespace shardwise {
namespace {

bool FoundInf(const Call& call, Tensors& t) {
  return call.Has("found_inf") && t.In("found_inf")[0] == 1;
}

// Unscales the gradient in place, and returns the direction to descend along.
Tensor TakeGradient(const Call& call, Tensors& t, double l2_penalty) {
  if (call.Has("grad_scale")) {
    for (double& value : t.Mutable("grad").values()) value /= t.In("grad_scale")[0];
  }
  Tensor grad = t.In("grad").Clone();
  const Tensor& param = t.In("param");
  const double sign = call.Bool("maximize") ? -1 : 1;
  for (int64_t i = 0; i < grad.elements(); ++i) {
    grad[i] = sign * grad[i] + (l2_penalty == 0 ? 0 : l2_penalty * param[i]);
  }
  return grad;
}

// Adam's weight decay is an `l2_penalty` on the gradient; AdamW's is `decoupled` from it.
void AdamStep(const Call& call, Tensors& t, double l2_penalty, double decoupled) {
  if (FoundInf(call, t)) return;
  const Tensor grad = TakeGradient(call, t, l2_penalty);
  const double beta1 = call.Float("beta1");
  const double beta2 = call.Float("beta2");
  const double eps = call.Float("eps");
  const double lr = t.In("lr")[0];
  const double bias1 = 1 - std::pow(beta1, t.In("step")[0]);
  const double bias2 = 1 - std::pow(beta2, t.In("step")[0]);
  Tensor& param = t.Mutable("param");
  Tensor& exp_avg = t.Mutable("exp_avg");
  Tensor& exp_avg_sq = t.Mutable("exp_avg_sq");
  for (int64_t i = 0; i < grad.elements(); ++i) {
    const double m = Decay(exp_avg[i], beta1, grad[i]);
    double v = Decay(exp_avg_sq[i], beta2, grad[i] * grad[i]);
    if (call.Bool("amsgrad")) v = Raise(t.Mutable("max_exp_avg_sq")[i], v);
    param[i] = param[i] * (1 - lr * decoupled) - lr * m / bias1 / (std::sqrt(v / bias2) + eps);
  }
}

void SgdStep(const Call& call, Tensors& t) {
  if (FoundInf(call, t)) return;
  const Tensor grad = TakeGradient(call, t, call.Float("weight_decay"));
  const double momentum = call.Float("momentum");
  const double damped = 1 - call.Float("dampening");
  const double lr = t.In("lr")[0];
  Tensor& param = t.Mutable("param");
  for (int64_t i = 0; i < grad.elements(); ++i) {
    double direction = grad[i];
    if (momentum != 0) {
      double& buffer = t.Mutable("momentum_buffer")[i];
      buffer = call.Bool("is_first_step") ? grad[i] : momentum * buffer + damped * grad[i];
      direction = call.Bool("nesterov") ? grad[i] + momentum * buffer : buffer;
    }
    param[i] -= lr * direction;
  }
}

}  // namespace

void AddTrainingKernels(Kernels& kernels) {
  kernels.Add("shardwise.adam_step_", [](const Call& call, Tensors& t) {
    AdamStep(call, t, /*l2_penalty=*/call.Float("weight_decay"), /*decoupled=*/0);
  });
  kernels.Add("shardwise.adamw_step_", [](const Call& call, Tensors& t) {
    AdamStep(call, t, /*l2_penalty=*/0, /*decoupled=*/call.Float("weight_decay"));
  });
  kernels.Add("shardwise.sgd_step_", SgdStep);
}

}  // namespace shardwise
