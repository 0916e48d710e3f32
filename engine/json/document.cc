#include "engine/json/document.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

// From here on, a float no longer says which integer was meant.
constexpr double kExactIntegers = 0x1p53;
constexpr size_t kLongestPlainKey = 64;

std::string Describe(const Json::Node& node) {
  switch (node.kind) {
    case Json::Kind::kNull:
      return "null";
    case Json::Kind::kBool:
      return node.integer != 0 ? "true" : "false";
    case Json::Kind::kInteger:
      return absl::StrCat(node.integer);
    case Json::Kind::kHugeInteger:
    case Json::Kind::kFloat:
      return absl::StrCat("the number ", Quoted(node.text));
    case Json::Kind::kString:
      return absl::StrCat("the string ", Quoted(node.text));
    case Json::Kind::kList:
      return absl::StrCat("a list of ", Counted(node.size, "entry", "entries"));
    case Json::Kind::kObject:
      break;
  }
  return "an object";
}

bool IsPlainKey(std::string_view key) {
  return !key.empty() && key.size() <= kLongestPlainKey &&
         std::ranges::all_of(key, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace

Json Json::Find(std::string_view key) const {
  if (!is(Kind::kObject)) return {};
  for (const Json member : *this) {
    if (member.key() == key) return member;
  }
  return {};
}

Json Json::At(int index) const {
  if (!is(Kind::kList) || index < 0) return {};
  for (const Json entry : *this) {
    if (index-- == 0) return entry;
  }
  return {};
}

absl::Status Json::Match(absl::Span<const std::string_view> keys, Json* members) const {
  if (!is(Kind::kObject)) return Expected("an object");
  for (const Json member : *this) {
    const auto* known = std::find(keys.begin(), keys.end(), member.key());
    if (known == keys.end()) {
      const std::string hint = DidYouMean(member.key(), keys);
      return member.Error("unknown key ", Quoted(member.key()),
                          hint.empty() ? "; the keys here are " + absl::StrJoin(keys, ", ") : hint);
    }
    members[known - keys.begin()] = member;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Json::Bool() const {
  if (is(Kind::kBool)) return node_->integer != 0;
  return Expected("true or false");
}

absl::StatusOr<int64_t> Json::Int() const {
  if (is(Kind::kInteger)) return node_->integer;
  if (is(Kind::kHugeInteger)) return Error(Quoted(node_->text), " does not fit 64 bits");
  if (!is(Kind::kFloat) || std::trunc(node_->number) != node_->number) {
    return Expected("an integer");
  }
  if (std::abs(node_->number) < kExactIntegers) return static_cast<int64_t>(node_->number);
  return Error(Quoted(node_->text), " is too large to be exact as a float; write it as an integer");
}

absl::StatusOr<double> Json::Float() const {
  if (is(Kind::kInteger)) return static_cast<double>(node_->integer);
  if (is(Kind::kFloat) || is(Kind::kHugeInteger)) return node_->number;
  double number = 0;
  const bool is_word = is(Kind::kString) && std::ranges::none_of(node_->text, absl::ascii_isdigit);
  if (is_word && absl::SimpleAtod(node_->text, &number)) return number;
  return Expected("a number");
}

absl::StatusOr<std::string_view> Json::String() const {
  if (is(Kind::kString)) return node_->text;
  return Expected("a string");
}

absl::StatusOr<int> Json::OneOf(absl::Span<const std::string_view> words) const {
  const std::string_view text = absl::StripAsciiWhitespace(node_->text);
  for (int i = 0; i < words.size(); ++i) {
    if (absl::EqualsIgnoreCase(text, words[i])) return i;
  }
  return Error("expected '", absl::StrJoin(words, "' or '"), "', found ", Describe(*node_),
               DidYouMean(text, words));
}

std::string Json::Path() const {
  std::string path = document_->index_ < 0 ? "" : absl::StrCat("[", document_->index_, "]");
  for (Json parent = document_->root(); parent != *this;) {
    Json child = parent.begin();
    int index = 0;
    for (; child.end().node_ <= node_; ++child) ++index;
    if (parent.is(Kind::kList)) {
      absl::StrAppend(&path, "[", index, "]");
    } else if (IsPlainKey(child.key())) {
      absl::StrAppend(&path, path.empty() ? "" : ".", child.key());
    } else {
      absl::StrAppend(&path, "[", Quoted(child.key()), "]");
    }
    parent = child;
  }
  return path;
}

absl::Status Json::Locate(const absl::Status& status) const {
  if (status.ok()) return status;
  const std::string path = Path();
  return AtLine(document_->source_, document_->line_ + node_->line,
                path.empty() ? status : Within(path, status));
}

absl::Status Json::Expected(std::string_view what) const {
  return Error("expected ", what, ", found ", Describe(*node_));
}

absl::Status Json::Missing(std::string_view key) const {
  return Error("the key ", Quoted(key), " is missing");
}

absl::Status AtLine(std::string_view source, int64_t line, const absl::Status& status) {
  return source.empty() ? status : Within(absl::StrCat(source, ":", line), status);
}

}  // namespace shardwise
