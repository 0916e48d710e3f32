// What the token ops share with each other, and with their forms for a device.
#ifndef SHARDWISE_MOE_TOKENS_H_
#define SHARDWISE_MOE_TOKENS_H_

#include <optional>

#include "engine/op/strategies.h"

namespace shardwise {

// Few enough that tokens share experts.
inline constexpr int64_t kSimulatedExperts = 4;

// The rows in which a pending reduction passes through the gradient of unpermute.
void UnpermuteGradAlgebra(const Call& call, Strategies& s);

// The routing of any of the token ops, and the row in which each rank has the permuted rows of its
// own tokens. `by_token` are the operands with an entry for each token, and `rows` the permuted.
std::optional<RoutedBy> RoutedByTokens(const Call& call);
void AddOwnTokensRow(const Call& call, Strategies& s, Operands by_token, Operands rows);

}  // namespace shardwise

#endif  // SHARDWISE_MOE_TOKENS_H_
