#include "engine/rulefile/rule.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/op/factors.h"
#include "engine/op/strategies.h"
#include "engine/solve/cheapest.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

constexpr std::array<std::string_view, 9> kRuleKeys = {"factors", "addends",       "pointwise",
                                                       "rows",    "linear_in",     "affine_in",
                                                       "selects", "increasing_in", "decreasing_in"};
constexpr std::array<std::string_view, 2> kConditionKeys = {"even", "nonempty"};

// An Operand that owns its name.
struct Named {
  std::string name;
  int index = -1;

  Operand operand() const { return {name, index}; }
  friend bool operator==(const Named&, const Named&) = default;
};

using Group = std::vector<Named>;

// One statement of a rule.
using Clause = std::function<void(Strategies&)>;

std::vector<Operand> OperandsOf(const Group& group) {
  std::vector<Operand> operands;
  operands.reserve(group.size());
  for (const Named& named : group) operands.push_back(named.operand());
  return operands;
}

class RuleReader {
 public:
  explicit RuleReader(const Schema& schema) : schema_(schema) {}

  std::vector<Clause> TakeClauses() { return std::move(clauses_); }

  absl::Status AddFactors(Json factors, Json addends) {
    ASSIGN_OR_RETURN(const std::string_view text, factors.String());
    ASSIGN_OR_RETURN(const FactorWords words, factors.Locate(ParseFactors(text)));
    const auto tensors = std::count_if(schema_.arguments.begin(), schema_.arguments.end(),
                                       std::mem_fn(&Parameter::is_tensor));
    if (words.inputs.size() != std::max<int64_t>(tensors, 1)) {
      return factors.Expected(
          absl::StrCat(Counted(tensors, "word"), " before '->', one for each tensor argument"));
    }
    if (words.outputs.size() != std::max<size_t>(schema_.results.size(), 1)) {
      return factors.Expected(absl::StrCat(Counted(schema_.results.size(), "word"),
                                           " after '->', one for each result"));
    }
    ASSIGN_OR_RETURN(Group added, ReadInputs(addends));
    clauses_.emplace_back([text = std::string(text), added = std::move(added)](Strategies& s) {
      s.Factors(text, OperandsOf(added));
    });
    return absl::OkStatus();
  }

  void AddPointwise() {
    clauses_.emplace_back([](Strategies& s) { s.Pointwise(); });
  }

  // Each entry is an input, or a list of inputs that go together.
  absl::Status AddAlgebra(Json json, void (*declare)(Strategies&, Operands), bool takes_groups) {
    if (!json.is_given()) return absl::OkStatus();
    if (!json.is(Kind::kList)) return json.Expected("a list of inputs");
    for (const Json entry : json) {
      if (!takes_groups) RETURN_IF_ERROR(entry.String().status());
      ASSIGN_OR_RETURN(Group group, ReadInputs(entry));
      if (group.empty()) return entry.Expected("an input, or a list of inputs");
      clauses_.emplace_back(
          [declare, group = std::move(group)](Strategies& s) { declare(s, OperandsOf(group)); });
    }
    return absl::OkStatus();
  }

  absl::Status AddRow(Json json) {
    if (!json.is(Kind::kObject)) return json.Expected("an object that places operands by name");
    Row row;
    for (const Json member : json) {
      if (member.key() == "if") continue;
      ASSIGN_OR_RETURN(row.placed.emplace_back(), ReadPlaced(member));
    }
    if (const Json conditions = json.Find("if"); conditions.exists()) {
      ASSIGN_OR_RETURN(const auto members, conditions.Members(kConditionKeys));
      ASSIGN_OR_RETURN(row.even, ReadSplitOperands(members[0], row));
      ASSIGN_OR_RETURN(row.nonempty, ReadSplitOperands(members[1], row));
    }
    clauses_.emplace_back([row = std::move(row)](Strategies& s) { row.AddTo(s); });
    return absl::OkStatus();
  }

 private:
  struct Placed {
    Named named;
    Placement placement;
    int dim = 0;  // Of a split, as written: a negative one waits for the call.
  };

  struct Row {
    std::vector<Placed> placed;
    Group even;
    Group nonempty;

    void AddTo(Strategies& s) const {
      RowBuilder row = s.Row();
      for (const auto& [named, placement, dim] : placed) {
        placement.is_shard() ? row.Shard(dim, {named.operand()})
                             : row.Set(placement, {named.operand()});
      }
      for (const Named& named : even) row.Even(named.operand());
      for (const Named& named : nonempty) row.NonEmpty(named.operand());
    }
  };

  // "x", "tensors[1]", "result" or "result[1]".
  absl::StatusOr<Named> ParseOperand(std::string_view text, bool may_be_result) const {
    text = absl::StripAsciiWhitespace(text);
    const size_t open = text.find('[');
    Named named = {std::string(text.substr(0, open))};
    if (open != text.npos &&
        (!text.ends_with(']') ||
         !absl::SimpleAtoi(text.substr(open + 1, text.size() - open - 2), &named.index) ||
         named.index < 0)) {
      return Invalid("expected NAME or NAME[INDEX], found ", Quoted(text));
    }
    std::vector<std::string_view> names;
    for (const Parameter& argument : schema_.arguments) {
      if (argument.is_tensor() || argument.type == Type::kScalar) names.push_back(argument.name);
    }
    for (const Parameter& result :
         may_be_result ? schema_.results : absl::Span<const Parameter>()) {
      names.insert(names.end(), {"result", result.name});
    }
    if (named.name.empty() || std::find(names.begin(), names.end(), named.name) == names.end()) {
      return Invalid(schema_.name, " has no ", may_be_result ? "tensor" : "input", " named ",
                     Quoted(named.name), DidYouMean(named.name, names));
    }
    RETURN_IF_ERROR(CheckIndex(named));
    return named;
  }

  // The length of a list waits for the call.
  absl::Status CheckIndex(const Named& named) const {
    if (named.index < 0) return absl::OkStatus();
    if (const int position = schema_.Find(named.name); position >= 0) {
      if (schema_.arguments[position].is_list) return absl::OkStatus();
      return Invalid(Quoted(named.name), " is not a list");
    }
    const std::vector<Parameter>& results = schema_.results;
    if (named.index < results.size() || std::ranges::any_of(results, &Parameter::is_list)) {
      return absl::OkStatus();
    }
    return Invalid(schema_.name, " has ", Counted(results.size(), "result"), ", counted from 0");
  }

  // A name, a list of them, or nothing.
  absl::StatusOr<Group> ReadGroup(Json json, bool may_be_result) const {
    Group group;
    const auto add = [&](Json entry) -> absl::Status {
      ASSIGN_OR_RETURN(const std::string_view text, entry.String());
      ASSIGN_OR_RETURN(group.emplace_back(), entry.Locate(ParseOperand(text, may_be_result)));
      return absl::OkStatus();
    };
    if (json.is(Kind::kList)) {
      for (const Json entry : json) RETURN_IF_ERROR(add(entry));
    } else if (json.is_given()) {
      RETURN_IF_ERROR(add(json));
    }
    return group;
  }

  absl::StatusOr<Group> ReadInputs(Json json) const {
    return ReadGroup(json, /*may_be_result=*/false);
  }

  absl::StatusOr<Group> ReadSplitOperands(Json json, const Row& row) const {
    ASSIGN_OR_RETURN(Group group, ReadGroup(json, /*may_be_result=*/true));
    for (const Named& named : group) {
      const auto splits_it = [&](const Placed& p) {
        return p.named == named && p.placement.is_shard();
      };
      if (std::none_of(row.placed.begin(), row.placed.end(), splits_it)) {
        return json.Error("the row does not split ", Quoted(named.name));
      }
    }
    return group;
  }

  absl::StatusOr<Placed> ReadPlaced(Json member) const {
    Placed placed;
    ASSIGN_OR_RETURN(placed.named,
                     member.Locate(ParseOperand(member.key(), /*may_be_result=*/true)));
    ASSIGN_OR_RETURN(const std::string_view text, member.String());
    ASSIGN_OR_RETURN(placed.placement, member.Locate(ParsePlacement(text, kMaxDims)));
    if (placed.placement.is_shard()) {
      const bool is_from_end = absl::StrContains(text, '-') && placed.placement.dim() != 0;
      placed.dim = placed.placement.dim() - (is_from_end ? kMaxDims : 0);
    }
    return placed;
  }

  const Schema& schema_;
  std::vector<Clause> clauses_;
};

// The `out` of add.out, which the rule of add does not name.
bool IsOutArgument(const Call& call, int slot) {
  return slot < call.inputs().size() && call.op().form == Form::kOut &&
         call.op().origin().schema.Find(call.SlotName(slot)) < 0;
}

// How a row names the slot. An argument hides a result of the same name.
std::string RowKey(const Call& call, int slot) {
  const int output = slot - static_cast<int>(call.inputs().size());
  if (output < 0) return call.SlotName(slot);
  return call.outputs().size() == 1 ? "result" : absl::StrCat("result[", output, "]");
}

}  // namespace

absl::StatusOr<WrittenRule> ReadRule(Json json, const Schema& schema) {
  ASSIGN_OR_RETURN(const auto members, json.Members(kRuleKeys));
  const auto [factors, addends, pointwise, rows, linear, affine, selects, increasing, decreasing] =
      members;
  RuleReader reader(schema);
  WrittenRule written;
  if (factors.is_given()) {
    RETURN_IF_ERROR(reader.AddFactors(factors, addends));
    written.factors = *factors.String();
  } else if (addends.is_given()) {
    return addends.Error("'addends' needs 'factors'");
  }
  if (pointwise.is_given()) {
    ASSIGN_OR_RETURN(written.is_pointwise, pointwise.Bool());
  }
  if (written.is_pointwise) reader.AddPointwise();
  if (rows.is_given() && !rows.is(Kind::kList)) return rows.Expected("a list of rows");
  if (rows.size() >= kMaxRows)
    return rows.Error("with all-R, they are past the limit of ", kMaxRows, " rows");
  for (const Json row : rows) RETURN_IF_ERROR(reader.AddRow(row));
  RETURN_IF_ERROR(
      reader.AddAlgebra(linear, [](Strategies& s, Operands in) { s.LinearIn(in); }, true));
  RETURN_IF_ERROR(
      reader.AddAlgebra(affine, [](Strategies& s, Operands in) { s.AffineIn(in); }, true));
  RETURN_IF_ERROR(
      reader.AddAlgebra(selects, [](Strategies& s, Operands in) { s.Selects(in); }, true));
  RETURN_IF_ERROR(reader.AddAlgebra(
      increasing, [](Strategies& s, Operands in) { s.MonotoneIn(in[0], 1); }, false));
  RETURN_IF_ERROR(reader.AddAlgebra(
      decreasing, [](Strategies& s, Operands in) { s.MonotoneIn(in[0], -1); }, false));
  written.rule = [clauses = reader.TakeClauses()](const Call&, Strategies& s) {
    for (const Clause& clause : clauses) clause(s);
  };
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
