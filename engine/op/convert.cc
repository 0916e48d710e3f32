// Checks a value against a parameter's type.
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/schema.h"

namespace shardwise {
namespace {

// Past this, a float no longer says which integer was meant.
constexpr double kExactIntegers = 0x1p53;

absl::Status Mismatch(const Value& value, std::string_view expected) {
  if (value.is_none()) return Invalid("expected ", expected, ", found None");
  return Invalid("expected ", expected, ", found ", value.If<TensorSpec>() ? "the tensor " : "",
                 value.If<std::string>() ? "the string " : "",
                 Quoted(value.If<std::string>() ? *value.If<std::string>() : ToString(value)));
}

std::optional<int64_t> AsInt(const Value& value) {
  if (const auto* integer = value.If<int64_t>()) return *integer;
  const auto* real = value.If<double>();
  if (real == nullptr || std::trunc(*real) != *real || std::abs(*real) >= kExactIntegers) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*real);
}

// A number as it is, or the float that a string such as "inf" stands for.
absl::StatusOr<Value> AsNumber(const Value& value, std::string_view expected) {
  if (value.number()) return value;
  if (const auto* text = value.If<std::string>()) {
    const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(*text));
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (word == "inf" || word == "infinity") return Value(kInfinity);
    if (word == "-inf" || word == "-infinity") return Value(-kInfinity);
    if (word == "nan") return Value(std::numeric_limits<double>::quiet_NaN());
  }
  return Mismatch(value, expected);
}

absl::StatusOr<Value> AsTensor(const Value& value, const Parameter& parameter) {
  if (const auto* tensor = value.If<TensorSpec>()) {
    RETURN_IF_ERROR(CheckShape(tensor->shape, tensor->dtype));
    return value;
  }
  if (parameter.is_written() || parameter.is_list) return Mismatch(value, "a tensor");
  return AsNumber(value, "a tensor");
}

absl::StatusOr<Value> AsOpaque(const Value& value, const Parameter& parameter) {
  const auto* text = value.If<std::string>();
  if (text == nullptr) return Mismatch(value, absl::StrCat("a string for ", parameter.type_name));
  const std::string_view name = absl::StripPrefix(absl::StripAsciiWhitespace(*text), "torch.");
  if (parameter.type_name == "Layout" && name != "strided") return Mismatch(value, "'strided'");
  if (parameter.type_name == "MemoryFormat") {
    const std::vector<std::string_view> known = {"contiguous_format", "preserve_format",
                                                 "channels_last", "channels_last_3d"};
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      return Invalid("unknown memory format ", Quoted(name), DidYouMean(name, known));
    }
  }
  return Value(std::string(name));
}

absl::StatusOr<Value> ConvertOne(const Value& value, const Parameter& parameter) {
  switch (parameter.type) {
    case Type::kTensor:
      return AsTensor(value, parameter);
    case Type::kInt:
      if (const std::optional<int64_t> integer = AsInt(value)) return Value(*integer);
      return Mismatch(value, "an integer");
    case Type::kFloat: {
      if (value.If<bool>()) return Mismatch(value, "a number");
      ASSIGN_OR_RETURN(const Value number, AsNumber(value, "a number"));
      return Value(*number.number());
    }
    case Type::kBool:
      if (value.number() == 0 || value.number() == 1) return Value(value.number() == 1);
      return Mismatch(value, "true or false");
    case Type::kScalar:
      return AsNumber(value, "a number");
    case Type::kString:
      if (value.If<std::string>()) return value;
      return Mismatch(value, "a string");
    case Type::kDType: {
      if (value.If<DType>()) return value;
      if (!value.If<std::string>()) return Mismatch(value, "the name of a dtype");
      ASSIGN_OR_RETURN(const DType dtype, ParseDType(*value.If<std::string>()));
      return Value(dtype);
    }
    case Type::kOpaque:
      break;
  }
  return AsOpaque(value, parameter);
}

absl::StatusOr<Value> ConvertEntries(const Value::List& entries, const Parameter& parameter) {
  Value::List list;
  IntList integers;
  for (int i = 0; i < entries.size(); ++i) {
    const bool is_absent =
        entries[i].is_none() && parameter.has_optional_entries && parameter.is_tensor();
    absl::StatusOr<Value> entry = is_absent ? Value() : ConvertOne(entries[i], parameter);
    if (!entry.ok()) return Within(absl::StrCat("entry ", i), entry.status());
    if (parameter.type == Type::kInt) {
      integers.push_back(*entry->If<int64_t>());
    } else {
      list.push_back(*std::move(entry));
    }
  }
  return parameter.type == Type::kInt ? Value(std::move(integers)) : Value(std::move(list));
}

absl::StatusOr<Value> ConvertList(const Value& value, const Parameter& parameter) {
  const auto* integers = value.If<IntList>();
  const auto* list = value.If<Value::List>();
  if (integers == nullptr && list == nullptr) {
    if (parameter.list_size == 0 || !value.number()) return Mismatch(value, "a list");
    return ConvertEntries(Value::List(parameter.list_size, value), parameter);
  }
  const size_t size = list != nullptr ? list->size() : integers->size();
  if (size > kMaxListLength) {
    return Invalid("a list of ", size, " entries is past the limit of ", kMaxListLength);
  }
  if (parameter.type == Type::kBool && parameter.list_size > 0 && size != parameter.list_size) {
    return Invalid("expected ", parameter.list_size, " entries, found ", size);
  }
  if (list != nullptr) return ConvertEntries(*list, parameter);
  if (parameter.type == Type::kInt) return value;
  return ConvertEntries(Value::List(integers->begin(), integers->end()), parameter);
}

}  // namespace

absl::StatusOr<Value> Convert(const Value& value, const Parameter& parameter) {
  if (value.is_none() && (parameter.is_optional || parameter.may_be_undefined)) return Value();
  return parameter.is_list ? ConvertList(value, parameter) : ConvertOne(value, parameter);
}

}  // namespace shardwise
