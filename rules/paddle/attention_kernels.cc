#include <algorithm>
#include <cmath>
#include <limits>

#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise::paddle {
namespace {

using reduction::Lane;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// One query of an attention call, and its scores.
class Query {
 public:
  // `index` is its batch, position and head.
  Query(const Call& call, Tensors& t, const IntList& index)
      : call_(call),
        t_(t),
        batch_(index[0]),
        position_(index[1]),
        head_(index[2]),
        key_head_(head_ / (t.In("q").size(2) / t.In("k").size(2))) {}

  int64_t keys() const { return t_.In("k").size(1); }
  double scale() const { return 1 / std::sqrt(t_.In("q").size(3)); }

  // Indices into the tensors that are shaped like the queries, the keys, and the scores.
  IntList Own(int64_t feature) const { return {batch_, position_, head_, feature}; }
  IntList OfKey(int64_t key, int64_t feature) const { return {batch_, key, key_head_, feature}; }
  IntList OfScore(int64_t key) const { return {batch_, head_, position_, key}; }
  IntList OfSaved() const { return {batch_, head_, position_}; }

  double Score(int64_t key) const {
    if (!Sees(key)) return -kInfinity;
    const double mask = call_.Has("attn_mask") ? t_.In("attn_mask").Broadcast(OfScore(key)) : 0;
    return scale() * Dot("q", "k", key) + mask;
  }

  // Of its own features in one tensor with a key's in another.
  double Dot(const char* own, const char* of_keys, int64_t key) const {
    const Tensor& a = t_.In(own);
    const Tensor& b = t_.In(of_keys);
    double sum = 0;
    for (int64_t f = 0; f < a.size(3); ++f) sum += a.at(Own(f)) * b.at(OfKey(key, f));
    return sum;
  }

  double DropoutFactor(uint32_t seed, int64_t key) const {
    return Keeps(call_, t_, seed, OfScore(key)) ? 1 / (1 - DropChance(call_)) : 0;
  }

 private:
  bool Sees(int64_t key) const {
    const bool is_causal = call_.Bool("causal");
    // The diagonal ends in the bottom right corner.
    if (is_causal && key - keys() > position_ - t_.In("q").size(1)) return false;
    if (!call_.Has("startend_row_indices")) return true;
    const Tensor& ranges = t_.In("startend_row_indices");
    const auto is_from = [&](int64_t end) {
      return static_cast<double>(position_) >= ranges.Broadcast({batch_, key_head_, key, end});
    };
    // With only one end, the lower range runs to the last query, and the upper from the first.
    if (ranges.size(3) == (is_causal ? 1 : 2)) return !is_from(0) && (is_causal || is_from(1));
    return !(is_from(0) && !is_from(1)) && (is_causal || !(is_from(2) && !is_from(3)));
  }

  const Call& call_;
  Tensors& t_;
  int64_t batch_;
  int64_t position_;
  int64_t head_;
  int64_t key_head_;
};

void ForEachQuery(const Call& call, Tensors& t, absl::FunctionRef<void(const Query&)> visit) {
  const Shape& q = t.In("q").shape();
  ForEachIndex({q[0], q[1], q[2]}, [&](const IntList& index) { visit(Query(call, t, index)); });
}

// A query that sees no key gives zeros.
void Attention(const Call& call, Tensors& t) {
  const uint32_t seed = SavedSeed(call, t);
  const Tensor& v = t.In("v");
  ForEachQuery(call, t, [&](const Query& query) {
    Lane scores(query.keys());
    for (int64_t key = 0; key < query.keys(); ++key) scores[key] = query.Score(key);
    if (std::ranges::count(scores, -kInfinity) == query.keys()) return;
    const double total = t.Out(2).at(query.OfSaved()) = reduction::LogSumExp(scores);
    for (int64_t key = 0; key < query.keys(); ++key) {
      const double chance = std::exp(scores[key] - total);
      if (call.outputs()[1]) t.Out(1).at(query.OfScore(key)) = chance;
      const double weight = chance * query.DropoutFactor(seed, key);
      for (int64_t f = 0; f < v.size(3); ++f) {
        t.Out(0).at(query.Own(f)) += weight * v.at(query.OfKey(key, f));
      }
    }
  });
}

void AttentionGradient(const Call& call, Tensors& t) {
  const uint32_t seed = SavedSeed(call, t);
  const Tensor& g = t.In("out_grad");
  ForEachQuery(call, t, [&](const Query& query) {
    double through_total = 0;
    for (int64_t f = 0; f < g.size(3); ++f) {
      through_total += g.at(query.Own(f)) * t.In("out").at(query.Own(f));
    }
    for (int64_t key = 0; key < query.keys(); ++key) {
      const double chance = std::exp(query.Score(key) - t.In("softmax_lse").at(query.OfSaved()));
      const double kept = query.DropoutFactor(seed, key);
      const double of_product =
          query.scale() * chance * (kept * query.Dot("out_grad", "v", key) - through_total);
      for (int64_t f = 0; f < t.In("q").size(3); ++f) {
        t.Out(0).at(query.Own(f)) += of_product * t.In("k").at(query.OfKey(key, f));
        t.Out(1).at(query.OfKey(key, f)) += of_product * t.In("q").at(query.Own(f));
      }
      for (int64_t f = 0; f < g.size(3); ++f) {
        t.Out(2).at(query.OfKey(key, f)) += chance * kept * g.at(query.Own(f));
      }
    }
  });
}

// ---- The rotary embedding, forward or backward.

struct Turn {
  double cos = 1;
  double sin = 0;
};

Turn TurnAt(const Call& call, Tensors& t, const IntList& index, int64_t features) {
  const int position_dim = call.Bool("time_major") ? 0 : 1;
  int64_t position = index[position_dim];
  if (call.Has("position_ids")) {
    position = static_cast<int64_t>(t.In("position_ids").at({index[1 - position_dim], position}));
  }
  if (call.Has("sin")) {
    const Tensor& sin = t.In("sin");
    const int64_t place =
        sin.View({sin.elements() / features, features}).PositionOf({position, index[3]});
    return {t.In("cos")[place], sin[place]};
  }
  const auto even = static_cast<double>(index[3] - index[3] % 2);
  const double angle =
      static_cast<double>(position) /
      std::pow(call.Float("rotary_emb_base"), even / static_cast<double>(features));
  return {std::cos(angle), std::sin(angle)};
}

// What Paddle calls the NeoX style pairs neighbours. The other pairs the two halves.
void Rotate(const Call& call, Tensors& t, const Tensor& x, Tensor& out) {
  const int64_t features = x.size(3);
  const int64_t apart = call.Bool("use_neox_rotary_style") ? 1 : features / 2;
  ForEachIndex(x.shape(), [&](const IntList& index) {
    const Turn turn = TurnAt(call, t, index, features);
    const bool is_first = index[3] / apart % 2 == 0;
    IntList partner = index;
    partner[3] += is_first ? apart : -apart;
    const double across = is_first ? -turn.sin : turn.sin;
    out.at(index) += turn.cos * x.at(index);
    call.Has("q") ? out.at(index) += across * x.at(partner)
                  : out.at(partner) += across * x.at(index);
  });
}

void Rotary(const Call& call, Tensors& t) {
  const std::array<std::string_view, 3> names = RotatedTensors(call);
  for (int i = 0; i < names.size(); ++i) {
    if (call.Has(names[i])) Rotate(call, t, t.In(names[i]), t.Out(i));
  }
}

}  // namespace

void AddAttentionKernels(Kernels& kernels) {
  kernels.Add({"paddle.flash_attn", "paddle.flashmask_attention"}, Attention);
  kernels.Add({"paddle.flash_attn_grad", "paddle.flashmask_attention_grad"}, AttentionGradient);
  kernels.Add(
      {"paddle.fused_rotary_position_embedding", "paddle.fused_rotary_position_embedding_grad"},
      Rotary);
}

}  // namespace shardwise::paddle
