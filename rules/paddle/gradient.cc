#include "rules/paddle/gradient.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/formula.h"
#include "engine/op/infer.h"
#include "engine/op/reshapes.h"

namespace shardwise::paddle {
namespace {

constexpr std::string_view kSuffix = "_grad";

// A gradient's OpDef::infer, through which its other functions find the forward op too.
struct Derivation {
  const GradientLine* line = nullptr;
  const Op* forward = nullptr;
  std::vector<Formula> arguments;  // Empty if they go by name.

  absl::Status operator()(Call& call) const;
};

const Derivation* DerivationOf(const Call& call) {
  return call.op().def().infer.target<Derivation>();
}

absl::StatusOr<Request> ForwardArguments(const Call& call, const Derivation& derivation) {
  Evaluator evaluator(call);
  if (!derivation.arguments.empty()) return evaluator.Arguments(derivation.arguments);
  Request request;
  for (const Parameter& parameter : derivation.forward->schema.arguments) {
    if (call.schema().Find(parameter.name) < 0) continue;
    ASSIGN_OR_RETURN(Value value,
                     evaluator.Evaluate({.kind = Formula::Kind::kName, .text = parameter.name}));
    request.kwargs.emplace_back(parameter.name, std::move(value));
  }
  return request;
}

// The slot of a tensor argument, or -1 if the op lacks it or it is None.
int SlotOf(const Call& call, std::string_view name) {
  return call.Has(name) && !call.Number(name) ? call.Find(name)->first : -1;
}

Operand OperandAt(const Call& call, int slot) {
  const int inputs = static_cast<int>(call.inputs().size());
  if (slot >= inputs) return Result(slot - inputs);
  int position = 0;
  while (call.SlotsOfArgument(position).end() <= slot) ++position;
  return Entry(call.schema().arguments[position].name, slot - call.SlotsOfArgument(position).first);
}

// A result of the forward call, and the names under which a gradient takes it and its gradient.
struct ForwardResult {
  int slot = 0;
  std::string saved;
  std::string incoming;
};

std::vector<ForwardResult> DefinedResults(const Call& forward) {
  std::vector<ForwardResult> results;
  for (int i = 0; i < forward.outputs().size(); ++i) {
    if (!forward.outputs()[i]) continue;
    const std::string& name = forward.schema().results[i].name;
    const std::string saved = name.empty() ? "out" : name;
    results.push_back(
        {static_cast<int>(forward.inputs().size()) + i, saved, absl::StrCat(saved, kSuffix)});
  }
  return results;
}

absl::Status Derivation::operator()(Call& call) const {
  ASSIGN_OR_RETURN(const Forward whole, ForwardOf(call));
  if (line->check != nullptr) RETURN_IF_ERROR(line->check(call));
  for (const auto& [slot, saved, incoming] : DefinedResults(whole.call)) {
    const TensorSpec& result = *whole.call.slots()[slot];
    RETURN_IF_ERROR(ExpectFloating(call, incoming));
    RETURN_IF_ERROR(ExpectShape(call, incoming, result.shape));
    // Releases differ on whether a statistic is saved flat.
    if (call.Has(saved) && call.Tensor(saved).elements() != result.elements()) {
      return ExpectShape(call, saved, result.shape);
    }
  }
  for (const int source : whole.sources) {
    if (source < 0) {
      call.AddUndefinedOutput();
      continue;
    }
    const TensorSpec& input = *whole.call.inputs()[source];
    if (!IsFloating(input.dtype)) {
      return Invalid(Quoted(call.SlotName(input.id)),
                     " needs a floating dtype to have a gradient, found ", ToString(input));
    }
    call.AddOutput(input.shape, input.dtype);
  }
  return absl::OkStatus();
}

// One row of the forward op, on its way to being the gradient's.
class RowTransposer {
 public:
  RowTransposer(const Call& call, const Forward& forward, absl::Span<const Placement> row)
      : call_(call),
        forward_(forward.call),
        row_(row),
        placed_(call.slots().size()),
        twins_(row.size(), -1) {
    is_possible_ = std::ranges::any_of(row, &Placement::is_shard);
    for (int slot = 0; slot < forward_.inputs().size(); ++slot) PlaceInput(slot);
    for (const ForwardResult& result : DefinedResults(forward_)) PlaceResult(result);
    for (int i = 0; i < forward.sources.size(); ++i) {
      const int source = forward.sources[i];
      if (source < 0) continue;
      placed_[call.inputs().size() + i] =
          row[source].is_shard() ? row[source] : Placement::Partial();
    }
  }

  void Write(absl::Span<const Condition> conditions, const Rewrite* rewrite, Strategies& s) const {
    const auto is_lost = [&](const Condition& condition) { return twins_[condition.slot] < 0; };
    if (!is_possible_ || std::ranges::any_of(conditions, is_lost)) return;
    RowBuilder row = s.Row();
    for (int slot = 0; slot < placed_.size(); ++slot) {
      if (!placed_[slot].is_replicate()) row.SetSlot(slot, placed_[slot]);
    }
    for (const Condition& condition : conditions) {
      const Operand twin = OperandAt(call_, twins_[condition.slot]);
      if (condition.kind == Condition::Kind::kEven) row.Even(twin);
      if (condition.kind == Condition::Kind::kAligned) row.Aligned(twin, condition.other);
      if (condition.kind == Condition::Kind::kAtLeast) row.AtLeast(twin, condition.other);
    }
    for (const auto& [slot, size] : reshaped_) row.Aligned(OperandAt(call_, slot), size);
    if (rewrite != nullptr) row.WithRewrite(*rewrite);
  }

 private:
  void PlaceInput(int slot) {
    const Slot& input = forward_.inputs()[slot];
    if (!input) return;
    is_possible_ &= !row_[slot].is_partial();
    placed_[twins_[slot] = input->id] = row_[slot];
  }

  void PlaceResult(const ForwardResult& result) {
    const Placement placement = row_[result.slot];
    if (const int incoming = SlotOf(call_, result.incoming); incoming >= 0) {
      is_possible_ &= placement.is_shard() || placement == Placement::Partial();
      placed_[twins_[result.slot] = incoming] = placement.is_shard() ? placement : Placement();
    }
    const int saved = SlotOf(call_, result.saved);
    if (saved < 0 || placement.is_replicate()) return;
    const Shape& made = forward_.slots()[result.slot]->shape;
    const Shape& given = call_.inputs()[saved]->shape;
    if (placement.is_shard() && made == given) {
      placed_[saved] = placement;
    } else if (placement.is_shard() && ElementCount(made) > 0) {
      ForEachLeadingPair(made, given, [&](int from, int to) {
        if (from != placement.dim()) return;
        placed_[saved] = Placement::Shard(to);
        reshaped_.emplace_back(saved, made[from]);
      });
    }
    is_possible_ &= placed_[saved].is_shard();
  }

  const Call& call_;
  const Call& forward_;
  absl::Span<const Placement> row_;
  std::vector<Placement> placed_;
  std::vector<int> twins_;  // For each forward slot, the gradient's that has its shape and pieces.
  // Results that are saved under another shape, and the size of the dim that was split.
  std::vector<std::pair<int, int64_t>> reshaped_;
  bool is_possible_ = true;
};

void PassSums(const Call& call, const Forward& forward, Reads reads, Strategies& s) {
  std::vector<Operand> incoming;
  for (const Parameter& argument : call.schema().arguments) {
    if (argument.name.ends_with(kSuffix)) incoming.emplace_back(std::string_view(argument.name));
  }
  s.LinearIn(incoming);
  const std::vector<Parameter>& results = call.schema().results;
  for (int i = 0; i < results.size(); ++i) {
    const std::string_view source = absl::StripSuffix(results[i].name, kSuffix);
    if (!call.Has(source)) continue;
    if (reads == Reads::kShapes) s.AlsoPartial(source);
    if (reads == Reads::kFactors && forward.sources.size() == 2)
      s.LinearIn({source}, {Result(1 - i)});
  }
}

void Rule(const Call& call, Strategies& s) {
  const GradientLine& line = *DerivationOf(call)->line;
  const absl::StatusOr<Forward> forward = ForwardOf(call);
  const absl::StatusOr<Rows> rows = forward.ok() ? Rows::Of(forward->call) : forward.status();
  if (!rows.ok()) return void(s.Fail(rows.status()));
  PassSums(call, *forward, line.reads, s);
  // The rewrites of this folder's ops only restate an argument, which the gradient has too.
  const Op& op = forward->call.op();
  const bool shares_rewrites = op.schema.space == "paddle" && op.adapter == nullptr;
  const Rewrite* own = line.rewrite != nullptr ? line.rewrite(call) : nullptr;
  for (int row = 1; row < rows->size(); ++row) {
    const bool rewrites = rows->always_rewrites(row);
    if (rewrites && !shares_rewrites) continue;
    RowTransposer(call, *forward, (*rows)[row])
        .Write(rows->conditions(row), rewrites ? rows->rewrite(row) : own, s);
  }
  if (line.more_rows != nullptr) line.more_rows(call, s);
}

void DrawAsForward(const Call& call, Domains& domains) {
  const absl::StatusOr<Forward> forward = ForwardOf(call);
  const auto theirs = forward.ok() ? Domains::Of(forward->call) : forward.status();
  domains.Fail(theirs.status());
  for (int slot = 0; theirs.ok() && slot < theirs->size(); ++slot) {
    const Slot& input = forward->call.inputs()[slot];
    if (input) domains.SetSlot(input->id, (*theirs)[slot]);
  }
  if (const DomainStep more = DerivationOf(call)->line->more_domains) more(call, domains);
}

// Each gradient takes about what the forward op does.
double Flops(const Call& call) {
  const absl::StatusOr<Forward> forward = ForwardOf(call);
  return forward.ok() ? forward->sources.size() * forward->call.op().def().flops(forward->call) : 0;
}

}  // namespace

absl::Status DeriveGradient(const Registry& registry, const GradientLine& line, OpDef& def) {
  const std::string_view own_name = line.signature.substr(0, line.signature.find('('));
  Scanner scanner(line.forward);
  const std::string name = line.forward.empty()
                               ? absl::StrCat("paddle.", absl::StripSuffix(own_name, kSuffix))
                               : std::string(scanner.TakeWord("."));
  ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, registry.Find(name));
  Derivation derivation = {.line = &line, .forward = overloads[0]};
  if (scanner.Take("(")) {
    ASSIGN_OR_RETURN(const Schema schema, ParseSchema(def.schema));
    ASSIGN_OR_RETURN(derivation.arguments, ParseFormulaArguments(scanner, {.schema = schema}));
  }
  if (derivation.forward->def().flops) def.flops = Flops;
  def.infer = std::move(derivation);
  def.rule = Rule;
  def.domain = DrawAsForward;
  return absl::OkStatus();
}

absl::StatusOr<Forward> ForwardOf(const Call& call) {
  const Derivation* derivation = DerivationOf(call);
  if (derivation == nullptr) return Invalid(call.op().name, " has no forward op");
  ASSIGN_OR_RETURN(const Request request, ForwardArguments(call, *derivation));
  ASSIGN_OR_RETURN(Call bound, Call::Bind(*derivation->forward, request));
  Forward forward = {.call = std::move(bound)};
  const std::vector<Parameter>& arguments = forward.call.schema().arguments;
  for (const Parameter& result : call.schema().results) {
    int position = forward.call.schema().Find(absl::StripSuffix(result.name, kSuffix));
    if (position < 0) {
      position = std::ranges::find_if(arguments, &Parameter::is_tensor) - arguments.begin();
    }
    const SlotRange slots = forward.call.SlotsOfArgument(position);
    if (slots.count == 0 && !result.is_list) forward.sources.push_back(-1);
    for (int slot = slots.first; slot < slots.end(); ++slot) {
      forward.sources.push_back(forward.call.inputs()[slot] ? slot : -1);
    }
  }
  return forward;
}

}  // namespace shardwise::paddle
