// Writes JSON straight into a string.
#ifndef SHARDWISE_ENGINE_JSON_WRITER_H_
#define SHARDWISE_ENGINE_JSON_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "engine/json/document.h"

namespace shardwise {

// Appends one value, on one line, and supplies the commas. Whatever the strings hold, the text is
// valid UTF-8 without control characters.
class JsonWriter {
 public:
  enum class Spacing : uint8_t { kCompact, kForPeople };

  explicit JsonWriter(std::string& text, Spacing spacing = Spacing::kCompact)
      : text_(text), is_spaced_(spacing == Spacing::kForPeople) {}

  JsonWriter& BeginObject() { return Open('{'); }
  JsonWriter& EndObject() { return Close('}'); }
  JsonWriter& BeginList() { return Open('['); }
  JsonWriter& EndList() { return Close(']'); }
  JsonWriter& Key(std::string_view key) { return String(key).EndKey(); }
  // A literal of ours needs no escaping.
  template <size_t N>
  JsonWriter& Key(const char (&key)[N]) {
    return Quote({key, N - 1}).EndKey();
  }

  JsonWriter& Null() { return Raw("null"); }
  JsonWriter& Bool(bool flag) { return Raw(flag ? "true" : "false"); }
  JsonWriter& Int(int64_t integer);
  // Always with a point or an exponent; "inf", "-inf" and "nan" as strings.
  JsonWriter& Float(double number);
  JsonWriter& String(std::string_view text);
  JsonWriter& Ints(absl::Span<const int64_t> integers);
  JsonWriter& Copy(Json value);
  // A value that is JSON already.
  JsonWriter& Raw(std::string_view json);

  // A list, for which `write(entry)` writes each entry.
  template <typename Entries, typename Write>
  JsonWriter& List(const Entries& entries, Write write) {
    BeginList();
    for (const auto& entry : entries) write(entry);
    return EndList();
  }

 private:
  void Separate();
  JsonWriter& Quote(std::string_view escaped);
  JsonWriter& EndKey();
  JsonWriter& Open(char bracket);
  JsonWriter& Close(char bracket);

  std::string& text_;
  bool is_spaced_;
  bool needs_comma_ = false;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_WRITER_H_
