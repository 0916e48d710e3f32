#include <algorithm>
#include <utility>
#include <vector>

#include "engine/op/infer.h"
#include "rules/contraction/einsum.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/paddle/gradient.h"

namespace shardwise::paddle {
namespace {

// One product of a sum, by the positions of its two factors and of the result that it adds to.
using TermFn = absl::FunctionRef<void(int64_t first, int64_t second, int64_t result)>;
using TermsFn = void (*)(const Call& forward, TermFn visit);

void MatmulTerms(const Call& call, TermFn visit) {
  Shape x = call.Tensor("x").shape;
  Shape y = call.Tensor("y").shape;
  const bool x_is_turned = x.size() > 1 && call.Bool("transpose_x");
  const bool y_is_turned = y.size() > 1 && call.Bool("transpose_y");
  if (x.size() == 1) x.insert(x.begin(), 1);
  if (y.size() == 1) y.push_back(1);
  Shape result = OrRefuse(Broadcast(Shape(x.begin(), x.end() - 2), Shape(y.begin(), y.end() - 2)));
  result.insert(result.end(), {x.end()[x_is_turned ? -1 : -2], y.end()[y_is_turned ? -2 : -1]});
  const int64_t depth = x.end()[x_is_turned ? -2 : -1];
  const int64_t x_step = x_is_turned ? x.back() : 1;
  const int64_t y_step = y_is_turned ? 1 : y.back();
  int64_t position = 0;
  ForEachIndex(result, [&](const IntList& index) {
    IntList of_x = index;
    IntList of_y = index;
    if (x_is_turned) std::swap(of_x.end()[-2], of_x.back());
    if (y_is_turned) std::swap(of_y.end()[-2], of_y.back());
    of_x.end()[x_is_turned ? -2 : -1] = of_y.end()[y_is_turned ? -1 : -2] = 0;
    const int64_t x_start = PositionIn(x, of_x);
    const int64_t y_start = PositionIn(y, of_y);
    for (int64_t k = 0; k < depth; ++k) visit(x_start + k * x_step, y_start + k * y_step, position);
    ++position;
  });
}

// The windows step through one tensor, a position at a time, and slide over the other.
void ConvolutionTerms(const Call& call, TermFn visit) {
  const Convolution convolution = OrRefuse(ConvolutionOf(call));
  const Shape& filter = call.Tensor("filter").shape;
  Shape slid = call.Tensor(call.schema().arguments[0].name).shape;
  Shape stepped = convolution.result;
  if (convolution.is_transposed) std::swap(slid, stepped);
  const Shape taps(filter.begin() + 1, filter.end());
  const int64_t per_group = filter[0] / call.Int("groups");
  ForEachIndex(stepped, [&](const IntList& step) {
    const int64_t channel = step[convolution.channel_dim];
    ForEachIndex(taps, [&](const IntList& tap) {
      IntList place = step;
      place[convolution.channel_dim] = channel / per_group * filter[1] + tap[0];
      for (int i = 0; i < convolution.windows.size(); ++i) {
        const int dim = convolution.first_spatial_dim + i;
        place[dim] = convolution.windows[i].Position(step[dim], tap[1 + i]);
        if (place[dim] < 0 || place[dim] >= slid[dim]) return;
      }
      const int64_t weight = channel * ElementCount(taps) + PositionIn(taps, tap);
      convolution.is_transposed ? visit(PositionIn(stepped, step), weight, PositionIn(slid, place))
                                : visit(PositionIn(slid, place), weight, PositionIn(stepped, step));
    });
  });
}

// The kernels of a sum of products of its first two inputs, and of its gradient.
void AddBilinear(std::string_view name, TermsFn terms, Kernels& kernels) {
  const auto factor = [](const Call& call, Tensors& t, int position) -> const Tensor& {
    return t.In({call.schema().arguments[position].name});
  };
  kernels.Add(absl::StrCat("paddle.", name), [=](const Call& call, Tensors& t) {
    const Tensor& a = factor(call, t, 0);
    const Tensor& b = factor(call, t, 1);
    Tensor& out = t.Out();
    terms(call, [&](int64_t i, int64_t j, int64_t k) { out[k] += a[i] * b[j]; });
  });
  kernels.Add(absl::StrCat("paddle.", name, "_grad"), [=](const Call& call, Tensors& t) {
    const Tensor& a = factor(call, t, 0);
    const Tensor& b = factor(call, t, 1);
    const Tensor& g = t.In("out_grad");
    Tensor& of_a = t.Out(0);
    Tensor& of_b = t.Out(1);
    terms(OrRefuse(ForwardOf(call)).call, [&](int64_t i, int64_t j, int64_t k) {
      of_a[i] += g[k] * b[j];
      of_b[j] += g[k] * a[i];
    });
  });
}

void EinsumGradient(const Call& call, Tensors& t) {
  const Contraction contraction = OrRefuse(ContractionOf(OrRefuse(ForwardOf(call)).call));
  const int operands = static_cast<int>(contraction.labels.size());
  std::vector<int64_t> positions(operands);
  ForEachIndex(contraction.sizes, [&](const IntList& by_label) {
    for (int i = 0; i < operands; ++i) {
      IntList index;
      for (const int64_t label : contraction.labels[i]) index.push_back(by_label[label]);
      positions[i] = PositionIn(t.Out(i).shape(), index);
    }
    const double g = t.In("out_grad").at(absl::MakeSpan(by_label).first(contraction.result_dims));
    for (int i = 0; i < operands; ++i) {
      double term = g;
      for (int j = 0; j < operands; ++j) term *= j == i ? 1 : (*t.inputs()[j])[positions[j]];
      t.Out(i)[positions[i]] += term;
    }
  });
}

void ParameterGradients(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  const Tensor& dout = t.In("dout");
  const bool has_bias = call.Bool("has_bias");
  if (call.Has("dweight")) t.Out(0) = t.In("dweight").Clone();
  if (has_bias && call.Has("dbias")) t.Out(1) = t.In("dbias").Clone();
  for (int64_t i = 0; i < dout.elements(); ++i) {
    const int64_t row = i / dout.size(-1);
    const int64_t column = i % dout.size(-1);
    if (has_bias) t.Out(1)[column] += dout[i];
    for (int64_t k = 0; k < x.size(-1); ++k) {
      t.Out(0).at({k, column}) += x[row * x.size(-1) + k] * dout[i];
    }
  }
}

}  // namespace

void AddProductKernels(Kernels& kernels) {
  AddBilinear("matmul", MatmulTerms, kernels);
  for (const std::string_view name : {"conv2d", "depthwise_conv2d", "conv3d", "conv2d_transpose"}) {
    AddBilinear(name, ConvolutionTerms, kernels);
  }
  kernels.Add("paddle.einsum_grad", EinsumGradient);
  kernels.Add("paddle.fused_linear_param_grad_add", ParameterGradients);
}

}  // namespace shardwise::paddle
