#include "engine/op/value_text.h"

#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

constexpr int kMaxNesting = 8;

// The placements run to the comma after the last axis's, or to the end of the enclosing list.
std::string_view TakePlacements(Scanner& scanner, int axes) {
  const std::string_view text = scanner.rest();
  const bool bracketed = text.starts_with('(') || text.starts_with('[');
  int commas_left = bracketed ? 0 : axes - 1;
  size_t end = 0;
  for (int depth = 0; end < text.size(); ++end) {
    if (text[end] == '(' || text[end] == '[') ++depth;
    if ((text[end] == ')' || text[end] == ']') && --depth < 0) break;
    if (text[end] == ',' && depth == 0 && commas_left-- == 0) break;
  }
  // Placements past the mesh's axes belong to this tensor too: it is they that are wrong.
  Scanner next(text.substr(end));
  if (next.Take(",")) {
    const std::string_view word = next.TakeWord();
    if (next.Take("(") || (absl::EqualsIgnoreCase(word, "R") && !next.Take("="))) end = text.size();
  }
  scanner.Advance(end);
  return text.substr(0, end);
}

// After the dtype and the opening bracket.
absl::StatusOr<Value> ParseTensor(std::string_view dtype, Scanner& scanner, int axes) {
  TensorSpec tensor;
  ASSIGN_OR_RETURN(tensor.dtype, ParseDType(dtype));
  while (!scanner.Take("]")) {
    Scanner before = scanner;
    if (!absl::SimpleAtoi(scanner.TakeWord(), &tensor.shape.emplace_back())) {
      return before.Expected("a size that fits 64 bits");
    }
    if (!scanner.rest().starts_with(']')) RETURN_IF_ERROR(scanner.Expect(","));
  }
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  if (scanner.Take("@")) {
    ASSIGN_OR_RETURN(tensor.layout,
                     ParseLayout(TakePlacements(scanner, axes), axes, tensor.dims()));
  }
  return Value(std::move(tensor));
}

absl::StatusOr<Value> ParseWord(std::string_view word) {
  if (word == "None" || word == "null") return Value();
  if (absl::EqualsIgnoreCase(word, "true")) return Value(true);
  if (absl::EqualsIgnoreCase(word, "false")) return Value(false);
  if (int64_t integer = 0; absl::SimpleAtoi(word, &integer)) return Value(integer);
  if (word.find_first_not_of("+-0123456789") == std::string_view::npos) {
    return Invalid(Quoted(word), " is not an integer that fits 64 bits");
  }
  if (double real = 0; absl::SimpleAtod(word, &real)) return Value(real);
  return Value(std::string(word));
}

absl::StatusOr<Value> ParseNested(Scanner& scanner, int axes, int depth) {
  if (depth > kMaxNesting) return Invalid("lists nest deeper than the limit of ", kMaxNesting);
  if (scanner.Take("[")) {
    Value::List list;
    while (!scanner.Take("]")) {
      ASSIGN_OR_RETURN(list.emplace_back(), ParseNested(scanner, axes, depth + 1));
      if (!scanner.rest().starts_with(']')) RETURN_IF_ERROR(scanner.Expect(","));
    }
    return Value(std::move(list));
  }
  if (scanner.rest().starts_with('"') || scanner.rest().starts_with('\'')) {
    ASSIGN_OR_RETURN(const std::string_view text, scanner.TakeQuoted());
    return Value(std::string(text));
  }
  const std::string_view word = scanner.TakeWord("+-.:");
  if (word.empty()) return scanner.Expected("a value");
  return scanner.Take("[") ? ParseTensor(word, scanner, axes) : ParseWord(word);
}

}  // namespace

absl::StatusOr<Value> ParseValue(Scanner& scanner, int axes) {
  return ParseNested(scanner, axes, 0);
}

absl::Status ParseArguments(std::string_view text, int axes, Request& request) {
  for (Scanner scanner(text); !scanner.AtEnd();) {
    Scanner ahead = scanner;
    const std::string_view keyword = ahead.TakeWord();
    const bool is_named = !keyword.empty() && ahead.Take("=");
    if (is_named) scanner = ahead;
    if (!is_named && !request.kwargs.empty()) return scanner.Expected("NAME=VALUE");
    ASSIGN_OR_RETURN(Value value, ParseValue(scanner, axes));
    if (is_named) {
      request.kwargs.emplace_back(keyword, std::move(value));
    } else {
      request.args.push_back(std::move(value));
    }
    if (!scanner.AtEnd()) RETURN_IF_ERROR(scanner.Expect(","));
  }
  return absl::OkStatus();
}

}  // namespace shardwise
