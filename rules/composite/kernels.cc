#include "rules/composite/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "engine/op/adapter.h"
#include "rules/composite/convolutions.h"
#include "rules/movement/dims.h"
#include "rules/reduction/lane_kernels.h"
#include "rules/reduction/loss.h"

namespace shardwise {
namespace reduction {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The first result of `target`, whose inputs are the first of `t` under its own shapes.
Tensor RunAs(const Kernels& kernels, const Call& target, Tensors& t) {
  SlotData inputs(t.inputs().begin(), t.inputs().begin() + target.inputs().size());
  inputs[0] = inputs[0]->View(target.inputs()[0]->shape);
  const absl::StatusOr<SlotData> results = RunKernel(kernels, target, inputs);
  if (!results.ok()) Refuse(std::string(results.status().message()));
  return *results->front();
}

void Convolution(const Kernels& targets, const Call& call, Tensors& t) {
  const Tensor enclosing = RunAs(targets, *EnclosingConvolution(call), t);
  Tensor& out = t.Out();
  ForEachIndex(out.shape(), [&](const IntList& index) {
    IntList place = index;
    for (int dim = -out.dims(); dim < 0; ++dim)
      place.end()[dim] += enclosing.size(dim) - out.size(dim);
    place.insert(place.begin(), enclosing.dims() - out.dims(), 0);
    out.at(index) = enclosing.at(place);
  });
}

void RepeatEach(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const bool has_dim = call.Has("dim") && self.dims() > 0;
  const Tensor source = has_dim ? self : self.View({self.elements()});
  ForEachIndex(t.Out().shape(), [&](const IntList& index) {
    IntList place = index;
    place[has_dim ? DimOfSelf(call) : 0] /= call.Int("repeats");
    t.Out().at(index) = source.at(place);
  });
}

// ---- Padding.

// The index in a tensor of `shape` that is copied to `index` of the padded one.
IntList BeforePadding(IntList index, const Shape& shape, const IntList& pad,
                      std::string_view mode) {
  for (int i = 0; i < pad.size(); i += 2) {
    const int64_t last = shape.end()[-1 - i / 2] - 1;
    int64_t& place = index.end()[-1 - i / 2] -= pad[i];
    if (mode == "replicate") {
      place = std::clamp<int64_t>(place, 0, last);
    } else if (mode == "reflect") {
      place = last - std::abs(last - std::abs(place));
    } else {
      // It wraps around what cropping leaves.
      const int64_t first = std::max<int64_t>(-pad[i], 0);
      const int64_t kept = last + 1 - first + std::min<int64_t>(pad[i + 1], 0);
      place = first + ((place - first) % kept + kept) % kept;
    }
  }
  return index;
}

void Pad(const Kernels& targets, const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  if (call.String("mode") == "constant") {
    t.Out() = RunAs(targets, call.op().origin().adapter->Map(call)->call, t);
    return;
  }
  ForEachIndex(t.Out().shape(), [&](const IntList& i) {
    t.Out().at(i) = self.at(BeforePadding(i, self.shape(), call.Ints("pad"), call.String("mode")));
  });
}

KernelFn PadBackward(std::string_view mode) {
  return [mode](const Call& call, Tensors& t) {
    const Tensor& grad = t.In("grad_output");
    ForEachIndex(grad.shape(), [&](const IntList& i) {
      t.Out().at(BeforePadding(i, t.Out().shape(), call.Ints("padding"), mode)) += grad.at(i);
    });
  };
}

// ---- Softmax and what is built on it.

Lane LogSoftmax(Lane lane) {
  if (lane.empty()) return lane;
  const double peak = std::ranges::max(lane);
  for (double& x : lane) x -= peak;
  const double total = LogSumExp(lane);
  for (double& x : lane) x -= total;
  return lane;
}

template <bool kTakesLog>
void Softmax(const Call& call, Tensors& t) {
  std::vector<Lane> lanes = LanesOf(t.In("self"), LaneDims(call));
  for (Lane& lane : lanes) {
    lane = LogSoftmax(lane);
    for (double& x : lane) x = kTakesLog ? x : std::exp(x);
  }
  StoreLanes(lanes, LaneDims(call), t.Out());
}

void CrossEntropy(const Call& call, Tensors& t) {
  const DimSet classes = 1U << ClassDim(call);
  const Tensor& target = t.In("target");
  const bool has_probabilities = target.shape() == t.In("self").shape();
  const std::vector<Lane> samples = LanesOf(t.In("self"), classes);
  const std::vector<Lane> targets = LanesOf(target, has_probabilities ? classes : 0);
  const double smoothing = call.Float("label_smoothing");
  const auto weight = [&](int64_t c) { return call.Has("weight") ? t.In("weight")[c] : 1; };
  double divisor = 0;
  for (int64_t i = 0; i < samples.size(); ++i) {
    const double label = targets[i][0];
    if (!has_probabilities && label == call.Float("ignore_index")) continue;
    const Lane logs = LogSoftmax(samples[i]);
    const auto count = static_cast<double>(logs.size());
    if (!has_probabilities && (label < 0 || label >= count)) Refuse("a target is no class");
    double& loss = t.Out()[call.Int("reduction") == kNoReduction ? i : 0];
    for (int64_t c = 0; c < logs.size(); ++c) {
      const double wanted = has_probabilities ? targets[i][c] : static_cast<double>(c == label);
      const double share = (1 - smoothing) * wanted + smoothing / count;
      if (has_probabilities || share != 0) loss -= share * weight(c) * logs[c];
    }
    divisor += has_probabilities ? 1 : weight(static_cast<int64_t>(label));
  }
  if (TakesMean(call)) t.Out()[0] /= divisor;
}

// The element of the key or the value for `index`, which has the head of a query.
double OfKeyHead(const Call& call, const Tensor& tensor, IntList index) {
  if (call.Bool("enable_gqa")) index.end()[-3] /= call.Tensor("query").size(-3) / tensor.size(-3);
  return tensor.Broadcast(index);
}

IntList Ending(IntList index, int64_t position, int64_t feature) {
  index.end()[-2] = position;
  index.back() = feature;
  return index;
}

// Of the query at `index`, whose last entry is not read, with each key.
Lane Scores(const Call& call, Tensors& t, const IntList& index) {
  const Tensor& key = t.In("key");
  const int64_t position = index.end()[-2];
  const double scale = call.FloatOr("scale", 1 / std::sqrt(key.size(-1)));
  Lane scores(key.size(-2));
  for (int64_t k = 0; k < scores.size(); ++k) {
    for (int64_t f = 0; f < key.size(-1); ++f) {
      scores[k] += scale * t.In("query").Broadcast(Ending(index, position, f)) *
                   OfKeyHead(call, key, Ending(index, k, f));
    }
    if (call.Bool("is_causal") && k > position) scores[k] = -kInfinity;
    if (!call.Has("attn_mask")) continue;
    const double mask = t.In("attn_mask").Broadcast(Ending(index, position, k));
    scores[k] += t.In("attn_mask").dtype() == DType::kBool ? std::log(mask) : mask;
  }
  return scores;
}

// What dropout multiplies a weight by. It goes by the weight's place among those of the whole call.
double DropoutFactor(const Call& call, const Tensors& t, const IntList& index) {
  const double p = call.Float("dropout_p");
  if (p == 0) return 1;
  IntList key = {static_cast<int64_t>(t.seed())};
  for (int dim = 0; dim < index.size(); ++dim) {
    key.push_back(index[dim] + (t.draws() != nullptr ? t.draws()->offsets[dim] : 0));
  }
  std::array<uint32_t, 1> drawn = {};
  std::seed_seq(key.begin(), key.end()).generate(drawn.begin(), drawn.end());
  return std::ldexp(drawn[0], -32) < p ? 0 : 1 / (1 - p);
}

void Attention(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  if (out.elements() == 0 &&
      Ending(t.In("query").shape(), out.size(-2), out.size(-1)) != out.shape()) {
    Refuse("ATen gives an empty call the query's shape, without broadcasting");
  }
  ForEachIndex(Ending(out.shape(), out.size(-2), 1), [&](const IntList& index) {
    const Lane scores = Scores(call, t, index);
    // A query that may see no key gives zeros.
    if (std::ranges::count(scores, -kInfinity) == scores.size()) return;
    const Lane logs = LogSoftmax(scores);
    for (int64_t k = 0; k < logs.size(); ++k) {
      const double weight =
          std::exp(logs[k]) * DropoutFactor(call, t, Ending(index, index.end()[-2], k));
      for (int64_t f = 0; f < out.size(-1); ++f) {
        out.at(Ending(index, index.end()[-2], f)) +=
            weight * OfKeyHead(call, t.In("value"), Ending(index, k, f));
      }
    }
  });
}

void CudnnBatchNorm(const Call& call, Tensors& t) {
  const DimSet across = DimRange(0, t.Out().dims()) & ~0b10U;
  const bool is_training = call.Bool("training");
  std::vector<Lane> channels = LanesOf(t.In("input"), across);
  for (int64_t c = 0; c < channels.size(); ++c) {
    Lane& lane = channels[c];
    const double mean = is_training ? Mean(lane) : t.In("running_mean")[c];
    const double variance = is_training ? Variance(lane) : t.In("running_var")[c];
    const double rstd = 1 / std::sqrt(variance + call.Float("epsilon"));
    if (is_training) {
      t.Out(1)[c] = mean;
      t.Out(2)[c] = rstd;
    }
    if (!call.writes().empty()) {
      const double factor = call.Float("exponential_average_factor");
      const auto move = [&](double& running, double to) {
        running = (1 - factor) * running + factor * to;
      };
      move(t.Mutable("running_mean")[c], mean);
      move(t.Mutable("running_var")[c], Variance(lane, /*correction=*/1));
    }
    const double bias = call.Has("bias") ? t.In("bias")[c] : 0;
    for (double& x : lane) x = (x - mean) * rstd * t.In("weight")[c] + bias;
  }
  StoreLanes(channels, across, t.Out());
}

void AddKernels(Kernels& kernels) {
  const auto targets = std::make_shared<const Kernels>(kernels);
  kernels.Add({"conv1d", "conv2d", "conv3d", "conv1d.padding", "conv2d.padding", "conv3d.padding",
               "conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input"},
              [targets](const Call& call, Tensors& t) { Convolution(*targets, call, t); });
  kernels.Add("pad", [targets](const Call& call, Tensors& t) { Pad(*targets, call, t); });
  for (int dims = 1; dims <= 3; ++dims) {
    kernels.Add(absl::StrCat("reflection_pad", dims, "d_backward"), PadBackward("reflect"));
    kernels.Add(absl::StrCat("replication_pad", dims, "d_backward"), PadBackward("replicate"));
  }
  kernels.Add("repeat_interleave.self_int", RepeatEach);
  kernels.Add("softmax.int", Softmax</*kTakesLog=*/false>);
  kernels.Add("log_softmax.int", Softmax</*kTakesLog=*/true>);
  kernels.Add("cross_entropy_loss", CrossEntropy);
  kernels.Add("scaled_dot_product_attention", Attention);
  kernels.Add("cudnn_batch_norm", CudnnBatchNorm);
}

}  // namespace
}  // namespace reduction

void AddCompositeKernels(Kernels& kernels) { reduction::AddKernels(kernels); }

}  // namespace shardwise
