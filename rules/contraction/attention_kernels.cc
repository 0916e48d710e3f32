#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>
#include <vector>

#include "rules/contraction/kernels.h"

namespace shardwise {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Which corner of the scores the diagonal of a causal mask starts from.
enum class Corner : uint8_t { kTopLeft, kBottomRight };

// The features at one batch, head and position of a 4-d tensor.
template <typename Dense>
auto Features(Dense& tensor, int64_t batch, int64_t head, int64_t position) {
  const int64_t row = (batch * tensor.size(1) + head) * tensor.size(2) + position;
  return tensor.values().subspan(row * tensor.size(3), tensor.size(3));
}

double Dot(absl::Span<const double> a, absl::Span<const double> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

void AddScaled(double scale, absl::Span<const double> term, absl::Span<double> sum) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += scale * term[i];
}

// The scores of a call, one query at a time. A query is an index {batch, head, position}.
class Scores {
 public:
  Scores(const Call& call, Tensors& t, Corner corner, uint64_t seed)
      : query_(t.In("query")),
        key_(t.In("key")),
        scale_(call.FloatOr("scale", 1 / std::sqrt(query_.size(3)))),
        dropout_(call.Float("dropout_p")),
        seed_(seed),
        draws_(t.draws() != nullptr
                   ? *t.draws()
                   : DrawBox{{0, 0}, {query_.size(0), query_.size(1), query_.size(2), keys()}}),
        lookahead_(corner == Corner::kTopLeft ? 0 : keys() - query_.size(2)) {
    if (!call.Bool("is_causal")) lookahead_ = keys();
    for (const std::string_view name : {"attn_mask", "attn_bias"}) {
      if (call.Has(name)) mask_ = &t.In(name);
    }
  }

  Shape queries() const { return {query_.size(0), query_.size(1), query_.size(2)}; }
  int64_t keys() const { return key_.size(2); }
  double scale() const { return scale_; }
  int64_t KeyHead(const IntList& q) const { return q[1] / (query_.size(1) / key_.size(1)); }

  double At(const IntList& q, int64_t k) const {
    if (k > q[2] + lookahead_) return kHidden;
    return scale_ * Dot(Features(query_, q[0], q[1], q[2]), Features(key_, q[0], KeyHead(q), k)) +
           (mask_ != nullptr ? mask_->Broadcast({q[0], q[1], q[2], k}) : 0);
  }

  // What dropout multiplies a probability by. The draws stand in for those of a GPU's generator,
  // and like them go by the position among the scores that the kernel is given, or is told to draw
  // for.
  double Kept(const IntList& q, int64_t k) const {
    if (dropout_ == 0) return 1;
    const auto& [first, whole] = draws_;
    const double position =
        (((first[0] + q[0]) * whole[1] + first[1] + q[1]) * whole[2] + q[2]) * whole[3] + k;
    const double turns = position * position * std::numbers::phi + seed_ * std::numbers::sqrt2;
    return turns - std::floor(turns) < dropout_ ? 0 : 1 / (1 - dropout_);
  }

 private:
  const Tensor& query_;
  const Tensor& key_;
  const Tensor* mask_ = nullptr;
  double scale_;
  double dropout_;
  uint64_t seed_;
  DrawBox draws_;
  int64_t lookahead_;  // How far past its own position a query sees.
};

// Zero for a query that sees no key.
double LogSumExp(const std::vector<double>& scores) {
  const double most = *std::max_element(scores.begin(), scores.end());
  if (most == kHidden) return 0;
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - most);
  return most + std::log(sum);
}

// Its positions may be padded, and it may have a last dim of size 1.
Tensor AsThreeDims(const Tensor& log_sum_exp) {
  return log_sum_exp.View({log_sum_exp.size(0), log_sum_exp.size(1), log_sum_exp.size(2)});
}

// `seed_result` is the result that hands the seed to the backward op, if there is one.
KernelFn Forward(Corner corner, int seed_result = -1) {
  return [corner, seed_result](const Call& call, Tensors& t) {
    const uint32_t seed = call.Float("dropout_p") == 0 ? 0 : t.seed() % (1U << 20);
    if (seed_result >= 0) t.Out(seed_result)[0] = seed;
    const Scores scores(call, t, corner, seed);
    const Tensor& value = t.In("value");
    Tensor saved = AsThreeDims(t.Out(1));
    ForEachIndex(scores.queries(), [&](const IntList& q) {
      std::vector<double> row(scores.keys());
      for (int64_t k = 0; k < scores.keys(); ++k) row[k] = scores.At(q, k);
      const double log_sum_exp = LogSumExp(row);
      if (saved.elements() > 0) saved.at(q) = log_sum_exp;
      for (int64_t k = 0; k < scores.keys(); ++k) {
        AddScaled(std::exp(row[k] - log_sum_exp) * scores.Kept(q, k),
                  Features(value, q[0], scores.KeyHead(q), k), Features(t.Out(), q[0], q[1], q[2]));
      }
    });
  };
}

void AddToBroadcast(const IntList& index, double term, Tensor& sum) {
  IntList own(index.end() - sum.dims(), index.end());
  for (int dim = 0; dim < sum.dims(); ++dim) own[dim] %= sum.size(dim);
  sum.at(own) += term;
}

KernelFn Backward(Corner corner) {
  return [corner](const Call& call, Tensors& t) {
    const bool drops = call.Float("dropout_p") != 0;
    const Scores scores(call, t, corner, drops ? static_cast<int64_t>(t.In("philox_seed")[0]) : 0);
    const Tensor saved = AsThreeDims(t.In("logsumexp"));
    const Tensor& key = t.In("key");
    const Tensor& value = t.In("value");
    const bool has_mask_gradient = call.outputs().size() == 4 && call.outputs()[3];
    ForEachIndex(scores.queries(), [&](const IntList& q) {
      const auto of_query = [&](auto& tensor) { return Features(tensor, q[0], q[1], q[2]); };
      const absl::Span<const double> grad = of_query(*t.inputs()[0]);
      const absl::Span<const double> query = of_query(t.In("query"));
      const double expected = Dot(grad, of_query(t.In("out")));
      for (int64_t k = 0; k < scores.keys(); ++k) {
        const auto of_key = [&](auto& tensor) {
          return Features(tensor, q[0], scores.KeyHead(q), k);
        };
        const double probability = std::exp(scores.At(q, k) - saved.at(q));
        const double kept = scores.Kept(q, k);
        const double grad_score = probability * (kept * Dot(grad, of_key(value)) - expected);
        AddScaled(grad_score * scores.scale(), of_key(key), of_query(t.Out(0)));
        AddScaled(grad_score * scores.scale(), query, of_key(t.Out(1)));
        AddScaled(probability * kept, grad, of_key(t.Out(2)));
        if (has_mask_gradient) AddToBroadcast({q[0], q[1], q[2], k}, grad_score, t.Out(3));
      }
    });
  };
}

}  // namespace

void AddAttentionKernels(Kernels& kernels) {
  kernels.Add("_scaled_dot_product_flash_attention_for_cpu", Forward(Corner::kTopLeft));
  kernels.Add("_scaled_dot_product_flash_attention", Forward(Corner::kBottomRight, 6));
  kernels.Add("_scaled_dot_product_efficient_attention", Forward(Corner::kTopLeft, 2));
  kernels.Add("_scaled_dot_product_cudnn_attention", Forward(Corner::kTopLeft, 6));
  kernels.Add("_scaled_dot_product_flash_attention_backward", Backward(Corner::kBottomRight));
  kernels.Add({"_scaled_dot_product_flash_attention_for_cpu_backward",
               "_scaled_dot_product_efficient_attention_backward",
               "_scaled_dot_product_cudnn_attention_backward"},
              Backward(Corner::kTopLeft));
}

}  // namespace shardwise
