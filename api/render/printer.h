// Styled text for people, in any markup.
#ifndef SHARDWISE_API_RENDER_PRINTER_H_
#define SHARDWISE_API_RENDER_PRINTER_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "api/questions.h"

namespace shardwise::render {

enum class Style : uint8_t { kPlain, kStrong, kFaint, kGood, kBad, kWarning, kSplit, kPartial };

class Printer {
 public:
  explicit Printer(Markup markup) : markup_(markup) {}
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;
  virtual ~Printer() = default;

  Markup markup() const { return markup_; }

  // Control characters in `text` are spelled out, newlines too, so any text is safe here.
  Printer& Text(std::string_view text, Style style = Style::kPlain);
  // The same, and ends the line.
  Printer& Line(std::string_view text = {}, Style style = Style::kPlain);
  // For text that is known to be safe, such as a JsonWriter's.
  std::string& buffer() { return buffer_; }

  // In HTML: puts what `print` writes, which has tags of its own, between the lines of text.
  void Figure(absl::FunctionRef<void()> print);

 private:
  virtual void OnLineEnd() {}

  Markup markup_;
  std::string buffer_;
};

// All that `print` writes.
std::string Printed(Markup markup, absl::FunctionRef<void(Printer&)> print);

// Any text, made safe for an element or a quoted attribute of HTML or XML.
std::string MarkupText(std::string_view text);

}  // namespace shardwise::render

#endif  // SHARDWISE_API_RENDER_PRINTER_H_
