// Turns JSON as people write it into strict JSON, a token at a time. All that docs/json.md forgives
// within a value is here, because nlohmann's parser has an option for // and /* */ alone.
#ifndef SHARDWISE_ENGINE_JSON_LENIENT_TEXT_H_
#define SHARDWISE_ENGINE_JSON_LENIENT_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "engine/json/input.h"

namespace shardwise {

// It holds the text from the last Release on, and reads no further than it is asked to look. What
// it returns of the text is good until the next call.
class LenientText {
 public:
  static constexpr int kEnd = -1;

  // In bytes from the start of the text.
  struct Place {
    size_t at = 0;
    int64_t line = 1;
    size_t line_start = 0;
    size_t indent = 0;  // Of that line.
  };
  struct Ending {
    size_t contents = 0;  // Past the last token inside a value's brackets.
    size_t bracket = 0;   // At its closing bracket.
  };

  explicit LenientText(TextInput input) : input_(std::move(input)) {}

  const std::string& name() const { return input_.name(); }
  // Why the text ended early, if it did.
  const absl::Status& failure() const { return failure_; }

  const Place& here() const { return here_; }
  void GoBack(const Place& place) { here_ = place; }
  // Lets go of the text before here. At most kMaxJsonBytes may be read until the next call.
  void Release();

  int Peek(size_t ahead = 0) {
    const size_t at = here_.at - dropped_ + ahead;
    return at < readable_ || Fill(at) ? static_cast<uint8_t>(buffer_[at]) : kEnd;
  }
  std::string_view PeekBefore(char last);
  std::string_view Since(size_t at) const { return {&buffer_[at - dropped_], here_.at - at}; }
  bool Take(std::string_view token);
  std::string_view TakeRestOfLine();
  // Passes a `text` that PeekBefore gave.
  void Skip(std::string_view text);
  // Spaces, line ends and comments.
  void SkipBlanks();

  // NextToken gives the tokens of the value that comes next, and then empty ones. A space follows
  // each number or word: it keeps two apart, and is all that the parser then reads ahead.
  void BeginValue();
  std::string_view NextToken();
  // Where the last token begins.
  const Place& token() const { return token_; }
  // The brackets that are open after it.
  int64_t depth() const { return depth_; }
  Ending ending() const { return ending_; }

 private:
  bool Fill(size_t at);
  void TakeLineEnd();
  void SkipBlockComment();
  std::string_view TakeString();
  std::string_view TakeWord();

  TextInput input_;
  std::string buffer_;
  size_t dropped_ = 0;   // Bytes of the text before buffer_.
  size_t released_ = 0;  // In buffer_, as is the next.
  size_t readable_ = 0;  // Its end, or the limit.
  bool at_end_ = false;
  absl::Status failure_;
  Place here_;

  Place token_;
  int previous_ = kEnd;  // The first character of the last token.
  int64_t depth_ = 0;
  bool owes_space_ = false;
  Ending ending_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_LENIENT_TEXT_H_
