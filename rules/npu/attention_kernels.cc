// Kernels of torch_npu's fused attention.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "rules/npu/attention.h"
#include "rules/npu/kernels.h"

namespace shardwise {
namespace npu {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// An entry of the batch, or one of the sequences that TND packs.
struct Sequence {
  int64_t number = 0;
  int64_t batch = 0;
  Interval queries;
  Interval keys;
};

// One query of one head. `row` counts from the start of its sequence.
struct Query {
  const Sequence& sequence;
  int64_t head = 0;
  int64_t row = 0;
};

// What the softmax of one query divides by: `sum` times e to the `max`.
struct Normaliser {
  double max = 0;
  double sum = 1;

  double Probability(double score) const { return std::exp(score - max) / sum; }
};

// Between the ends that a list or a tensor has. An end that falls leaves its sequence empty.
std::vector<Interval> Stretches(const Call& call, Tensors& t, std::string_view name, int64_t size) {
  IntList ends;
  if (const auto* listed = call.Get(name).If<IntList>()) {
    ends = *listed;
  } else if (call.Has(name)) {
    ends.assign(t.In(name).values().begin(), t.In(name).values().end());
  }
  if (ends.empty()) return {{0, size}};
  std::vector<Interval> stretches;
  for (const int64_t end : ends) {
    if (end > size) Refuse(absl::StrCat("'", name, "' holds ", end, ", past the ", size, " rows"));
    const int64_t start = stretches.empty() ? 0 : stretches.back().end();
    stretches.push_back({start, std::max<int64_t>(end - start, 0)});
  }
  return stretches;
}

class Scores {
 public:
  Scores(const Call& call, Tensors& t, double seed)
      : call_(call), t_(t), a_(*AttentionOf(call)), seed_(seed) {
    if (keep_prob_ < 1 && call.Has("dropout_mask")) Refuse("it cannot read a 'dropout_mask'");
    for (int64_t b = 0; !a_.is_packed() && b < a_.batch; ++b) {
      sequences_.push_back({b, b, {0, a_.queries}, {0, a_.keys}});
    }
    if (!a_.is_packed()) return;
    const std::vector<Interval> keys = Stretches(call, t, "actual_seq_kvlen", a_.keys);
    for (const Interval queries : Stretches(call, t, "actual_seq_qlen", a_.queries)) {
      const auto number = static_cast<int64_t>(sequences_.size());
      sequences_.push_back({number, 0, queries, keys[number]});
    }
  }

  double scale() const { return scale_; }

  void ForEachQuery(absl::FunctionRef<void(const Query&)> visit) const {
    for (const Sequence& sequence : sequences_) {
      ForEachIndex({a_.heads, sequence.queries.size},
                   [&](const IntList& i) { visit({sequence, i[0], i[1]}); });
    }
  }

  // The features that a query has in a tensor of its kind, and those of one of its keys.
  template <typename Dense>
  auto OfQuery(Dense& tensor, const Query& q) const {
    return Features(tensor, q.sequence.batch, q.head, a_.heads, q.sequence.queries.start + q.row);
  }
  template <typename Dense>
  auto OfKey(Dense& tensor, const Query& q, int64_t key) const {
    return Features(tensor, q.sequence.batch, q.head / (a_.heads / a_.key_heads), a_.key_heads,
                    q.sequence.keys.start + key);
  }

  // The first of a query's copies of a statistic.
  int64_t StatisticAt(const Query& q) const {
    const int64_t position = q.sequence.queries.start + q.row;
    return kStatisticCopies *
           (a_.is_packed() ? position * a_.heads + q.head
                           : (q.sequence.batch * a_.heads + q.head) * a_.queries + position);
  }

  std::vector<double> Of(const Query& q) const {
    std::vector<double> scores(q.sequence.keys.size, kHidden);
    for (int64_t k = 0; k < scores.size(); ++k) {
      const IntList at = {q.sequence.batch, q.head, q.row, k};
      if (!FitsPattern(q, k) || (mask_ && a_.reads_mask() && mask_->Broadcast(at) != 0)) continue;
      scores[k] = scale_ * (Dot(OfQuery(query_, q), OfKey(key_, q, k)) +
                            (pse_ != nullptr ? pse_->Broadcast(at) : 0));
    }
    return scores;
  }

  // A sink is taken to be one more score, which has no value.
  double SinkOf(const Query& q) const {
    return call_.Has("sink") ? t_.In("sink")[q.head] : kHidden;
  }

  // A query that sees nothing gives zeros.
  Normaliser Normalise(const Query& q, std::vector<double> scores) const {
    scores.push_back(SinkOf(q));
    Normaliser n = {.max = std::ranges::max(scores), .sum = 0};
    if (n.max == kHidden) return {};
    for (const double score : scores) n.sum += std::exp(score - n.max);
    return n;
  }

  // What dropout multiplies a probability by. The draws stand in for the device's, and like them go
  // by the place among the scores that the kernel is given.
  double Kept(const Query& q, int64_t key) const {
    const double place = static_cast<double>(StatisticAt(q)) * a_.keys + key;
    const double turns = (place * place + seed_) * std::numbers::phi;
    return turns - std::floor(turns) < keep_prob_ ? 1 / keep_prob_ : 0;
  }

  void AddOutput(const Query& q, absl::Span<const double> scores, Normaliser n, Tensor& out) const {
    for (int64_t k = 0; k < scores.size(); ++k) {
      AddTimes(n.Probability(scores[k]) * Kept(q, k), OfKey(value_, q, k), OfQuery(out, q));
    }
  }

 private:
  template <typename Dense>
  auto Features(Dense& tensor, int64_t batch, int64_t head, int64_t heads, int64_t position) const
      -> decltype(tensor.values()) {
    const int64_t width = tensor.size(-1) / (a_.joins_heads ? heads : 1);
    IntList first(tensor.dims(), 0);
    if (!a_.is_packed()) first[a_.batch_dim] = batch;
    first[a_.position_dim] = position;
    first[a_.head_dim] = a_.joins_heads ? head * width : head;
    return tensor.values().subspan(tensor.PositionOf(first), width);
  }

  bool FitsPattern(const Query& q, int64_t key) const {
    // How far the key is past the diagonal that starts at the first key, or ends at the last.
    const int64_t from_first = key - q.row;
    const int64_t from_last = from_first - (q.sequence.keys.size - q.sequence.queries.size);
    const auto is_in_window = [&](int64_t ahead) { return -ahead <= behind_ && ahead <= ahead_; };
    switch (a_.sparsity) {
      case Sparsity::kMaskAndWindow:
        return is_in_window(from_first);
      case Sparsity::kCausalFromFirst:
        return from_first <= 0;
      case Sparsity::kCausalFromLast:
        return from_last <= 0;
      case Sparsity::kBand:
        return is_in_window(from_last);
      case Sparsity::kMaskAndPrefix:
      case Sparsity::kPrefix:
        return from_last <= 0 || key < call_.Ints("prefix")[q.sequence.number];
      case Sparsity::kLastSequenceBanded:
        return &q.sequence == &sequences_.back() ? is_in_window(from_last) : from_last <= 0;
      case Sparsity::kFirstSequenceBanded:
        return q.sequence.number == 0 ? is_in_window(from_last) : from_first <= 0;
      case Sparsity::kMask:
        break;
    }
    return true;
  }

  const Call& call_;
  Tensors& t_;
  const Attention a_;
  const double seed_;
  const Tensor& query_ = t_.In("query");
  const Tensor& key_ = t_.In("key");
  const Tensor& value_ = t_.In("value");
  const Tensor* pse_ = call_.Has("pse") ? &t_.In("pse") : nullptr;
  const Tensor* mask_ = call_.Has("atten_mask") ? &t_.In("atten_mask") : nullptr;
  const double scale_ = call_.Float(call_.Has("dy") ? "scale_value" : "scale");
  const double keep_prob_ = call_.Float("keep_prob");
  const int64_t behind_ = call_.Int("pre_tockens");
  const int64_t ahead_ = call_.Int("next_tockens");
  std::vector<Sequence> sequences_;
};

void Forward(const Call& call, Tensors& t) {
  const auto seed = static_cast<double>(call.Float("keep_prob") == 1 ? 0 : t.seed() % (1U << 20));
  if (call.outputs()[4]) t.Out(4)[0] = seed;
  const Scores scores(call, t, seed);
  scores.ForEachQuery([&](const Query& q) {
    const std::vector<double> row = scores.Of(q);
    const Normaliser n = scores.Normalise(q, row);
    scores.AddOutput(q, row, n, t.Out(0));
    std::fill_n(&t.Out(1)[scores.StatisticAt(q)], kStatisticCopies, n.max);
    std::fill_n(&t.Out(2)[scores.StatisticAt(q)], kStatisticCopies, n.sum);
  });
}

// It works out again what it is not given of the forward's results.
void Backward(const Call& call, Tensors& t) {
  const Scores scores(call, t, call.Has("seed") ? std::fmod(t.In("seed")[0], 0x1p20) : 0);
  const bool has_statistics = call.Has("softmax_max") && call.Has("softmax_sum");
  Tensor out = call.Has("attention_in") ? t.In("attention_in") : Tensor(t.In("dy").shape());
  scores.ForEachQuery([&](const Query& q) {
    const std::vector<double> row = scores.Of(q);
    const int64_t saved = scores.StatisticAt(q);
    const Normaliser n = has_statistics
                             ? Normaliser{t.In("softmax_max")[saved], t.In("softmax_sum")[saved]}
                             : scores.Normalise(q, row);
    if (!call.Has("attention_in")) scores.AddOutput(q, row, n, out);
    const absl::Span<const double> dy = scores.OfQuery(t.In("dy"), q);
    const double expected = Dot(dy, scores.OfQuery(out, q));
    if (call.Has("sink")) t.Out(4)[q.head] -= n.Probability(scores.SinkOf(q)) * expected;
    for (int64_t k = 0; k < row.size(); ++k) {
      const double probability = n.Probability(row[k]);
      const double kept = scores.Kept(q, k);
      const double slope = scores.scale() * probability *
                           (kept * Dot(dy, scores.OfKey(t.In("value"), q, k)) - expected);
      AddTimes(slope, scores.OfKey(t.In("key"), q, k), scores.OfQuery(t.Out(0), q));
      AddTimes(slope, scores.OfQuery(t.In("query"), q), scores.OfKey(t.Out(1), q, k));
      AddTimes(probability * kept, dy, scores.OfKey(t.Out(2), q, k));
      if (!call.Has("pse")) continue;
      t.Out(3)[BroadcastPosition(t.Out(3), {q.sequence.batch, q.head, q.row, k})] += slope;
    }
  });
}

}  // namespace
}  // namespace npu

void AddNpuAttentionKernels(Kernels& kernels) {
  kernels.Add({"npu.npu_fusion_attention", "npu.npu_fusion_attention_v3"}, npu::Forward);
  kernels.Add({"npu.npu_fusion_attention_grad", "npu.npu_fusion_attention_grad_v3"}, npu::Backward);
}

}  // namespace shardwise
