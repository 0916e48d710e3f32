#include "engine/json/lenient_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/json/document.h"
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

bool EndsLine(int c) { return c == '\n' || c == '\r' || c == LenientText::kEnd; }
bool MayBeBlank(int c) { return c <= ' ' || c == '#' || c == '/' || c > '~'; }

// The later bytes of a UTF-8 character count, so that a message can quote it whole.
bool ContinuesWord(int c) {
  return absl::ascii_isalnum(c) || c == '-' || c == '+' || c == '.' || (c & ~0x3F) == 0x80;
}

}  // namespace

[[gnu::noinline]] bool LenientText::Fill(size_t at) {
  if (at > released_ + kMaxJsonBytes) {
    failure_.Update(
        AtLine(name(), here_.line,
               Invalid("a description is past the limit of ", kMaxJsonBytes >> 20, " MiB")));
  }
  while (at >= buffer_.size() && !at_end_ && failure_.ok()) {
    const absl::StatusOr<bool> has_more = input_.ReadChunk(buffer_);
    failure_ = has_more.status();
    at_end_ = !has_more.value_or(false);
  }
  readable_ = std::min(buffer_.size(), released_ + kMaxJsonBytes + 1);
  return at < readable_;
}

void LenientText::Release() {
  released_ = here_.at - dropped_;
  if (released_ < kDropAfterBytes || released_ < buffer_.size() / 2) return;
  buffer_.erase(0, released_);
  readable_ -= released_;
  dropped_ += std::exchange(released_, 0);
}

std::string_view LenientText::PeekBefore(char last) {
  const size_t from = here_.at - dropped_;
  size_t end = from;
  while (Peek(end - from) != kEnd && buffer_[end] != last) {
    end = std::min(buffer_.find(last, end), readable_);
  }
  return {&buffer_[from], end - from};
}

bool LenientText::Take(std::string_view token) {
  for (size_t i = 0; i < token.size(); ++i) {
    if (Peek(i) != static_cast<uint8_t>(token[i])) return false;
  }
  here_.at += token.size();
  return true;
}

std::string_view LenientText::TakeRestOfLine() {
  const size_t from = here_.at;
  while (!EndsLine(Peek())) ++here_.at;
  return Since(from);
}

void LenientText::Skip(std::string_view text) {
  for (size_t end = text.find('\n'); end != text.npos; end = text.find('\n', end + 1)) {
    ++here_.line;
    here_.line_start = here_.at + end + 1;
  }
  here_.at += text.size();
}

// With the indentation after it.
void LenientText::TakeLineEnd() {
  if (!Take("\r\n")) ++here_.at;
  ++here_.line;
  here_.line_start = here_.at;
  while (Peek() == ' ' || Peek() == '\t') ++here_.at;
  here_.indent = here_.at - here_.line_start;
}

void LenientText::SkipBlockComment() {
  const int64_t line = here_.line;
  do {
    Skip(PeekBefore('*'));
  } while (Take("*") && Peek() != '/');
  if (!Take("/")) failure_.Update(AtLine(name(), line, Invalid("a comment is never closed")));
}

void LenientText::SkipBlanks() {
  for (int c = Peek(); c != kEnd && MayBeBlank(c); c = Peek()) {
    if (c == ' ' || c == '\t') {
      ++here_.at;
    } else if (EndsLine(c)) {
      TakeLineEnd();
    } else if (c == '#' || Take("//")) {
      TakeRestOfLine();
    } else if (Take("/*")) {
      SkipBlockComment();
    } else if (!Take(kNoBreakSpace) && !Take(kByteOrderMark)) {
      return;
    }
  }
}

// One that is never closed comes with its line's end, which the parser then refuses.
std::string_view LenientText::TakeString() {
  size_t length = 1;
  int c = Peek(length);
  for (; c != '"' && !EndsLine(c); c = Peek(length)) {
    length += c == '\\' && !EndsLine(Peek(length + 1)) ? 2 : 1;
  }
  here_.at += length + (c == '"');
  return {&buffer_[token_.at - dropped_], length + (c != kEnd)};
}

// A number, a word, or rubbish.
std::string_view LenientText::TakeWord() {
  do {
    ++here_.at;
  } while (ContinuesWord(Peek()));
  owes_space_ = true;
  const std::string_view word = Since(token_.at);
  if (absl::ascii_isdigit(word.back())) return word;
  const auto* python = std::ranges::find(kPythonWords, word, [](auto pair) { return pair.first; });
  return python != kPythonWords.end() ? python->second : word;
}

void LenientText::BeginValue() {
  depth_ = 0;
  owes_space_ = false;
  previous_ = kEnd;
}

// Most tokens are so short that a call costs more than its work.
[[gnu::flatten]] std::string_view LenientText::NextToken() {
  if (std::exchange(owes_space_, false)) return " ";
  if (depth_ <= 0 && previous_ != kEnd) return {};
  const size_t after_previous = here_.at;
  SkipBlanks();
  token_ = here_;
  const int before = std::exchange(previous_, Peek());
  switch (previous_) {
    case kEnd:
      return {};
    case '"':
      return TakeString();
    case ',':
      ++here_.at;
      SkipBlanks();
      if ((Peek() != ']' && Peek() != '}') || before == '[' || before == '{') return ",";
      // A trailing comma gives way to the bracket.
      ending_ = {token_.at + 1, here_.at};
      token_ = here_;
      --depth_;
      break;
    case ']':
    case '}':
      ending_ = {after_previous, here_.at};
      --depth_;
      break;
    case '[':
    case '{':
      ++depth_;
      break;
    case ':':
      break;
    default:
      return TakeWord();
  }
  ++here_.at;
  return Since(token_.at);
}

}  // namespace shardwise
