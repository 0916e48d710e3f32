// Every gradient's kernel, on each of its samples, against finite differences of its forward op.
#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/strip.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/op/formula.h"
#include "engine/op/samples.h"
#include "engine/sim/draw.h"
#include "engine/sim/trials.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

constexpr std::string_view kSuffix = "_grad";

// The forward op is Paddle's without "_grad". It takes the arguments that the two name alike, and a
// tensor like `x_grad` for an `x` that the gradient lacks. These need more than that.
std::string_view ForwardOfException(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kExceptions[] = {
      {"batch_norm", "(mean=mean_out, variance=variance_out)"},
      {"c_softmax_with_cross_entropy", "paddle.cross_entropy_with_softmax(input=logits_grad)"},
      {"dropout", "(seed=0, fix_seed=False)"},
      {"einsum", "aten.einsum(tensors=x_shape)"},
      {"flatten", "(start_axis=1, stop_axis=-1)"},
      {"max", "(axis=[] if reduce_all else axis)"},
      {"mean", "(axis=[] if reduce_all else axis)"},
      {"min", "(axis=[] if reduce_all else axis)"},
      {"reshape", "(shape=out_grad.shape)"},
      {"sum", "(axis=[] if reduce_all else axis)"}};
  for (const auto& [exception, forward] : kExceptions) {
    if (exception == name) return forward;
  }
  return "()";
}

// Its inputs have the gradient's slots as their ids.
Call ForwardCall(const Registry& registry, const Call& gradient) {
  const std::string_view name = absl::StripSuffix(gradient.schema().name, kSuffix);
  Scanner scanner(ForwardOfException(name));
  const std::string_view other = scanner.TakeWord(".");
  const Op& op = *Must(registry.Find(other.empty() ? absl::StrCat("paddle.", name) : other))[0];
  Must(scanner.Expect("("));
  const FormulaNames names = {.schema = gradient.schema(), .has_results = true};
  std::vector<Formula> arguments = Must(ParseFormulaArguments(scanner, names));
  for (const Parameter& parameter : op.schema.arguments) {
    for (const std::string& source : {parameter.name, absl::StrCat(parameter.name, kSuffix)}) {
      const bool is_given = std::ranges::count(arguments, parameter.name, &Formula::text) > 0;
      if (is_given || !gradient.Find({source})) continue;
      arguments.push_back({.kind = Formula::Kind::kKeyword,
                           .text = parameter.name,
                           .parts = {Must(ParseFormula(source, names))}});
    }
  }
  return Must(Call::Bind(op, Must(Evaluator(gradient).Arguments(arguments))));
}

class GradientCheck {
 public:
  GradientCheck(Runtime runtime, const Call& gradient, int seed)
      : kernels_(runtime.kernels),
        gradient_(gradient),
        forward_(ForwardCall(runtime.registry, gradient)),
        seed_(seed),
        bits_(seed) {
    DrawForwardInputs();
    FillArguments();
  }

  // Returns the largest derivative that it met.
  double Run() {
    const SlotData results = Must(RunKernel(kernels_, gradient_, arguments_, seed_));
    const std::vector<int> sources = Sources();
    REQUIRE(sources.size() == results.size());
    double largest = 0;
    for (size_t result = 0; result < results.size(); ++result) {
      REQUIRE(results[result].has_value() == inputs_[sources[result]].has_value());
      if (!results[result]) continue;
      REQUIRE(results[result]->shape() == inputs_[sources[result]]->shape());
      for (int64_t i = 0; i < results[result]->elements(); ++i) {
        const double found = (*results[result])[i];
        const double expected = Difference((*inputs_[sources[result]])[i]);
        largest = std::max(largest, std::abs(expected));
        if (std::abs(found - expected) <= 1e-5 * (1 + std::abs(expected))) continue;
        FAIL_CHECK("result " << result << " at " << i << " is " << found << ", not " << expected);
      }
    }
    return largest;
  }

 private:
  Tensor Uniform(const TensorSpec& spec, double low, double high) {
    Tensor tensor(spec.shape, spec.dtype);
    for (double& x : tensor.values()) x = std::uniform_real_distribution(low, high)(bits_);
    return tensor;
  }

  // The simulator's floats have ties and sit on thresholds, where there is no derivative.
  void DrawForwardInputs() {
    inputs_ = Must(DrawInputs(forward_, seed_));
    const std::vector<Domain> domains = Must(Domains::Of(forward_));
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      if (!inputs_[slot] || !IsFloating(inputs_[slot]->dtype())) continue;
      const Domain& domain = domains[slot];
      const bool is_bounded = domain.kind == Domain::Kind::kRange;
      inputs_[slot] = Uniform(*forward_.inputs()[slot], is_bounded ? domain.low : -2,
                              is_bounded ? domain.high : 2);
    }
    if (!forward_.Has("soft_label") || !forward_.Bool("soft_label")) return;
    REQUIRE(forward_.Int("axis") == 0);
    Tensor& label = *inputs_[1];
    for (int64_t sample = 0; sample < label.size(1); ++sample) {
      double& first = label.at({0, sample}) = 1;
      for (int64_t c = 1; c < label.size(0); ++c) first -= label.at({c, sample});
    }
  }

  std::optional<int> SlotOf(const std::string& name) const {
    return gradient_.Has(name) ? std::optional(gradient_.Find({name})->first) : std::nullopt;
  }

  void FillArguments() {
    for (const Slot& input : gradient_.inputs()) {
      arguments_.push_back(input ? std::optional(Uniform(*input, -2, 2)) : std::nullopt);
    }
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      const Slot& input = forward_.inputs()[slot];
      if (input && input->id < arguments_.size()) arguments_[input->id] = inputs_[slot]->Clone();
    }
    const SlotData results = Must(RunKernel(kernels_, forward_, inputs_, seed_));
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& own = forward_.schema().results[i].name;
      const std::string name = own.empty() ? "out" : own;
      if (const auto slot = SlotOf(absl::StrCat(name, kSuffix))) weights_[i] = *arguments_[*slot];
      if (const auto slot = SlotOf(name); slot && results[i]) Save(*results[i], *arguments_[*slot]);
    }
    REQUIRE_FALSE(weights_.empty());
  }

  // A sample may have a result flattened, or without its padding.
  static void Save(const Tensor& result, Tensor& saved) {
    const bool is_whole = result.elements() == saved.elements();
    ForEachIndex(saved.shape(), [&](const IntList& index) {
      saved.at(index) = is_whole ? result[saved.PositionOf(index)] : result.at(index);
    });
  }

  // The forward input of each result: the one that it is named after, or else the first.
  std::vector<int> Sources() const {
    std::vector<int> sources;
    for (const Parameter& result : gradient_.schema().results) {
      const SlotRange slots =
          forward_.Find(absl::StripSuffix(result.name, kSuffix))
              .value_or(SlotRange{0, result.is_list ? static_cast<int>(inputs_.size()) : 1});
      for (int slot = slots.first; slot < slots.end(); ++slot) sources.push_back(slot);
    }
    return sources;
  }

  // The forward results, weighed by the gradients that come in for them.
  double Loss() {
    const SlotData results = Must(RunKernel(kernels_, forward_, inputs_, seed_));
    double loss = 0;
    for (const auto& [result, weights] : weights_) {
      for (int64_t i = 0; i < weights.elements(); ++i) loss += weights[i] * (*results[result])[i];
    }
    return loss;
  }

  double Difference(double& x) {
    constexpr double kStep = 1e-6;
    const double middle = std::exchange(x, x + kStep);
    const double above = Loss();
    x = middle - kStep;
    const double below = Loss();
    x = middle;
    return (above - below) / (2 * kStep);
  }

  const Kernels& kernels_;
  const Call& gradient_;
  Call forward_;
  int seed_;
  std::mt19937 bits_;
  SlotData inputs_;     // Of the forward call.
  SlotData arguments_;  // Of the gradient's.
  std::map<size_t, Tensor> weights_;
};

TEST_CASE("Each of Paddle's gradients is the derivative of its forward op") {
  const Proving p;
  std::vector<std::string> flat;
  int checked = 0;
  for (const Op* op : p.engine.registry().ops()) {
    if (op->schema.space != "paddle" || !op->schema.name.ends_with(kSuffix)) continue;
    double largest = 0;
    for (const Call& sample : Must(SampleCalls(*op))) {
      INFO(op->name << "(" << ArgumentsText(sample) << ")");
      for (const int seed : {1, 2}) {
        largest = std::max(largest, GradientCheck(p.prover.runtime(), sample, seed).Run());
      }
    }
    if (largest < 1e-3) flat.push_back(op->schema.name);
    ++checked;
  }
  CHECK(checked == 113);
  CHECK(flat == std::vector<std::string>{"ceil_grad", "floor_grad", "poisson_grad", "round_grad",
                                         "trunc_grad"});
}

}  // namespace
}  // namespace shardwise
