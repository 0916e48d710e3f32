#include "engine/op/value.h"

#include <array>
#include <charconv>

#include "absl/strings/str_cat.h"

namespace shardwise {
namespace {

// The shortest text that reads back as this float, and not as an integer.
std::string FloatText(double number) {
  std::array<char, 32> buffer = {};
  std::string text(buffer.begin(), std::to_chars(buffer.begin(), buffer.end(), number).ptr);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

}  // namespace

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

std::optional<double> Value::number() const {
  if (const auto* real = If<double>()) return *real;
  if (const auto* integer = If<int64_t>()) return static_cast<double>(*integer);
  if (const auto* flag = If<bool>()) return *flag ? 1 : 0;
  return std::nullopt;
}

std::string ToString(const Value& value) {
  if (const auto* flag = value.If<bool>()) return *flag ? "True" : "False";
  if (const auto* integer = value.If<int64_t>()) return absl::StrCat(*integer);
  if (const auto* real = value.If<double>()) return FloatText(*real);
  if (const auto* text = value.If<std::string>()) return absl::StrCat("\"", *text, "\"");
  if (const auto* dtype = value.If<DType>()) return std::string(ToString(*dtype));
  if (const auto* integers = value.If<IntList>()) return ToString(absl::MakeConstSpan(*integers));
  if (const auto* tensor = value.If<TensorSpec>()) return ToString(*tensor);
  const auto* list = value.If<Value::List>();
  if (list == nullptr) return "None";
  std::string text = "[";
  for (const Value& entry : *list) {
    absl::StrAppend(&text, text.size() == 1 ? "" : ", ", ToString(entry));
  }
  return text + "]";
}

}  // namespace shardwise
