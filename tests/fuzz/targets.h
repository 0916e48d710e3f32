// What `./dev fuzz` feeds with arbitrary bytes.
#ifndef SHARDWISE_TESTS_FUZZ_TARGETS_H_
#define SHARDWISE_TESTS_FUZZ_TARGETS_H_

#include <string_view>

#include "absl/status/status.h"

namespace shardwise::fuzz {

// Refusing the input is fine. An error means that a promise was broken.
using Target = absl::Status (*)(std::string_view input);

// Null if there is none of that name.
Target FindTarget(std::string_view name);

}  // namespace shardwise::fuzz

#endif  // SHARDWISE_TESTS_FUZZ_TARGETS_H_
