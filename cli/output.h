// Standard output and standard error.
#ifndef SHARDWISE_CLI_OUTPUT_H_
#define SHARDWISE_CLI_OUTPUT_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace shardwise::cli {

enum class Style : uint8_t { kPlain, kStrong, kFaint, kGood, kBad, kWarning, kSplit, kPartial };

// Buffered. It has colour only on a terminal, and never under NO_COLOR.
class Output {
 public:
  explicit Output(int file);

  // Control characters in `text` are spelled out, newlines too, so any text is safe here.
  Output& Text(std::string_view text, Style style = Style::kPlain);
  // The same, and ends the line.
  Output& Line(std::string_view text = {}, Style style = Style::kPlain);
  // For text that is known to be safe, such as a JsonWriter's.
  std::string& buffer() { return buffer_; }
  // On a terminal, shows `text` in place of the unfinished line.
  void Progress(std::string_view text);

  void Flush();
  // The errno of the write that failed, or 0. What comes after a failure is dropped.
  int error() const { return error_; }

 private:
  int file_;
  bool is_terminal_;
  bool has_colour_;
  std::string buffer_;
  int error_ = 0;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_OUTPUT_H_
