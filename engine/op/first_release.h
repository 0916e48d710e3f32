// The names that built-in ops had in the first release. Any other may be that of a user's own op,
// and a built-in op that came later gives way to it.
#ifndef SHARDWISE_ENGINE_OP_FIRST_RELEASE_H_
#define SHARDWISE_ENGINE_OP_FIRST_RELEASE_H_

#include <string_view>

namespace shardwise {

// `name` has no namespace and no overload. An op's in-place and foreach forms count as the op.
bool WasInFirstRelease(std::string_view name);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_FIRST_RELEASE_H_
