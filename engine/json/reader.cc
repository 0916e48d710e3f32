#include "engine/json/reader.h"

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

constexpr int kEnd = LenientText::kEnd;
constexpr std::string_view kMarkdownFence = "```";

bool IsAnyOf(int c, std::string_view characters) {
  return c != kEnd && absl::StrContains(characters, static_cast<char>(c));
}

}  // namespace

// Whether a line whose first token begins so looks like the start of a value beside the last one.
bool JsonReader::MayBeginValue(const Place& line, int first) const {
  return line.indent <= start_.indent && !IsAnyOf(first, "\"]},");
}

// Passes what stands between values, a list's brackets included. False at the end.
bool JsonReader::SkipToValue() {
  while (is_lost_ && text_.Peek() != kEnd) {
    text_.TakeRestOfLine();
    text_.SkipBlanks();
    is_lost_ = !MayBeginValue(text_.here(), text_.Peek());
  }
  for (;;) {
    text_.SkipBlanks();
    const Place before = text_.here();
    if (text_.Take(kMarkdownFence)) {
      text_.TakeRestOfLine();
    } else if (list_index_ && text_.Take("]")) {
      list_index_.reset();
    } else if (!list_index_ && text_.Take("[")) {
      text_.SkipBlanks();
      if (text_.Peek() != '{' && (text_.Peek() != ']' || has_value_)) {
        text_.GoBack(before);  // No list of descriptions, but one wrong value.
        return true;
      }
      list_index_ = 0;
      list_is_broken_ = false;
    } else if (!has_value_ || !text_.Take(",")) {
      return text_.Peek() != kEnd;
    }
  }
}

absl::Status JsonReader::ReadValue(JsonDocument& document) {
  const int first = text_.Peek();
  const bool is_entry = list_index_ && (IsAnyOf(first, "\"-") || absl::ascii_isalnum(first));
  if (first != '{' && first != '[' && !is_entry) return RefuseLine();
  absl::Status parsed = document.Parse(text_, tables_);
  // The text of tables is not kept to go back to.
  if (!document.root().exists()) return tables_ != nullptr ? parsed : Recover(parsed);
  const absl::Status rest = CheckRestOfLine();
  if (!rest.ok()) document.nodes_.clear();
  return rest.ok() ? parsed : rest;
}

absl::Status JsonReader::RefuseLine() {
  const std::string_view line = text_.TakeRestOfLine();
  if (absl::StrContains(line, '\0')) {
    failure_ = AtLine(text_.name(), start_.line, Invalid("expected JSON, found binary data"));
  }
  return AtLine(text_.name(), start_.line, Invalid("expected a JSON object, found ", Quoted(line)));
}

// Rubbish after a value spoils that value, so that a line never has two answers.
absl::Status JsonReader::CheckRestOfLine() {
  while (text_.Take(" ") || text_.Take("\t")) continue;
  const int next = text_.Peek();
  if (next == kEnd || IsAnyOf(next, "\n\r,{#/\xC2\xEF") || (list_index_ && next == ']')) {
    return absl::OkStatus();
  }
  is_lost_ = true;
  return AtLine(
      text_.name(), text_.here().line,
      Invalid("invalid JSON: ", Quoted(text_.TakeRestOfLine()), " follows the closing bracket"));
}

// Finds where a broken value ends: where its brackets close, or if it was cut short and ran on into
// the next ones, at the first line that may begin another.
absl::Status JsonReader::Recover(const absl::Status& fault) {
  const Place at_fault = text_.token();
  text_.GoBack(at_fault);
  const bool is_at_end = text_.Peek() == kEnd;
  // Whoever feeds us through a pipe may be waiting for this line's answer.
  const bool must_stop_at_fault = !list_index_ && at_fault.line == start_.line;
  std::optional<Place> next;
  int last = '[';
  text_.GoBack(start_);
  text_.BeginValue();
  for (int64_t line = start_.line; !text_.NextToken().empty();) {
    const Place token = text_.token();
    const int first = static_cast<uint8_t>(text_.Since(token.at)[0]);
    if (std::exchange(line, token.line) < token.line && MayBeginValue(token, first)) {
      next = next.value_or(token);
      if (first == '{' && (token.at == at_fault.at || !IsAnyOf(last, "[:,"))) break;
    }
    last = first;
    if (text_.depth() > kMaxJsonDepth || (must_stop_at_fault && token.at == at_fault.at)) break;
  }
  // A bracket that is left open may be closed by the list's.
  if (text_.depth() == 0 && !(list_index_ && next && last == ']')) {
    is_lost_ = last == ']' || !CheckRestOfLine().ok();
    return fault;
  }
  is_lost_ = !next;
  text_.GoBack(next.value_or(text_.here()));
  if (!is_at_end && (!next || next->at > at_fault.at)) return fault;
  return AtLine(text_.name(), start_.line,
                Invalid("invalid JSON: a bracket of the value that begins here is never closed"));
}

absl::Status JsonReader::EndOfInput() const {
  const std::string place = text_.name().empty() ? "" : text_.name() + ": ";
  if (!has_value_) return Invalid(place, "the input is empty: it holds no description");
  if (!list_index_ || list_is_broken_) return absl::OkStatus();
  return Invalid(place, "invalid JSON: the list of descriptions is never closed");
}

bool JsonReader::Next(JsonDocument& document) {
  if (is_done_) return false;
  text_.Release();
  const bool has_next = SkipToValue();
  start_ = text_.here();
  document.source_ = text_.name();
  document.line_ = start_.line;
  document.index_ = list_index_ ? (*list_index_)++ : -1;
  document.nodes_.clear();
  document.status_ = has_next ? ReadValue(document) : absl::OkStatus();
  failure_.Update(text_.failure());
  if (!has_next) failure_.Update(EndOfInput());
  has_value_ = true;
  list_is_broken_ |= !document.root().exists();
  is_done_ = !has_next || has_failed();
  if (has_failed()) {
    document.nodes_.clear();
    document.status_ = failure_;
  }
  return has_next || has_failed();
}

absl::Status JsonReader::ReadOne(TextInput input, JsonDocument& document,
                                 const JsonTables* tables) {
  JsonReader reader(std::move(input));
  reader.tables_ = tables;
  reader.Next(document);
  RETURN_IF_ERROR(document.status());
  reader.tables_ = nullptr;
  JsonDocument second;
  if (!reader.Next(second)) return absl::OkStatus();
  RETURN_IF_ERROR(second.status());
  return second.root().Error("expected one value, found a second");
}

}  // namespace shardwise
