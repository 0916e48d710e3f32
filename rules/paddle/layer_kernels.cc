#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/paddle/table.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise::paddle {
namespace {

using reduction::Lane;
using reduction::LanesOf;
using reduction::Sigmoid;
using reduction::StoreLanes;

// ---- Norms.

enum class Norm : uint8_t { kLayer, kBatch, kGroup, kInstance };

// An element of "x": its position, and that of its scale and its bias.
struct Member {
  int64_t position = 0;
  int64_t parameter = 0;
};

using Group = std::vector<Member>;

// The elements that are normalised together, in the order of their `count` statistics.
std::vector<Group> GroupsOf(const Call& call, Norm norm, int64_t count) {
  const TensorSpec& x = call.Tensor("x");
  const int channel_dim = call.Has("data_format") ? OrRefuse(ChannelDim(call, x)) : 1;
  std::vector<Group> groups(count);
  int64_t position = 0;
  ForEachIndex(x.shape, [&](const IntList& index) {
    if (norm == Norm::kLayer) {
      const int64_t length = x.elements() / count;
      groups[position / length].push_back({position, position % length});
    } else {
      const int64_t channel = index[channel_dim];
      const int64_t channels = x.shape[channel_dim];
      const int64_t per_sample = call.IntOr("groups", channels);
      const int64_t sample = norm == Norm::kBatch ? 0 : index[0];
      groups[sample * per_sample + channel / (channels / per_sample)].push_back(
          {position, channel});
    }
    ++position;
  });
  return groups;
}

double Parameter(const Call& call, Tensors& t, const char* name, Member member, double otherwise) {
  return call.Has(name) ? t.In(name)[member.parameter] : otherwise;
}

double InverseDeviation(const Call& call, double variance) {
  return 1 / std::sqrt(variance + call.Float("epsilon"));
}

// Despite its name, "saved_variance" holds the inverse deviation.
bool SavesInverse(Norm norm) { return norm == Norm::kBatch || norm == Norm::kInstance; }

void Normalise(const Call& call, Tensors& t, Norm norm) {
  const Tensor& x = t.In("x");
  const int saved = norm == Norm::kBatch ? 3 : 1;
  const std::vector<Group> groups = GroupsOf(call, norm, t.Out(saved).elements());
  for (int64_t i = 0; i < groups.size(); ++i) {
    Lane lane;
    for (const Member member : groups[i]) lane.push_back(x[member.position]);
    const bool is_running = norm == Norm::kBatch && UsesRunningStatistics(call);
    const double mean = is_running ? t.In("mean")[i] : reduction::Mean(lane);
    const double variance = is_running ? t.In("variance")[i] : reduction::Variance(lane);
    if (norm == Norm::kBatch) {
      const double kept = call.Float("momentum");
      t.Out(1)[i] = (1 - kept) * mean + kept * t.In("mean")[i];
      t.Out(2)[i] = (1 - kept) * variance + kept * t.In("variance")[i];
    }
    const double inverse = InverseDeviation(call, variance);
    t.Out(saved)[i] = mean;
    t.Out(saved + 1)[i] = SavesInverse(norm) ? inverse : variance;
    for (const Member member : groups[i]) {
      t.Out()[member.position] =
          (x[member.position] - mean) * inverse * Parameter(call, t, "scale", member, 1) +
          Parameter(call, t, "bias", member, 0);
    }
  }
}

void NormGradient(const Call& call, Tensors& t, Norm norm) {
  const bool is_running = norm == Norm::kBatch && UsesRunningStatistics(call);
  const bool has_inverse = SavesInverse(norm) && !is_running;
  const Tensor& means = t.In(is_running ? "mean_out" : has_inverse ? "saved_mean" : "mean");
  const Tensor& spreads = t.In(is_running    ? "variance_out"
                               : has_inverse ? "saved_variance"
                                             : "variance");
  const Tensor& g = t.In(call.Has("y_grad") ? "y_grad" : "out_grad");
  const std::vector<Group> groups = GroupsOf(call, norm, means.elements());
  for (int64_t i = 0; i < groups.size(); ++i) {
    const double inverse = has_inverse ? spreads[i] : InverseDeviation(call, spreads[i]);
    const auto normalised = [&](Member m) { return (t.In("x")[m.position] - means[i]) * inverse; };
    const auto scaled = [&](Member m) { return g[m.position] * Parameter(call, t, "scale", m, 1); };
    // What reaches each element through the group's own mean and variance.
    double through_mean = 0;
    double through_variance = 0;
    const double share = is_running ? 0 : 1 / static_cast<double>(groups[i].size());
    for (const Member m : groups[i]) {
      through_mean += share * scaled(m);
      through_variance += share * scaled(m) * normalised(m);
      if (call.Has("scale")) t.Out(1)[m.parameter] += g[m.position] * normalised(m);
      if (call.Has("bias")) t.Out(2)[m.parameter] += g[m.position];
    }
    for (const Member m : groups[i]) {
      t.Out(0)[m.position] =
          inverse * (scaled(m) - through_mean - normalised(m) * through_variance);
    }
  }
}

// ---- Cross entropy.

DimSet Classes(const Call& call, const Tensor& scores) {
  return 1U << WrapDim(call.IntOr("axis", -1), scores.dims());
}

// Each class's share of a sample's label. An ignored sample has none.
std::optional<Lane> Wanted(const Call& call, const Lane& label, size_t classes) {
  if (Flag(call, "soft_label")) return label;
  if (label[0] == call.Float("ignore_index")) return std::nullopt;
  // Of classes that are split over ranks, these are only one piece.
  const double own = label[0] - call.FloatOr("rank", 0) * static_cast<double>(classes);
  Lane shares(classes);
  if (own >= 0 && own < static_cast<double>(classes)) {
    shares[static_cast<size_t>(own)] = 1;
  } else if (!call.Has("rank")) {
    Refuse(absl::StrCat("label ", label[0], " is no class"));
  }
  return shares;
}

void CrossEntropy(const Call& call, Tensors& t) {
  const DimSet classes = Classes(call, t.In("input"));
  std::vector<Lane> samples = LanesOf(t.In("input"), classes);
  const std::vector<Lane> labels = LanesOf(t.In("label"), classes);
  const bool has_logits = call.Bool("use_softmax");
  for (int64_t i = 0; i < samples.size(); ++i) {
    const std::optional<Lane> wanted = Wanted(call, labels[i], samples[i].size());
    const double total = reduction::LogSumExp(samples[i]);
    for (size_t c = 0; c < samples[i].size(); ++c) {
      double& score = samples[i][c];
      const double log = has_logits ? score - total : std::log(score);
      if (wanted && (*wanted)[c] != 0) t.Out(1)[i] -= (*wanted)[c] * log;
      if (has_logits) score = std::exp(log);
    }
  }
  StoreLanes(samples, classes, t.Out(0));
}

// It takes soft labels to add up to 1.
void CrossEntropyGradient(const Call& call, Tensors& t) {
  const DimSet classes = Classes(call, t.In("softmax"));
  std::vector<Lane> samples = LanesOf(t.In("softmax"), classes);
  const std::vector<Lane> labels = LanesOf(t.In("label"), classes);
  const bool had_logits = !call.Has("use_softmax") || call.Bool("use_softmax");
  for (int64_t i = 0; i < samples.size(); ++i) {
    const std::optional<Lane> wanted = Wanted(call, labels[i], samples[i].size());
    for (size_t c = 0; c < samples[i].size(); ++c) {
      double& chance = samples[i][c];
      const double share = wanted ? (*wanted)[c] : 0;
      const double slope = had_logits ? chance - share : share == 0 ? 0 : -share / chance;
      chance = wanted ? t.In("loss_grad")[i] * slope : 0;
    }
  }
  StoreLanes(samples, classes, t.Out());
}

void LabelSmooth(const Call& call, Tensors& t) {
  const Tensor& label = t.In("label");
  const double epsilon = call.Float("epsilon");
  for (int64_t i = 0; i < label.elements(); ++i) {
    const double prior = call.Has("prior_dist") ? t.In("prior_dist")[i % label.size(-1)]
                                                : 1 / static_cast<double>(label.size(-1));
    t.Out()[i] = (1 - epsilon) * label[i] + epsilon * prior;
  }
}

// ---- swiglu, forward or backward.

void Swiglu(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  const bool has_y = call.Has("y");
  const int64_t half = x.size(-1) / 2;
  for (int64_t i = 0; i < x.elements() / (has_y ? 1 : 2); ++i) {
    const int64_t of_gate = has_y ? i : i + i / half * half;
    const int64_t of_value = has_y ? i : of_gate + half;
    const double gate = x[of_gate];
    const double value = (has_y ? t.In("y") : x)[of_value];
    if (!call.Has("out_grad")) {
      t.Out()[i] = gate * Sigmoid(gate) * value;
      continue;
    }
    const double g = t.In("out_grad")[i] * Sigmoid(gate);
    t.Out(0)[of_gate] = g * value * (1 + gate * Sigmoid(-gate));
    t.Out(has_y ? 1 : 0)[of_value] = g * gate;
  }
}

// ---- roi_align, forward or backward. A bin is the mean of a grid of interpolated points.

using Taps = std::vector<std::pair<int64_t, double>>;  // Places along one dim, with their weights.

// For bin number `bin` of `bins`, between a box's two edges on a dim of `size`.
Taps TapsOfBin(const Call& call, double low, double high, int64_t bin, int64_t bins, int64_t size) {
  const bool is_aligned = call.Bool("aligned");
  const double start = low * call.Float("spatial_scale") - (is_aligned ? 0.5 : 0);
  const double span = (high - low) * call.Float("spatial_scale");
  const double width = (is_aligned ? span : std::max(span, 1.0)) / static_cast<double>(bins);
  const double points =
      call.Int("sampling_ratio") > 0 ? call.Float("sampling_ratio") : std::ceil(width);
  if (!(points < 1000)) Refuse("a bin has too many points to simulate");
  Taps taps;
  for (int point = 0; point < points; ++point) {
    const double at = start + width * (static_cast<double>(bin) + (point + 0.5) / points);
    if (!(at >= -1 && at <= static_cast<double>(size))) continue;
    const double within = std::clamp<double>(at, 0, static_cast<double>(size - 1));
    const auto before = static_cast<int64_t>(within);
    const double past = within - static_cast<double>(before);
    taps.emplace_back(before, (1 - past) / points);
    taps.emplace_back(std::min(before + 1, size - 1), past / points);
  }
  return taps;
}

int64_t ImageOfBox(const Call& call, Tensors& t, int64_t box) {
  if (!call.Has("boxes_num")) return 0;
  int64_t image = 0;
  for (auto left = static_cast<double>(box); (left -= t.In("boxes_num")[image]) >= 0;) ++image;
  return image;
}

void RoiAlign(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  const bool is_backward = call.Has("out_grad");
  const Shape pooled = (is_backward ? t.In("out_grad") : t.Out()).shape();
  ForEachIndex(pooled, [&](const IntList& i) {
    // A box is left, top, right and bottom.
    const auto taps = [&](int dim, int edge) {
      return TapsOfBin(call, t.In("boxes").at({i[0], edge}), t.In("boxes").at({i[0], edge + 2}),
                       i[dim], pooled[dim], x.size(dim));
    };
    const int64_t image = ImageOfBox(call, t, i[0]);
    const Taps columns = taps(3, 0);
    for (const auto& [row, of_row] : taps(2, 1)) {
      for (const auto& [column, of_column] : columns) {
        const IntList place = {image, i[1], row, column};
        t.Out().at(is_backward ? place : i) +=
            of_row * of_column * (is_backward ? t.In("out_grad").at(i) : x.at(place));
      }
    }
  });
}

}  // namespace

void AddLayerKernels(Kernels& kernels) {
  for (const auto& [name, norm] : {std::pair{"layer", Norm::kLayer},
                                   {"batch", Norm::kBatch},
                                   {"group", Norm::kGroup},
                                   {"instance", Norm::kInstance}}) {
    kernels.Add(absl::StrCat("paddle.", name, "_norm"),
                [norm](const Call& call, Tensors& t) { Normalise(call, t, norm); });
    kernels.Add(absl::StrCat("paddle.", name, "_norm_grad"),
                [norm](const Call& call, Tensors& t) { NormGradient(call, t, norm); });
  }
  kernels.Add("paddle.cross_entropy_with_softmax", CrossEntropy);
  kernels.Add(
      {"paddle.cross_entropy_with_softmax_grad", "paddle.c_softmax_with_cross_entropy_grad"},
      CrossEntropyGradient);
  kernels.Add("paddle.label_smooth", LabelSmooth);
  kernels.Add({"paddle.swiglu", "paddle.swiglu_grad"}, Swiglu);
  kernels.Add({"paddle.roi_align", "paddle.roi_align_grad"}, RoiAlign);
}

}  // namespace shardwise::paddle
