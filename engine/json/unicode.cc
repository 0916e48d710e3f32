#include "engine/json/unicode.h"

#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace shardwise {
namespace {

// The first character that needs one, two, three and four bytes, and the first that is none.
constexpr std::array<char32_t, 5> kFirstOfLength = {0, 0x80, 0x800, 0x10000, 0x110000};
constexpr char32_t kReplacementCharacter = 0xFFFD;

bool IsSurrogate(char32_t character) { return character >= 0xD800 && character < 0xE000; }

// Whether a terminal would act on the character, or reorder the text around it.
bool IsControl(char32_t character) {
  return character < 0x20 || (character >= 0x7F && character <= 0x9F) ||
         (character >= 0x2028 && character <= 0x202E) ||
         (character >= 0x2066 && character <= 0x2069);
}

}  // namespace

char32_t TakeCharacter(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const int following = std::countl_one(lead) - 1;
  if (following < 1 || following > 3 || following > text.size()) return kReplacementCharacter;
  char32_t character = lead & (0x3F >> following);
  for (int i = 0; i < following; ++i) {
    if ((text[i] & 0xC0) != 0x80) return kReplacementCharacter;
    character = character << 6 | (text[i] & 0x3F);
  }
  if (character < kFirstOfLength[following] || character >= kFirstOfLength[following + 1] ||
      IsSurrogate(character)) {
    return kReplacementCharacter;
  }
  text.remove_prefix(following);
  return character;
}

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const std::string_view before = text;
    const char32_t character = TakeCharacter(text);
    if (IsControl(character)) {
      absl::StrAppend(&printable, "\\u", absl::Hex(uint32_t{character}, absl::kZeroPad4));
    } else if (character == kReplacementCharacter) {
      printable += "\uFFFD";
    } else {
      printable += before.substr(0, before.size() - text.size());
    }
  }
  return printable;
}

}  // namespace shardwise
