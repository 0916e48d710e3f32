// Reading an adapter's mapping, and applying it to a call. adapter_rule.cc carries the rows over.
#include "engine/op/adapter.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/domain.h"

namespace shardwise {
namespace {

using Kind = Formula::Kind;

// Each link maps the call again, and takes a few frames of the stack.
constexpr int kLongestChain = 8;

constexpr std::string_view kFailsCondition = "these arguments fail the condition on which it is ";

absl::StatusOr<TargetCall> TargetOf(const Call& call) {
  const Adapter* adapter = call.op().origin().adapter.get();
  if (adapter == nullptr) return Invalid("it is no adapter, so it has no target");
  return adapter->Map(call);
}

double FlopsOfTarget(const Call& call) {
  const absl::StatusOr<TargetCall> mapped = TargetOf(call);
  return mapped.ok() ? mapped->call.op().def().flops(mapped->call) : 0;
}

// The condition after a mapping is kept as its last argument, under this keyword.
constexpr std::string_view kCondition = "if";

bool IsCondition(const Formula& argument) {
  return argument.kind == Kind::kKeyword && argument.text == kCondition;
}

absl::Span<const Formula> WithoutCondition(absl::Span<const Formula> arguments) {
  return arguments.first(arguments.size() - (!arguments.empty() && IsCondition(arguments.back())));
}

// The sizes that a condition reads do not count: on a piece the op is what it is, either way.
absl::StatusOr<bool> ConditionHolds(absl::Span<const Formula> arguments, const Call& call) {
  if (arguments.empty() || !IsCondition(arguments.back())) return true;
  return Evaluator(call).Truth(arguments.back());
}

int CountUses(const Formula& formula, std::string_view name) {
  int uses = formula.kind == Kind::kName && formula.text == name ? 1 : 0;
  for (const Formula& part : formula.parts) uses += CountUses(part, name);
  return uses;
}

absl::Status CheckTarget(const Op& target) {
  if (target.form == Form::kEntrywise) {
    return Invalid(target.name, " is a form over lists: adapt ", target.origin().name,
                   ", and derive that form");
  }
  int links = 1;
  for (const Op* op = &target.origin(); op->adapter; op = &op->adapter->target().origin()) ++links;
  if (links <= kLongestChain) return absl::OkStatus();
  return Invalid("adapters of adapters are past the limit of ", kLongestChain, " in a chain");
}

// After the opening bracket.
absl::StatusOr<std::vector<int>> ParsePicks(Scanner& scanner, const Schema& target) {
  if (std::ranges::any_of(target.results, &Parameter::is_list)) {
    return Invalid(target.name, " returns a list, from which no result can be picked");
  }
  std::vector<int> picks;
  do {
    Scanner before = scanner;
    int pick = 0;
    if (!absl::SimpleAtoi(scanner.TakeWord(), &pick) || pick >= target.results.size() ||
        std::ranges::count(picks, pick) > 0) {
      return before.Expected(absl::StrCat("another of the ",
                                          Counted(target.results.size(), "result"), " of ",
                                          target.name, ", counted from 0,"));
    }
    picks.push_back(pick);
  } while (scanner.Take(","));
  RETURN_IF_ERROR(scanner.Expect("]"));
  return picks;
}

// A refusal by `target`, about the adapter's own argument if that is the one at fault.
absl::Status InOwnWords(const absl::Status& refusal, const Op& target,
                        absl::Span<const std::string> passed) {
  std::vector<std::pair<std::string, std::string>> names;
  bool is_own = false;
  std::string_view message = absl::StripPrefix(refusal.message(), absl::StrCat(target.name, ": "));
  for (int position = 0; position < passed.size(); ++position) {
    if (passed[position].empty()) continue;
    names.emplace_back(Quoted(target.schema.arguments[position].name), Quoted(passed[position]));
    is_own |= message.starts_with(absl::StrCat("argument ", names.back().first));
  }
  if (!is_own) return refusal;
  absl::Status own(refusal.code(), absl::StrReplaceAll(message, names));
  refusal.ForEachPayload([&](auto key, const auto& payload) { own.SetPayload(key, payload); });
  return own;
}

}  // namespace

OpDef Adapted(std::string schema, std::string same_as, std::vector<std::string> samples) {
  return {
      .schema = std::move(schema), .samples = std::move(samples), .same_as = std::move(same_as)};
}

absl::Status InferAsTarget(Call& call) {
  ASSIGN_OR_RETURN(const TargetCall mapped, TargetOf(call));
  const int first = static_cast<int>(call.inputs().size());
  std::vector<const Slot*> results;
  for (int slot = 0; slot < mapped.slots.size(); ++slot) {
    const int result = mapped.slots[slot] - first;
    if (result < 0) continue;
    results.resize(std::max<size_t>(results.size(), result + 1));
    results[result] = &mapped.call.slots()[slot];
  }
  for (const Slot* result : results) {
    *result ? call.AddOutput((*result)->shape, (*result)->dtype) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

void DrawAsTarget(const Call& call, Domains& domains) {
  const absl::StatusOr<TargetCall> mapped = TargetOf(call);
  if (mapped.status().message().starts_with(kFailsCondition)) return;
  const auto theirs = mapped.ok() ? Domains::Of(mapped->call) : mapped.status();
  if (!theirs.ok()) {
    domains.Fail(theirs.status());
    return;
  }
  for (int slot = 0; slot < theirs->size(); ++slot) {
    if ((*theirs)[slot].kind != Domain::Kind::kAny)
      domains.SetSlot(mapped->slots[slot], (*theirs)[slot]);
  }
}

absl::Status Adapter::Complete(const Registry& registry, Op& op) {
  OpDef& def = op.own_def;
  auto adapter = std::make_shared<Adapter>();
  RETURN_IF_ERROR(adapter->Parse(registry, op));
  RETURN_IF_ERROR(adapter->CheckArguments(op.schema));
  RETURN_IF_ERROR(adapter->CheckResults(op.schema));
  adapter->size_argument_ = adapter->SizeArgument(op.schema);
  const OpDef& theirs = adapter->target_->def();
  if (!def.infer) def.infer = InferAsTarget;
  if (const std::vector<Formula>& all = adapter->arguments_;
      WithoutCondition(all).size() < all.size()) {
    def.rule = [&all, own = std::move(def.rule)](const Call& call, Strategies& s) {
      if (ConditionHolds(all, call).value_or(true)) return Rule(call, s);
      if (own) own(call, s);
    };
  }
  if (!def.rule && theirs.rule) def.rule = Rule;
  if (!def.domain) def.domain = DrawAsTarget;
  if (!def.flops && theirs.flops) def.flops = FlopsOfTarget;
  if (def.size_argument.empty()) def.size_argument = adapter->size_argument_;
  op.adapter = std::move(adapter);
  return absl::OkStatus();
}

absl::Status Adapter::Parse(const Registry& registry, const Op& op) {
  Scanner scanner(op.own_def.same_as);
  const std::string_view name = scanner.TakeWord(".:");
  if (name.empty()) return scanner.Expected("an op's name");
  ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, registry.Find(name));
  target_ = overloads[0];
  RETURN_IF_ERROR(CheckTarget(*target_));
  if (scanner.Take("(")) {
    ASSIGN_OR_RETURN(arguments_, ParseFormulaArguments(scanner, {.schema = op.schema}));
  } else {
    for (const Parameter& argument : op.schema.arguments) {
      arguments_.push_back({.kind = Kind::kName, .text = argument.name});
    }
  }
  if (scanner.Take("[")) {
    ASSIGN_OR_RETURN(picked_results_, ParsePicks(scanner, target_->schema));
  }
  if (Scanner ahead = scanner; ahead.TakeWord() == kCondition) {
    scanner = ahead;
    ASSIGN_OR_RETURN(Formula condition, ParseFormula(scanner, {.schema = op.schema}));
    arguments_.push_back(
        {.kind = Kind::kKeyword, .text = std::string(kCondition), .parts = {std::move(condition)}});
  }
  return scanner.AtEnd() ? absl::OkStatus() : scanner.Expected("the end");
}

absl::Status Adapter::CheckArguments(const Schema& schema) {
  const Schema& theirs = target_->schema;
  std::vector<const Formula*> given(theirs.arguments.size());
  for (int i = 0; i < WithoutCondition(arguments_).size(); ++i) {
    const Formula& argument = arguments_[i];
    const bool is_named = argument.kind == Kind::kKeyword;
    const int position = is_named ? theirs.Find(argument.text) : i;
    if (position < 0 || position >= given.size() || given[position] != nullptr) {
      return Invalid("argument ", is_named ? Quoted(argument.text) : absl::StrCat(i),
                     " has no place in ", ToString(theirs));
    }
    given[position] = is_named ? argument.parts.data() : &argument;
  }
  for (int position = 0; position < given.size(); ++position) {
    const Parameter& parameter = theirs.arguments[position];
    const Formula* formula = given[position];
    if (formula == nullptr && parameter.default_text.empty() && !parameter.is_optional) {
      return Invalid("argument ", Quoted(parameter.name), " of ", target_->name, " is missing");
    }
    passed_.push_back(formula != nullptr && formula->kind == Kind::kName ? formula->text : "");
    if (!parameter.is_written() || formula == nullptr || formula->kind == Kind::kConstant) continue;
    // cudnn_batch_norm's schema hides a write, which its own inference states.
    if (schema.space == "aten" && schema.name == "cudnn_batch_norm") continue;
    if (passed_.back().empty() || !schema.arguments[schema.Find(passed_.back())].is_written()) {
      return Invalid(target_->name, " writes ", Quoted(parameter.name),
                     " in place, so that must be an argument that is marked as written");
    }
  }
  return absl::OkStatus();
}

absl::Status Adapter::CheckResults(const Schema& schema) const {
  const Schema& theirs = target_->schema;
  const size_t count = picked_results_.empty() ? theirs.results.size() : picked_results_.size();
  if (schema.results.size() != count) {
    return Invalid("the schema has ", Counted(schema.results.size(), "result"), ", but ",
                   target_->name, " gives ", count, "; pick some as in 'max.dim(x, dim)[1]'");
  }
  for (int position = 0; position < schema.arguments.size(); ++position) {
    const Parameter& argument = schema.arguments[position];
    bool is_stored = !argument.is_written();
    for (int i = 0; i < schema.results.size(); ++i) is_stored |= schema.AliasedBy(i) == position;
    for (int i = 0; i < passed_.size(); ++i) {
      is_stored |= passed_[i] == argument.name && theirs.arguments[i].is_written();
    }
    if (is_stored) continue;
    return Invalid(Quoted(argument.name),
                   " is marked as written, but no result is stored there and ", target_->name,
                   " does not write it");
  }
  return absl::OkStatus();
}

std::string Adapter::SizeArgument(const Schema& schema) const {
  const int position = target_->schema.Find(target_->def().size_argument);
  if (position < 0 || passed_[position].empty()) return "";
  const Parameter& own = schema.arguments[schema.Find(passed_[position])];
  int uses = 0;
  for (const Formula& argument : arguments_) uses += CountUses(argument, own.name);
  const bool keeps_first = picked_results_.empty() || picked_results_[0] == 0;
  return uses == 1 && keeps_first && own.is_list && own.type == Type::kInt ? own.name : "";
}

absl::StatusOr<TargetCall> Adapter::Map(const Call& call) const {
  ASSIGN_OR_RETURN(const bool holds, ConditionHolds(arguments_, call));
  if (!holds) return Invalid(kFailsCondition, target_->name);
  std::vector<unsigned> sizes_read(call.inputs().size());
  Evaluator evaluator(call);
  evaluator.on_size = [&](const TensorSpec& tensor, int dim) {
    sizes_read[tensor.id] |= 1U << dim;
  };
  ASSIGN_OR_RETURN(Request request, evaluator.Arguments(WithoutCondition(arguments_)));
  if (picked_results_.empty()) {
    request.outputs.assign(call.declared_outputs().begin(), call.declared_outputs().end());
  }
  absl::StatusOr<Call> bound = Call::Bind(*target_, request);
  if (!bound.ok()) return InOwnWords(bound.status(), *target_, passed_);
  Call& of_target = *bound;
  std::vector<int> slots;
  for (const Slot& input : of_target.inputs()) slots.push_back(input ? input->id : -1);
  const int first = static_cast<int>(call.inputs().size());
  for (int result = 0; result < of_target.outputs().size(); ++result) {
    slots.push_back(picked_results_.empty() ? first + result : -1);
  }
  for (int i = 0; i < picked_results_.size(); ++i) {
    slots[of_target.inputs().size() + picked_results_[i]] = first + i;
  }
  return TargetCall{std::move(of_target), std::move(slots), std::move(sizes_read)};
}

Request Adapter::Unmap(const Call& of_target) const {
  Request request;
  for (int position = 0; position < passed_.size(); ++position) {
    const auto earlier = passed_.begin() + position;
    if (earlier->empty() || std::find(passed_.begin(), earlier, *earlier) != earlier) continue;
    request.kwargs.emplace_back(*earlier, of_target.Argument(position));
  }
  return request;
}

}  // namespace shardwise
