// Gradients and an optimiser, written as for one device: nothing here knows of layouts.
#ifndef SHARDWISE_EXAMPLES_EAGER_AUTOGRAD_H_
#define SHARDWISE_EXAMPLES_EAGER_AUTOGRAD_H_

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "examples/eager/dispatcher.h"

namespace shardwise::eager {

struct Node {
  Array value;
  Array grad;  // Null until a backward pass reaches it.
};

using Variable = std::shared_ptr<Node>;

inline Variable Leaf(const Array& value) { return std::make_shared<Node>(Node{value}); }

// Runs differentiable ops, and records how to go back through them.
class Tape {
 public:
  explicit Tape(Dispatcher& dispatcher) : d_(dispatcher) {}

  Variable Linear(const Variable& x, const Variable& weight, const Variable& bias);
  Variable Relu(const Variable& x);
  Variable MeanSquaredError(const Variable& x, const Array& target);

  // Adds the gradient of `loss` to every variable that it came from.
  void Backward(const Variable& loss);

 private:
  using Step = std::function<void(const Array& grad)>;

  Variable Record(const Array& value, Step backward);
  void Accumulate(Node& node, const Array& grad);

  Dispatcher& d_;
  std::vector<std::pair<Variable, Step>> steps_;
};

// The state of AdamW for one parameter.
class AdamW {
 public:
  AdamW(Dispatcher& dispatcher, Variable parameter, double learning_rate);

  // Updates the parameter in place, and clears its gradient.
  void Step();

 private:
  Dispatcher& d_;
  Variable parameter_;
  Array learning_rate_;
  Array moment1_;
  Array moment2_;
  Array beta1_pow_;
  Array beta2_pow_;
};

}  // namespace shardwise::eager

#endif  // SHARDWISE_EXAMPLES_EAGER_AUTOGRAD_H_
