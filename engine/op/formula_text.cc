// Parsing a formula, by recursive descent from the loosest operator to the tightest.
#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/formula.h"

namespace shardwise {
namespace {

using Kind = Formula::Kind;

// Parsing recurses on brackets, and evaluation on every operator.
constexpr int kMostBrackets = 32;
constexpr int kMostDepth = 256;

constexpr std::array<std::string_view, 4> kAttributes = {"shape", "ndim", "dtype", "offsets"};

enum Precedence : uint8_t { kOr, kAnd, kNot, kComparison, kSum, kProduct, kSign };

struct Infix {
  std::string_view symbol;
  Precedence precedence;
};

// One that begins another comes after it.
constexpr Infix kInfixes[] = {{"or", kOr},
                              {"and", kAnd},
                              {"==", kComparison},
                              {"!=", kComparison},
                              {"<=", kComparison},
                              {">=", kComparison},
                              {"<", kComparison},
                              {">", kComparison},
                              {"in", kComparison},
                              {"not in", kComparison},
                              {"is not", kComparison},
                              {"is", kComparison},
                              {"+", kSum},
                              {"-", kSum},
                              {"*", kProduct},
                              {"//", kProduct},
                              {"/", kProduct},
                              {"%", kProduct}};

Formula Constant(Value value) { return {.constant = std::move(value)}; }

absl::StatusOr<Formula> Join(Kind kind, std::string_view text, std::vector<Formula> parts) {
  Formula formula = {.kind = kind, .text = std::string(text), .parts = std::move(parts)};
  for (const Formula& part : formula.parts) formula.depth = std::max(formula.depth, part.depth + 1);
  if (formula.depth <= kMostDepth) return formula;
  return Invalid("the formula is deeper than the limit of ", kMostDepth, " operators");
}

template <typename... Parts>
std::vector<Formula> Moved(Parts&... parts) {
  std::vector<Formula> all;
  (all.push_back(std::move(parts)), ...);
  return all;
}

std::optional<Value> NamedConstant(std::string_view word) {
  if (word == "None") return Value();
  if (word == "True" || word == "False") return Value(word == "True");
  if (word == "inf") return Value(std::numeric_limits<double>::infinity());
  if (word == "nan") return Value(std::numeric_limits<double>::quiet_NaN());
  return std::nullopt;
}

class Parser {
 public:
  Parser(Scanner& scanner, const FormulaNames& names) : scanner_(scanner), names_(names) {}

  // Without `may_choose`, an "if" ends it.
  absl::StatusOr<Formula> Whole(bool may_choose = true) {
    if (++brackets_ > kMostBrackets) {
      return Invalid("the formula nests deeper than the limit of ", kMostBrackets);
    }
    absl::StatusOr<Formula> formula = may_choose ? Choice() : Operators(kOr);
    --brackets_;
    return formula;
  }

  absl::StatusOr<std::vector<Formula>> Arguments() {
    std::vector<Formula> arguments;
    while (!scanner_.Take(")")) {
      Scanner ahead = scanner_;
      const std::string_view keyword = ahead.TakeWord();
      const bool is_named = !keyword.empty() && !ahead.Take("==") && ahead.Take("=");
      if (is_named) {
        scanner_ = ahead;
      } else if (!arguments.empty() && arguments.back().kind == Kind::kKeyword) {
        return scanner_.Expected("NAME=VALUE");
      }
      ASSIGN_OR_RETURN(Formula argument, Whole());
      if (is_named) {
        ASSIGN_OR_RETURN(argument, Join(Kind::kKeyword, keyword, Moved(argument)));
      }
      arguments.push_back(std::move(argument));
      if (!scanner_.rest().starts_with(')') && !scanner_.Take(",")) {
        return scanner_.Expected("',' or ')'");
      }
    }
    return arguments;
  }

  // It comes after parsing, since a comprehension names its variable after using it.
  absl::Status Resolve(Formula& formula) {
    if (formula.kind == Kind::kName) return ResolveName(formula);
    for (int i = 0; i < formula.parts.size(); ++i) {
      const bool has_variable = formula.kind == Kind::kComprehension && i != 1;
      if (has_variable) names_.variables.push_back(formula.text);
      RETURN_IF_ERROR(Resolve(formula.parts[i]));
      if (has_variable) names_.variables.pop_back();
      if (formula.kind == Kind::kOperator && absl::StrContains("+-*//%", formula.text)) {
        RETURN_IF_ERROR(ExpectNoTensor(formula.parts[i], names_));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ResolveName(Formula& name) const {
    std::vector<std::string_view> known(names_.variables.begin(), names_.variables.end());
    for (const Parameter& argument : names_.schema.arguments) known.push_back(argument.name);
    if (names_.has_results) {
      for (const Parameter& result : names_.schema.results) {
        known.insert(known.end(), {"result", result.name});
      }
    }
    if (std::ranges::find(known, name.text) != known.end()) return absl::OkStatus();
    if (std::optional<Value> constant = NamedConstant(name.text)) {
      name = Constant(*std::move(constant));
      return absl::OkStatus();
    }
    known.insert(known.end(), {"None", "True", "False"});
    return Invalid(names_.schema.name, " has no argument ", Quoted(name.text),
                   DidYouMean(name.text, known));
  }

  // Reads a symbol, or whole words with spaces between them.
  bool Take(std::string_view token) {
    if (!absl::ascii_isalpha(token[0])) return scanner_.Take(token);
    Scanner ahead = scanner_;
    for (Scanner words(token); !words.AtEnd();) {
      if (ahead.TakeWord() != words.TakeWord()) return false;
    }
    scanner_ = ahead;
    return true;
  }

  absl::StatusOr<Formula> Choice() {
    ASSIGN_OR_RETURN(Formula chosen, Operators(kOr));
    if (!Take("if")) return chosen;
    ASSIGN_OR_RETURN(Formula condition, Operators(kOr));
    if (!Take("else")) return scanner_.Expected("'else'");
    ASSIGN_OR_RETURN(Formula otherwise, Whole());
    return Join(Kind::kChoice, "", Moved(chosen, condition, otherwise));
  }

  const Infix* TakeInfix(int precedence) {
    for (const Infix& infix : kInfixes) {
      if (infix.precedence == precedence && Take(infix.symbol)) return &infix;
    }
    return nullptr;
  }

  absl::StatusOr<Formula> Operators(int precedence) {
    if (precedence == kSign) return Signed();
    if (precedence == kNot && names_.schema.Find("not") < 0 && Take("not")) {
      ASSIGN_OR_RETURN(Formula operand, Operators(kComparison));
      return Join(Kind::kOperator, "not", Moved(operand));
    }
    ASSIGN_OR_RETURN(Formula left, Operators(precedence + 1));
    for (int count = 0; const Infix* infix = TakeInfix(precedence); ++count) {
      if (precedence == kComparison && count > 0) {
        return Invalid("comparisons do not chain: join them with 'and'");
      }
      ASSIGN_OR_RETURN(Formula right, Operators(precedence + 1));
      ASSIGN_OR_RETURN(left, Join(Kind::kOperator, infix->symbol, Moved(left, right)));
    }
    return left;
  }

  absl::StatusOr<Formula> Signed() {
    if (!scanner_.Take("-")) return Suffixed();
    if (AtNumber()) return Number("-");
    Formula sign = Constant(-1);
    ASSIGN_OR_RETURN(Formula operand, Suffixed());
    return Join(Kind::kOperator, "*", Moved(sign, operand));
  }

  absl::StatusOr<Formula> Suffixed() {
    ASSIGN_OR_RETURN(Formula formula, Atom());
    while (true) {
      if (scanner_.Take(".")) {
        const std::string_view attribute = scanner_.TakeWord();
        if (attribute == "index" && scanner_.Take("(")) {
          ASSIGN_OR_RETURN(Formula entry, Whole());
          RETURN_IF_ERROR(scanner_.Expect(")"));
          ASSIGN_OR_RETURN(formula, Join(Kind::kOperator, "index", Moved(formula, entry)));
          continue;
        }
        if (std::ranges::find(kAttributes, attribute) == kAttributes.end()) {
          return Invalid("a tensor has a shape, an ndim and a dtype, but no ", Quoted(attribute));
        }
        ASSIGN_OR_RETURN(formula, Join(Kind::kAttribute, attribute, Moved(formula)));
      } else if (scanner_.Take("[")) {
        ASSIGN_OR_RETURN(formula, Index(std::move(formula)));
      } else {
        return formula;
      }
    }
  }

  // An end that a slice leaves out is None.
  absl::StatusOr<Formula> Index(Formula list) {
    std::vector<Formula> parts = Moved(list);
    ASSIGN_OR_RETURN(parts.emplace_back(), scanner_.rest().starts_with(':') ? Formula() : Whole());
    if (scanner_.Take(":")) {
      ASSIGN_OR_RETURN(parts.emplace_back(),
                       scanner_.rest().starts_with(']') ? Formula() : Whole());
    }
    RETURN_IF_ERROR(scanner_.Expect("]"));
    return Join(Kind::kIndex, "", std::move(parts));
  }

  absl::StatusOr<Formula> Atom() {
    if (scanner_.Take("(")) {
      ASSIGN_OR_RETURN(Formula inner, Whole());
      RETURN_IF_ERROR(scanner_.Expect(")"));
      return inner;
    }
    if (scanner_.Take("[")) return List();
    if (scanner_.rest().starts_with('\'') || scanner_.rest().starts_with('"')) {
      ASSIGN_OR_RETURN(const std::string_view text, scanner_.TakeQuoted());
      return Constant(std::string(text));
    }
    if (AtNumber()) return Number("");
    const std::string_view word = scanner_.TakeWord();
    if (word.empty()) return scanner_.Expected("a number or an argument");
    return scanner_.Take("(") ? Function(word) : Join(Kind::kName, word, {});
  }

  bool AtNumber() { return !scanner_.AtEnd() && absl::ascii_isdigit(scanner_.rest()[0]); }

  absl::StatusOr<Formula> Number(std::string_view sign) {
    Scanner before = scanner_;
    std::string text = absl::StrCat(sign, scanner_.TakeWord("."));
    if (absl::ascii_tolower(text.back()) == 'e') {
      if (!scanner_.Take("+") && scanner_.Take("-")) text += '-';
      text += scanner_.TakeWord();
    }
    if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return Constant(integer);
    double real = 0;
    if (text.find_first_of(".eE") != std::string::npos && absl::SimpleAtod(text, &real)) {
      return Constant(real);
    }
    return before.Expected("a number that fits 64 bits");
  }

  absl::StatusOr<Formula> Function(std::string_view name) {
    std::vector<std::string_view> known(names_.functions.begin(), names_.functions.end());
    known.insert(known.end(), BuiltinFunctions().begin(), BuiltinFunctions().end());
    if (std::ranges::find(known, name) == known.end()) {
      return Invalid("no function is named ", Quoted(name), DidYouMean(name, known));
    }
    ASSIGN_OR_RETURN(std::vector<Formula> arguments, Arguments());
    return Join(Kind::kCall, name, std::move(arguments));
  }

  absl::StatusOr<Formula> List() {
    std::vector<Formula> entries;
    while (!scanner_.Take("]")) {
      ASSIGN_OR_RETURN(entries.emplace_back(), Whole());
      if (entries.size() == 1 && Take("for")) return Comprehension(std::move(entries[0]));
      if (!scanner_.rest().starts_with(']') && !scanner_.Take(",")) {
        return scanner_.Expected("',' or ']'");
      }
    }
    return Join(Kind::kList, "", std::move(entries));
  }

  absl::StatusOr<Formula> Comprehension(Formula entry) {
    const std::string_view variable = scanner_.TakeWord();
    if (variable.empty() || !Take("in")) return scanner_.Expected("NAME in LIST");
    ASSIGN_OR_RETURN(Formula list, Whole(/*may_choose=*/false));
    ASSIGN_OR_RETURN(Formula condition, Take("if") ? Whole() : Constant(true));
    RETURN_IF_ERROR(scanner_.Expect("]"));
    return Join(Kind::kComprehension, variable, Moved(entry, list, condition));
  }

  Scanner& scanner_;
  FormulaNames names_;
  int brackets_ = 0;
};

}  // namespace

absl::StatusOr<Formula> ParseFormula(Scanner& scanner, const FormulaNames& names) {
  Parser parser(scanner, names);
  ASSIGN_OR_RETURN(Formula formula, parser.Whole());
  RETURN_IF_ERROR(parser.Resolve(formula));
  return formula;
}

absl::StatusOr<Formula> ParseFormula(std::string_view text, const FormulaNames& names) {
  Scanner scanner(text);
  ASSIGN_OR_RETURN(Formula formula, ParseFormula(scanner, names));
  if (!scanner.AtEnd()) return scanner.Expected("an operator or the end");
  return formula;
}

absl::StatusOr<std::vector<Formula>> ParseFormulaArguments(Scanner& scanner,
                                                           const FormulaNames& names) {
  Parser parser(scanner, names);
  ASSIGN_OR_RETURN(std::vector<Formula> arguments, parser.Arguments());
  for (Formula& argument : arguments) RETURN_IF_ERROR(parser.Resolve(argument));
  return arguments;
}

absl::Status ExpectNoTensor(const Formula& formula, const FormulaNames& names) {
  const int position = formula.kind == Kind::kName ? names.schema.Find(formula.text) : -1;
  if (position < 0 || std::ranges::find(names.variables, formula.text) != names.variables.end()) {
    return absl::OkStatus();
  }
  const Parameter& argument = names.schema.arguments[position];
  if (!argument.is_tensor() || argument.is_list) return absl::OkStatus();
  return Invalid("expected a number, found the tensor ", Quoted(formula.text), "; its sizes are ",
                 formula.text, ".shape[DIM]");
}

}  // namespace shardwise
