// The kernels of loss.cc and nll_loss.cc.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "rules/reduction/kernels.h"
#include "rules/reduction/lane_kernels.h"
#include "rules/reduction/loss.h"

namespace shardwise {
namespace reduction {
namespace {

// ---- Element by element.

struct Term {
  double self = 0;
  double target = 0;
  double pos_weight = 1;
  double threshold = 0;  // `beta` or `delta`.

  double error() const { return self - target; }
};

using TermFn = double (*)(const Term&);

// `function` of each term, times its weight and the incoming gradient.
Lane Evaluate(const Call& call, Tensors& t, TermFn function) {
  const double threshold = call.FloatOr("beta", call.FloatOr("delta", 0));
  Lane values;
  ForEachIndex(*TermShape(call), [&](const IntList& index) {
    const auto at = [&](const char* name) {
      return call.Has(name) ? t.In(name).Broadcast(index) : 1;
    };
    values.push_back(function({at("self"), at("target"), at("pos_weight"), threshold}) *
                     at("weight") * at("grad_output"));
  });
  return values;
}

KernelFn Loss(TermFn loss) {
  return [=](const Call& call, Tensors& t) {
    const Lane values = Evaluate(call, t, loss);
    if (call.Int("reduction") == kNoReduction) {
      std::ranges::copy(values, t.Out().values().begin());
    } else {
      t.Out()[0] = TakesMean(call) ? Mean(values) : Sum(values);
    }
  };
}

KernelFn LossBackward(TermFn slope) {
  return [=](const Call& call, Tensors& t) {
    const Lane values = Evaluate(call, t, slope);
    const double count = TakesMean(call) ? t.In("self").elements() : 1;
    for (int64_t i = 0; i < values.size(); ++i) t.Out()[i] = values[i] / count;
  };
}

double Squared(const Term& x) { return x.error() * x.error(); }
double SquaredSlope(const Term& x) { return 2 * x.error(); }

double SmoothL1(const Term& x) {
  const double distance = std::abs(x.error());
  return distance < x.threshold ? Squared(x) / (2 * x.threshold) : distance - x.threshold / 2;
}
double SmoothL1Slope(const Term& x) { return std::clamp(x.error() / x.threshold, -1.0, 1.0); }

double Huber(const Term& x) { return x.threshold * SmoothL1(x); }
double HuberSlope(const Term& x) { return x.threshold * SmoothL1Slope(x); }

// PyTorch bounds the logarithms and the slope's divisor, to keep both finite at 0 and 1.
double CrossEntropy(const Term& x) {
  if (x.self < 0 || x.self > 1 || x.target < 0 || x.target > 1) {
    Refuse("'self' and 'target' must hold values from 0 to 1");
  }
  const auto log = [](double p) { return std::max(std::log(p), -100.0); };
  return -x.target * log(x.self) - (1 - x.target) * log(1 - x.self);
}
double CrossEntropySlope(const Term& x) {
  return x.error() / std::max(x.self * (1 - x.self), 1e-12);
}

double CrossEntropyWithLogits(const Term& x) {
  return x.pos_weight * x.target * LogSumExp({0, -x.self}) +
         (1 - x.target) * LogSumExp({0, x.self});
}

// `self` is a logarithm, and in the second `target` is one too.
double Divergence(const Term& x) {
  return (x.target == 0 ? 0 : x.target * std::log(x.target)) - x.target * x.self;
}
double DivergenceOfLogs(const Term& x) { return -std::exp(x.target) * x.error(); }

// ---- Negative log likelihood.

// Visits each target that is not ignored, with its position, its element of `self` and its weight.
void ForEachTarget(const Call& call, Tensors& t,
                   absl::FunctionRef<void(int64_t, const IntList&, double)> visit) {
  const Tensor& self = t.In("self");
  const int dim = ClassDim(call);
  int64_t position = -1;
  ForEachIndex(ReducedShape(self.shape(), 1U << dim, /*keepdim=*/true), [&](IntList index) {
    const double target = t.In("target")[++position];
    if (target == static_cast<double>(call.Int("ignore_index"))) return;
    if (!(target >= 0 && target < self.size(dim))) {
      Refuse(absl::StrCat("the target ", target, " is outside the ", self.size(dim), " classes"));
    }
    index[dim] = static_cast<int64_t>(target);
    visit(position, index, call.Has("weight") ? t.In("weight")[index[dim]] : 1);
  });
}

void Nll(const Call& call, Tensors& t) {
  const bool per_target = IsPerTarget(call);
  ForEachTarget(call, t, [&](int64_t position, const IntList& index, double weight) {
    t.Out()[per_target ? position : 0] -= weight * t.In("self").at(index);
    if (!per_target) t.Out(1)[0] += weight;
  });
  if (TakesMean(call)) t.Out()[0] /= t.Out(1)[0];
}

void NllBackward(const Call& call, Tensors& t) {
  const double divisor = TakesMean(call) ? t.In("total_weight")[0] : 1;
  ForEachTarget(call, t, [&](int64_t position, const IntList& index, double weight) {
    t.Out().at(index) = -weight * t.In("grad_output")[IsPerTarget(call) ? position : 0] / divisor;
  });
}

void AddLosses(Kernels& kernels) {
  kernels.Add("mse_loss", Loss(Squared));
  kernels.Add("mse_loss_backward", LossBackward(SquaredSlope));
  kernels.Add("smooth_l1_loss", Loss(SmoothL1));
  kernels.Add("smooth_l1_loss_backward", LossBackward(SmoothL1Slope));
  kernels.Add("huber_loss", Loss(Huber));
  kernels.Add("huber_loss_backward", LossBackward(HuberSlope));
  kernels.Add("binary_cross_entropy", Loss(CrossEntropy));
  kernels.Add("binary_cross_entropy_backward", LossBackward(CrossEntropySlope));
  kernels.Add("binary_cross_entropy_with_logits", Loss(CrossEntropyWithLogits));
  kernels.Add("kl_div", [](const Call& call, Tensors& t) {
    Loss(call.Bool("log_target") ? DivergenceOfLogs : Divergence)(call, t);
  });
  kernels.Add({"nll_loss_forward", "nll_loss2d_forward"}, Nll);
  kernels.Add({"nll_loss_backward", "nll_loss2d_backward"}, NllBackward);
}

}  // namespace
}  // namespace reduction

void AddLossKernels(Kernels& kernels) { reduction::AddLosses(kernels); }

}  // namespace shardwise
