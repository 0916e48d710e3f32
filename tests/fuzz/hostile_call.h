// Calls that are nearly right, which get further into a rule than random text does.
#ifndef SHARDWISE_TESTS_FUZZ_HOSTILE_CALL_H_
#define SHARDWISE_TESTS_FUZZ_HOSTILE_CALL_H_

#include <optional>
#include <string_view>

#include "engine/op/call.h"

namespace shardwise::fuzz {

struct HostileCall {
  Mesh mesh;
  Request request;
};

// One of the op's samples, with the mesh, layouts and extreme values that `bytes` choose. Nothing
// if the op has no samples.
std::optional<HostileCall> MakeHostileCall(const Op& op, std::string_view bytes);

}  // namespace shardwise::fuzz

#endif  // SHARDWISE_TESTS_FUZZ_HOSTILE_CALL_H_
