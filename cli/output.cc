#include "cli/output.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "cli/files.h"
#include "engine/json/unicode.h"

namespace shardwise::cli {
namespace {

constexpr size_t kFlushBytes = size_t{1} << 16;
// In the order of Style.
constexpr std::array<std::string_view, 8> kStyleCodes = {"0",    "1",  "2",  "32",
                                                         "1;31", "33", "36", "35"};

std::string_view Environment(const char* name) { return absl::NullSafeStringView(getenv(name)); }

}  // namespace

Output::Output(int file)
    : file_(file),
      is_terminal_(isatty(file) != 0),
      has_colour_(is_terminal_ && Environment("NO_COLOR").empty() &&
                  Environment("TERM") != "dumb") {}

Output& Output::Text(std::string_view text, Style style) {
  if (text.empty()) return *this;
  const bool is_styled = has_colour_ && style != Style::kPlain;
  if (is_styled) absl::StrAppend(&buffer_, "\x1B[", kStyleCodes[static_cast<int>(style)], "m");
  buffer_ += Printable(text);
  if (is_styled) buffer_ += "\x1B[0m";
  return *this;
}

Output& Output::Line(std::string_view text, Style style) {
  Text(text, style);
  buffer_ += '\n';
  if (is_terminal_ || buffer_.size() >= kFlushBytes) Flush();
  return *this;
}

void Output::Progress(std::string_view text) {
  constexpr size_t kWidth = 72;
  if (!is_terminal_) return;
  std::string padded(text);
  padded.resize(kWidth, ' ');
  Text(padded, Style::kFaint).buffer_ += '\r';
  Flush();
}

void Output::Flush() {
  if (error_ == 0 && !WriteAll(file_, buffer_)) error_ = errno;
  buffer_.clear();
}

}  // namespace shardwise::cli
