#include "engine/json/reader.h"

#include <array>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/unicode.h"

namespace shardwise {
namespace {

constexpr size_t kDropAfterBytes = size_t{1} << 16;
constexpr std::string_view kMarkdownFence = "```";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kPythonWords = {{
    {"NaN", "\"nan\""},
    {"Infinity", "\"inf\""},
    {"-Infinity", "\"-inf\""},
    {"True", "true"},
    {"False", "false"},
    {"None", "null"},
}};

bool IsAnyOf(int c, std::string_view characters) {
  return c > 0 && characters.find(static_cast<char>(c)) != characters.npos;
}

bool IsWordCharacter(int c) { return c > 0 && (absl::ascii_isalnum(c) || c == '-' || c == '.'); }

bool MayBeBlank(int c) { return c <= ' ' || c == '#' || c == '/' || c > '~'; }

absl::Status TooLong() {
  return Invalid("a description is past the limit of ", kMaxJsonBytes >> 20, " MiB");
}

absl::Status NestedTooDeep() {
  return Invalid("values nest deeper than the limit of ", kMaxJsonDepth);
}

absl::Status WrongBracket(char expected, char found) {
  return Invalid("invalid JSON: expected ", Quoted({&expected, 1}), ", found ",
                 Quoted({&found, 1}));
}

absl::Status NeverClosed() {
  return Invalid("invalid JSON: a bracket of the value that begins here is never closed");
}

}  // namespace

bool JsonReader::Fill(size_t at) {
  while (at >= buffer_.size() && !at_end_) {
    if (at > limit_) {
      failure_ = AtLine(input_.name(), here_.line, TooLong());
    } else if (const absl::StatusOr<bool> has_more = input_.ReadChunk(buffer_); has_more.ok()) {
      at_end_ = !*has_more;
    } else {
      failure_ = has_more.status();
    }
    at_end_ |= !failure_.ok();
  }
  return at < buffer_.size();
}

bool JsonReader::Take(std::string_view token) {
  for (size_t i = 0; i < token.size(); ++i) {
    if (Peek(i) != static_cast<uint8_t>(token[i])) return false;
  }
  here_.at += token.size();
  return true;
}

void JsonReader::DropWhatIsRead() {
  if (here_.at >= kDropAfterBytes && here_.at >= buffer_.size() / 2) {
    buffer_.erase(0, here_.at);
    dropped_ += std::exchange(here_.at, 0);
  }
  limit_ = here_.at + kMaxJsonBytes;
}

// With the indentation after it.
void JsonReader::TakeNewline() {
  if (!Take("\r\n")) ++here_.at;
  ++here_.line;
  for (here_.indent = 0; Peek() == ' ' || Peek() == '\t'; ++here_.at) ++here_.indent;
}

void JsonReader::SkipRestOfLine() {
  for (int c = Peek(); c != kEnd && c != '\n' && c != '\r'; c = Peek()) ++here_.at;
}

// Skips a space or a comment, if one is next.
bool JsonReader::SkipBlank() {
  switch (Peek()) {
    case ' ':
    case '\t':
      ++here_.at;
      return true;
    case '\r':
    case '\n':
      TakeNewline();
      return true;
    case '#':
      SkipRestOfLine();
      return true;
    case '/':
      break;
    case 0xC2:
    case 0xEF:
      return Take(kNoBreakSpace) || Take(kByteOrderMark);
    default:
      return false;
  }
  if (Take("//")) {
    SkipRestOfLine();
    return true;
  }
  const int64_t line = here_.line;
  if (!Take("/*")) return false;
  for (; !Take("*/"); ++here_.at) {
    if (Peek() == kEnd) {
      failure_.Update(AtLine(input_.name(), line, Invalid("a comment is never closed")));
      break;
    }
    here_.line += Peek() == '\n';
  }
  return true;
}

// At the first token of a line: whether it looks like the start of a value beside the last one.
bool JsonReader::MayBeginValue() {
  return here_.indent <= start_.indent && !IsAnyOf(Peek(), "\"]},");
}

// Passes what stands between values, a list's brackets included. False at the end.
bool JsonReader::SkipToValue() {
  while (is_lost_ && Peek() != kEnd) {
    SkipRestOfLine();
    while (SkipBlank()) continue;
    is_lost_ = !MayBeginValue();
  }
  for (;;) {
    if (SkipBlank() || (has_value_ && Take(","))) continue;
    if (Take(kMarkdownFence)) {
      SkipRestOfLine();
      continue;
    }
    if (list_index_ && Take("]")) {
      list_index_.reset();
      continue;
    }
    const Position before = here_;
    if (list_index_ || !Take("[")) return Peek() != kEnd;
    while (SkipBlank()) continue;
    if (Peek() != '{' && (Peek() != ']' || has_value_)) {
      here_ = before;  // No list of descriptions, but one wrong value.
      return true;
    }
    list_index_ = 0;
    list_is_broken_ = false;
  }
}

// Brings the copy up to `at`, and puts `replacement` for what lies between there and here.
void JsonReader::Replace(size_t at, std::string_view replacement) {
  copy_.append(buffer_, copied_, at - copied_).append(replacement);
  copied_ = here_.at;
}

absl::Status JsonReader::TakeString() {
  size_t length = 1;
  for (int c = Peek(length); c != '"'; c = Peek(length)) {
    if (c == kEnd || c == '\n') return Invalid("invalid JSON: a string is never closed");
    length += c == '\\' && IsAnyOf(Peek(length + 1), "\"\\") ? 2 : 1;
  }
  here_.at += length + 1;
  return absl::OkStatus();
}

// A number, a word, or any one other character.
void JsonReader::TakeWord() {
  const size_t from = here_.at;
  while (IsWordCharacter(Peek())) ++here_.at;
  if (here_.at == from) ++here_.at;
  if (!absl::ascii_isalpha(buffer_[here_.at - 1])) return;
  for (const auto& [python, json] : kPythonWords) {
    if (buffer_.compare(from, here_.at - from, python) == 0) return Replace(from, json);
  }
}

// What stands between two tokens of a value. Returns whether the second begins a line.
bool JsonReader::TakeGap() {
  if (Peek() == ' ') ++here_.at;
  const Position before = here_;
  while (SkipBlank()) continue;
  const int64_t lines = here_.line - before.line;
  if (here_.at > before.at) Replace(before.at, lines > 0 ? std::string(lines, '\n') : " ");
  return lines > 0;
}

// A list or an object. The parser finds the faults that do not hide where it ends.
absl::Status JsonReader::TakeBrackets() {
  absl::InlinedVector<char, kMaxJsonDepth> closers;
  int last = ':';         // The start of the token before.
  size_t last_comma = 0;  // In the copy, if a value came before it.
  do {
    ending_.contents = dropped_ + here_.at;
    if (MayBeBlank(Peek()) && TakeGap() && Peek() != kEnd && MayBeginValue()) {
      if (!resume_) resume_ = here_;
      const bool expects_value = IsAnyOf(last, ":[") || (last == ',' && closers.back() == ']');
      if (Peek() == '{' && !expects_value) return NeverClosed();
    }
    const int c = Peek();
    if (c == '"') {
      RETURN_IF_ERROR(TakeString());
    } else if (c == ',') {
      last_comma = last == '[' || last == '{' ? 0 : copy_.size() + here_.at - copied_;
      ++here_.at;
    } else if (c == '{' || c == '[') {
      if (closers.size() == kMaxJsonDepth) return NestedTooDeep();
      closers.push_back(c == '{' ? '}' : ']');
      ++here_.at;
    } else if (c == '}' || c == ']') {
      if (c != closers.back()) return WrongBracket(closers.back(), static_cast<char>(c));
      closers.pop_back();
      ++here_.at;
      if (last == ',' && last_comma != 0) {
        Replace(here_.at, "");
        copy_[last_comma] = ' ';
      }
    } else if (c == kEnd) {
      return NeverClosed();
    } else {
      TakeWord();
    }
    last = c;
  } while (!closers.empty());
  ending_.bracket = dropped_ + here_.at - 1;
  return absl::OkStatus();
}

// Rubbish after a value spoils that value, so that a line never has two answers.
absl::Status JsonReader::CheckRestOfLine() {
  while (Peek() == ' ' || Peek() == '\t') ++here_.at;
  if (Peek() == kEnd || IsAnyOf(Peek(), "\n\r,{#/\xC2\xEF") || (list_index_ && Peek() == ']')) {
    return absl::OkStatus();
  }
  const size_t from = here_.at;
  SkipRestOfLine();
  return Invalid("invalid JSON: ", Quoted(buffer_.substr(from, here_.at - from)),
                 " follows the closing bracket");
}

// Leaves the value in copy_ as strict JSON, line for line.
absl::Status JsonReader::CopyValue() {
  copy_.clear();
  copied_ = here_.at;
  const int first = Peek();
  if (first == '{' || first == '[') {
    RETURN_IF_ERROR(TakeBrackets());
  } else if (list_index_ && first == '"') {
    RETURN_IF_ERROR(TakeString());
  } else if (list_index_ && IsWordCharacter(first)) {
    TakeWord();
  } else {
    return RefuseLine();
  }
  Replace(here_.at, "");
  if (copy_.size() > kMaxJsonBytes) return TooLong();
  resume_.reset();
  return CheckRestOfLine();
}

absl::Status JsonReader::RefuseLine() {
  SkipRestOfLine();
  const std::string_view line = std::string_view(buffer_).substr(start_.at, here_.at - start_.at);
  if (absl::StrContains(line, '\0')) {
    failure_.Update(AtLine(input_.name(), here_.line, Invalid("expected JSON, found binary data")));
  }
  resume_ = here_;
  return Invalid("expected a JSON object, found ", Quoted(line));
}

absl::Status JsonReader::EndOfInput() {
  const std::string place = input_.name().empty() ? "" : input_.name() + ": ";
  if (!has_value_) return Invalid(place, "the input is empty: it holds no description");
  if (!list_index_ || list_is_broken_) return absl::OkStatus();
  return Invalid(place, "invalid JSON: the list of descriptions is never closed");
}

bool JsonReader::Next(JsonDocument& document) {
  if (is_done_) return false;
  DropWhatIsRead();
  const bool has_next = SkipToValue();
  start_ = here_;
  resume_.reset();
  document.source_ = input_.name();
  document.line_ = here_.line;
  document.index_ = list_index_ ? (*list_index_)++ : -1;
  document.nodes_.clear();
  const absl::Status copied = has_next ? CopyValue() : absl::OkStatus();
  if (!has_next) failure_.Update(EndOfInput());
  has_value_ = true;
  if (!has_next || has_failed()) {
    is_done_ = true;
    document.status_ = failure_;
    return has_failed();
  }
  if (copied.ok()) {
    document.text_.swap(copy_);
    document.status_ = document.Parse();
    return true;
  }
  // A fault past the line that reading resumes at will be met again, in the value that it is in.
  const bool ran_on = resume_ && resume_->line > start_.line;
  const absl::Status fault = ran_on ? NeverClosed() : copied;
  document.status_ =
      AtLine(input_.name(), fault == NeverClosed() ? start_.line : here_.line, fault);
  is_lost_ = !resume_;
  here_ = resume_.value_or(here_);
  list_is_broken_ = true;
  return true;
}

absl::Status JsonReader::ReadOne(TextInput input, JsonDocument& document) {
  JsonReader reader(std::move(input));
  reader.Next(document);
  RETURN_IF_ERROR(document.status());
  JsonDocument second;
  if (!reader.Next(second)) return absl::OkStatus();
  RETURN_IF_ERROR(second.status());
  return second.root().Error("expected one value, found a second");
}

}  // namespace shardwise
