// The kernels of normalization.cc and batch_norm.cc. The norms differ only in how they view the
// input: which dims a statistic spans, and which a parameter does.
#include <cmath>
#include <limits>

#include "rules/reduction/kernels.h"
#include "rules/reduction/lane_kernels.h"
#include "rules/reduction/normalization.h"

namespace shardwise {
namespace reduction {
namespace {

struct View {
  Shape shape;
  DimSet statistic_spans = 0;
  DimSet parameter_spans = 0;

  // For an index into `shape`, the position of its statistic and that of its parameter.
  int64_t Statistic(const IntList& index) const { return Position(index, statistic_spans); }
  int64_t Parameter(const IntList& index) const { return Position(index, parameter_spans); }

  int64_t Position(const IntList& index, DimSet spanned) const {
    int64_t position = 0;
    for (int dim = 0; dim < shape.size(); ++dim) {
      if (!Contains(spanned, dim)) position = position * shape[dim] + index[dim];
    }
    return position;
  }
};

// [samples, features].
View LayerView(const Call& call) {
  const Shape& shape = call.Tensor("input").shape;
  const DimSet leading = DimRange(0, shape.size() - call.Ints("normalized_shape").size());
  return {{LaneLength(shape, leading), LaneLength(shape, ~leading)}, 0b10, 0b01};
}

// [samples, groups, channels of a group, positions].
View GroupView(const Call& call) {
  const int64_t groups = call.Int("group");
  return {{call.Int("N"), groups, call.Int("C") / groups, call.Int("HxW")}, 0b1100, 0b1001};
}

// [samples, channels, positions].
View BatchView(const Call& call) {
  const Shape& shape = call.Tensor("input").shape;
  return {{shape[0], shape[1], LaneLength(shape, ~0b11U)}, 0b101, 0b101};
}

struct Statistics {
  Lane mean;
  Lane rstd;
};

std::vector<Lane> InputLanes(Tensors& t, const View& view) {
  return LanesOf(t.In("input").View(view.shape), view.statistic_spans);
}

Lane ValuesOf(const Tensor& tensor) { return {tensor.values().begin(), tensor.values().end()}; }

void Store(const Lane& values, Tensor& tensor) {
  for (int64_t i = 0; i < tensor.elements(); ++i) tensor[i] = values[i];
}

double ElementOr(const Call& call, Tensors& t, const char* name, int64_t i, double otherwise) {
  return call.Has(name) ? t.In(name)[i] : otherwise;
}

Statistics Measured(const Call& call, Tensors& t, const View& view) {
  Statistics statistics;
  for (const Lane& lane : InputLanes(t, view)) {
    statistics.mean.push_back(lane.empty() ? 0 : Mean(lane));
    statistics.rstd.push_back(1 / std::sqrt(Variance(lane) + call.Float("eps")));
  }
  return statistics;
}

Statistics Running(const Call& call, Tensors& t) {
  Statistics statistics = {ValuesOf(t.In("running_mean")), ValuesOf(t.In("running_var"))};
  for (double& x : statistics.rstd) x = 1 / std::sqrt(x + call.Float("eps"));
  return statistics;
}

// Writes the first result, and the statistics into the results that follow it.
void Normalize(const Call& call, Tensors& t, const View& view, const Statistics& statistics) {
  int64_t position = 0;
  ForEachIndex(view.shape, [&](const IntList& index) {
    const int64_t s = view.Statistic(index);
    const int64_t p = view.Parameter(index);
    const double normalized = (t.In("input")[position] - statistics.mean[s]) * statistics.rstd[s];
    t.Out()[position++] =
        normalized * ElementOr(call, t, "weight", p, 1) + ElementOr(call, t, "bias", p, 0);
  });
  const int results = static_cast<int>(call.outputs().size());
  if (results > 2) Store(statistics.mean, t.Out(1));
  if (results > 1) Store(statistics.rstd, t.Out(results > 2 ? 2 : 1));
}

// Which of the statistics were measured on the input, so that the gradient flows through them.
struct Through {
  bool mean = true;
  bool rstd = true;
};

void Differentiate(const Call& call, Tensors& t, const View& view, const Statistics& statistics,
                   Through through) {
  const auto for_each = [&](const auto& visit) {
    int64_t position = 0;
    ForEachIndex(view.shape, [&](const IntList& index) {
      const int64_t s = view.Statistic(index);
      const double normalized = (t.In("input")[position] - statistics.mean[s]) * statistics.rstd[s];
      visit(position, s, view.Parameter(index), normalized, t.In("grad_out")[position]);
      ++position;
    });
  };
  const auto wanted = [&](int i) { return i < call.outputs().size() && call.outputs()[i]; };
  const double length = LaneLength(view.shape, view.statistic_spans);
  Lane shift(statistics.rstd.size());
  Lane stretch(statistics.rstd.size());
  for_each([&](int64_t /*position*/, int64_t s, int64_t p, double normalized, double grad) {
    const double share = grad * ElementOr(call, t, "weight", p, 1) / length;
    if (through.mean) shift[s] += share;
    if (through.rstd) stretch[s] += share * normalized;
    if (wanted(1)) t.Out(1)[p] += grad * normalized;
    if (wanted(2)) t.Out(2)[p] += grad;
  });
  if (!wanted(0)) return;
  for_each([&](int64_t position, int64_t s, int64_t p, double normalized, double grad) {
    const double scaled = grad * ElementOr(call, t, "weight", p, 1);
    t.Out()[position] = (scaled - shift[s] - normalized * stretch[s]) * statistics.rstd[s];
  });
}

template <View (*ViewOf)(const Call&)>
void Forward(const Call& call, Tensors& t) {
  const View view = ViewOf(call);
  Normalize(call, t, view, Measured(call, t, view));
}

template <View (*ViewOf)(const Call&)>
void Backward(const Call& call, Tensors& t) {
  Differentiate(call, t, ViewOf(call), {ValuesOf(t.In("mean")), ValuesOf(t.In("rstd"))}, {});
}

void RmsNorm(const Call& call, Tensors& t) {
  const bool is_double = call.Tensor("input").dtype == DType::kFloat64;
  const double eps = call.FloatOr("eps", is_double ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon());
  const View view = LayerView(call);
  Statistics statistics;
  for (Lane& lane : InputLanes(t, view)) {
    for (double& x : lane) x *= x;
    statistics.mean.push_back(0);
    statistics.rstd.push_back(1 / std::sqrt(Mean(lane) + eps));
  }
  Normalize(call, t, view, statistics);
}

void RmsNormBackward(const Call& call, Tensors& t) {
  const Lane rstd = ValuesOf(t.In("rstd"));
  Differentiate(call, t, LayerView(call), {Lane(rstd.size()), rstd}, {.mean = false});
}

// Moves the running statistics towards those of the batch.
void UpdateRunning(const Call& call, const std::vector<Lane>& channels, Tensor& mean,
                   Tensor& variance) {
  const double momentum = call.Float("momentum");
  for (int64_t c = 0; c < channels.size(); ++c) {
    mean[c] = (1 - momentum) * mean[c] + momentum * Mean(channels[c]);
    variance[c] = (1 - momentum) * variance[c] + momentum * Variance(channels[c], /*correction=*/1);
  }
}

void BatchNorm(const Call& call, Tensors& t) {
  const View view = BatchView(call);
  Normalize(call, t, view, IsTraining(call) ? Measured(call, t, view) : Running(call, t));
  if (!IsTraining(call) || call.writes().empty()) return;
  UpdateRunning(call, InputLanes(t, view), t.Mutable("running_mean"), t.Mutable("running_var"));
}

void FunctionalBatchNorm(const Call& call, Tensors& t) {
  BatchNorm(call, t);
  const int last = static_cast<int>(call.outputs().size()) - 1;
  Tensor& mean = t.Out(last - 1) = t.In("running_mean").Clone();
  Tensor& variance = t.Out(last) = t.In("running_var").Clone();
  if (IsTraining(call)) UpdateRunning(call, InputLanes(t, BatchView(call)), mean, variance);
}

void BatchNormBackward(const Call& call, Tensors& t) {
  const bool training = IsTraining(call);
  const Statistics statistics =
      training ? Statistics{ValuesOf(t.In("save_mean")), ValuesOf(t.In("save_invstd"))}
               : Running(call, t);
  Differentiate(call, t, BatchView(call), statistics, {.mean = training, .rstd = training});
}

void AddNorms(Kernels& kernels) {
  kernels.Add("native_layer_norm", Forward<LayerView>);
  kernels.Add("native_layer_norm_backward", Backward<LayerView>);
  kernels.Add("native_group_norm", Forward<GroupView>);
  kernels.Add("native_group_norm_backward", Backward<GroupView>);
  kernels.Add({"rms_norm", "_fused_rms_norm"}, RmsNorm);
  kernels.Add("_fused_rms_norm_backward", RmsNormBackward);
  kernels.Add(
      {"native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit.no_stats",
       "_native_batch_norm_legit_no_training", "_batch_norm_with_update", "_batch_norm_no_update"},
      BatchNorm);
  kernels.Add({"_native_batch_norm_legit_functional", "_batch_norm_with_update_functional"},
              FunctionalBatchNorm);
  kernels.Add("native_batch_norm_backward", BatchNormBackward);
}

}  // namespace
}  // namespace reduction

void AddNormalizationKernels(Kernels& kernels) { reduction::AddNorms(kernels); }

}  // namespace shardwise
