#include "engine/rulefile/rule_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/rows.h"
#include "engine/op/value_text.h"
#include "engine/rulefile/results.h"
#include "engine/rulefile/rule.h"
#include "engine/rulefile/terms.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

constexpr int kVersion = 1;
constexpr std::array<std::string_view, 3> kFileKeys = {"version", "ops", "note"};
constexpr std::array<std::string_view, 3> kOverrideKeys = {"op", "rule", "note"};
constexpr std::array<std::string_view, 10> kOpKeys = {
    "schema", "aliases", "outputs", "rule",    "size_argument",
    "kernel", "ranges",  "samples", "same_as", "note"};

absl::StatusOr<const Op*> ReadOpName(const Registry& registry, Json json) {
  ASSIGN_OR_RETURN(const std::string_view name, json.String());
  ASSIGN_OR_RETURN(const auto overloads, json.Locate(registry.Find(name)));
  return overloads[0];
}

absl::StatusOr<std::vector<std::string>> ReadStrings(Json json) {
  if (json.is_given() && !json.is(Kind::kList)) return json.Expected("a list of strings");
  std::vector<std::string> strings;
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(strings.emplace_back(), entry.String());
  }
  return strings;
}

// ---- What comes with a borrowed kernel, unless the entry has its own.

absl::Status CheckCanBorrow(const Schema& schema, const Op& lender) {
  const Schema& lent = lender.schema;
  if (schema.arguments.size() > lent.arguments.size() ||
      schema.results.size() != lent.results.size()) {
    return Invalid("arguments and results are passed by position, and do not fit ", ToString(lent));
  }
  for (int i = 0; i < lent.arguments.size(); ++i) {
    const Parameter& theirs = lent.arguments[i];
    const Parameter* ours = i < schema.arguments.size() ? &schema.arguments[i] : nullptr;
    if (ours == nullptr
            ? theirs.is_optional || !theirs.default_text.empty()
            : ours->is_list == theirs.is_list && (theirs.is_tensor() || !ours->is_tensor()) &&
                  ours->is_written() == theirs.is_written()) {
      continue;
    }
    return Invalid("argument ", i, " of ", lender.name, " is '", TypeText(theirs), " ", theirs.name,
                   "', found ", ours == nullptr ? "none" : Quoted(TypeText(*ours)));
  }
  return absl::OkStatus();
}

absl::Status InferAs(const Op& lender, Call& call) {
  ASSIGN_OR_RETURN(const Call lent, BindLike(lender, call));
  for (const Slot& output : lent.outputs()) {
    output ? call.AddOutput(output->shape, output->dtype) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

void DrawAs(const Op& lender, const Call& call, Domains& domains) {
  const absl::StatusOr<Call> lent = BindLike(lender, call);
  const auto theirs = lent.ok() ? Domains::Of(*lent) : lent.status();
  for (int position = 0; theirs.ok() && position < call.schema().arguments.size(); ++position) {
    const SlotRange slots = lent->SlotsOfArgument(position);
    for (int i = 0; i < std::min(slots.count, call.SlotsOfArgument(position).count); ++i) {
      domains.Set(Entry(call.schema().arguments[position].name, i), (*theirs)[slots.first + i]);
    }
  }
}

// ---- "ranges": {"indices": [0, "weight.shape[0]"]}.

struct Bound {
  double number = 0;
  std::optional<Formula> formula;

  // Nothing where the formula reads what the call lacks.
  std::optional<double> At(const Call& call) const {
    if (!formula) return number;
    const absl::StatusOr<double> value = Evaluator(call).Number(*formula);
    return value.ok() && std::isfinite(*value) ? std::optional(*value) : std::nullopt;
  }
};

absl::StatusOr<DomainFn> ReadRanges(Json json, const Schema& schema, const Op* lender) {
  if (json.is_given() && !json.is(Kind::kObject))
    return json.Expected("an object of [low, high] by input");
  std::vector<std::pair<std::string, std::array<Bound, 2>>> ranges;
  for (const Json member : json) {
    ASSIGN_OR_RETURN(const Parameter* input, member.Locate(FindArgument(schema, member.key())));
    if (!input->is_tensor()) return member.Error(Quoted(input->name), " is not a tensor");
    if (!member.is(Kind::kList) || member.size() != 2) return member.Expected("[low, high]");
    auto& [low, high] = ranges.emplace_back(input->name, std::array<Bound, 2>()).second;
    for (const auto& [end, bound] :
         {std::pair(member.At(0), &low), std::pair(member.At(1), &high)}) {
      if (end.is(Kind::kString)) {
        ASSIGN_OR_RETURN(bound->formula, ReadNumberFormula(end, {.schema = schema}));
        if (!std::isfinite(bound->formula->constant.number().value_or(0))) {
          return end.Expected("a finite bound");
        }
      } else {
        ASSIGN_OR_RETURN(bound->number, end.Float());
      }
    }
    const bool is_ordered = low.formula || high.formula || low.number < high.number;
    if (!is_ordered || !std::isfinite(high.number - low.number))
      return member.Expected("finite bounds with low < high");
  }
  return [lender, ranges = std::move(ranges)](const Call& call, Domains& domains) {
    if (lender != nullptr) DrawAs(*lender, call, domains);
    if (call.op().origin().adapter != nullptr) DrawAsTarget(call, domains);
    for (const auto& [name, bounds] : ranges) {
      const std::optional<double> low = bounds[0].At(call);
      const std::optional<double> high = bounds[1].At(call);
      if (low && high) domains.Range({name}, *low, *high);
    }
  };
}

// Each sample must bind, and the rule must run on it.
absl::Status CheckSamples(const Op& op, Json samples) {
  for (const Json sample : samples) {
    Request request;
    RETURN_IF_ERROR(sample.Locate(ParseArguments(*sample.String(), /*axes=*/1, request)));
    ASSIGN_OR_RETURN(const Call call, sample.Locate(Call::Bind(op, request)));
    RETURN_IF_ERROR(sample.Locate(Rows::Of(call).status()));
  }
  return absl::OkStatus();
}

absl::StatusOr<OpEntry> ReadOverride(const Registry& registry, Json json) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kOverrideKeys));
  const auto [op, rule, note] = members;
  OpEntry entry;
  ASSIGN_OR_RETURN(entry.existing, ReadOpName(registry, op));
  entry.schema = entry.existing->schema;
  if (!rule.is_given()) return entry;
  ASSIGN_OR_RETURN(WrittenRule written, ReadRule(rule, entry.schema, {.registry = &registry}));
  entry.def.rule = std::move(written.rule);
  return entry;
}

absl::StatusOr<OpEntry> ReadNewOp(const Registry& registry, Json json, InferFn infer) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kOpKeys));
  const auto [schema, aliases, outputs, rule, size_argument, kernel, ranges, samples, same_as,
              note] = members;
  if (!schema.exists())
    return json.Error("an entry needs a 'schema', or the name of an 'op' that exists");
  OpEntry entry;
  OpDef& def = entry.def;
  ASSIGN_OR_RETURN(def.schema, schema.String());
  ASSIGN_OR_RETURN(entry.schema, schema.Locate(ParseSchema(def.schema)));
  ASSIGN_OR_RETURN(def.aliases, ReadStrings(aliases));
  if (size_argument.is_given()) {
    ASSIGN_OR_RETURN(def.size_argument, size_argument.String());
  }
  if (same_as.is_given()) {
    if (kernel.is_given()) return kernel.Error("'same_as' brings a kernel already");
    ASSIGN_OR_RETURN(def.same_as, same_as.String());
  }
  if (kernel.is_given()) {
    ASSIGN_OR_RETURN(entry.lender, ReadOpName(registry, kernel));
    RETURN_IF_ERROR(kernel.Locate(CheckCanBorrow(entry.schema, *entry.lender)));
  }
  if (!infer && outputs.is_given()) {
    ASSIGN_OR_RETURN(infer, ReadResults(outputs, entry.schema));
  } else if (!infer && entry.lender != nullptr) {
    infer = [lender = entry.lender](Call& call) { return InferAs(*lender, call); };
  } else if (!infer && same_as.is_given()) {
    infer = InferAsTarget;
  }
  WrittenRule written;
  if (rule.is_given()) {
    ASSIGN_OR_RETURN(written, ReadRule(rule, entry.schema, {.registry = &registry}));
  }
  def.rule = written.rule;
  def.infer = InferenceFor(written, std::move(infer));
  if (!def.infer) def.infer = InferDeclared;
  ASSIGN_OR_RETURN(def.domain, ReadRanges(ranges, entry.schema, entry.lender));
  ASSIGN_OR_RETURN(def.samples, ReadStrings(samples));
  Op op = {.name = entry.schema.name, .schema = entry.schema, .own_def = def};
  if (same_as.is_given()) RETURN_IF_ERROR(same_as.Locate(Adapter::Complete(registry, op)));
  RETURN_IF_ERROR(CheckSamples(op, samples));
  return entry;
}

}  // namespace

absl::StatusOr<Json> ReadRuleFile(Json file) {
  // A newer file may have keys that are unknown here, so its version is the thing to report.
  const Json version = file.Find("version");
  if (version.is_given() && version.Int().value_or(0) != kVersion) {
    return version.Expected(
        absl::StrCat("version ", kVersion, ", the newest that this release reads"));
  }
  RETURN_IF_ERROR(file.Members(kFileKeys).status());
  const Json ops = file.Find("ops");
  if (!ops.exists()) return file.Missing("ops");
  if (!ops.is(Kind::kList)) return ops.Expected("a list of ops");
  return ops;
}

absl::StatusOr<OpEntry> ReadOpEntry(const Registry& registry, Json json, InferFn infer) {
  if (!json.Find("op").exists()) return ReadNewOp(registry, json, std::move(infer));
  if (infer)
    return json.Error("an op that exists keeps its shape inference; give a 'schema' to replace it");
  return ReadOverride(registry, json);
}

absl::StatusOr<Call> BindLike(const Op& lender, const Call& call) {
  return Call::Bind(lender, call.ToRequest());
}

std::string RuleFileText(const Call& call, absl::Span<const Strategy> strategies) {
  std::string name;
  std::string note;
  std::string rule;
  JsonWriter(name).String(FullName(call.op().origin()));
  std::string arguments;
  for (const Value& argument : call.ToRequest().args) {
    absl::StrAppend(&arguments, arguments.empty() ? "" : ", ", ToString(argument));
  }
  JsonWriter(note).String(absl::StrCat("Found by running (", arguments,
                                       "). A row may hold for those arguments alone."));
  JsonWriter out(rule, JsonWriter::Spacing::kForPeople);
  WriteRule(call, strategies, out);
  absl::StrReplaceAll({{"[{", "[\n        {"}, {"}, {", "},\n        {"}, {"}]", "}\n      ]"}},
                      &rule);
  return absl::StrCat("{\n  \"version\": ", kVersion,
                      ",\n  \"ops\": [\n    {\n      \"op\": ", name, ",\n      \"note\": ", note,
                      ",\n      \"rule\": ", rule, "\n    }\n  ]\n}\n");
}

}  // namespace shardwise
