// Kernels of training.cc and tensor.cc.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "rules/npu/arguments.h"
#include "rules/npu/kernels.h"
#include "rules/reduction/lane_kernels.h"
#include "rules/reduction/loss.h"

namespace shardwise {
namespace npu {
namespace {

// What each log-probability is multiplied by in the loss, but for the sign. Smoothing is taken to
// be PyTorch's.
Tensor LossWeights(const Call& call, Tensors& t, const Shape& shape) {
  const double smoothing = call.Float("label_smoothing");
  const auto weight_of = [&](int64_t c) { return call.Has("weight") ? t.In("weight")[c] : 1; };
  Tensor weights(shape);
  double divisor = 0;
  for (int64_t sample = 0; sample < shape[0]; ++sample) {
    const auto target = static_cast<int64_t>(t.In("target")[sample]);
    if (target == call.Int("ignore_index")) continue;
    weights.at({sample, target}) = (1 - smoothing) * weight_of(target);
    divisor += weight_of(target);
    for (int64_t c = 0; c < shape[1]; ++c) {
      weights.at({sample, c}) += smoothing / static_cast<double>(shape[1]) * weight_of(c);
    }
  }
  if (call.String("reduction") != "mean") return weights;
  for (double& weight : weights.values()) weight /= divisor;
  return weights;
}

void CrossEntropy(const Call& call, Tensors& t) {
  const Tensor& x = t.In("input");
  const Tensor weights = LossWeights(call, t, x.shape());
  const int64_t classes = x.size(1);
  if (x.size(0) == 0 && call.String("reduction") == "mean") t.Out(0)[0] = std::nan("");
  for (int64_t sample = 0; sample < x.size(0); ++sample) {
    const absl::Span<const double> logits = x.values().subspan(sample * classes, classes);
    const double total = reduction::LogSumExp({logits.begin(), logits.end()});
    double& loss = t.Out(0)[call.String("reduction") == "none" ? sample : 0];
    for (int64_t i = sample * classes; i < (sample + 1) * classes; ++i) {
      t.Out(1)[i] = x[i] - total;
      if (weights[i] != 0) loss -= weights[i] * t.Out(1)[i];
    }
  }
}

void CrossEntropyBackward(const Call& call, Tensors& t) {
  const Tensor& log_prob = t.In("log_prob");
  const Tensor weights = LossWeights(call, t, log_prob.shape());
  const int64_t classes = log_prob.size(1);
  for (int64_t sample = 0; sample < log_prob.size(0); ++sample) {
    const double grad = t.In("grad_loss")[call.String("reduction") == "none" ? sample : 0];
    const absl::Span<const double> own = weights.values().subspan(sample * classes, classes);
    const double total = std::accumulate(own.begin(), own.end(), 0.0);
    for (int64_t i = sample * classes; i < (sample + 1) * classes; ++i) {
      t.Out()[i] = grad * (std::exp(log_prob[i]) * total - weights[i]);
    }
  }
}

void KlDivBackward(const Call& call, Tensors& t) {
  const double count = reduction::TakesMean(call) ? t.Out().elements() : 1;
  ForEachIndex(t.Out().shape(), [&](const IntList& i) {
    const double target = t.In("target").Broadcast(i);
    t.Out().at(i) = -(call.Bool("log_target") ? std::exp(target) : target) *
                    t.In("grad_output").Broadcast(i) / count;
  });
}

void AdamW(const Call& call, Tensors& t) {
  const double lr = call.Float("lr");
  const double beta1 = call.Float("beta1");
  const double beta2 = call.Float("beta2");
  Tensor& var = t.Mutable(Entry("out", 0));
  Tensor& m = t.Mutable(Entry("out", 1));
  Tensor& v = t.Mutable(Entry("out", 2));
  for (int64_t i = 0; i < var.elements(); ++i) {
    const double g = IsSet(call, "maximize") ? -t.In("grad")[i] : t.In("grad")[i];
    m[i] = beta1 * m[i] + (1 - beta1) * g;
    double second = v[i] = beta2 * v[i] + (1 - beta2) * g * g;
    if (IsSet(call, "amsgrad")) {
      double& largest = t.Mutable("max_grad_norm")[i];
      second = largest = std::max(second, largest);
    }
    const double step = m[i] / (1 - call.Float("beta1_power") * beta1);
    const double spread = std::sqrt(second / (1 - call.Float("beta2_power") * beta2));
    var[i] = var[i] * (1 - lr * call.Float("weight_decay")) -
             lr * step / (spread + call.Float("epsilon"));
  }
  for (int i = 0; i < 3; ++i) t.Out(i) = t.In(Entry("out", i));
}

// The device's own formats stand as integers of as many bits, with the first of a pair in the low
// half of its byte. Those are not its bits, but each byte depends on the same elements.
void Cast(const Call& call, Tensors& t) {
  constexpr int kNibble = 16;
  const bool unpacks = FormatNamedBy(call, "input_dtype")->per_element == 2;
  const int packed = FormatNamedBy(call, "dtype")->per_element;
  std::vector<double> numbers;
  for (const double value : t.In("input").values()) {
    numbers.push_back(unpacks ? std::fmod(value, kNibble) : value);
    if (unpacks) numbers.push_back(std::floor(value / kNibble));
  }
  const auto nibble = [&](int64_t i) {
    return std::fmod(StoredAs(DType::kUInt8, numbers[i]), kNibble);
  };
  for (int64_t i = 0; i < t.Out().elements(); ++i) {
    t.Out()[i] = packed == 1 ? numbers[i] : nibble(2 * i) + kNibble * nibble(2 * i + 1);
  }
}

void GatherBackward(const Call& call, Tensors& t) {
  const Tensor& index = t.In("index");
  ForEachIndex(index.shape(), [&](const IntList& from) {
    IntList to = from;
    if (!to.empty()) to[WrapDim(call.Int("dim"), index.dims())] = index.at(from);
    t.Out().at(to) += t.In("grad").at(from);
  });
}

void RepeatBackward(const Call& call, Tensors& t) {
  const Tensor& grad = t.In("grad");
  const int dim = WrapDim(call.IntOr("dim", 0), grad.dims());
  Tensor sums = grad.dims() == 1 ? t.Out().View({t.Out().elements()}) : t.Out();
  ForEachIndex(grad.shape(), [&](const IntList& from) {
    IntList to = from;
    to[dim] /= call.Int("repeats");
    sums.at(to) += grad.at(from);
  });
}

}  // namespace
}  // namespace npu

void AddNpuTrainingKernels(Kernels& kernels) {
  kernels.Add("npu.npu_cross_entropy_loss", npu::CrossEntropy);
  kernels.Add("npu.npu_cross_entropy_loss_backward", npu::CrossEntropyBackward);
  kernels.Add("npu.kl_div_backward", npu::KlDivBackward);
  kernels.Add("npu.npu_apply_adam_w.out", npu::AdamW);
  kernels.Add("npu.npu_dtype_cast", npu::Cast);
  kernels.Add("npu.npu_gather_backward", npu::GatherBackward);
  kernels.Add("npu.repeat_interleave_backward_int", npu::RepeatBackward);
}

}  // namespace shardwise
