#include "engine/plan/parameters.h"

#include <algorithm>
#include <ranges>
#include <string_view>

namespace shardwise {
namespace {

// Whether the call only copies or adds up its inputs, as for the terms of a tied weight's gradient.
bool PassesTerms(const Call& call) {
  constexpr std::array<std::string_view, 5> kOps = {"add", "cat", "clone", "contiguous", "stack"};
  return ViewedSlot(call) ||
         (call.schema().space == "aten" && std::ranges::count(kOps, call.schema().name) > 0);
}

}  // namespace

Parameters::Parameters(const Graph& graph, const PlanOptions& options)
    : graph_(&graph),
      optimizer_state_(options.optimizer_state),
      accumulate_(options.accumulate),
      parameter_dtype_(options.parameter_dtype),
      reduce_dtype_(options.reduce_dtype),
      has_gradient_(graph.inputs().size()),
      awaits_reduction_(graph.tensors().size()) {
  for (const GraphOutput& output : graph.outputs()) {
    if (const std::optional<int> owner = OwnerOf(output)) has_gradient_[*owner] = true;
    if (SentAs(output)) awaits_reduction_[output.tensor] = true;
  }
  for (const GraphNode& node : std::views::reverse(graph.nodes())) {
    const Call& call = node.call;
    if (call.outputs().size() != 1 || !call.outputs()[0]) continue;
    if (!awaits_reduction_[call.output().id] || !PassesTerms(call)) continue;
    for (const Slot& input : call.inputs()) {
      if (input && input->id >= graph.inputs().size()) awaits_reduction_[input->id] = true;
    }
  }
}

bool Parameters::Holds(int tensor) const {
  const int storage = graph_->tensors()[tensor].storage;
  return storage < graph_->inputs().size() && graph_->inputs()[storage].role == Role::kParameter;
}

std::optional<int> Parameters::OwnerOf(const GraphOutput& output) const {
  if (output.role != Role::kGradient || !output.like || !Holds(*output.like)) return std::nullopt;
  return output.like;
}

DType Parameters::StoredAs(int input) const {
  const DType own = DTypeOf(input);
  return Holds(input) && IsFloating(own) && !IsComplex(own) ? parameter_dtype_.value_or(own) : own;
}

std::optional<DType> Parameters::SentAs(const GraphOutput& output) const {
  const DType own = DTypeOf(output.tensor);
  return OwnerOf(output) && !IsComplex(own) && reduce_dtype_ != own ? reduce_dtype_ : std::nullopt;
}

Companions Parameters::BesideInput(int input) const {
  if (!Holds(input)) return {};
  const double stored = ByteSize(StoredAs(input));
  return {StoredAs(input) == DTypeOf(input) ? 0 : stored, optimizer_state_,
          accumulate_ && has_gradient_[input] ? stored : 0};
}

Companions Parameters::BesideOutput(const GraphOutput& output) const {
  const std::optional<int> owner = OwnerOf(output);
  if (!owner) return {};
  const double wider = ByteSize(StoredAs(*owner)) - ByteSize(DTypeOf(output.tensor));
  return {0, 0, std::max(0.0, wider)};
}

}  // namespace shardwise
