#include "engine/rulefile/rule.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/op/factors.h"
#include "engine/rulefile/rewrite.h"
#include "engine/rulefile/sending.h"
#include "engine/rulefile/terms.h"
#include "engine/solve/cheapest.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

// A word of Strategies that says how results depend on inputs.
struct Algebra {
  std::string_view key;
  bool joins_inputs;        // It speaks of several at once, so an entry may be a list of them.
  std::string_view number;  // The key of the number that it takes, if it takes one.
  void (*declare)(Strategies& s, Operands inputs, Operands results, double number);
};

// Their rows come in this order.
constexpr Algebra kAlgebra[] = {
    {"linear_in", true, "",
     [](Strategies& s, Operands in, Operands out, double) { s.LinearIn(in, out); }},
    {"linear_in_each", false, "",
     [](Strategies& s, Operands in, Operands out, double) { s.LinearInEach(in, out); }},
    {"affine_in", true, "",
     [](Strategies& s, Operands in, Operands out, double) { s.AffineIn(in, out); }},
    {"selects", true, "",
     [](Strategies& s, Operands in, Operands out, double) { s.Selects(in, out); }},
    {"selects_or", true, "fill",
     [](Strategies& s, Operands in, Operands out, double fill) { s.SelectsOr(fill, in, out); }},
    {"increasing_in", false, "",
     [](Strategies& s, Operands in, Operands out, double) { s.IncreasingIn(in, out); }},
    {"decreasing_in", false, "",
     [](Strategies& s, Operands in, Operands out, double) { s.DecreasingIn(in, out); }},
    {"monotone_in", false, "slope",
     [](Strategies& s, Operands in, Operands out, double slope) {
       for (const Operand input : in) s.MonotoneIn(input, slope, out);
     }},
};

constexpr std::array<std::string_view, 12> kOtherKeys = {
    "factors",      "addends", "pointwise", "reshapes", "rows", "ignores_values_of",
    "also_partial", "fail",    "then",      "for",      "when", "rewrites"};

constexpr auto kRuleKeys = [] {
  std::array<std::string_view, kOtherKeys.size() + std::size(kAlgebra)> keys;
  std::ranges::transform(kAlgebra, std::ranges::copy(kOtherKeys, keys.begin()).out, &Algebra::key);
  return keys;
}();

absl::StatusOr<Clause> ReadPart(Json json, const FormulaNames& names, const RewriteFinder& find);

// Reads the keys of a rule, or of an entry of its "then".
class PartReader {
 public:
  PartReader(const FormulaNames& names, const RewriteFinder& find) : names_(names), find_(find) {}

  absl::StatusOr<Clause> Read(Json json) {
    RETURN_IF_ERROR(AddFailure(json.Find("fail")));
    RETURN_IF_ERROR(AddFactors(json.Find("factors"), json.Find("addends")));
    RETURN_IF_ERROR(AddPointwise(json.Find("pointwise")));
    RETURN_IF_ERROR(AddReshapes(json.Find("reshapes")));
    RETURN_IF_ERROR(AddRows(json.Find("rows")));
    for (const Algebra& algebra : kAlgebra) {
      const Json entries = json.Find(algebra.key);
      if (entries.is_given() && !entries.is(Kind::kList))
        return entries.Expected("a list of inputs");
      for (const Json entry : entries) RETURN_IF_ERROR(AddAlgebra(algebra, entry));
    }
    RETURN_IF_ERROR(AddIgnored(json.Find("ignores_values_of")));
    RETURN_IF_ERROR(AddAlsoPartial(json.Find("also_partial")));
    RETURN_IF_ERROR(AddParts(json.Find("then")));
    return [clauses = std::move(clauses_)](RuleRun& run) {
      for (const Clause& clause : clauses) RETURN_IF_ERROR(clause(run));
      return absl::OkStatus();
    };
  }

 private:
  // Adds the clause that says `say` of these operands.
  void AddSaying(WrittenOperands operands, std::function<void(Strategies&, Operands)> say) {
    clauses_.emplace_back(
        [operands = std::move(operands), say = std::move(say)](RuleRun& run) -> absl::Status {
          ASSIGN_OR_RETURN(const auto named, EvaluateOperands(operands, run.evaluator));
          say(run.strategies, named);
          return absl::OkStatus();
        });
  }

  absl::Status AddFailure(Json json) {
    if (!json.is_given()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string_view message, json.String());
    clauses_.emplace_back([status = Invalid(message)](RuleRun&) { return absl::Status(status); });
    return absl::OkStatus();
  }

  absl::Status AddFactors(Json factors, Json addends) {
    if (!factors.is_given()) {
      return addends.is_given() ? addends.Error("'addends' needs 'factors'") : absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string_view text, factors.String());
    ASSIGN_OR_RETURN(const FactorWords words, factors.Locate(ParseFactors(text)));
    const Schema& schema = names_.schema;
    const auto tensors = std::ranges::count_if(schema.arguments, &Parameter::is_tensor);
    if (words.inputs.size() != std::max<int64_t>(tensors, 1)) {
      return factors.Expected(
          absl::StrCat(Counted(tensors, "word"), " before '->', one for each tensor argument"));
    }
    if (words.outputs.size() != std::max<size_t>(schema.results.size(), 1)) {
      return factors.Expected(
          absl::StrCat(Counted(schema.results.size(), "word"), " after '->', one for each result"));
    }
    ASSIGN_OR_RETURN(WrittenOperands added, ReadOperands(addends, Side::kInput, names_));
    AddSaying(std::move(added),
              [text = std::string(text)](Strategies& s, Operands in) { s.Factors(text, in); });
    return absl::OkStatus();
  }

  absl::Status AddPointwise(Json json) {
    ASSIGN_OR_RETURN(const bool is_pointwise, json.is_given() ? json.Bool() : false);
    if (is_pointwise) AddSaying({}, [](Strategies& s, Operands) { s.Pointwise(); });
    return absl::OkStatus();
  }

  absl::Status AddReshapes(Json json) {
    if (!json.is_given()) return absl::OkStatus();
    RETURN_IF_ERROR(json.String().status());
    ASSIGN_OR_RETURN(WrittenOperands input, ReadOperands(json, Side::kInput, names_));
    AddSaying(std::move(input), [](Strategies& s, Operands in) { s.Reshapes(in[0]); });
    return absl::OkStatus();
  }

  absl::Status AddRows(Json rows) {
    if (rows.is_given() && !rows.is(Kind::kList)) return rows.Expected("a list of rows");
    if (rows.size() >= kMaxRows) {
      return rows.Error("with all-R, they are past the limit of ", kMaxRows, " rows");
    }
    for (const Json row : rows) {
      ASSIGN_OR_RETURN(clauses_.emplace_back(), ReadRow(row, names_, find_));
    }
    return absl::OkStatus();
  }

  // An entry is an input, a list of inputs that go together, or {"inputs", "results"}.
  absl::Status AddAlgebra(const Algebra& algebra, Json entry) {
    std::array<Json, 3> members = {entry};
    if (!algebra.number.empty()) {
      ASSIGN_OR_RETURN(members, entry.Members<3>({"inputs", "results", algebra.number}));
      if (!members[2].is_given()) return entry.Missing(algebra.number);
    } else if (entry.is(Kind::kObject)) {
      ASSIGN_OR_RETURN(const auto both, entry.Members<2>({"inputs", "results"}));
      members = {both[0], both[1]};
    } else if (!algebra.joins_inputs) {
      RETURN_IF_ERROR(entry.String().status());
    }
    ASSIGN_OR_RETURN(WrittenOperands inputs, ReadOperands(members[0], Side::kInput, names_));
    if (inputs.empty()) return entry.Expected("an input, or a list of inputs");
    ASSIGN_OR_RETURN(WrittenOperands results, ReadOperands(members[1], Side::kResult, names_));
    if (!members[1].is_given()) results = {{"result"}};
    ASSIGN_OR_RETURN(Formula number, members[2].is_given() ? ReadFormula(members[2], names_)
                                                           : Formula{.constant = 0});
    clauses_.emplace_back([&algebra, inputs = std::move(inputs), results = std::move(results),
                           number = std::move(number)](RuleRun& run) -> absl::Status {
      ASSIGN_OR_RETURN(const auto in, EvaluateOperands(inputs, run.evaluator));
      ASSIGN_OR_RETURN(const auto out, EvaluateOperands(results, run.evaluator));
      ASSIGN_OR_RETURN(const double value, run.evaluator.Number(number));
      algebra.declare(run.strategies, in, out, value);
      return absl::OkStatus();
    });
    return absl::OkStatus();
  }

  absl::Status AddIgnored(Json json) {
    ASSIGN_OR_RETURN(WrittenOperands inputs, ReadOperands(json, Side::kInput, names_));
    if (inputs.empty()) return absl::OkStatus();
    AddSaying(std::move(inputs), [](Strategies& s, Operands in) {
      for (const Operand input : in) s.IgnoresValuesOf(input);
    });
    return absl::OkStatus();
  }

  absl::Status AddAlsoPartial(Json json) {
    if (json.is_given() && !json.is(Kind::kObject)) {
      return json.Expected(R"json(an object such as {"result[1]": "P(sum)"})json");
    }
    for (const Json member : json) {
      ASSIGN_OR_RETURN(WrittenOperand operand,
                       member.Locate(ParseOperand(member.key(), Side::kEither, names_)));
      ASSIGN_OR_RETURN(const std::string_view text, member.String());
      ASSIGN_OR_RETURN(const Placement pending, member.Locate(ParsePlacement(text, kMaxDims)));
      if (!pending.is_partial()) return member.Expected("a pending reduction");
      AddSaying({std::move(operand)}, [pending](Strategies& s, Operands named) {
        s.AlsoPartial(named[0], pending.reduce());
      });
    }
    return absl::OkStatus();
  }

  absl::Status AddParts(Json parts) {
    if (parts.is_given() && !parts.is(Kind::kList)) return parts.Expected("a list of rules");
    for (const Json part : parts) {
      if (const Json inner = part.Find("rewrites"); inner.exists()) {
        return inner.Error("'rewrites' belongs to the outermost rule");
      }
      ASSIGN_OR_RETURN(clauses_.emplace_back(), ReadPart(part, names_, find_));
    }
    return absl::OkStatus();
  }

  const FormulaNames& names_;
  const RewriteFinder& find_;
  std::vector<Clause> clauses_;
};

absl::StatusOr<Clause> ReadPart(Json json, const FormulaNames& names, const RewriteFinder& find) {
  RETURN_IF_ERROR(json.Members(kRuleKeys).status());
  return ReadGuarded(json.Find("for"), json.Find("when"), names,
                     [&](const FormulaNames& inner) { return PartReader(inner, find).Read(json); });
}

using Rewrites = std::map<std::string, OwnedRewrite, std::less<>>;

absl::Status ReadRewrites(Json json, const Schema& schema, const Registry* registry,
                          Rewrites& rewrites) {
  if (json.is_given() && !json.is(Kind::kObject))
    return json.Expected("an object of rewrites by name");
  for (const Json member : json) {
    RETURN_IF_ERROR(member.Locate(CheckRewriteName(member.key())));
    ASSIGN_OR_RETURN(const WrittenRewrite written, ReadRewrite(member));
    if (!written.lines.exists()) return member.Missing("lines");
    ASSIGN_OR_RETURN(OwnedRewrite::Build build, ReadRewriteLines(written.lines, schema, registry));
    ASSIGN_OR_RETURN(OwnedRewrite::State state, ReadCollectives(written.collectives, schema));
    rewrites.try_emplace(std::string(member.key()), member.key(), std::move(build),
                         std::move(state), written.composes);
  }
  return absl::OkStatus();
}

absl::StatusOr<const Rewrite*> FindRewrite(const Rewrites& rewrites, std::string_view name) {
  if (const auto found = rewrites.find(name); found != rewrites.end()) return &found->second;
  std::vector<std::string_view> names;
  for (const auto& [known, rewrite] : rewrites) names.push_back(known);
  return Invalid("the rule's 'rewrites' have none named ", Quoted(name), DidYouMean(name, names));
}

// How a row names the slot. An argument hides a result of the same name.
std::string RowKey(const Call& call, int slot) {
  const int output = slot - static_cast<int>(call.inputs().size());
  if (output < 0) return call.SlotName(slot);
  return call.outputs().size() == 1 ? "result" : absl::StrCat("result[", output, "]");
}

}  // namespace

absl::StatusOr<WrittenRule> ReadRule(Json json, const Schema& schema, const RuleContext& context) {
  auto rewrites = std::make_shared<Rewrites>();
  RewriteFinder find = context.find_rewrite;
  if (!find) {
    RETURN_IF_ERROR(ReadRewrites(json.Find("rewrites"), schema, context.registry, *rewrites));
    find = [&](std::string_view name) { return FindRewrite(*rewrites, name); };
  }
  ASSIGN_OR_RETURN(Clause clause, ReadPart(json, {.schema = schema, .has_results = true}, find));
  WrittenRule written;
  // The clause points at the rewrites.
  written.rule = [clause = std::move(clause), rewrites](const Call& call, Strategies& s) {
    RuleRun run = {s, Evaluator(call)};
    s.Fail(clause(run));
  };
  if (json.Find("for").is_given() || json.Find("when").is_given()) return written;
  if (const Json factors = json.Find("factors"); factors.is_given()) {
    written.factors = *factors.String();
  }
  written.is_pointwise = json.Find("pointwise").is_given() && *json.Find("pointwise").Bool();
  return written;
}

void WriteRule(const Call& call, absl::Span<const Strategy> strategies, JsonWriter& out) {
  out.BeginObject().Key("rows").BeginList();
  for (const Strategy& strategy : strategies) {
    const auto is_whole = [](Layout layout) { return layout == Layout(); };
    if (std::all_of(strategy.layouts.begin(), strategy.layouts.end(), is_whole)) continue;
    out.BeginObject();
    for (int slot = 0; slot < strategy.layouts.size(); ++slot) {
      if (is_whole(strategy.layouts[slot]) || IsOutArgument(call, slot)) continue;
      out.Key(RowKey(call, slot)).String(ToString(strategy.layouts[slot][0]));
    }
    out.EndObject();
  }
  out.EndList().EndObject();
}

}  // namespace shardwise
