// Building one rank's program. local_collectives.cc has the words that communicate.
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/program.h"

namespace shardwise {
namespace {

// The variable whose storage `variable` is: itself, unless a step wrote it in place.
int StorageOf(const Program& program, int variable) {
  for (const Call& step : std::views::reverse(program.steps)) {
    for (const Write& write : step.writes()) {
      if (write.output >= 0 && step.output(write.output).id == variable) {
        variable = step.inputs()[write.input]->id;
      }
    }
  }
  return variable;
}

}  // namespace

LocalProgram::LocalProgram(const Registry& registry, const Call& call, const Strategy& strategy,
                           const Mesh& mesh, const Coordinate& coordinate, Routing routing)
    : registry_(registry),
      call_(call),
      strategy_(strategy),
      mesh_(mesh),
      coordinate_(coordinate),
      routing_(routing),
      local_(LocalRequest()),
      targets_(call.inputs().size()),
      program_{.variables = static_cast<int>(call.inputs().size())} {
  std::iota(targets_.begin(), targets_.end(), 0);
  if (strategy.allocates_out) AllocateOut();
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
  // A split result has dims, so an empty list there states no shape.
  if (size >= 0 && !request.outputs.empty() && request.outputs[0] &&
      request.outputs[0]->shape != call_.output().shape &&
      !call_.Ints(call_.op().def().size_argument).empty()) {
    request.args[size] = request.outputs[0]->shape;
  }
  return request;
}

void LocalProgram::AllocateOut() {
  for (const Write& write : call_.writes()) {
    if (write.output < 0 || !IsOutArgument(call_, write.input)) continue;
    Value& out = local_.args[call_.schema().Find(call_.SlotName(write.input))];
    out = Run("aten.new_zeros.default", {out, local_.outputs[write.output]->shape});
    if (const auto* made = out.If<TensorSpec>()) targets_[write.input] = made->id;
  }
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

std::optional<int> LocalProgram::DimOf(int slot, int dim) const {
  const int dims = slot < 0 ? 0 : call_.slots()[slot]->dims();
  if (dim < -dims || dim >= dims) return std::nullopt;
  return dim < 0 ? dim + dims : dim;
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
  const std::optional<int> wrapped = DimOf(SlotOf(operand), dim);
  return wrapped ? mesh_.GroupSize(LayoutOf(operand).AxesSplitting(*wrapped)) : 1;
}

int64_t LocalProgram::PieceIndex(Operand operand, int dim) {
  const std::optional<int> wrapped = DimOf(SlotOf(operand), dim);
  return wrapped ? PieceIndexAt(LayoutOf(operand), *wrapped, mesh_, coordinate_) : 0;
}

std::vector<Value> LocalProgram::Append(absl::StatusOr<Call> step) {
  status_.Update(step.status());
  // Enough for a rewrite to pick any result of its own op, and go on to its end.
  if (!status_.ok()) return std::vector<Value>(kMaxArguments);
  std::vector<Value> results;
  for (const Slot& output : program_.Append(*std::move(step)).outputs()) {
    results.push_back(output ? Value(*output) : Value());
  }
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
  std::vector<Value> args = local_.args;
  for (const auto& [name, value] : changed) {
    if (std::min(op.schema.Find(name), call_.schema().Find(name)) < 0)
      return Append(Invalid("no argument is named ", Quoted(name)));
    args[call_.schema().Find(name)] = value;
  }
  std::swap(args, local_.args);
  std::vector<Value> results;
  if (levels_.size() <= strategy_.inner.size()) {
    results = Build(*strategy_.inner[levels_.size() - 1]);
  } else {
    Request request = {.outputs = local_.outputs};
    for (const Parameter& argument : op.schema.arguments)
      request.args.push_back(Arg(argument.name));
    results = Append(Call::Bind(op, request));
  }
  std::swap(args, local_.args);
  return results;
}

std::vector<Value> LocalProgram::Build(const Rewrite& rewrite) {
  const Adapter* adapter = call_.op().origin().adapter.get();
  // An adapter's rewrite runs its target's program, which answers for its own collectives.
  absl::StatusOr<Statements> statements =
      adapter != nullptr && adapter->HasLifted(rewrite)
          ? Statements()
          : StatementsOf(call_, rewrite, strategy_.layouts, mesh_);
  if (!statements.ok()) return Append(statements.status());
  levels_.push_back({&rewrite, *std::move(statements)});
  status_.Update(Contained("it", [&] { rewrite.build(call_, *this); }));
  Level level = std::move(levels_.back());
  levels_.pop_back();
  status_.Update(call_.misuse());
  if (!level.returned) status_.Update(Invalid("it does not return the op's results"));
  if (level.sent < level.statements.size()) {
    status_.Update(Invalid("it states ", Counted(level.statements.size(), "collective"),
                           ", but runs ", level.sent));
  }
  return status_.ok() ? *std::move(level.returned) : Append(status_);
}

void LocalProgram::Return(const std::vector<Value>& results) {
  if (results.size() != local_.outputs.size()) {
    Fail(
        Invalid("expected ", Counted(local_.outputs.size(), "result"), ", found ", results.size()));
  }
  levels_.back().returned = results;
}

void LocalProgram::Store(const std::vector<Value>& results) {
  if (!status_.ok()) return;
  if (results.size() != local_.outputs.size()) {
    return Fail(
        Invalid("expected ", Counted(local_.outputs.size(), "result"), ", found ", results.size()));
  }
  std::vector<Value> stored = results;
  for (const Write& write : call_.writes()) {
    const auto* result = write.output < 0 ? nullptr : results[write.output].If<TensorSpec>();
    if (result == nullptr || StorageOf(program_, result->id) == targets_[write.input]) continue;
    TensorSpec target = *LocalSlot(write.input);
    if (targets_[write.input] != write.input) target.shape = local_.outputs[write.output]->shape;
    target.id = targets_[write.input];
    stored[write.output] = Run("aten.copy_.default", {target, *result});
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
                            const Strategy& strategy) {
  const absl::StatusOr<Program> program =
      ProgramAt(registry_, other, strategy, mesh_, coordinate_, routing_);
  if (!program.ok()) return Fail(program.status());
  std::vector<int> names(slots.begin(), slots.begin() + other.inputs().size());
  program_.Inline(*program, names);
  const int inputs = static_cast<int>(call_.inputs().size());
  std::vector<Value> results(call_.outputs().size());
  for (int i = 0; i < program->results.size(); ++i) {
    const int slot = static_cast<int>(other.inputs().size()) + i;
    if (program->results[i] < 0 || slots[slot] < inputs) continue;
    const TensorSpec& whole = other.output(i);
    results[slots[slot] - inputs] =
        TensorSpec{.shape = PieceAt(whole.shape, strategy.layouts[slot], mesh_, coordinate_).shape,
                   .dtype = whole.dtype,
                   .id = names[program->results[i]]};
  }
  Return(results);
}

void RunOnLocalCounts(const Call& call, LocalProgram& p) {
  const absl::StatusOr<Rows> rows = Rows::Of(call, Features::All());
  if (!rows.ok()) return p.Fail(rows.status());
  Keywords changed;
  for (int position = 0; position < call.schema().arguments.size(); ++position) {
    const std::string& name = call.schema().arguments[position].name;
    AxisSet shared_by = 0;
    Value local = p.Arg(name);
    for (const auto [argument, slot, dim] : rows->counted_dims()) {
      const AxisSet axes = p.strategy_.layouts[slot].AxesSplitting(dim);
      auto* count = local.If<int64_t>();
      if (argument != position || count == nullptr || (axes & ~shared_by) == 0) continue;
      const int64_t size = call.slots()[slot]->shape[dim];
      const __int128_t scaled = __int128_t{*count} * p.LocalSlot(slot)->shape[dim];
      if (size == 0 || scaled % size != 0 || (axes & shared_by) != 0) {
        return p.Fail(Invalid("this rank has no whole share of ", Quoted(name), ", which is ",
                              call.Int(name)));
      }
      *count = static_cast<int64_t>(scaled / size);
      shared_by |= axes;
    }
    if (shared_by != 0) changed.emplace_back(name, std::move(local));
  }
  p.Return(p.RunItself(changed));
}

absl::StatusOr<Program> ProgramAt(const Registry& registry, const Call& call,
                                  const Strategy& strategy, const Mesh& mesh,
                                  const Coordinate& coordinate, Routing routing) {
  LocalProgram local(registry, call, strategy, mesh, coordinate, routing);
  if (strategy.rewrite == nullptr) {
    local.Store(local.Append(call.Rebind(local.local_)));
    RETURN_IF_ERROR(local.status_);
    return std::move(local.program_);
  }
  if (!call.entries().empty() && !strategy.inner.empty()) {
    local.ReturnEntries();
  } else {
    local.Store(local.Build(*strategy.rewrite));
  }
  if (local.status_.ok()) return std::move(local.program_);
  return Within(absl::StrCat("rewrite ", RewriteName(strategy)), local.status_);
}

}  // namespace shardwise
