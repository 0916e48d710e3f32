// A mixture-of-experts layer, forward and backward, on a simulated mesh. The engine places each op
// in turn, and the results must equal those of one device.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "api/layouts.h"
#include "api/validation.h"
#include "examples/or_exit.h"

namespace shardwise {
namespace {

constexpr int64_t kTokens = 12;
constexpr int64_t kHidden = 8;
constexpr int64_t kInner = 8;
constexpr int64_t kExperts = 6;
constexpr int64_t kExpertsPerToken = 2;
constexpr double kTolerance = 1e-9;

// Runs ops one after another on a simulated mesh. A tensor's id says where its pieces are kept.
class Cluster {
 public:
  Cluster(Runtime runtime, IntList mesh_shape, SolveOptions options)
      : runtime_(runtime),
        mesh_(OrExit(Mesh::Create({.shape = std::move(mesh_shape)}))),
        options_(std::move(options)) {}

  // Every cluster draws the same values.
  Value Input(const Shape& shape, std::string_view placements) {
    Random random(tensors_.size());
    Tensor whole(shape, DType::kFloat32);
    for (double& value : whole.values()) value = static_cast<double>(random.Between(-99, 99)) / 100;
    const Layout layout = OrExit(ParseLayout(placements, mesh_.axes(), whole.dims()));
    return Keep(Distribute(whole, layout, mesh_, random));
  }

  std::vector<Value> RunAll(std::string op, std::vector<Value> args, Keywords kwargs = {}) {
    const Call call =
        OrExit(runtime_.registry.Bind({std::move(op), std::move(args), std::move(kwargs)}));
    std::vector<DistributedTensor*> inputs;
    inputs.reserve(call.inputs().size());
    for (const Slot& input : call.inputs()) {
      inputs.push_back(input ? &tensors_[input->id] : nullptr);
    }
    const Executor step =
        OrExit(Executor::Create(runtime_, OrExit(Solve(call, mesh_, options_)), mesh_));
    Execution execution = OrExit(step.Run(inputs));
    if (!step.decision().fallback) {
      std::printf("%-25s %5ld bytes  %s\n", call.op().name.c_str(), execution.bytes,
                  ToString(step.decision().strategy, call, mesh_).c_str());
    }
    std::vector<Value> results;
    results.reserve(execution.outputs.size());
    for (auto& output : execution.outputs) {
      results.push_back(output ? Keep(*std::move(output)) : Value());
    }
    return results;
  }

  Value Run(std::string op, std::vector<Value> args, Keywords kwargs = {}) {
    return RunAll(std::move(op), std::move(args), std::move(kwargs))[0];
  }

  Tensor Whole(const Value& tensor) const {
    return Assemble(tensors_[tensor.If<TensorSpec>()->id], mesh_);
  }

 private:
  Value Keep(DistributedTensor tensor) {
    tensor.spec.id = static_cast<int>(tensors_.size());
    return tensors_.emplace_back(std::move(tensor)).spec;
  }

  Runtime runtime_;
  Mesh mesh_;
  SolveOptions options_;
  std::vector<DistributedTensor> tensors_;
};

// Where each expert's rows end: how many slots go to that expert or to an earlier one.
Value GroupEnds(Cluster& c, const Value& experts) {
  const Value slots = c.Run("view", {experts, IntList{-1, 1}});
  const Value is_no_later = c.Run("le", {slots, c.Run("arange", {kExperts})});
  return c.Run("sum", {is_no_later, IntList{0}}, {{"dtype", DType::kInt32}});
}

// The gradients of _grouped_mm(rows, weights, ends), for the rows and for the weights.
std::pair<Value, Value> ExpertsBackward(Cluster& c, const Value& grad, const Value& rows,
                                        const Value& weights, const Value& ends) {
  return {c.Run("_grouped_mm", {grad, c.Run("transpose", {weights, 1, 2}), ends}),
          c.Run("_grouped_mm", {c.Run("t", {rows}), grad, ends})};
}

// The gradient of the logits, from that of the chosen experts' probabilities.
Value GatingBackward(Cluster& c, const Value& grad, const Value& logits, const Value& experts) {
  const Value index = c.Run("_to_copy", {experts}, {{"dtype", DType::kInt64}});
  const Value spread = c.Run("scatter", {c.Run("zeros_like", {logits}), 1, index, grad});
  return c.Run("_softmax_backward_data",
               {spread, c.Run("_softmax", {logits, 1, false}), 1, DType::kFloat32});
}

using Results = std::vector<std::pair<std::string, Tensor>>;

// The first axis splits the tokens, and the second the experts.
Results Layer(Cluster c) {
  const Value x = c.Input({kTokens, kHidden}, "S(0),R");
  const Value grad_y = c.Input({kTokens, kHidden}, "S(0),R");
  const Value router = c.Input({kHidden, kExperts}, "R,R");
  const Value w_up = c.Input({kExperts, kHidden, 2 * kInner}, "R,S(0)");
  const Value w_down = c.Input({kExperts, kInner, kHidden}, "R,S(0)");

  const Value logits = c.Run("mm", {x, router});
  const auto gates = c.RunAll("moe_gating_top_k_softmax", {logits}, {{"k", kExpertsPerToken}});
  const Value& probs = gates[0];
  const Value& experts = gates[1];
  const auto permuted = c.RunAll("moe_token_permute", {x, experts});
  const Value& rows = permuted[0];
  const Value& sorted = permuted[1];
  const Value ends = GroupEnds(c, experts);
  const Value up = c.Run("_grouped_mm", {rows, w_up, ends});
  const Value active = c.Run("npu_swiglu", {up});
  const Value down = c.Run("_grouped_mm", {active, w_down, ends});
  const Value y = c.Run("moe_token_unpermute", {down, sorted, probs});

  const auto grads = c.RunAll("moe_token_unpermute_grad", {down, grad_y, sorted, probs});
  const auto [grad_active, grad_w_down] = ExpertsBackward(c, grads[0], active, w_down, ends);
  const Value grad_up = c.Run("npu_swiglu_backward", {grad_active, up});
  const auto [grad_rows, grad_w_up] = ExpertsBackward(c, grad_up, rows, w_up, ends);
  const Value grad_logits = GatingBackward(c, grads[1], logits, experts);
  const Value grad_router = c.Run("mm", {c.Run("t", {x}), grad_logits});
  const Value grad_x =
      c.Run("add", {c.Run("moe_token_permute_grad", {x, grad_rows, experts, sorted}),
                    c.Run("mm", {grad_logits, c.Run("t", {router})})});
  return {{"y", c.Whole(y)},
          {"grad_x", c.Whole(grad_x)},
          {"grad_router", c.Whole(grad_router)},
          {"grad_w_up", c.Whole(grad_w_up)},
          {"grad_w_down", c.Whole(grad_w_down)}};
}

bool ShardedLayerIsRight() {
  const Engine engine = OrExit(Engine::Create());
  const Prover prover(engine);
  const Results expected = Layer(Cluster(prover.runtime(), {1, 1}, {.no_rule = true}));
  const Results sharded =
      Layer(Cluster(prover.runtime(), {2, 3}, {.objective = Objective::kBytes, .strict = true}));
  bool is_right = true;
  for (int i = 0; i < expected.size(); ++i) {
    const auto& [name, whole] = expected[i];
    const bool equal =
        std::ranges::equal(whole.values(), sharded[i].second.values(),
                           [](double a, double b) { return std::abs(a - b) < kTolerance; });
    std::printf("%s %s the unsharded run's\n", name.c_str(), equal ? "equals" : "DIFFERS FROM");
    is_right &= equal;
  }
  return is_right;
}

}  // namespace
}  // namespace shardwise

int main() { return shardwise::ShardedLayerIsRight() ? EXIT_SUCCESS : EXIT_FAILURE; }
