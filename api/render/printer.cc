#include "api/render/printer.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/json/unicode.h"

namespace shardwise::render {
namespace {

struct Look {
  std::string_view ansi;
  std::string_view css;  // Its colours read on a light page and on a dark one.
};

// In the order of Style.
constexpr std::array<Look, 8> kLooks = {{
    {},
    {"1", "font-weight:bold"},
    {"2", "opacity:.65"},
    {"32", "color:#2a9152"},
    {"1;31", "color:#dc4538;font-weight:bold"},
    {"33", "color:#b07a10"},
    {"36", "color:#2f80d8"},
    {"35", "color:#ab5bc9"},
}};

// A notebook also leaves what is in <pre> alone when it looks for formulas.
constexpr std::string_view kOpenText = R"(<pre style="margin:0;line-height:1.3">)";
constexpr std::string_view kCloseText = "</pre>";

}  // namespace

Printer& Printer::Text(std::string_view text, Style style) {
  if (text.empty()) return *this;
  const std::string safe = markup_ == Markup::kHtml ? MarkupText(text) : Printable(text);
  const Look& look = kLooks[static_cast<int>(style)];
  if (style == Style::kPlain || markup_ == Markup::kPlain) {
    buffer_ += safe;
  } else if (markup_ == Markup::kTerminal) {
    absl::StrAppend(&buffer_, "\x1B[", look.ansi, "m", safe, "\x1B[0m");
  } else {
    absl::StrAppend(&buffer_, "<span style=\"", look.css, "\">", safe, "</span>");
  }
  return *this;
}

Printer& Printer::Line(std::string_view text, Style style) {
  Text(text, style);
  buffer_ += '\n';
  OnLineEnd();
  return *this;
}

void Printer::Figure(absl::FunctionRef<void()> print) {
  buffer_ += kCloseText;
  print();
  // HTML drops a newline that comes straight after <pre>, so the text's own must not be the first.
  absl::StrAppend(&buffer_, kOpenText, "\n");
}

std::string Printed(Markup markup, absl::FunctionRef<void(Printer&)> print) {
  Printer out(markup);
  print(out);
  if (markup != Markup::kHtml) return std::move(out.buffer());
  return absl::StrCat("<div class=\"shardwise\">", kOpenText, out.buffer(), kCloseText, "</div>");
}

// XML has no way at all to write control characters, U+FFFE or U+FFFF.
std::string MarkupText(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"},
                                               {"<", "&lt;"},
                                               {">", "&gt;"},
                                               {"\"", "&quot;"},
                                               {"\xEF\xBF\xBE", "\\ufffe"},
                                               {"\xEF\xBF\xBF", "\\uffff"}});
}

}  // namespace shardwise::render
