#include "examples/eager/autograd.h"

#include <utility>

namespace shardwise::eager {
namespace {

constexpr int kMean = 1;  // ATen's number for that reduction.
// The defaults of adamw_.
constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.999;

Array OneElement(Dispatcher& d, double value) { return d.Run("full", {IntList{1}, value}); }

}  // namespace

Variable Tape::Linear(const Variable& x, const Variable& weight, const Variable& bias) {
  const Array y = d_.Run("addmm", {bias->value, x->value, weight->value});
  return Record(y, [=, this](const Array& grad) {
    Accumulate(*x, d_.Run("mm", {grad, d_.Run("t", {weight->value})}));
    Accumulate(*weight, d_.Run("mm", {d_.Run("t", {x->value}), grad}));
    Accumulate(*bias, d_.Run("sum", {grad, IntList{0}}));
  });
}

Variable Tape::Relu(const Variable& x) {
  const Array y = d_.Run("relu", {x->value});
  return Record(y, [=, this](const Array& grad) {
    Accumulate(*x, d_.Run("threshold_backward", {grad, y, 0}));
  });
}

Variable Tape::MeanSquaredError(const Variable& x, const Array& target) {
  return Record(d_.Run("mse_loss", {x->value, target, kMean}), [=, this](const Array& grad) {
    Accumulate(*x, d_.Run("mse_loss_backward", {grad, x->value, target, kMean}));
  });
}

void Tape::Backward(const Variable& loss) {
  Accumulate(*loss, d_.Run("ones_like", {loss->value}));
  for (; !steps_.empty(); steps_.pop_back()) {
    const auto& [result, backward] = steps_.back();
    if (result->grad) backward(result->grad);
  }
}

Variable Tape::Record(const Array& value, Step backward) {
  return steps_.emplace_back(Leaf(value), std::move(backward)).first;
}

void Tape::Accumulate(Node& node, const Array& grad) {
  node.grad = node.grad ? d_.Run("add", {node.grad, grad}) : grad;
}

AdamW::AdamW(Dispatcher& dispatcher, Variable parameter, double learning_rate)
    : d_(dispatcher),
      parameter_(std::move(parameter)),
      learning_rate_(OneElement(d_, learning_rate)),
      moment1_(d_.Run("zeros_like", {parameter_->value})),
      moment2_(d_.Run("zeros_like", {parameter_->value})),
      beta1_pow_(OneElement(d_, kBeta1)),
      beta2_pow_(OneElement(d_, kBeta2)) {}

void AdamW::Step() {
  d_.Run("adamw_", {parameter_->value, std::exchange(parameter_->grad, nullptr), learning_rate_,
                    moment1_, moment2_, Value(), beta1_pow_, beta2_pow_});
}

}  // namespace shardwise::eager
