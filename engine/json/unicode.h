// UTF-8, and what in it is not safe to print.
#ifndef SHARDWISE_ENGINE_JSON_UNICODE_H_
#define SHARDWISE_ENGINE_JSON_UNICODE_H_

#include <string>
#include <string_view>

namespace shardwise {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Removes the first character of `text`, which must not be empty. A byte that begins no valid
// character gives U+FFFD.
char32_t TakeCharacter(std::string_view& text);

// Valid UTF-8 in which each control character is spelled out, as "\u001b".
std::string Printable(std::string_view text);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_UNICODE_H_
