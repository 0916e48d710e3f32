// Holds a description to its `expect`.
#ifndef SHARDWISE_CLI_EXPECT_H_
#define SHARDWISE_CLI_EXPECT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/context.h"
#include "engine/json/document.h"

namespace shardwise::cli {

// A key of `expect` that does not hold.
struct Difference {
  std::string key;
  std::string expected;
  std::string actual;
};

// Nothing if the case passes. It is an error if the case is not JSON, if its `expect` is
// malformed, or if it has none and is refused.
absl::StatusOr<std::vector<Difference>> CheckCase(const JsonDocument& document, uint64_t seed,
                                                  Context& context);

// An `expect` that holds for the description today, as JSON.
absl::StatusOr<std::string> RecordExpectation(Json description, const Engine& engine);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_EXPECT_H_
