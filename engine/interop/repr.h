// The syntax that Python's reprs share: words, strings, and brackets with perhaps a name before.
#ifndef SHARDWISE_ENGINE_INTEROP_REPR_H_
#define SHARDWISE_ENGINE_INTEROP_REPR_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace shardwise {

// It views the text that it was read from.
struct Repr {
  enum class Kind : uint8_t { kWord, kString, kBrackets };

  Kind kind = Kind::kWord;
  std::string_view text;    // All of it but the key, for messages.
  std::string_view key;     // Of an item that is written `key=value` or `key: value`.
  std::string_view word;    // Also a string's contents, or the name before the brackets.
  std::vector<Repr> items;  // Within the brackets, of whichever shape.

  // Whether it is brackets with this name, after any module: "Size" for "torch.Size([2])".
  bool IsCall(std::string_view name) const;
  // The item with this key, or null.
  const Repr* Find(std::string_view name) const;
  absl::StatusOr<int64_t> Int() const;
};

absl::StatusOr<Repr> ParseRepr(std::string_view text);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_INTEROP_REPR_H_
