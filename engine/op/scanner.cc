#include "engine/op/scanner.h"

#include "absl/strings/ascii.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {

std::string_view Scanner::rest() {
  while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
  return rest_;
}

bool Scanner::Take(std::string_view token) {
  if (!rest().starts_with(token)) return false;
  Advance(token.size());
  return true;
}

absl::Status Scanner::Expect(std::string_view token) {
  return Take(token) ? absl::OkStatus() : Expected(Quoted(token));
}

std::string_view Scanner::TakeWord(std::string_view also) {
  const std::string_view text = rest();
  size_t end = 0;
  while (end < text.size() && (absl::ascii_isalnum(text[end]) || text[end] == '_' ||
                               also.find(text[end]) != std::string_view::npos)) {
    ++end;
  }
  Advance(end);
  return text.substr(0, end);
}

absl::StatusOr<std::string_view> Scanner::TakeQuoted() {
  const std::string_view text = rest();
  const size_t close = text.find(text.substr(0, 1), 1);
  if (close == std::string_view::npos) return Expected("a string with a closing quote");
  Advance(close + 1);
  return text.substr(1, close - 1);
}

absl::Status Scanner::Expected(std::string_view what) {
  const std::string found = AtEnd() ? "the end" : Quoted(rest());
  return Invalid("expected ", what, " at column ", text_.size() - rest_.size() + 1, ", found ",
                 found);
}

}  // namespace shardwise
