#include "engine/json/writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "engine/json/unicode.h"

namespace shardwise {
namespace {

bool NeedsNoEscape(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; }

// The shortest text that reads back as the number.
template <typename Number>
std::string_view Format(Number number, std::array<char, 32>& buffer) {
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number).ptr};
}

}  // namespace

void JsonWriter::Separate() {
  if (needs_comma_) text_ += ',';
  if (needs_comma_ && is_spaced_) text_ += ' ';
  needs_comma_ = true;
}

// The five that append are flattened, for a call to push_back costs more than its work.
[[gnu::flatten]] JsonWriter& JsonWriter::Open(char bracket) {
  Separate();
  text_ += bracket;
  needs_comma_ = false;
  return *this;
}

[[gnu::flatten]] JsonWriter& JsonWriter::Close(char bracket) {
  text_ += bracket;
  needs_comma_ = true;
  return *this;
}

[[gnu::flatten]] JsonWriter& JsonWriter::Raw(std::string_view json) {
  Separate();
  text_ += json;
  return *this;
}

[[gnu::flatten]] JsonWriter& JsonWriter::Quote(std::string_view escaped) {
  Separate();
  text_ += '"';
  text_ += escaped;
  text_ += '"';
  return *this;
}

[[gnu::flatten]] JsonWriter& JsonWriter::EndKey() {
  text_ += ':';
  if (is_spaced_) text_ += ' ';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::Int(int64_t integer) {
  std::array<char, 32> buffer;
  return Raw(Format(integer, buffer));
}

JsonWriter& JsonWriter::Float(double number) {
  if (std::isnan(number)) return String("nan");
  if (std::isinf(number)) return String(number > 0 ? "inf" : "-inf");
  std::array<char, 32> buffer;
  const std::string_view digits = Format(number, buffer);
  Raw(digits);
  if (digits.find('.') == digits.npos && digits.find('e') == digits.npos) text_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return NeedsNoEscape(c); })) return Quote(text);
  return Quote(Printable(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}})));
}

JsonWriter& JsonWriter::Ints(absl::Span<const int64_t> integers) {
  return List(integers, [this](int64_t integer) { Int(integer); });
}

JsonWriter& JsonWriter::Copy(Json value) {
  const Json::Node& node = value.node();
  switch (node.kind) {
    case Json::Kind::kNull:
      return Null();
    case Json::Kind::kBool:
      return Bool(node.integer != 0);
    case Json::Kind::kInteger:
      return Int(node.integer);
    case Json::Kind::kHugeInteger:
    case Json::Kind::kFloat:
      return Raw(node.text);
    case Json::Kind::kString:
      return String(node.text);
    case Json::Kind::kList:
      return List(value, [this](Json entry) { Copy(entry); });
    case Json::Kind::kObject:
      break;
  }
  BeginObject();
  for (const Json member : value) Key(member.key()).Copy(member);
  return EndObject();
}

}  // namespace shardwise
