#include "engine/op/program.h"

#include <numeric>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {

LocalProgram::LocalProgram(const Registry& registry, const Call& call, const Strategy& strategy,
                           const Mesh& mesh, const Coordinate& coordinate)
    : registry_(registry),
      call_(call),
      strategy_(strategy),
      mesh_(mesh),
      coordinate_(coordinate),
      local_(LocalRequest()),
      storage_(call.inputs().size()) {
  std::iota(storage_.begin(), storage_.end(), 0);
}

Slot LocalProgram::LocalSlot(int slot) const {
  const Slot& whole = call_.slots()[slot];
  if (!whole) return std::nullopt;
  return TensorSpec{
      .shape = PieceAt(whole->shape, strategy_.layouts[slot], mesh_, coordinate_).shape,
      .dtype = whole->dtype,
      .id = slot};
}

Request LocalProgram::LocalRequest() const {
  Request request = call_.ToRequest();
  for (int position = 0; position < request.args.size(); ++position) {
    Value& argument = request.args[position];
    auto* list = argument.If<Value::List>();
    const SlotRange slots = call_.SlotsOfArgument(position);
    for (int i = 0; i < slots.count; ++i) {
      Slot piece = LocalSlot(slots.first + i);
      if (piece) (list != nullptr ? (*list)[i] : argument) = *std::move(piece);
    }
  }
  request.outputs.clear();
  for (size_t slot = call_.inputs().size(); slot < call_.slots().size(); ++slot) {
    request.outputs.push_back(LocalSlot(static_cast<int>(slot)));
  }
  const int size = call_.schema().Find(call_.op().def().size_argument);
  if (size >= 0 && !request.outputs.empty() && request.outputs[0] &&
      request.outputs[0]->shape != call_.output().shape) {
    request.args[size] = request.outputs[0]->shape;
  }
  return request;
}

Value LocalProgram::Arg(std::string_view name) {
  const int position = call_.schema().Find(name);
  if (position >= 0) return local_.args[position];
  status_.Update(Invalid("no argument is named ", Quoted(name)));
  return {};
}

int LocalProgram::SlotOf(Operand operand) {
  const std::optional<SlotRange> slots = call_.Find(operand);
  if (!slots) status_.Update(Invalid("no operand is named ", Quoted(operand.name)));
  return slots && slots->count > 0 && call_.slots()[slots->first] ? slots->first : -1;
}

Piece LocalProgram::PieceOf(Operand operand) {
  const int slot = SlotOf(operand);
  if (slot < 0) return {};
  return PieceAt(call_.slots()[slot]->shape, strategy_.layouts[slot], mesh_, coordinate_);
}

Layout LocalProgram::LayoutOf(Operand operand) {
  const int slot = SlotOf(operand);
  return slot < 0 ? Layout() : strategy_.layouts[slot];
}

int64_t LocalProgram::PieceCount(Operand operand, int dim) {
  const int slot = SlotOf(operand);
  const int dims = slot < 0 ? 0 : call_.slots()[slot]->dims();
  if (dim < -dims || dim >= dims) return 1;
  return mesh_.GroupSize(strategy_.layouts[slot].AxesSplitting(dim < 0 ? dim + dims : dim));
}

std::vector<Value> LocalProgram::Append(absl::StatusOr<Call> step) {
  status_.Update(step.status());
  // Enough for a rewrite to pick any result of its own op, and go on to its end.
  if (!status_.ok()) return std::vector<Value>(kMaxArguments);
  const int first = static_cast<int>(storage_.size());
  step->NumberOutputs(first);
  std::vector<Value> results;
  for (const Slot& output : step->outputs()) {
    results.push_back(output ? Value(*output) : Value());
    storage_.push_back(static_cast<int>(storage_.size()));
  }
  for (const Write& write : step->writes()) {
    if (write.output >= 0)
      storage_[first + write.output] = storage_[step->inputs()[write.input]->id];
  }
  program_.steps.push_back(*std::move(step));
  return results;
}

std::vector<Value> LocalProgram::RunAll(std::string_view op, std::vector<Value> args,
                                        Keywords kwargs) {
  return Append(registry_.Bind({std::string(op), std::move(args), std::move(kwargs)}));
}

Value LocalProgram::Run(std::string_view op, std::vector<Value> args, Keywords kwargs) {
  std::vector<Value> results = RunAll(op, std::move(args), std::move(kwargs));
  return results.empty() ? Value() : std::move(results[0]);
}

std::vector<Value> LocalProgram::RunItself(const Keywords& changed) {
  const Op& op = call_.op().origin();
  Request request = {.outputs = local_.outputs};
  for (const Parameter& argument : op.schema.arguments) request.args.push_back(Arg(argument.name));
  for (const auto& [name, value] : changed) {
    const int position = op.schema.Find(name);
    if (position < 0) return Append(Invalid("no argument is named ", Quoted(name)));
    request.args[position] = value;
  }
  return Append(Call::Bind(op, request));
}

void LocalProgram::Return(const std::vector<Value>& results) {
  if (!status_.ok()) return;
  if (results.size() != local_.outputs.size()) {
    status_ =
        Invalid("expected ", Counted(local_.outputs.size(), "result"), ", found ", results.size());
    return;
  }
  std::vector<Value> stored = results;
  for (const Write& write : call_.writes()) {
    const auto* result = write.output < 0 ? nullptr : results[write.output].If<TensorSpec>();
    if (result == nullptr || storage_[result->id] == write.input) continue;
    stored[write.output] = Run("aten.copy_.default", {*LocalSlot(write.input), *result});
  }
  for (int i = 0; i < stored.size() && status_.ok(); ++i) {
    const Slot& promised = local_.outputs[i];
    const auto* result = stored[i].If<TensorSpec>();
    program_.results.push_back(promised && result != nullptr ? result->id : -1);
    if (!promised ||
        (result && result->shape == promised->shape && result->dtype == promised->dtype)) {
      continue;
    }
    status_ = Invalid(call_.SlotName(static_cast<int>(call_.inputs().size()) + i), " comes out as ",
                      ToString(stored[i]), ", but its piece is ", ToString(*promised));
  }
}

void LocalProgram::ReturnAs(const Call& other, absl::Span<const int> slots,
                            const Rewrite* rewrite) {
  Strategy strategy = {.rewrite = rewrite};
  for (const int slot : slots) {
    strategy.layouts.push_back(slot < 0 ? Layout() : strategy_.layouts[slot]);
  }
  const absl::StatusOr<Program> program = ProgramAt(registry_, other, strategy, mesh_, coordinate_);
  if (!program.ok()) return Fail(program.status());
  // What each of its variables is here.
  std::vector<Value> variables;
  for (const int slot : slots.first(other.inputs().size())) {
    variables.push_back(slot < 0 ? Value() : Value(*LocalSlot(slot)));
  }
  for (const Call& step : program->steps) {
    Request request = step.ToRequest();
    for (Value& argument : request.args) {
      auto* list = argument.If<Value::List>();
      for (Value& entry : list != nullptr ? absl::MakeSpan(*list) : absl::MakeSpan(&argument, 1)) {
        if (const auto* tensor = entry.If<TensorSpec>()) entry = variables[tensor->id];
      }
    }
    const std::vector<Value> outputs = Append(step.Rebind(request));
    if (!status_.ok()) return;
    variables.insert(variables.end(), outputs.begin(), outputs.end());
  }
  std::vector<Value> results(call_.outputs().size());
  for (int i = 0; i < program->results.size(); ++i) {
    const int result = slots[other.inputs().size() + i] - static_cast<int>(call_.inputs().size());
    if (program->results[i] >= 0) results[result] = variables[program->results[i]];
  }
  Return(results);
}

OwnedRewrite::OwnedRewrite(std::string_view name, Build build)
    : Rewrite(), name_(name), build_(std::move(build)) {
  this->name = name_;
  this->build = [](const Call& call, LocalProgram& p) {
    static_cast<const OwnedRewrite*>(p.strategy_.rewrite)->build_(call, p);
  };
}

absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                  const Strategy& strategy, const Mesh& mesh,
                                  const Coordinate& coordinate) {
  LocalProgram local(registry, call, strategy, mesh, coordinate);
  if (strategy.rewrite == nullptr) {
    local.Return(local.Append(call.Rebind(local.local_)));
    RETURN_IF_ERROR(local.status_);
    return std::move(local.program_);
  }
  local.status_.Update(Contained("it", [&] { strategy.rewrite->build(call, local); }));
  local.status_.Update(call.misuse());
  if (local.program_.results.size() != call.outputs().size()) {
    local.status_.Update(Invalid("it does not return the op's results"));
  }
  RETURN_IF_ERROR(Within(absl::StrCat("rewrite ", strategy.rewrite->name), local.status_));
  return std::move(local.program_);
}

}  // namespace shardwise
