// Cuts a text into its JSON values, and forgives what people add to JSON.
#ifndef SHARDWISE_ENGINE_JSON_READER_H_
#define SHARDWISE_ENGINE_JSON_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "engine/json/document.h"
#include "engine/json/input.h"

namespace shardwise {

// Reads objects that follow one another, each on one line or on many, or that stand in a list. It
// takes comments (//, /* */ and #), trailing commas, Markdown's fences, and Python's NaN, Infinity,
// True, False and None. It holds one value at a time, and reads no further than the line on which
// that ends.
//
// After a broken value it goes on at the next line that is indented no deeper than that one was.
class JsonReader {
 public:
  explicit JsonReader(TextInput input) : input_(std::move(input)) {}

  // Puts the next value, or the error in its place, in `document`. False at the end. Input without
  // any value gives one error.
  bool Next(JsonDocument& document);

  // Reads a text that must hold exactly one value.
  static absl::Status ReadOne(TextInput input, JsonDocument& document);

  // Whether the last error is about the whole input, and so ends it.
  bool has_failed() const { return !failure_.ok(); }
  const TextInput& input() const { return input_; }

  // Where the last value ends, in bytes from the start of the text.
  struct Ending {
    size_t contents = 0;  // Past the last token inside its brackets.
    size_t bracket = 0;   // At its closing bracket.
  };
  Ending ending() const { return ending_; }

 private:
  static constexpr int kEnd = -1;

  struct Position {
    size_t at = 0;  // In buffer_.
    int64_t line = 1;
    size_t indent = 0;  // Of that line.
  };

  int Peek(size_t ahead = 0) {
    const size_t at = here_.at + ahead;
    return at < buffer_.size() || Fill(at) ? static_cast<uint8_t>(buffer_[at]) : kEnd;
  }
  bool Fill(size_t at);
  bool Take(std::string_view token);
  void DropWhatIsRead();

  void TakeNewline();
  void SkipRestOfLine();
  bool SkipBlank();
  bool MayBeginValue();
  bool SkipToValue();

  void Replace(size_t at, std::string_view replacement);
  absl::Status TakeString();
  void TakeWord();
  bool TakeGap();
  absl::Status TakeBrackets();
  absl::Status CopyValue();
  absl::Status RefuseLine();
  absl::Status CheckRestOfLine();
  absl::Status EndOfInput();

  TextInput input_;
  std::string buffer_;
  size_t dropped_ = 0;  // Bytes of the text before buffer_.
  Position here_;
  size_t limit_ = kMaxJsonBytes;  // Reading may not pass this place in buffer_.
  bool at_end_ = false;
  bool is_done_ = false;
  absl::Status failure_;

  Position start_;                  // Of the last value.
  std::optional<Position> resume_;  // The first line within it that may begin another.
  bool is_lost_ = false;            // It was broken, and the next is yet to be found.
  Ending ending_;
  std::string copy_;
  size_t copied_ = 0;  // How far into buffer_ the copy has come.

  bool has_value_ = false;
  std::optional<int64_t> list_index_;  // Of the next value, within a list.
  bool list_is_broken_ = false;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_READER_H_
