#include "engine/op/schema.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/scanner.h"
#include "engine/op/value_text.h"

namespace shardwise {
namespace {

constexpr std::array<std::pair<std::string_view, Type>, 16> kTypes = {{
    {"Tensor", Type::kTensor},
    {"Scalar", Type::kScalar},
    {"int", Type::kInt},
    {"SymInt", Type::kInt},
    {"bool", Type::kBool},
    {"SymBool", Type::kBool},
    {"float", Type::kFloat},
    {"SymFloat", Type::kFloat},
    {"str", Type::kString},
    {"ScalarType", Type::kDType},
    {"Layout", Type::kOpaque},
    {"Device", Type::kOpaque},
    {"MemoryFormat", Type::kOpaque},
    {"Generator", Type::kOpaque},
    {"Stream", Type::kOpaque},
    {"QScheme", Type::kOpaque},
}};

absl::StatusOr<Type> TypeNamed(std::string_view word) {
  for (const auto& [name, type] : kTypes) {
    if (name == word) return type;
  }
  std::vector<std::string_view> names;
  names.reserve(kTypes.size());
  for (const auto& [name, type] : kTypes) names.push_back(name);
  return Invalid("unknown type ", Quoted(word), DidYouMean(word, names));
}

absl::Status ParseAlias(Scanner& scanner, Parameter& parameter) {
  if (!parameter.is_tensor() || !scanner.Take("(")) return absl::OkStatus();
  parameter.alias = absl::StripAsciiWhitespace(scanner.TakeWord("!->*| "));
  if (parameter.alias.empty()) return scanner.Expected("an alias such as a or a!");
  return scanner.Expect(")");
}

absl::Status ParseType(Scanner& scanner, Parameter& parameter) {
  parameter.type_name = scanner.TakeWord();
  if (parameter.type_name.empty()) return scanner.Expected("a type");
  ASSIGN_OR_RETURN(parameter.type, TypeNamed(parameter.type_name));
  RETURN_IF_ERROR(ParseAlias(scanner, parameter));
  parameter.is_optional = scanner.Take("?");
  if (!scanner.Take("[")) return absl::OkStatus();
  const std::string_view size = scanner.TakeWord();
  if (!size.empty() &&
      (!absl::SimpleAtoi(size, &parameter.list_size) || parameter.list_size > kMaxArguments)) {
    return Invalid("a list's fixed size must be at most ", kMaxArguments, ", found ", Quoted(size));
  }
  RETURN_IF_ERROR(scanner.Expect("]"));
  parameter.is_list = true;
  parameter.has_optional_entries = std::exchange(parameter.is_optional, scanner.Take("?"));
  return absl::OkStatus();
}

absl::Status ParseDefault(Scanner& scanner, Parameter& argument) {
  const std::string_view before = scanner.rest();
  ASSIGN_OR_RETURN(Value value, ParseValue(scanner));
  argument.default_text =
      absl::StripAsciiWhitespace(before.substr(0, before.size() - scanner.rest().size()));
  // ATen's source names the default reduction of a loss; its number is 1.
  if (argument.type == Type::kInt && argument.default_text == "Mean") value = 1;
  if (argument.is_tensor() && !value.is_none() && argument.default_text != "[]") {
    return Invalid("a tensor's default can only be None");
  }
  ASSIGN_OR_RETURN(argument.default_value, Convert(value, argument));
  return absl::OkStatus();
}

absl::Status ParseArgumentList(Scanner& scanner, Schema& schema) {
  RETURN_IF_ERROR(scanner.Expect("("));
  for (bool keyword_only = false; !scanner.Take(")");) {
    if (scanner.Take("*")) {
      keyword_only = true;
    } else {
      Parameter argument = {.is_keyword_only = keyword_only};
      RETURN_IF_ERROR(ParseType(scanner, argument));
      argument.name = scanner.TakeWord();
      if (argument.name.empty()) return scanner.Expected("an argument's name");
      if (schema.Find(argument.name) >= 0) {
        return Invalid("two arguments are named ", Quoted(argument.name));
      }
      if (scanner.Take("="))
        RETURN_IF_ERROR(Within(argument.name, ParseDefault(scanner, argument)));
      if (schema.arguments.size() == kMaxArguments) {
        return Invalid("more arguments than the limit of ", kMaxArguments);
      }
      schema.arguments.push_back(std::move(argument));
    }
    if (!scanner.rest().starts_with(')') && !scanner.Take(","))
      return scanner.Expected("',' or ')'");
  }
  return absl::OkStatus();
}

absl::Status ParseResults(Scanner& scanner, Schema& schema) {
  RETURN_IF_ERROR(scanner.Expect("->"));
  const bool bracketed = scanner.Take("(");
  if (bracketed && scanner.Take(")")) return absl::OkStatus();
  do {
    if (schema.results.size() == kMaxArguments) {
      return Invalid("more results than the limit of ", kMaxArguments);
    }
    Parameter& result = schema.results.emplace_back();
    RETURN_IF_ERROR(ParseType(scanner, result));
    result.name = scanner.TakeWord();
  } while (bracketed && scanner.Take(","));
  return bracketed ? scanner.Expect(")") : absl::OkStatus();
}

absl::Status CheckResults(const Schema& schema) {
  int lists = 0;
  uint64_t returned = 0;
  for (int i = 0; i < schema.results.size(); ++i) {
    const Parameter& result = schema.results[i];
    lists += result.is_list && result.is_tensor();
    if (!result.is_written()) continue;
    const int argument = schema.AliasedBy(i);
    if (argument < 0 || !schema.arguments[argument].is_written() ||
        schema.arguments[argument].is_list != result.is_list) {
      return Invalid("result ", i, " is ", TypeText(result), ", but no argument is");
    }
    if ((returned >> argument) & 1) {
      return Invalid("two results are ", Quoted(schema.arguments[argument].name));
    }
    returned |= uint64_t{1} << argument;
  }
  if (lists > 1) return Invalid("at most one result may be a list of tensors");
  return absl::OkStatus();
}

// The "a" of "a!" and of "a -> *".
std::string_view AliasSet(const Parameter& parameter) {
  return std::string_view(parameter.alias).substr(0, parameter.alias.find_first_of("!- "));
}

std::string Declaration(const Parameter& parameter) {
  return absl::StrCat(TypeText(parameter), parameter.name.empty() ? "" : " ", parameter.name,
                      parameter.default_text.empty() ? "" : "=", parameter.default_text);
}

}  // namespace

int Schema::AliasedBy(int result) const {
  if (results[result].alias.empty()) return -1;
  for (int i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].alias.empty() && AliasSet(arguments[i]) == AliasSet(results[result]))
      return i;
  }
  return -1;
}

absl::StatusOr<Schema> ParseSchema(std::string_view text) {
  Scanner scanner(text);
  Schema schema;
  schema.name = scanner.TakeWord();
  if (scanner.Take("::")) schema.space = std::exchange(schema.name, scanner.TakeWord());
  if (schema.name.empty()) return scanner.Expected("the op's name");
  if (scanner.Take(".")) schema.overload = scanner.TakeWord();
  if (schema.overload == "default") schema.overload.clear();
  schema.arguments.reserve(std::min<size_t>(std::count(text.begin(), text.end(), ',') + 1, 16));
  RETURN_IF_ERROR(ParseArgumentList(scanner, schema));
  RETURN_IF_ERROR(ParseResults(scanner, schema));
  if (!scanner.AtEnd()) return scanner.Expected("the end of the schema");
  RETURN_IF_ERROR(CheckResults(schema));
  return schema;
}

std::string TypeText(const Parameter& parameter) {
  std::string text = parameter.type_name;
  if (!parameter.alias.empty()) absl::StrAppend(&text, "(", parameter.alias, ")");
  if (parameter.has_optional_entries) text += '?';
  if (parameter.list_size > 0) {
    absl::StrAppend(&text, "[", parameter.list_size, "]");
  } else if (parameter.is_list) {
    text += "[]";
  }
  if (parameter.is_optional) text += '?';
  return text;
}

std::string ToString(const Schema& schema) {
  std::string text = absl::StrCat(schema.space, schema.space.empty() ? "" : "::", schema.name,
                                  schema.overload.empty() ? "" : ".", schema.overload, "(");
  bool keyword_only = false;
  for (const Parameter& argument : schema.arguments) {
    if (&argument != schema.arguments.data()) text += ", ";
    if (argument.is_keyword_only && !std::exchange(keyword_only, true)) text += "*, ";
    text += Declaration(argument);
  }
  const bool bracketed = schema.results.size() != 1;
  text += bracketed ? ") -> (" : ") -> ";
  for (const Parameter& result : schema.results) {
    absl::StrAppend(&text, &result == schema.results.data() ? "" : ", ", Declaration(result));
  }
  return bracketed ? text + ")" : text;
}

}  // namespace shardwise
