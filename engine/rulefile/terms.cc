#include "engine/rulefile/terms.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

// The length of a list waits for the call.
absl::Status CheckIndex(const WrittenOperand& operand, const Schema& schema) {
  if (const int position = schema.Find(operand.name); position >= 0) {
    if (schema.arguments[position].is_list) return absl::OkStatus();
    return Invalid(Quoted(operand.name), " is not a list");
  }
  const std::vector<Parameter>& results = schema.results;
  if (operand.index->constant.number().value_or(0) < static_cast<double>(results.size()) ||
      std::ranges::any_of(results, &Parameter::is_list)) {
    return absl::OkStatus();
  }
  return Invalid(schema.name, " has ", Counted(results.size(), "result"), ", counted from 0");
}

absl::StatusOr<int64_t> AsSize(const Value& value) {
  const auto* size = value.If<int64_t>();
  if (size != nullptr && *size >= 0) return *size;
  return Invalid("expected a size that is not negative, found ", Quoted(ToString(value)));
}

}  // namespace

absl::StatusOr<const Parameter*> FindArgument(const Schema& schema, std::string_view name) {
  if (const int position = schema.Find(name); position >= 0) return &schema.arguments[position];
  std::vector<std::string_view> names;
  names.reserve(schema.arguments.size());
  for (const Parameter& argument : schema.arguments) names.push_back(argument.name);
  return Invalid(schema.name, " has no argument ", Quoted(name), DidYouMean(name, names));
}

absl::StatusOr<Formula> ReadFormula(Json json, const FormulaNames& names) {
  if (json.is(Kind::kString)) return json.Locate(ParseFormula(*json.String(), names));
  if (json.is(Kind::kBool)) return Formula{.constant = *json.Bool()};
  if (json.is(Kind::kInteger)) return Formula{.constant = *json.Int()};
  if (json.is(Kind::kFloat) || json.is(Kind::kHugeInteger)) {
    ASSIGN_OR_RETURN(const double number, json.Float());
    return Formula{.constant = number};
  }
  if (!json.is(Kind::kList)) return json.Expected("a number or a formula");
  Formula list = {.kind = Formula::Kind::kList};
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(list.parts.emplace_back(), ReadFormula(entry, names));
  }
  return list;
}

absl::StatusOr<Formula> ReadNumberFormula(Json json, const FormulaNames& names) {
  if (json.is(Kind::kList)) return json.Expected("a number or a formula");
  ASSIGN_OR_RETURN(Formula formula, ReadFormula(json, names));
  RETURN_IF_ERROR(json.Locate(ExpectNoTensor(formula, names)));
  return formula;
}

absl::StatusOr<Formula> ReadSizeFormula(Json json, const FormulaNames& names) {
  if (json.is(Kind::kString)) return ReadNumberFormula(json, names);
  ASSIGN_OR_RETURN(const int64_t size, json.Int());
  if (size < 0) return json.Expected("a size that is not negative");
  return Formula{.constant = size};
}

int ClampedDim(int64_t dim) {
  return static_cast<int>(std::clamp<int64_t>(dim, -kMaxDims - 1, kMaxDims));
}

absl::StatusOr<int> EvaluateDim(const Formula& formula, Evaluator& evaluator) {
  ASSIGN_OR_RETURN(const int64_t dim, evaluator.Int(formula));
  return ClampedDim(dim);
}

absl::StatusOr<int64_t> EvaluateSize(const Formula& formula, Evaluator& evaluator) {
  ASSIGN_OR_RETURN(const int64_t size, evaluator.Int(formula));
  return AsSize(size);
}

absl::StatusOr<Shape> EvaluateShape(const Formula& formula, Evaluator& evaluator) {
  ASSIGN_OR_RETURN(const Value::List sizes, evaluator.List(formula));
  Shape shape;
  for (const Value& size : sizes) {
    ASSIGN_OR_RETURN(shape.emplace_back(), AsSize(size));
  }
  return shape;
}

absl::StatusOr<Operand> WrittenOperand::Evaluate(Evaluator& evaluator) const {
  if (!index) return Operand(name);
  ASSIGN_OR_RETURN(const int64_t entry, evaluator.Int(*index));
  if (entry < 0 || entry >= kMaxListLength) return Invalid(Quoted(name), " has no entry ", entry);
  return Entry(name, static_cast<int>(entry));
}

absl::StatusOr<WrittenOperand> ParseOperand(std::string_view text, Side side,
                                            const FormulaNames& names) {
  text = absl::StripAsciiWhitespace(text);
  const size_t open = text.find('[');
  WrittenOperand operand = {std::string(text.substr(0, open))};
  if (open != text.npos) {
    if (text.ends_with(']')) {
      ASSIGN_OR_RETURN(operand.index,
                       ParseFormula(text.substr(open + 1, text.size() - open - 2), names));
    }
    if (!operand.index || operand.index->constant.number().value_or(0) < 0) {
      return Invalid("expected NAME or NAME[INDEX], found ", Quoted(text));
    }
  }
  const Schema& schema = names.schema;
  std::vector<std::string_view> known;
  for (const Parameter& argument : schema.arguments) {
    const bool is_input = argument.is_tensor() || argument.type == Type::kScalar;
    if (is_input && side != Side::kResult) known.push_back(argument.name);
  }
  for (const Parameter& result : schema.results) {
    if (side != Side::kInput) known.insert(known.end(), {"result", result.name});
  }
  if (operand.name.empty() || std::ranges::find(known, operand.name) == known.end()) {
    constexpr std::string_view kSides[] = {"input", "result", "tensor"};
    return Invalid(schema.name, " has no ", kSides[static_cast<int>(side)], " named ",
                   Quoted(operand.name), DidYouMean(operand.name, known));
  }
  if (operand.index) RETURN_IF_ERROR(CheckIndex(operand, schema));
  return operand;
}

absl::StatusOr<WrittenOperands> ReadOperands(Json json, Side side, const FormulaNames& names) {
  WrittenOperands operands;
  const auto add = [&](Json entry) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string_view text, entry.String());
    ASSIGN_OR_RETURN(operands.emplace_back(), entry.Locate(ParseOperand(text, side, names)));
    return absl::OkStatus();
  };
  if (json.is(Kind::kList)) {
    for (const Json entry : json) RETURN_IF_ERROR(add(entry));
  } else if (json.is_given()) {
    RETURN_IF_ERROR(add(json));
  }
  return operands;
}

absl::StatusOr<std::vector<Operand>> EvaluateOperands(const WrittenOperands& operands,
                                                      Evaluator& evaluator) {
  std::vector<Operand> evaluated;
  evaluated.reserve(operands.size());
  for (const WrittenOperand& written : operands) {
    ASSIGN_OR_RETURN(const Operand operand, written.Evaluate(evaluator));
    evaluated.push_back(operand);
  }
  return evaluated;
}

}  // namespace shardwise
