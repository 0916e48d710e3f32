#include "engine/sim/executor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/limits.h"
#include "engine/solve/routed.h"
#include "engine/solve/whole_program.h"

namespace shardwise {
namespace {

std::string Describe(const TensorSpec* tensor, const Mesh& mesh) {
  if (tensor == nullptr) return "None";
  return absl::StrCat(ToString(*tensor), " as ", ToString(tensor->layout, mesh));
}

// A rewrite may return an input as it is, but only a result that is written in place may alias one.
void Unalias(const Call& call, const SlotData& inputs, SlotData& outputs) {
  for (int i = 0; i < outputs.size(); ++i) {
    const auto returns = [&](Write write) { return write.output == i; };
    if (!outputs[i] || std::any_of(call.writes().begin(), call.writes().end(), returns)) continue;
    const auto shares = [&](const std::optional<Tensor>& other) {
      return other && other->SharesStorage(*outputs[i]);
    };
    if (std::any_of(inputs.begin(), inputs.end(), shares) ||
        std::any_of(outputs.begin(), outputs.begin() + i, shares)) {
      outputs[i] = outputs[i]->Clone();
    }
  }
}

// `layouts` are those of the slots, and follow their reshards.
absl::Status CheckReshards(const Decision& decision, When when, const Mesh& mesh,
                           absl::Span<Layout> layouts) {
  const Call& call = decision.call;
  for (const auto& [slot, its_when, plan] : decision.reshards) {
    if (its_when != when) continue;
    if (slot < 0 || slot >= layouts.size() || !call.slots()[slot]) {
      return Invalid("a reshard names slot ", slot, ", which has no tensor");
    }
    TensorSpec tensor = *call.slots()[slot];
    for (const Step& step : plan.steps) {
      tensor.layout = std::exchange(layouts[slot], step.to);
      RETURN_IF_ERROR(Within(call.SlotName(slot), CheckStep(step, tensor, mesh)));
    }
  }
  return absl::OkStatus();
}

// The reshards must lead from the inputs' layouts to the strategy's, and on to the final ones.
absl::Status CheckReshards(const Decision& decision, const Mesh& mesh) {
  const Call& call = decision.call;
  const int inputs = static_cast<int>(call.inputs().size());
  auto layouts = decision.strategy.layouts;
  const auto expect = [&](int slot, Layout promised) {
    if (!call.slots()[slot] || layouts[slot] == promised) return absl::OkStatus();
    return Invalid("the reshards leave ", call.SlotName(slot), " as ",
                   ToString(layouts[slot], mesh), ", not ", ToString(promised, mesh));
  };
  for (int slot = 0; slot < inputs; ++slot) {
    if (call.inputs()[slot]) layouts[slot] = call.inputs()[slot]->layout;
  }
  RETURN_IF_ERROR(CheckReshards(decision, When::kBefore, mesh, absl::MakeSpan(layouts)));
  for (int slot = 0; slot < inputs; ++slot) {
    RETURN_IF_ERROR(expect(slot, decision.strategy.layouts[slot]));
  }
  RETURN_IF_ERROR(CheckReshards(decision, When::kAfter, mesh, absl::MakeSpan(layouts)));
  for (int slot = inputs; slot < layouts.size(); ++slot) {
    RETURN_IF_ERROR(expect(slot, decision.final_layouts[slot]));
  }
  for (const auto [input, output] : call.writes()) {
    if (output < 0) RETURN_IF_ERROR(expect(input, decision.final_layouts[input]));
  }
  return absl::OkStatus();
}

}  // namespace

Executor::Executor(const Kernels& kernels, Decision decision, Mesh mesh, Lockstep ranks)
    : kernels_(&kernels),
      decision_(std::move(decision)),
      mesh_(std::move(mesh)),
      ranks_(std::move(ranks)) {}

absl::StatusOr<Executor> Executor::Create(Runtime runtime, Decision decision, Mesh mesh) {
  RETURN_IF_ERROR(CheckRanks(mesh));
  RETURN_IF_ERROR(CheckStrategy(decision.call, decision.strategy, mesh));
  if (decision.final_layouts.size() != decision.call.slots().size()) {
    return Invalid(decision.call.op().name, ": the decision lacks its final layouts");
  }
  RETURN_IF_ERROR(CheckReshards(decision, mesh));
  if (IsRagged(decision)) {
    ASSIGN_OR_RETURN(mesh, Routed(mesh, decision));
  }
  ASSIGN_OR_RETURN(Lockstep ranks, Lockstep::Create(mesh, [&](const Coordinate& at) {
                     return WholeProgramAt(runtime.registry, decision, mesh, at);
                   }));
  return Executor(runtime.kernels, std::move(decision), std::move(mesh), std::move(ranks));
}

absl::Status Executor::CheckBytes() const {
  RETURN_IF_ERROR(ranks_.CheckPrices());
  Cost priced;
  for (const Tally& tally : ranks_.tallies()) priced += {tally.priced};
  if (priced.bytes == decision_.cost.bytes) return absl::OkStatus();
  return Invalid("its collectives come to ", priced.bytes, " bytes, but its cost says ",
                 decision_.cost.bytes);
}

absl::Status Executor::CheckInputs(absl::Span<DistributedTensor* const> inputs) const {
  const Call& call = decision_.call;
  if (inputs.size() != call.inputs().size()) {
    return Invalid("expected ", Counted(call.inputs().size(), "input"), ", found ", inputs.size());
  }
  if (mesh_.routing() != nullptr && mesh_.routing()->is_assumed && IsRagged(decision_)) {
    return Invalid("ragged pieces need the mesh's routing");
  }
  for (int slot = 0; slot < inputs.size(); ++slot) {
    const TensorSpec* wanted = call.inputs()[slot] ? &*call.inputs()[slot] : nullptr;
    const TensorSpec* given = inputs[slot] != nullptr ? &inputs[slot]->spec : nullptr;
    if (wanted == nullptr && given == nullptr) continue;
    if (wanted == nullptr || given == nullptr || wanted->shape != given->shape ||
        wanted->dtype != given->dtype || wanted->layout != given->layout) {
      return Invalid(call.SlotName(slot), ": expected ", Describe(wanted, mesh_), ", found ",
                     Describe(given, mesh_));
    }
    const absl::Status status = CheckPieces(*inputs[slot], mesh_);
    if (!status.ok()) return Within(call.SlotName(slot), status);
  }
  return absl::OkStatus();
}

absl::StatusOr<Execution> Executor::Run(absl::Span<DistributedTensor* const> inputs,
                                        uint64_t seed) const {
  const Call& call = decision_.call;
  RETURN_IF_ERROR(Within(call.op().name, CheckInputs(inputs)));
  // These share the caller's storage.
  std::vector<SlotData> variables(mesh_.rank_count());
  for (int64_t position = 0; position < variables.size(); ++position) {
    variables[position].reserve(ranks_.program(position).variables);
    for (const DistributedTensor* input : inputs) {
      variables[position].push_back(input != nullptr ? input->pieces[position]
                                                     : std::optional<Tensor>());
    }
  }
  RETURN_IF_ERROR(ranks_.Run(*kernels_, variables, seed));

  Execution execution = {.bytes = bytes()};
  for (size_t slot = inputs.size(); slot < call.slots().size(); ++slot) {
    const Slot& spec = call.slots()[slot];
    std::optional<DistributedTensor>& output = execution.outputs.emplace_back();
    if (spec) output = {.spec = {spec->shape, spec->dtype, decision_.final_layouts[slot]}};
  }
  for (int64_t position = 0; position < variables.size(); ++position) {
    const Program& program = ranks_.program(position);
    SlotData& own = variables[position];
    SlotData results;
    for (const int variable : program.results) {
      results.push_back(variable < 0 ? std::nullopt : own[variable]);
    }
    for (const auto [input, variable] : program.updates) {
      inputs[input]->pieces[position].Assign(*own[variable]);
    }
    own.resize(inputs.size());
    if (decision_.strategy.rewrite != nullptr) Unalias(call, own, results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i]) execution.outputs[i]->pieces.push_back(*std::move(results[i]));
    }
  }
  for (const auto [input, output] : call.writes()) {
    TensorSpec& kept = inputs[input]->spec;
    const TensorSpec& made = output < 0 ? kept : call.output(output);
    const size_t slot = output < 0 ? input : inputs.size() + output;
    kept = {made.shape, made.dtype, decision_.final_layouts[slot], kept.id};
    if (output >= 0) execution.outputs[output] = *inputs[input];
  }
  return execution;
}

absl::Status CheckStrategy(const Call& call, const Strategy& strategy, const Mesh& mesh) {
  if (strategy.layouts.size() != call.slots().size()) {
    return Invalid(call.op().name, ": expected a strategy of ",
                   Counted(call.slots().size(), "slot"), ", found ", strategy.layouts.size());
  }
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) continue;
    const absl::Status status = CheckLayout(strategy.layouts[slot], tensor->shape, mesh);
    if (!status.ok())
      return Within(absl::StrCat(call.op().name, ": ", call.SlotName(slot)), status);
  }
  return absl::OkStatus();
}

}  // namespace shardwise
