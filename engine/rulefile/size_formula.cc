#include "engine/rulefile/size_formula.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/infer.h"

namespace shardwise {

absl::StatusOr<const Parameter*> FindArgument(const Schema& schema, std::string_view name) {
  if (const int position = schema.Find(name); position >= 0) return &schema.arguments[position];
  std::vector<std::string_view> names;
  names.reserve(schema.arguments.size());
  for (const Parameter& argument : schema.arguments) names.push_back(argument.name);
  return Invalid(schema.name, " has no argument ", Quoted(name), DidYouMean(name, names));
}

absl::StatusOr<SizeFormula::Atom> SizeFormula::ParseAtom(Scanner& scanner, const Schema& schema) {
  Atom atom;
  const std::string_view word = scanner.TakeWord();
  if (word.empty()) return scanner.Expected("a number or an argument");
  if (absl::SimpleAtoi(word, &atom.constant)) return atom;
  ASSIGN_OR_RETURN(const Parameter* argument, FindArgument(schema, word));
  atom.argument = word;
  if (!argument->is_list && argument->type == Type::kInt) return atom;
  if (argument->is_list || !argument->is_tensor()) {
    return Invalid(Quoted(word), " is ", TypeText(*argument), ", and not an integer or a tensor");
  }
  RETURN_IF_ERROR(scanner.Expect(".shape["));
  Scanner before = scanner;
  if (!absl::SimpleAtoi(scanner.TakeWord("-"), &atom.dim.emplace()))
    return before.Expected("a dim");
  RETURN_IF_ERROR(scanner.Expect("]"));
  return atom;
}

absl::StatusOr<SizeFormula> SizeFormula::Read(Json json, const Schema& schema) {
  SizeFormula formula;
  if (!json.is(Json::Kind::kString)) {
    ASSIGN_OR_RETURN(formula.atoms_.emplace_back().constant, json.Int());
    if (formula.atoms_[0].constant < 0) return json.Expected("a size that is not negative");
    return formula;
  }
  Scanner scanner(*json.String());
  for (char sign = '+';; scanner.Advance(1)) {
    ASSIGN_OR_RETURN(formula.atoms_.emplace_back(), json.Locate(ParseAtom(scanner, schema)));
    formula.atoms_.back().sign = sign;
    if (scanner.AtEnd()) return formula;
    sign = scanner.rest()[0];
    if (!absl::StrContains("+-*/", sign)) return json.Locate(scanner.Expected("+, -, * or /"));
  }
}

absl::StatusOr<int64_t> SizeFormula::ValueOf(const Atom& atom, const Call& call) {
  if (atom.argument.empty()) return atom.constant;
  if (!call.Has(atom.argument))
    return BadArgument(call, atom.argument, "a value, to take a size from");
  if (!atom.dim) return call.Int(atom.argument);
  const TensorSpec& tensor = call.Tensor(atom.argument);
  if (*atom.dim >= -tensor.dims() && *atom.dim < tensor.dims()) return tensor.size(*atom.dim);
  return BadArgument(call, atom.argument, absl::StrCat("a tensor that has a dim ", *atom.dim));
}

absl::StatusOr<int64_t> SizeFormula::Evaluate(const Call& call) const {
  const auto fits = [](__int128_t value) { return value == static_cast<int64_t>(value); };
  __int128_t sum = 0;
  __int128_t term = 0;
  for (const Atom& atom : atoms_) {
    ASSIGN_OR_RETURN(const __int128_t value, ValueOf(atom, call));
    if (atom.sign == '*') {
      term *= value;
    } else if (atom.sign == '/') {
      if (value == 0) return Invalid("a size's formula divides by zero");
      term /= value;
    } else {
      sum += term;
      term = atom.sign == '-' ? -value : value;
    }
    if (!fits(term) || !fits(sum + term)) return Invalid("a size's formula overflows 64 bits");
  }
  return static_cast<int64_t>(sum + term);
}

}  // namespace shardwise
