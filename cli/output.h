// Standard output and standard error.
#ifndef SHARDWISE_CLI_OUTPUT_H_
#define SHARDWISE_CLI_OUTPUT_H_

#include <string_view>

#include "api/render/printer.h"

namespace shardwise::cli {

using render::Printer;
using render::Style;

// Buffered. It has colour only on a terminal, and never under NO_COLOR.
class Output : public Printer {
 public:
  explicit Output(int file);

  // On a terminal, shows `text` in place of the unfinished line.
  void Progress(std::string_view text);

  void Flush();
  // The errno of the write that failed, or 0. What comes after a failure is dropped.
  int error() const { return error_; }

 private:
  void OnLineEnd() override;

  int file_;
  bool is_terminal_;
  int error_ = 0;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_OUTPUT_H_
