// A file's text as UTF-8, a chunk at a time, whatever its compression and encoding.
#ifndef SHARDWISE_ENGINE_JSON_INPUT_H_
#define SHARDWISE_ENGINE_JSON_INPUT_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwise {

// Reads gzip, and UTF-8, -16 and -32 with or without a byte-order mark, which it drops. It holds
// one chunk at a time, and never waits for more input than the next chunk needs.
class TextInput {
 public:
  // "-" is standard input. `before_reading` runs before each read that may have to wait.
  static absl::StatusOr<TextInput> Open(const std::string& path,
                                        std::function<void()> before_reading = {});
  // Errors in a text without a name give no file and line.
  static TextInput FromBytes(std::string bytes, std::string name = {});

  TextInput(TextInput&& other) noexcept;
  TextInput& operator=(TextInput&& other) noexcept;
  ~TextInput();

  const std::string& name() const;

  // Appends the next chunk, which may be empty, to `text`. False with the last one.
  absl::StatusOr<bool> ReadChunk(std::string& text);
  // All that is left, unless it is more than `limit` bytes.
  absl::StatusOr<std::string> ReadAll(size_t limit);

  // After a read: whether the file is UTF-8 and not compressed, and whether it has a mark.
  bool is_plain() const;
  bool is_marked() const;

 private:
  struct State;

  TextInput();

  std::unique_ptr<State> state_;
};

// "PATH: cannot VERB: No such file or directory", from errno.
absl::Status FileError(std::string_view path, std::string_view verb);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_INPUT_H_
