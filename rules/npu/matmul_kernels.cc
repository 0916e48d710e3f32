// Kernels of torch_npu's matrix products.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "engine/op/inference.h"
#include "rules/npu/grouped_matmul.h"
#include "rules/npu/kernels.h"

namespace shardwise {
namespace npu {
namespace {

// ---- matmul.

// One term of a product, by its position in each factor and in a tensor of the product's shape.
struct Term {
  int64_t left;
  int64_t right;
  int64_t product;
};

// `product` may have been summed over batch dims.
void ForEachTerm(Tensor left, Tensor right, Tensor product,
                 absl::FunctionRef<void(const Term&)> visit) {
  const bool has_vector = left.dims() == 1 || right.dims() == 1;
  if (left.dims() == 1) left = left.View({1, left.size(0)});
  if (right.dims() == 1) right = right.View({right.size(0), 1});
  Shape whole = *Broadcast(Shape(left.shape().begin(), left.shape().end() - 2),
                           Shape(right.shape().begin(), right.shape().end() - 2));
  whole.insert(whole.end(), {left.size(-2), right.size(-1)});
  if (has_vector) product = product.View(whole);
  ForEachIndex(whole, [&](const IntList& index) {
    IntList in_left = index;
    IntList in_right = index;
    for (int64_t k = 0; k < left.size(-1); ++k) {
      in_left.back() = in_right.end()[-2] = k;
      visit({BroadcastPosition(left, in_left), BroadcastPosition(right, in_right),
             BroadcastPosition(product, index)});
    }
  });
}

void Bmm(const Call& /*call*/, Tensors& t) {
  const Tensor& a = t.In("input");
  const Tensor& b = t.In("mat2");
  ForEachTerm(a, b, t.Out(),
              [&](const Term& at) { t.Out()[at.product] += a[at.left] * b[at.right]; });
}

void MatmulBackward(const Call& call, Tensors& t) {
  const Tensor& grad = t.In("grad");
  const Tensor& a = t.In("self");
  const Tensor& b = t.In("other");
  ForEachTerm(a, b, grad, [&](const Term& at) {
    if (call.outputs()[0]) t.Out(0)[at.left] += grad[at.product] * b[at.right];
    if (call.outputs()[1]) t.Out(1)[at.right] += grad[at.product] * a[at.left];
  });
}

// The two that communicate, on whole tensors.
void ScaledProduct(const Call& call, Tensors& t) {
  const Tensor& a = t.In("input");
  const Tensor& b = t.In("x2");
  const Tensor one({1, 1}, DType::kFloat32, {1});
  const Tensor& of_rows = call.Has("x1_scale") ? t.In("x1_scale") : one;
  const Tensor& of_columns = call.Has("x2_scale") ? t.In("x2_scale") : one;
  const int64_t shares = std::max(of_rows.size(1), of_columns.size(0));
  ForEachIndex(t.Out().shape(), [&](const IntList& i) {
    double sum = call.Has("bias") ? t.In("bias")[i[1]] : 0;
    for (int64_t k = 0; k < a.size(1); ++k) {
      const int64_t share = k * shares / a.size(1);
      sum += a.at({i[0], k}) * of_rows.Broadcast({i[0], share}) *
             (b.at({k, i[1]}) * of_columns.Broadcast({share, i[1]}));
    }
    t.Out().at(i) = sum;
  });
  if (call.Has("gather_output") && call.Bool("gather_output")) t.Out(1) = a;
}

// ---- Grouped matmul. What lies past the last group is zero.

struct Group {
  int64_t number;
  Interval stretch;
};

// As `group_list` has them, within `total` rows.
std::vector<Group> ListedGroups(const Call& call, Tensors& t, int64_t total) {
  IntList list;
  if (const IntList* ends = ListedEnds(call)) {
    list = *ends;
  } else {
    list.assign(t.In("group_list").values().begin(), t.In("group_list").values().end());
  }
  const int64_t type = call.IntOr("group_list_type", kEnds);
  const auto count = static_cast<int64_t>(type == kNumbersAndSizes ? list.size() / 2 : list.size());
  std::vector<Group> groups;
  for (int64_t i = 0, start = 0; i < count; start = groups[i++].stretch.end()) {
    const int64_t number = type == kNumbersAndSizes ? list[2 * i] : i;
    const int64_t size =
        type == kNumbersAndSizes ? list[2 * i + 1] : list[i] - (type == kEnds ? start : 0);
    if (number < 0 || number >= count || size < 0 || size > total - start) {
      Refuse(absl::StrCat("'group_list' gives group ", number, " ", size, " rows, after ", start,
                          " of ", total));
    }
    groups.push_back({number, {start, size}});
  }
  return groups;
}

// Adds left[:, g] @ right[g], over each group's stretch g of the depth, to that group's block.
void AddGroupsOfDepth(const Call& call, Tensors& t, const Tensor& left, bool is_transposed,
                      const Tensor& right) {
  const int64_t rows = left.size(is_transposed ? 1 : 0);
  const int64_t columns = right.size(1);
  for (const auto& [number, stretch] : ListedGroups(call, t, right.size(0))) {
    ForEachIndex({rows, columns, stretch.size}, [&](const IntList& i) {
      const int64_t k = stretch.start + i[2];
      t.Out()[(number * rows + i[0]) * columns + i[1]] +=
          (is_transposed ? left.at({k, i[0]}) : left.at({i[0], k})) * right.at({k, i[1]});
    });
  }
}

double Activated(const Call& call, double x) {
  switch (static_cast<Activation>(call.IntOr("act_type", 0))) {
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kTanhGelu:
      return x * Sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    case Activation::kFastGelu:
      return x * Sigmoid(kFastGeluSlope * x);
    case Activation::kSilu:
      return x * Sigmoid(x);
    case Activation::kNone:
      break;
  }
  return x;
}

// The product of one group.
class GroupProduct {
 public:
  GroupProduct(const Call& call, Tensors& t, int64_t group)
      : call_(call),
        t_(t),
        is_stacked_(call.Tensors("weight")[0]->dims() == 3),
        entry_(is_stacked_ ? 0 : static_cast<int>(group)),
        block_(is_stacked_ ? group : 0),
        weight_(t.In(Entry("weight", entry_))) {}

  // Of row `row` of entry `entry` of `x`.
  void Store(int entry, int64_t row, absl::Span<double> out) const {
    const int64_t depth = weight_.size(-2);
    const Tensor& x = t_.In(Entry("x", entry));
    const double token_scale =
        call_.Tensors("per_token_scale").empty() ? 1 : t_.In(Entry("per_token_scale", entry))[row];
    // A bias of integers is in the units of the quantised product.
    const bool scales_bias =
        !call_.Tensors("bias").empty() && IsInteger(call_.Tensors("bias")[0]->dtype);
    for (int64_t n = 0; n < out.size(); ++n) {
      const double shift = OfColumn("antiquant_offset", n, 0);
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += x[row * depth + k] * (weight_[(block_ * depth + k) * out.size() + n] + shift);
      }
      const double scale = OfColumn("scale", n, 1) * token_scale;
      out[n] = Activated(call_, sum * OfColumn("antiquant_scale", n, 1) * scale +
                                    OfColumn("bias", n, 0) * (scales_bias ? scale : 1) +
                                    OfColumn("offset", n, 0));
    }
  }

 private:
  double OfColumn(std::string_view list, int64_t column, double otherwise) const {
    if (call_.Tensors(list).empty()) return otherwise;
    const Tensor& numbers = t_.In(Entry(list, entry_));
    if (numbers.dims() + 1 != weight_.dims() || numbers.size(-1) != weight_.size(-1) ||
        (list != "bias" && !IsFloating(numbers.dtype()))) {
      Refuse(absl::StrCat("the reference kernel needs a float for each column in '", list, "'"));
    }
    return numbers[block_ * numbers.size(-1) + column];
  }

  const Call& call_;
  Tensors& t_;
  const bool is_stacked_;
  const int entry_;
  const int64_t block_;
  const Tensor& weight_;
};

// Their rows are counted through all entries of `x`.
std::vector<Group> GroupsOfRows(const Call& call, Tensors& t) {
  std::vector<Group> entries;
  int64_t total = 0;
  for (const Slot& x : call.Tensors("x")) {
    const int64_t rows = ElementCount(absl::MakeConstSpan(x->shape).first(x->dims() - 1));
    entries.push_back({static_cast<int64_t>(entries.size()), {total, rows}});
    total += rows;
  }
  if (!HasGroupList(call)) return entries;
  std::vector<Group> listed = ListedGroups(call, t, total);
  if (entries.size() > 1 &&
      !std::ranges::equal(entries, listed, {}, &Group::stretch, &Group::stretch)) {
    Refuse("'group_list' does not give the rows that the entries of 'x' have");
  }
  return listed;
}

void GroupedMatmul(const Call& call, Tensors& t) {
  if (CutsDepth(call)) {
    AddGroupsOfDepth(call, t, t.In(Entry("x", 0)), /*is_transposed=*/false,
                     t.In(Entry("weight", 0)));
    for (double& value : t.Out().values()) value = Activated(call, value);
    return;
  }
  const bool has_one_x = call.Tensors("x").size() == 1;
  for (const auto& [number, rows] : GroupsOfRows(call, t)) {
    const GroupProduct product(call, t, number);
    Tensor& out = t.Out(HasOneResult(call) ? 0 : static_cast<int>(number));
    const int64_t columns = out.size(-1);
    if (!HasOneResult(call) && out.elements() != rows.size * columns) {
      Refuse("'group_list' does not give the rows that the results have");
    }
    for (int64_t row = 0; row < rows.size; ++row) {
      const int64_t stacked = rows.start + row;
      product.Store(has_one_x ? 0 : static_cast<int>(number), has_one_x ? stacked : row,
                    out.values().subspan((HasOneResult(call) ? stacked : row) * columns, columns));
    }
  }
}

void GroupedAdd(const Call& call, Tensors& t) {
  t.Out() = t.In("input").Clone();
  AddGroupsOfDepth(call, t, t.In("x"), /*is_transposed=*/true, t.In("weight"));
}

}  // namespace
}  // namespace npu

void AddNpuMatmulKernels(Kernels& kernels) {
  kernels.Add("npu.npu_bmmV2", npu::Bmm);
  kernels.Add("matmul_backward", npu::MatmulBackward);
  kernels.Add({"npu.npu_all_gather_base_mm", "npu.npu_mm_reduce_scatter_base"}, npu::ScaledProduct);
  kernels.Add({"npu.npu_grouped_matmul", "npu.npu_grouped_matmul.List"}, npu::GroupedMatmul);
  kernels.Add("npu.npu_grouped_matmul_add_", npu::GroupedAdd);
}

}  // namespace shardwise
