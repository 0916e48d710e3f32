#include <utility>
#include <vector>

#include "rules/contraction/kernels.h"
#include "rules/contraction/window.h"

namespace shardwise {
namespace {

// The row-major positions that meet in one term of a convolution.
struct Term {
  int64_t input = 0;
  int64_t weight = 0;
  int64_t output = 0;
};

// Visits the terms of a convolution that is not transposed.
template <typename Visit>
void ForEachPlainTerm(const Call& call, const Shape& input, const Shape& output, Visit visit) {
  const Shape& weight = call.Tensor("weight").shape;
  // The terms of one plane of each tensor, and the sizes of those planes.
  std::vector<Term> terms = {{}};
  Term plane = {1, 1, 1};
  for (int dim = 2; dim < input.size(); ++dim) {
    const Window window = ConvolutionWindow(call, dim - 2);
    for (const Term& outer : std::exchange(terms, {})) {
      ForEachIndex({output[dim], window.size}, [&](const IntList& i) {
        const int64_t position = window.Position(i[0], i[1]);
        if (position < 0 || position >= input[dim]) return;
        terms.push_back({outer.input * input[dim] + position, outer.weight * window.size + i[1],
                         outer.output * output[dim] + i[0]});
      });
    }
    plane = {plane.input * input[dim], plane.weight * window.size, plane.output * output[dim]};
  }
  const int64_t outputs_per_group = output[1] / call.Int("groups");
  ForEachIndex({output[0], weight[0], weight[1]}, [&](const IntList& i) {
    const int64_t channel = i[1] / outputs_per_group * weight[1] + i[2];
    for (const Term& term : terms) {
      visit(Term{(i[0] * input[1] + channel) * plane.input + term.input,
                 (i[1] * weight[1] + i[2]) * plane.weight + term.weight,
                 (i[0] * output[1] + i[1]) * plane.output + term.output});
    }
  });
}

// A transposed convolution has the terms of the plain one that leads from its output to its input.
void ForEachTerm(const Call& call, const Shape& result, absl::FunctionRef<void(Term)> visit) {
  const Shape& operand = call.Tensor("input").shape;
  if (operand[0] == 0) return;
  if (!call.Bool("transposed")) {
    ForEachPlainTerm(call, operand, result, visit);
    return;
  }
  ForEachPlainTerm(call, result, operand, [&](Term term) {
    visit({.input = term.output, .weight = term.weight, .output = term.input});
  });
}

void Forward(const Call& call, Tensors& t) {
  const Tensor& input = t.In("input");
  const Tensor& weight = t.In("weight");
  Tensor& out = t.Out();
  ForEachTerm(call, out.shape(),
              [&](Term at) { out[at.output] += input[at.input] * weight[at.weight]; });
  if (!call.Has("bias")) return;
  const Tensor& bias = t.In("bias");
  ForEachIndex(out.shape(), [&](const IntList& i) { out.at(i) += bias[i[1]]; });
}

void Backward(const Call& call, Tensors& t) {
  const Tensor& grad = t.In("grad_output");
  const Tensor& input = t.In("input");
  const Tensor& weight = t.In("weight");
  std::vector<Tensor> gradients = {Tensor(input.shape()), Tensor(weight.shape()),
                                   Tensor(Shape{grad.size(1)})};
  ForEachTerm(call, grad.shape(), [&](Term at) {
    gradients[0][at.input] += grad[at.output] * weight[at.weight];
    gradients[1][at.weight] += grad[at.output] * input[at.input];
  });
  ForEachIndex(grad.shape(), [&](const IntList& i) { gradients[2][i[1]] += grad.at(i); });
  for (int i = 0; i < gradients.size(); ++i) {
    if (call.outputs()[i]) t.Out(i) = gradients[i];
  }
}

}  // namespace

void AddConvolutionKernels(Kernels& kernels) {
  kernels.Add("convolution", Forward);
  kernels.Add("convolution_backward", Backward);
}

}  // namespace shardwise
