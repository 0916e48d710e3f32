#include "api/json/options.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"
#include "engine/json/writer.h"

namespace shardwise {
namespace {

// ABI 1 takes these with any command, and a command passes over those that it has no use for.
constexpr std::array<std::string_view, 9> kKeysOfAnyCommand = {
    "objective",    "strict",          "no_rule",    "rank",   "seed",
    "memory_limit", "optimizer_state", "time_limit", "threads"};

// The value as it would be typed after a flag.
absl::StatusOr<std::string> TextOf(Json json, Option::Kind kind) {
  using enum Option::Kind;
  if (kind == kSwitch) {
    ASSIGN_OR_RETURN(const bool is_on, json.Bool());
    return is_on ? "true" : "false";
  }
  if (kind == kWords && json.is(Json::Kind::kList)) {
    std::vector<std::string_view> words = {"none"};
    for (const Json entry : json) {
      ASSIGN_OR_RETURN(words.emplace_back(), entry.String());
    }
    return absl::StrJoin(words, ",");
  }
  if (kind == kFile && json.is(Json::Kind::kObject)) {
    std::string text;
    JsonWriter(text).Copy(json);
    return text;
  }
  if (kind == kWord || kind == kFile || kind == kWords || kind == kNames ||
      (kind == kQuantity && json.is(Json::Kind::kString))) {
    ASSIGN_OR_RETURN(const std::string_view text, json.String());
    return std::string(text);
  }
  if (const absl::StatusOr<int64_t> integer = json.Int(); integer.ok()) {
    return absl::StrCat(*integer);
  }
  ASSIGN_OR_RETURN(const double number, json.Float());
  return absl::StrFormat("%.17g", number);
}

absl::Status SetOne(Json json, const BoundOption& bound) {
  ASSIGN_OR_RETURN(const std::string text, TextOf(json, bound.option->kind));
  return json.Locate(bound.set(text));
}

absl::Status Set(Json json, const BoundOption& bound) {
  if (bound.option->kind != Option::Kind::kNames) return SetOne(json, bound);
  if (!json.is(Json::Kind::kList)) return json.Expected("a list of names");
  for (const Json entry : json) RETURN_IF_ERROR(SetOne(entry, bound));
  return absl::OkStatus();
}

std::string_view KeyOf(const BoundOption& bound) { return bound.option->key; }

absl::Status ReadMember(Json member, const BoundOptions& options) {
  if (const auto found = std::ranges::find(options, member.key(), KeyOf); found != options.end()) {
    return member.is_given() ? Set(member, *found) : absl::OkStatus();
  }
  if (std::ranges::count(kKeysOfAnyCommand, member.key()) > 0) return absl::OkStatus();
  std::vector<std::string_view> keys(options.size());
  std::ranges::transform(options, keys.begin(), KeyOf);
  return member.Error("unknown key ", Quoted(member.key()), DidYouMean(member.key(), keys));
}

}  // namespace

absl::Status ReadOptions(std::string text, const BoundOptions& options) {
  if (text.empty()) return absl::OkStatus();
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(text)), document));
  if (!document.root().is(Json::Kind::kObject)) return document.root().Expected("an object");
  for (const Json member : document.root()) RETURN_IF_ERROR(ReadMember(member, options));
  return absl::OkStatus();
}

}  // namespace shardwise
