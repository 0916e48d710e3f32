// Kernels that take tokens to their experts, through them and back.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "moe/kernels.h"

namespace shardwise {
namespace {

// The positions of `values` in the order that `before` gives; equal ones keep their order.
template <typename Compare>
std::vector<int64_t> StableOrder(absl::Span<const double> values, Compare before) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return before(values[a], values[b]); });
  return order;
}

void Gating(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  const int64_t experts = x.size(-1);
  const int64_t tokens = x.elements() / experts;
  const int64_t chosen = call.Int("k");
  for (int64_t token = 0; token < tokens; ++token) {
    const absl::Span<const double> logits = x.values().subspan(token * experts, experts);
    const std::vector<int64_t> order = StableOrder(logits, std::greater<>());
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - logits[order[0]]);
    const bool is_finished = call.Has("finished") && t.In("finished")[token] != 0;
    for (int64_t k = 0; k < chosen; ++k) {
      const int64_t slot = token * chosen + k;
      t.Out(0)[slot] = std::exp(logits[order[k]] - logits[order[0]]) / total;
      t.Out(1)[slot] = static_cast<double>(is_finished ? experts : order[k]);
      t.Out(2)[slot] = static_cast<double>(k * tokens + token);
    }
  }
}

// One hidden column of a slot, by its position in each tensor.
struct SlotElement {
  int64_t slot;
  int64_t in_tokens;
  int64_t in_permuted;
};

// Visits the elements of the slots that are not dropped.
void ForEachKept(const Tensor& sorted_indices, const Tensor& tokens, const Tensor& permuted,
                 absl::FunctionRef<void(const SlotElement&)> visit) {
  const int64_t hidden = tokens.size(1);
  for (int64_t slot = 0; slot < sorted_indices.elements(); ++slot) {
    const auto row = static_cast<int64_t>(sorted_indices[slot]);
    if (row < 0) Refuse(absl::StrCat("'sorted_indices' holds ", row, ", which is no row"));
    if (row >= permuted.size(0)) continue;
    const int64_t token = slot / (sorted_indices.elements() / tokens.size(0));
    for (int64_t h = 0; h < hidden; ++h) visit({slot, token * hidden + h, row * hidden + h});
  }
}

void Permute(const Call& /*call*/, Tensors& t) {
  const std::vector<int64_t> order = StableOrder(t.In("indices").values(), std::less<>());
  for (int64_t row = 0; row < order.size(); ++row) t.Out(1)[order[row]] = static_cast<double>(row);
  const Tensor& tokens = t.In("tokens");
  ForEachKept(t.Out(1), tokens, t.Out(0),
              [&](const SlotElement& e) { t.Out(0)[e.in_permuted] = tokens[e.in_tokens]; });
}

Tensor SlotWeights(const Call& call, Tensors& t) {
  if (call.Has("probs")) return t.In("probs");
  Tensor ones(t.In("sorted_indices").shape());
  std::ranges::fill(ones.values(), 1);
  return ones;
}

// Each token is the weighted sum of its slots' rows.
void SumSlots(const Call& call, Tensors& t, const Tensor& permuted) {
  const Tensor weights = SlotWeights(call, t);
  ForEachKept(t.In("sorted_indices"), t.Out(), permuted, [&](const SlotElement& e) {
    t.Out()[e.in_tokens] += weights[e.slot] * permuted[e.in_permuted];
  });
}

void PermuteGrad(const Call& call, Tensors& t) { SumSlots(call, t, t.In("grad_permuted_tokens")); }

void Unpermute(const Call& call, Tensors& t) { SumSlots(call, t, t.In("permuted_tokens")); }

void UnpermuteAndSave(const Call& call, Tensors& t) {
  Unpermute(call, t);
  t.Out(1) = t.In("permuted_tokens");
}

void UnpermuteGrad(const Call& call, Tensors& t) {
  const Tensor& sorted_indices = t.In("sorted_indices");
  const Tensor& grad = t.In("grad_unpermuted_tokens");
  const Tensor weights = SlotWeights(call, t);
  ForEachKept(sorted_indices, grad, t.Out(0), [&](const SlotElement& e) {
    t.Out(0)[e.in_permuted] += weights[e.slot] * grad[e.in_tokens];
  });
  if (!call.Has("probs")) return;
  const Tensor& permuted = t.In("permuted_tokens");
  ForEachKept(sorted_indices, grad, permuted, [&](const SlotElement& e) {
    t.Out(1)[e.slot] += grad[e.in_tokens] * permuted[e.in_permuted];
  });
}

// A slot counts only if it is within both bounds that the device has had (see
// npu_unpermute_grad.cc), and NaN stands for what it leaves in a row that it does not write.
void UnpermuteGradOnDevice(const Call& call, Tensors& t) {
  UnpermuteGrad(call, t);
  const Tensor& sorted_indices = t.In("sorted_indices");
  const int64_t hidden = t.Out(0).size(1);
  std::vector<bool> is_written(t.Out(0).size(0));
  for (int64_t slot = 0; slot < sorted_indices.elements(); ++slot) {
    const auto row = static_cast<int64_t>(sorted_indices[slot]);
    if (row < std::min(t.Out(0).size(0), sorted_indices.elements())) {
      is_written[row] = true;
    } else if (call.Has("probs")) {
      t.Out(1)[slot] = 0;
    }
  }
  for (int64_t i = 0; i < t.Out(0).elements(); ++i) {
    if (!is_written[i / hidden]) t.Out(0)[i] = std::numeric_limits<double>::quiet_NaN();
  }
}

void Combine(const Call& /*call*/, Tensors& t) {
  const Tensor& x = t.In("x");
  const Tensor& weights = t.In("combine_weights");
  const Tensor& index = t.In("scatter_index");
  ForEachIndex({index.size(0), index.size(1), x.size(1)}, [&](const IntList& i) {
    const auto row = static_cast<int64_t>(index.at({i[0], i[1]}));
    t.Out().at({i[0], i[2]}) += weights.at({i[0], i[1]}) * x.at({row, i[2]});
  });
}

// Visits each element of `rows`, with its token's element.
void ForEachOrdered(const Tensor& order, const Tensor& tokens, const Tensor& rows,
                    absl::FunctionRef<void(int64_t in_tokens, int64_t in_rows)> visit) {
  for (int64_t row = 0; row < order.elements(); ++row) {
    const auto slot = static_cast<int64_t>(order[row]);
    if (slot < 0 || slot >= order.elements()) {
      Refuse(absl::StrCat("'order' holds ", slot, ", which is no visit"));
    }
    const int64_t width = rows.elements() / order.elements();
    const int64_t token = slot / (order.elements() / tokens.size(0));
    for (int64_t i = 0; i < width; ++i) visit(token * width + i, row * width + i);
  }
}

void GatherRows(const Call& /*call*/, Tensors& t) {
  const Tensor& tokens = t.In("tokens");
  ForEachOrdered(t.In("order"), tokens, t.Out(),
                 [&](int64_t in_tokens, int64_t in_rows) { t.Out()[in_rows] = tokens[in_tokens]; });
}

void SumRows(const Call& /*call*/, Tensors& t) {
  const Tensor& rows = t.In("rows");
  ForEachOrdered(t.In("order"), t.Out(), rows,
                 [&](int64_t in_tokens, int64_t in_rows) { t.Out()[in_tokens] += rows[in_rows]; });
}

void InitRouting(const Call& /*call*/, Tensors& t) {
  const Tensor& x = t.In("x");
  const Tensor& experts = t.In("expert_idx");
  const std::vector<int64_t> order = StableOrder(experts.values(), std::less<>());
  for (int64_t row = 0; row < order.size(); ++row) {
    const auto slot = static_cast<int64_t>(t.In("row_idx")[order[row]]);
    t.Out(1)[slot] = static_cast<double>(row);
    t.Out(2)[row] = experts[order[row]];
    for (int64_t h = 0; row < t.Out(0).size(0) && h < x.size(1); ++h) {
      t.Out(0).at({row, h}) = x.at({slot % x.size(0), h});
    }
  }
}

void FinalizeRouting(const Call& call, Tensors& t) {
  const Tensor& rows = t.In("expanded_permuted_rows");
  const Tensor& row_of_slot = t.In("expanded_src_to_dst_row");
  const int64_t mode = call.IntOr("drop_pad_mode", 0);
  const int64_t tokens = t.Out().size(0);
  ForEachIndex(t.Out().shape(), [&](const IntList& i) {
    const int64_t visits = row_of_slot.elements() / tokens;
    double& sum = t.Out().at(i);
    for (const char* skip : {"skip1", "skip2"}) sum += call.Has(skip) ? t.In(skip).at(i) : 0;
    for (int64_t k = 0; k < visits; ++k) {
      const auto row =
          static_cast<int64_t>(row_of_slot[mode < 2 ? k * tokens + i[0] : i[0] * visits + k]);
      double term = row == -1 && mode % 2 == 1 ? 0 : rows[row * rows.size(-1) + i[1]];
      if (call.Has("bias")) {
        const auto expert = static_cast<int64_t>(t.In("export_for_source_row").at({i[0], k}));
        term += t.In("bias").at({expert, i[1]});
      }
      sum += call.Has("scales") ? t.In("scales").at({i[0], k}) * term : term;
    }
  });
}

// Where element (`row`, `column`) of a group's matrix is, whether or not each group has its own.
int64_t InGroup(const Tensor& matrix, int64_t group, int64_t row, int64_t column) {
  return ((matrix.dims() == 3 ? group : 0) * matrix.size(-2) + row) * matrix.size(-1) + column;
}

// What lies past the last group is zero.
void GroupedMm(const Call& call, Tensors& t) {
  const Tensor& a = t.In("self");
  const Tensor& b = t.In("mat2");
  Tensor& out = t.Out();
  const int64_t groups = call.Has("offs") ? t.In("offs").size(0) : a.size(0);
  // Of m, k and n.
  IntList first = {0, 0, 0};
  const IntList sizes = {a.size(-2), a.size(-1), b.size(-1)};
  const int ragged = b.dims() == 3 ? 0 : a.dims() - 1;
  for (int64_t group = 0; group < groups; ++group) {
    Shape block = sizes;
    if (call.Has("offs")) {
      const auto end = static_cast<int64_t>(t.In("offs")[group]);
      if (end < first[ragged] || end > sizes[ragged]) {
        Refuse(absl::StrCat("'offs' must rise from 0 to at most ", sizes[ragged], ", found ", end,
                            " after ", first[ragged]));
      }
      block[ragged] = end - first[ragged];
    }
    ForEachIndex(block, [&](const IntList& i) {
      const int64_t m = first[0] + i[0];
      const int64_t k = first[1] + i[1];
      const int64_t n = first[2] + i[2];
      out[InGroup(out, group, m, n)] += a[InGroup(a, group, m, k)] * b[InGroup(b, group, k, n)];
    });
    if (call.Has("offs")) first[ragged] += block[ragged];
  }
}

}  // namespace

void AddMoeKernels(Kernels& kernels) {
  kernels.Add("moe_gating_top_k_softmax", Gating);
  kernels.Add("moe_token_permute", Permute);
  kernels.Add({"moe_token_permute_grad", "moe_token_permute_grad_v2"}, PermuteGrad);
  kernels.Add("moe_token_unpermute", Unpermute);
  kernels.Add("_moe_token_unpermute", UnpermuteAndSave);
  kernels.Add({"moe_token_unpermute_grad", "moe_token_unpermute_grad_v2"}, UnpermuteGrad);
  kernels.Add({"npu.npu_moe_token_unpermute_grad", "npu.npu_moe_token_unpermute_grad_v2"},
              UnpermuteGradOnDevice);
  kernels.Add("moe_combine", Combine);
  kernels.Add("moe_gather_rows", GatherRows);
  kernels.Add("moe_sum_rows", SumRows);
  kernels.Add("npu.npu_moe_init_routing", InitRouting);
  kernels.Add("npu.npu_moe_finalize_routing", FinalizeRouting);
  kernels.Add("_grouped_mm", GroupedMm);
}

}  // namespace shardwise
