#include "engine/sim/executor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/limits.h"

namespace shardwise {
namespace {

constexpr std::string_view kPosition = "shardwise/position";

absl::Status OnRank(const Mesh& mesh, int64_t position, const absl::Status& cause) {
  absl::Status status = Within(absl::StrCat("rank ", mesh.RankAt(position), " cannot run"), cause);
  status.SetPayload(kPosition, absl::Cord(absl::StrCat(position)));
  return status;
}

std::string Describe(const TensorSpec* tensor, const Mesh& mesh) {
  if (tensor == nullptr) return "None";
  return absl::StrCat(ToString(*tensor), " as ", ToString(tensor->layout, mesh));
}

// The slot that holds a written tensor once the kernel has run.
int FinalSlot(const Call& call, Write write) {
  return write.output < 0 ? write.input : static_cast<int>(call.inputs().size()) + write.output;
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

}  // namespace

std::optional<int64_t> FailedPosition(const absl::Status& status) {
  const auto payload = status.GetPayload(kPosition);
  int64_t position = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &position)) return std::nullopt;
  return position;
}

Executor::Executor(const Kernels& kernels, Decision decision, Mesh mesh)
    : kernels_(&kernels), decision_(std::move(decision)), mesh_(std::move(mesh)) {}

absl::StatusOr<Executor> Executor::Create(Runtime runtime, Decision decision, Mesh mesh) {
  RETURN_IF_ERROR(CheckRanks(mesh));
  RETURN_IF_ERROR(CheckStrategy(decision.call, decision.strategy, mesh));
  if (decision.final_layouts.size() != decision.call.slots().size()) {
    return Invalid(decision.call.op().name, ": the decision lacks its final layouts");
  }
  Executor executor(runtime.kernels, std::move(decision), std::move(mesh));
  executor.programs_.reserve(executor.mesh_.rank_count());
  for (int64_t position = 0; position < executor.mesh_.rank_count(); ++position) {
    absl::StatusOr<Program> program =
        ProgramAt(runtime.registry, executor.decision_.call, executor.decision_.strategy,
                  executor.mesh_, executor.mesh_.CoordinateAt(position));
    if (!program.ok()) return OnRank(executor.mesh_, position, program.status());
    executor.programs_.push_back(*std::move(program));
  }
  return executor;
}

absl::Status Executor::CheckInputs(absl::Span<DistributedTensor* const> inputs) const {
  const Call& call = decision_.call;
  if (inputs.size() != call.inputs().size()) {
    return Invalid("expected ", Counted(call.inputs().size(), "input"), ", found ", inputs.size());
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

absl::Status Executor::RunReshards(When when, Slots& slots, int64_t& bytes) const {
  for (const Reshard& reshard : decision_.reshards) {
    if (reshard.when != when) continue;
    if (reshard.slot < 0 || reshard.slot >= slots.size() || !slots[reshard.slot]) {
      return Invalid("a reshard names slot ", reshard.slot, ", which has no tensor");
    }
    const absl::StatusOr<int64_t> sent = RunReshard(reshard.plan, mesh_, *slots[reshard.slot]);
    if (!sent.ok()) return Within(decision_.call.SlotName(reshard.slot), sent.status());
    bytes += *sent;
  }
  return CheckLayouts(slots, when);
}

absl::Status Executor::CheckLayouts(const Slots& slots, When when) const {
  const auto& promised =
      when == When::kBefore ? decision_.strategy.layouts : decision_.final_layouts;
  for (int slot = 0; slot < slots.size(); ++slot) {
    if (!slots[slot] || slots[slot]->spec.layout == promised[slot]) continue;
    return Invalid("the reshards leave ", decision_.call.SlotName(slot), " as ",
                   ToString(slots[slot]->spec.layout, mesh_), ", not ",
                   ToString(promised[slot], mesh_));
  }
  return absl::OkStatus();
}

// Leaves in `slots` only what the op makes: its results, and what it writes without returning.
absl::Status Executor::RunPrograms(Slots& slots, uint64_t seed) const {
  const Call& call = decision_.call;
  const int inputs = static_cast<int>(call.inputs().size());
  Slots made(slots.size());
  const auto start = [&](int slot) {
    const TensorSpec& spec = *call.slots()[slot];
    made[slot] = {.spec = {spec.shape, spec.dtype, decision_.strategy.layouts[slot]}};
    made[slot]->pieces.reserve(programs_.size());
  };
  for (int slot = inputs; slot < slots.size(); ++slot) {
    if (call.slots()[slot]) start(slot);
  }
  for (const Write& write : call.writes()) start(FinalSlot(call, write));
  SlotData own(inputs);
  for (int64_t position = 0; position < programs_.size(); ++position) {
    for (int slot = 0; slot < inputs; ++slot) {
      if (slots[slot]) own[slot] = slots[slot]->pieces[position];
    }
    absl::StatusOr<SlotData> outputs = RunProgram(*kernels_, programs_[position], own, seed);
    if (!outputs.ok()) return OnRank(mesh_, position, outputs.status());
    if (decision_.strategy.rewrite != nullptr) Unalias(call, own, *outputs);
    for (int slot = 0; slot < slots.size(); ++slot) {
      std::optional<Tensor>& piece = slot < inputs ? own[slot] : (*outputs)[slot - inputs];
      if (made[slot]) made[slot]->pieces.push_back(*std::move(piece));
    }
  }
  slots = std::move(made);
  return absl::OkStatus();
}

absl::StatusOr<Execution> Executor::Run(absl::Span<DistributedTensor* const> inputs,
                                        uint64_t seed) const {
  const Call& call = decision_.call;
  RETURN_IF_ERROR(Within(call.op().name, CheckInputs(inputs)));
  // These share the caller's storage, until a reshard gives one its own.
  Slots slots(call.slots().size());
  for (int slot = 0; slot < inputs.size(); ++slot) {
    if (inputs[slot] != nullptr) slots[slot] = *inputs[slot];
  }
  Execution execution;
  RETURN_IF_ERROR(RunReshards(When::kBefore, slots, execution.bytes));
  RETURN_IF_ERROR(RunPrograms(slots, seed));
  RETURN_IF_ERROR(RunReshards(When::kAfter, slots, execution.bytes));
  for (const Write& write : call.writes()) {
    DistributedTensor& result = *slots[FinalSlot(call, write)];
    DistributedTensor& kept = *inputs[write.input];
    for (size_t i = 0; i < kept.pieces.size(); ++i) kept.pieces[i].Assign(result.pieces[i]);
    result.spec.id = kept.spec.id;
    kept.spec = result.spec;
    result = kept;
  }
  execution.outputs.assign(std::make_move_iterator(slots.begin() + inputs.size()),
                           std::make_move_iterator(slots.end()));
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
    const absl::Status status = CheckLayout(strategy.layouts[slot], mesh.axes(), tensor->dims());
    if (!status.ok())
      return Within(absl::StrCat(call.op().name, ": ", call.SlotName(slot)), status);
  }
  return absl::OkStatus();
}

}  // namespace shardwise
