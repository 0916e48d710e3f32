// The operators and built-in functions of a formula. Integers are exact, or the formula fails.
#include <algorithm>
#include <array>
#include <cmath>
#include <compare>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/formula.h"

namespace shardwise {
namespace {

constexpr std::array<std::string_view, 9> kFunctions = {"len",  "range", "min", "max",  "sum",
                                                        "prod", "abs",   "int", "float"};

// A bool counts as 0 or 1.
std::optional<int64_t> Integer(const Value& value) {
  if (const auto* integer = value.If<int64_t>()) return *integer;
  if (const auto* flag = value.If<bool>()) return *flag;
  return std::nullopt;
}

absl::Status CheckLength(__int128_t length) {
  if (length <= kMaxListLength) return absl::OkStatus();
  return Invalid("a formula makes a list past the limit of ", kMaxListLength, " entries");
}

std::partial_ordering Order(const Value& a, const Value& b) {
  if (Integer(a) && Integer(b)) return *Integer(a) <=> *Integer(b);
  return *a.number() <=> *b.number();
}

std::optional<DType> AsDType(const Value& value) {
  if (const auto* dtype = value.If<DType>()) return *dtype;
  const auto* name = value.If<std::string>();
  const absl::StatusOr<DType> named = ParseDType(name != nullptr ? *name : "");
  return named.ok() ? std::optional(*named) : std::nullopt;
}

bool Equal(const Value& a, const Value& b) {
  if (a.number() && b.number()) return Order(a, b) == 0;
  if (a.If<DType>() || b.If<DType>()) return AsDType(a) == AsDType(b);
  if (a.If<Value::List>() && b.If<Value::List>()) {
    return std::ranges::equal(*a.If<Value::List>(), *b.If<Value::List>(), Equal);
  }
  if (a.If<TensorSpec>() && b.If<TensorSpec>()) {
    return a.If<TensorSpec>()->id == b.If<TensorSpec>()->id;
  }
  if (a.If<std::string>() && b.If<std::string>()) {
    return *a.If<std::string>() == *b.If<std::string>();
  }
  return a.is_none() && b.is_none();
}

absl::StatusOr<Value> OnIntegers(std::string_view symbol, __int128_t a, __int128_t b) {
  __int128_t result = 0;
  if (symbol == "+") {
    result = a + b;
  } else if (symbol == "-") {
    result = a - b;
  } else if (symbol == "*") {
    result = a * b;
  } else if (symbol == "/") {
    result = a / b;
  } else {
    const __int128_t remainder = (a % b + b) % b;
    result = symbol == "%" ? remainder : (a - remainder) / b;
  }
  if (result != static_cast<int64_t>(result)) return Invalid("a formula overflows 64 bits");
  return Value(static_cast<int64_t>(result));
}

double OnFloats(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  return symbol == "%" ? a - b * std::floor(a / b) : std::floor(a / b);
}

absl::StatusOr<Value> OnNumbers(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "<") return Value(Order(a, b) < 0);
  if (symbol == "<=") return Value(Order(a, b) <= 0);
  if (symbol == ">") return Value(Order(a, b) > 0);
  if (symbol == ">=") return Value(Order(a, b) >= 0);
  if ((symbol[0] == '/' || symbol == "%") && b.number() == 0) {
    return Invalid("a formula divides by zero");
  }
  if (Integer(a) && Integer(b)) return OnIntegers(symbol, *Integer(a), *Integer(b));
  return Value(OnFloats(symbol, *a.number(), *b.number()));
}

absl::StatusOr<Value> Concatenated(Value::List a, const Value::List& b) {
  RETURN_IF_ERROR(CheckLength(a.size() + b.size()));
  a.insert(a.end(), b.begin(), b.end());
  return Value(std::move(a));
}

// Where `entry` first is in a list, or starts in a string. It is -1 if it is not there, and nothing
// if it could not be.
std::optional<int64_t> PlaceOf(const Value& entry, const Value& sequence) {
  if (sequence.If<std::string>() && entry.If<std::string>()) {
    return static_cast<int64_t>(sequence.If<std::string>()->find(*entry.If<std::string>()));
  }
  const auto* list = sequence.If<Value::List>();
  if (list == nullptr) return std::nullopt;
  const auto found = std::ranges::find_if(*list, [&](const Value& v) { return Equal(entry, v); });
  return found == list->end() ? -1 : found - list->begin();
}

absl::StatusOr<Value> Range(const Value::List& bounds) {
  const int64_t first = bounds.size() == 2 ? *Integer(bounds[0]) : 0;
  const int64_t end = *Integer(bounds.back());
  RETURN_IF_ERROR(CheckLength(static_cast<__int128_t>(end) - first));
  Value::List integers;
  for (int64_t i = first; i < end; ++i) integers.emplace_back(i);
  return Value(std::move(integers));
}

absl::StatusOr<Value> Fold(std::string_view symbol, Value total, const Value::List& numbers) {
  for (const Value& number : numbers) {
    ASSIGN_OR_RETURN(total, OnNumbers(symbol, total, number));
  }
  return total;
}

absl::StatusOr<Value> Truncated(const Value& number) {
  if (Integer(number)) return Value(*Integer(number));
  if (std::abs(*number.number()) < 0x1p63) return Value(static_cast<int64_t>(*number.number()));
  return Invalid("a formula overflows 64 bits");
}

}  // namespace

bool IsTrue(const Value& value) {
  if (value.number()) return value.number() != 0;
  if (const auto* list = value.If<Value::List>()) return !list->empty();
  if (const auto* text = value.If<std::string>()) return !text->empty();
  return !value.is_none();
}

absl::StatusOr<Value> ApplyOperator(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "is") return Value(Equal(a, b));
  if (symbol == "!=" || symbol == "is not") return Value(!Equal(a, b));
  const auto* list = b.If<Value::List>();
  const bool asks_membership = symbol.ends_with("in");
  if (const std::optional<int64_t> place = asks_membership ? PlaceOf(a, b) : std::nullopt) {
    return Value((*place >= 0) == (symbol == "in"));
  }
  if (symbol == "index") {
    if (const int64_t place = PlaceOf(b, a).value_or(-1); place >= 0) return Value(place);
    return Invalid("a formula asks for the index of ", Quoted(ToString(b)), ", which is not in ",
                   Quoted(ToString(a)));
  }
  if (symbol == "+" && a.If<Value::List>() && list)
    return Concatenated(*a.If<Value::List>(), *list);
  if (!asks_membership && a.number() && b.number()) return OnNumbers(symbol, a, b);
  return Invalid("a formula cannot work out ",
                 Quoted(absl::StrCat(ToString(a), " ", symbol, " ", ToString(b))));
}

absl::Span<const std::string_view> BuiltinFunctions() { return kFunctions; }

absl::StatusOr<Value> ApplyFunction(std::string_view name, const Value::List& arguments) {
  const auto* list = arguments.size() == 1 ? arguments[0].If<Value::List>() : nullptr;
  if (name == "len" && list != nullptr) return Value(list->size());
  const Value::List& numbers = list != nullptr ? *list : arguments;
  const auto is_less = [](const Value& a, const Value& b) { return Order(a, b) < 0; };
  if (std::ranges::all_of(numbers, [](const Value& v) { return v.number().has_value(); })) {
    if (name == "min" && !numbers.empty()) return *std::ranges::min_element(numbers, is_less);
    if (name == "max" && !numbers.empty()) return *std::ranges::max_element(numbers, is_less);
    if (name == "sum") return Fold("+", 0, numbers);
    if (name == "prod") return Fold("*", 1, numbers);
  }
  if (name == "range" && (arguments.size() == 1 || arguments.size() == 2) &&
      Integer(arguments.front()) && Integer(arguments.back())) {
    return Range(arguments);
  }
  if (name == "float" && arguments.size() == 1 && arguments[0].If<std::string>()) {
    double real = 0;
    if (absl::SimpleAtod(*arguments[0].If<std::string>(), &real)) return Value(real);
  }
  if (arguments.size() == 1 && arguments[0].number()) {
    const Value& number = arguments[0];
    if (name == "abs") return OnNumbers("*", number, number.number() < 0 ? -1 : 1);
    if (name == "int") return Truncated(number);
    if (name == "float") return Value(*number.number());
  }
  return Invalid("a formula's ", name, " does not take the arguments ",
                 Quoted(ToString(arguments)));
}

}  // namespace shardwise
