#include "cli/output.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "absl/strings/string_view.h"
#include "cli/files.h"

namespace shardwise::cli {
namespace {

constexpr size_t kFlushBytes = size_t{1} << 16;

std::string_view Environment(const char* name) { return absl::NullSafeStringView(getenv(name)); }

bool HasColour(int file) {
  return isatty(file) != 0 && Environment("NO_COLOR").empty() && Environment("TERM") != "dumb";
}

}  // namespace

Output::Output(int file)
    : Printer(HasColour(file) ? Markup::kTerminal : Markup::kPlain),
      file_(file),
      is_terminal_(isatty(file) != 0) {}

void Output::OnLineEnd() {
  if (is_terminal_ || buffer().size() >= kFlushBytes) Flush();
}

void Output::Progress(std::string_view text) {
  constexpr size_t kWidth = 72;
  if (!is_terminal_) return;
  std::string padded(text);
  padded.resize(kWidth, ' ');
  Text(padded, Style::kFaint).buffer() += '\r';
  Flush();
}

void Output::Flush() {
  if (error_ == 0 && !WriteAll(file_, buffer())) error_ = errno;
  buffer().clear();
}

}  // namespace shardwise::cli
