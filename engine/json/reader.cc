#include "engine/json/reader.h"

#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/unicode.h"

namespace shardwise {
namespace {

constexpr size_t kDropAfterBytes = size_t{1} << 16;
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

absl::Status NeverClosed() {
  return Invalid("invalid JSON: a bracket of the value that begins here is never closed");
}

}  // namespace

bool JsonReader::Fill(size_t at) {
  while (at >= buffer_.size() && !at_end_) {
    if (at > limit_) {
      failure_ = Invalid(input_.name(), ":", here_.line, ": a description is past the limit of ",
                         kMaxJsonBytes >> 20, " MiB");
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
      failure_.Update(Invalid(input_.name(), ":", line, ": a comment is never closed"));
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

absl::Status JsonReader::CopyString(std::string& text) {
  size_t length = 1;
  for (int c = Peek(length); c != '"'; c = Peek(length)) {
    if (c == kEnd || c == '\n') return Invalid("invalid JSON: a string is never closed");
    length += c == '\\' && IsAnyOf(Peek(length + 1), "\"\\") ? 2 : 1;
  }
  text.append(buffer_, here_.at, length + 1);
  here_.at += length + 1;
  return absl::OkStatus();
}

// A number, a word, or any one other character.
void JsonReader::CopyWord(std::string& text) {
  size_t length = 1;
  while (IsWordCharacter(Peek()) && IsWordCharacter(Peek(length))) ++length;
  std::string_view word(buffer_.data() + here_.at, length);
  here_.at += length;
  if (absl::ascii_isalpha(word.back())) {
    for (const auto& [python, json] : kPythonWords) {
      if (word == python) word = json;
    }
  }
  text += word;
}

// Copies a list or an object as strict JSON, line for line. The parser finds the other faults.
absl::Status JsonReader::CopyBrackets(std::string& text) {
  std::string closers;
  char last = ':';        // The start of the token before.
  size_t last_comma = 0;  // In `text`.
  do {
    ending_.contents = dropped_ + here_.at;
    const int64_t line = here_.line;
    while (SkipBlank()) continue;
    const int c = Peek();
    if (c == kEnd) return NeverClosed();
    if (here_.line > line) {
      text.append(here_.line - line, '\n');
      if (MayBeginValue()) {
        if (!resume_) resume_ = here_;
        const bool expects_value = IsAnyOf(last, ":[") || (last == ',' && closers.back() == ']');
        if (c == '{' && !expects_value) return NeverClosed();
      }
    } else if (dropped_ + here_.at > ending_.contents) {
      text += ' ';
    }
    switch (c) {
      case '"':
        RETURN_IF_ERROR(CopyString(text));
        break;
      case '{':
      case '[':
        if (closers.size() == kMaxJsonDepth) {
          return Invalid("values nest deeper than the limit of ", kMaxJsonDepth);
        }
        closers += c == '{' ? '}' : ']';
        text += buffer_[here_.at++];
        break;
      case '}':
      case ']':
        if (c != closers.back()) {
          return Invalid("invalid JSON: expected '", closers.substr(closers.size() - 1),
                         "', found '", buffer_.substr(here_.at, 1), "'");
        }
        closers.pop_back();
        if (last == ',' && last_comma != 0) text[last_comma] = ' ';
        text += buffer_[here_.at++];
        break;
      case ',':
        last_comma = last == '[' || last == '{' ? 0 : text.size();
        [[fallthrough]];
      case ':':
        text += buffer_[here_.at++];
        break;
      default:
        CopyWord(text);
    }
    last = static_cast<char>(c);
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

absl::Status JsonReader::CopyValue(std::string& text) {
  if (Peek() == '{' || Peek() == '[') {
    RETURN_IF_ERROR(CopyBrackets(text));
    resume_.reset();
    return CheckRestOfLine();
  }
  if (list_index_ && Peek() == '"') return CopyString(text);
  if (list_index_ && IsWordCharacter(Peek())) {
    CopyWord(text);
    return absl::OkStatus();
  }
  SkipRestOfLine();
  const std::string_view line = std::string_view(buffer_).substr(start_.at, here_.at - start_.at);
  if (absl::StrContains(line, '\0')) {
    failure_.Update(Invalid(input_.name(), ": expected JSON text, found binary data"));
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
  document.text_.clear();
  document.nodes_.clear();
  const absl::Status copied = has_next ? CopyValue(document.text_) : absl::OkStatus();
  if (!has_next) failure_.Update(EndOfInput());
  has_value_ = true;
  if (!has_next || has_failed()) {
    is_done_ = true;
    document.status_ = failure_;
    return has_failed();
  }
  if (copied.ok()) {
    document.status_ = document.Parse();
    return true;
  }
  // A fault past the line that reading resumes at will be met again, in the value that it is in.
  const bool ran_on = resume_ && resume_->line > start_.line;
  const absl::Status fault = ran_on ? NeverClosed() : copied;
  document.status_ = document.AtLine(fault == NeverClosed() ? start_.line : here_.line, fault);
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
