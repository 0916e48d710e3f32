// The "collectives" of a rewrite in a rule file: the words of Collectives, as data.
#ifndef SHARDWISE_ENGINE_RULEFILE_SENDING_H_
#define SHARDWISE_ENGINE_RULEFILE_SENDING_H_

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/op/program.h"

namespace shardwise {

// Null, where the list is absent or empty.
absl::StatusOr<OwnedRewrite::State> ReadCollectives(Json list, const Schema& schema);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RULEFILE_SENDING_H_
