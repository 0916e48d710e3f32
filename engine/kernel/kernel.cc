#include "engine/kernel/kernel.h"

#include <utility>

#include "absl/base/no_destructor.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"

namespace shardwise {
namespace {

void RoundToDType(Tensor& tensor) {
  if (IsFloating(tensor.dtype())) return;
  for (double& value : tensor.values()) value = StoredAs(tensor.dtype(), value);
}

absl::Status CheckInputs(const Call& call, const SlotData& inputs) {
  if (inputs.size() != call.inputs().size()) {
    return Invalid("expected ", Counted(call.inputs().size(), "input"), ", found ", inputs.size());
  }
  for (int slot = 0; slot < inputs.size(); ++slot) {
    const Slot& spec = call.inputs()[slot];
    if (spec ? inputs[slot] && inputs[slot]->shape() == spec->shape : !inputs[slot]) continue;
    return Invalid("the data of ", call.SlotName(slot), " is not ",
                   spec ? ToString(*spec) : "None");
  }
  return absl::OkStatus();
}

// Gives each output its inferred dtype and storage of its own, whatever the kernel put there.
void SettleOutputs(const Call& call, SlotData& outputs) {
  for (int i = 0; i < outputs.size(); ++i) {
    const Slot& spec = call.outputs()[i];
    if (!spec) continue;
    if (!outputs[i] || outputs[i]->shape() != spec->shape) {
      Refuse(absl::StrCat("the kernel's result ", i, " is not ", ToString(*spec)));
    }
    outputs[i] = outputs[i]->Clone().View(spec->shape, spec->dtype);
    RoundToDType(*outputs[i]);
  }
}

SlotData RunOne(const Kernels& kernels, const KernelFn& kernel, const Call& call, SlotData& inputs,
                uint64_t seed, const DrawBox* draws = nullptr) {
  Tensors tensors(call, inputs, seed, &kernels, draws);
  kernel(call, tensors);
  SlotData& outputs = tensors.outputs();
  SettleOutputs(call, outputs);
  for (const Write& write : call.writes()) {
    Tensor& written = *inputs[write.input];
    if (write.output < 0) {
      RoundToDType(written);
    } else {
      written.Assign(*outputs[write.output]);
      outputs[write.output] = written;
    }
  }
  return std::move(outputs);
}

// The variables that a step or an entry reads: its tensors' ids name them.
SlotData Gather(const Call& call, const SlotData& variables) {
  SlotData inputs;
  for (const Slot& input : call.inputs()) {
    const bool exists = input && input->id >= 0 && input->id < variables.size();
    inputs.push_back(exists ? variables[input->id] : std::nullopt);
  }
  return inputs;
}

SlotData RunEntries(const Kernels& kernels, const KernelFn& kernel, const Call& call,
                    SlotData& inputs, uint64_t seed) {
  SlotData outputs;
  for (const Call& entry : call.entries()) {
    SlotData own = Gather(entry, inputs);
    SlotData results = RunOne(kernels, kernel, entry, own, seed);
    if (!call.outputs().empty()) outputs.push_back(std::move(results[0]));
  }
  return outputs;
}

}  // namespace

Tensors::Tensors(const Call& call, SlotData& inputs, uint64_t seed, const Kernels* kernels,
                 const DrawBox* draws)
    : call_(call), inputs_(inputs), seed_(seed), kernels_(kernels), draws_(draws) {
  for (const Slot& output : call.outputs()) {
    outputs_.emplace_back();
    if (output) outputs_.back().emplace(output->shape, output->dtype);
  }
}

const Tensor& Tensors::In(Operand input) {
  const int position = call_.schema().Find(input.name);
  if (position < 0 || !call_.Number(input.name)) return Mutable(input);
  const auto [entry, is_new] =
      numbers_.try_emplace(position, Shape(), call_.Tensor(input.name).dtype);
  if (is_new) entry->second[0] = call_.Float(input.name);
  return entry->second;
}

Tensor& Tensors::Mutable(Operand input) {
  const std::optional<SlotRange> slots = call_.Find(input);
  if (!slots || slots->count != 1 || slots->first >= inputs_.size() || !inputs_[slots->first]) {
    Refuse(absl::StrCat("the kernel reads ", Quoted(input.name), ", which is not a tensor"));
  }
  return *inputs_[slots->first];
}

Tensor& Tensors::Out(int index) {
  if (index < 0 || index >= outputs_.size() || !outputs_[index]) {
    Refuse(absl::StrCat("the kernel writes result ", index, ", which is undefined"));
  }
  return *outputs_[index];
}

void Kernels::Add(std::string_view id, KernelFn kernel) {
  by_id_.insert_or_assign(std::string(id), std::move(kernel));
  models_.erase(std::string(id));
}

void Kernels::Add(std::initializer_list<std::string_view> ids, const KernelFn& kernel) {
  for (const std::string_view id : ids) Add(id, kernel);
}

const KernelFn* Kernels::Find(const Op& op) const {
  const auto found = by_id_.find(op.origin().id);
  if (found != by_id_.end()) return &found->second;
  static const absl::NoDestructor<KernelFn> kRunTarget(RunTarget);
  const Adapter* adapter = op.origin().adapter.get();
  return adapter != nullptr && Find(adapter->target()) != nullptr ? kRunTarget.get() : nullptr;
}

Kernels Kernels::For(const Op& op) const {
  const Op& origin = op.origin();
  const auto found = by_id_.find(origin.id);
  if (found == by_id_.end()) return origin.adapter ? For(origin.adapter->target()) : Kernels();
  Kernels own;
  own.by_id_.insert(*found);
  return own;
}

void Kernels::RunTarget(const Call& call, Tensors& tensors) {
  if (tensors.kernels_ == nullptr) Refuse("an adapter's kernel runs only through RunKernel");
  const absl::StatusOr<TargetCall> mapped = call.op().origin().adapter->Map(call);
  if (!mapped.ok()) Refuse(std::string(mapped.status().message()));
  SlotData inputs = Gather(mapped->call, tensors.inputs());
  absl::StatusOr<SlotData> outputs =
      RunKernel(*tensors.kernels_, mapped->call, inputs, tensors.seed(), tensors.draws());
  if (!outputs.ok()) Refuse(std::string(outputs.status().message()));
  for (int i = 0; i < outputs->size(); ++i) {
    const int result = mapped->slots[inputs.size() + i] - static_cast<int>(call.inputs().size());
    if (result >= 0 && result < call.outputs().size()) tensors.outputs()[result] = (*outputs)[i];
  }
}

std::vector<std::string_view> Kernels::ids() const {
  std::vector<std::string_view> ids;
  ids.reserve(by_id_.size());
  for (const auto& [id, kernel] : by_id_) ids.push_back(id);
  return ids;
}

void Kernels::VouchForAll() {
  for (const auto& [id, kernel] : by_id_) models_.try_emplace(id, nullptr);
}

void Kernels::VouchAsFor(const Op& op, const Op& lender) {
  // An adapter may be its own lender. That vouches for its mapping, and its target for the rest.
  const Op* model = &op == &lender && op.adapter != nullptr ? &op : ModelOf(lender);
  if (model != nullptr) models_.insert_or_assign(op.origin().id, model);
}

const Op* Kernels::ModelOf(const Op& op) const {
  const auto found = models_.find(op.origin().id);
  if (found == models_.end()) return nullptr;
  const Op* model = found->second;
  if (model == nullptr) return &op.origin();
  if (model->id != op.origin().id) return model;
  const bool still_holds = model == &op.origin() && (model->adapter == nullptr ||
                                                     ModelOf(model->adapter->target()) != nullptr);
  return still_holds ? model : nullptr;
}

absl::StatusOr<SlotData> RunKernel(const Kernels& kernels, const Call& call, SlotData& inputs,
                                   uint64_t seed, const DrawBox* draws) {
  const KernelFn* kernel = kernels.Find(call.op());
  if (kernel == nullptr) {
    return absl::UnimplementedError(absl::StrCat(call.op().name, " has no reference kernel"));
  }
  RETURN_IF_ERROR(Within(call.op().name, CheckInputs(call, inputs)));
  try {
    SlotData outputs = call.entries().empty() ? RunOne(kernels, *kernel, call, inputs, seed, draws)
                                              : RunEntries(kernels, *kernel, call, inputs, seed);
    RETURN_IF_ERROR(call.misuse());
    return outputs;
  } catch (const KernelRefusal& refusal) {
    return Invalid(call.op().name, ": ", refusal.message);
  }
}

absl::Status RunSteps(const Kernels& kernels, absl::Span<const Call> steps, SlotData& variables,
                      uint64_t seed, const DrawBox* draws) {
  for (const Call& step : steps) {
    SlotData arguments = Gather(step, variables);
    ASSIGN_OR_RETURN(const SlotData outputs, RunKernel(kernels, step, arguments, seed, draws));
    for (const Write& write : step.writes()) {
      variables[step.inputs()[write.input]->id] = arguments[write.input];
    }
    variables.insert(variables.end(), outputs.begin(), outputs.end());
  }
  return absl::OkStatus();
}

absl::StatusOr<SlotData> RunProgram(const Kernels& kernels, const Program& program,
                                    SlotData& inputs, uint64_t seed) {
  if (!program.collectives.empty()) return Invalid("a program with collectives cannot run alone");
  SlotData variables = inputs;
  RETURN_IF_ERROR(
      RunSteps(kernels, program.steps, variables, seed, program.draws ? &*program.draws : nullptr));
  std::copy_n(variables.begin(), inputs.size(), inputs.begin());
  SlotData results;
  for (const int variable : program.results) {
    results.push_back(variable < 0 ? std::nullopt : variables[variable]);
  }
  return results;
}

}  // namespace shardwise
