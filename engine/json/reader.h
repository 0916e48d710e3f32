// Finds the JSON values of a text, and the next one after a broken one.
#ifndef SHARDWISE_ENGINE_JSON_READER_H_
#define SHARDWISE_ENGINE_JSON_READER_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "engine/json/document.h"
#include "engine/json/input.h"
#include "engine/json/lenient_text.h"

namespace shardwise {

// Reads objects that follow one another, each on one line or on many, or that stand in a list,
// perhaps within Markdown's fences. It holds one value at a time, and reads no further than the
// line on which that ends.
//
// After a broken value it goes on at the next line that is indented no deeper than that one was.
class JsonReader {
 public:
  explicit JsonReader(TextInput input) : text_(std::move(input)) {}

  // Puts the next value, or the error in its place, in `document`. False at the end. Input without
  // any value gives one error.
  bool Next(JsonDocument& document);

  // Reads a text that must hold exactly one value.
  static absl::Status ReadOne(TextInput input, JsonDocument& document,
                              const JsonTables* tables = nullptr);

  // Whether the last error is about the whole input, and so ends it.
  bool has_failed() const { return !failure_.ok(); }

  // Where the last value ends, in bytes from the start of the text.
  using Ending = LenientText::Ending;
  Ending ending() const { return text_.ending(); }

 private:
  using Place = LenientText::Place;

  bool MayBeginValue(const Place& line, int first) const;
  bool SkipToValue();
  absl::Status ReadValue(JsonDocument& document);
  absl::Status RefuseLine();
  absl::Status CheckRestOfLine();
  absl::Status Recover(const absl::Status& fault);
  absl::Status EndOfInput() const;

  LenientText text_;
  const JsonTables* tables_ = nullptr;
  bool is_done_ = false;
  absl::Status failure_;

  bool has_value_ = false;
  Place start_;                        // Of the last value.
  bool is_lost_ = false;               // It was broken, and the next is yet to be found.
  std::optional<int64_t> list_index_;  // Of the next value, within a list.
  bool list_is_broken_ = false;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_READER_H_
