// A cursor over a line of text, for the parsers of schemas and arguments.
#ifndef SHARDWISE_ENGINE_OP_SCANNER_H_
#define SHARDWISE_ENGINE_OP_SCANNER_H_

#include <string_view>

#include "absl/status/statusor.h"

namespace shardwise {

// Every method skips the spaces before what it reads.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), rest_(text) {}

  std::string_view rest();
  bool AtEnd() { return rest().empty(); }
  void Advance(size_t count) { rest_.remove_prefix(count); }

  // Reads `token` if it comes next.
  bool Take(std::string_view token);
  absl::Status Expect(std::string_view token);
  // Letters, digits, '_' and any of `also`. May be empty.
  std::string_view TakeWord(std::string_view also = {});
  // What stands between the quote that comes next, of either kind, and the one that closes it.
  absl::StatusOr<std::string_view> TakeQuoted();

  // "expected WHAT at column N, found ...".
  absl::Status Expected(std::string_view what);

 private:
  std::string_view text_;
  std::string_view rest_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_SCANNER_H_
