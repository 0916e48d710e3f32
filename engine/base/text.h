// Helpers for the wording of messages.
#ifndef SHARDWISE_ENGINE_BASE_TEXT_H_
#define SHARDWISE_ENGINE_BASE_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/types/span.h"

namespace shardwise {

// A user's text in quotes, cut short if it is long.
std::string Quoted(std::string_view text);

// "1 axis", "2 axes". The plural defaults to the singular with an s.
std::string Counted(int64_t count, std::string_view singular, std::string_view plural = {});

// "; did you mean 'a' or 'b'?" for the names nearest to `word`, or nothing if none is near.
std::string DidYouMean(std::string_view word, absl::Span<const std::string_view> names);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_BASE_TEXT_H_
