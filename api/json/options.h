// An ability's options, from a JSON object.
#ifndef SHARDWISE_API_JSON_OPTIONS_H_
#define SHARDWISE_API_JSON_OPTIONS_H_

#include <string>

#include "absl/status/status.h"
#include "api/options.h"

namespace shardwise {

// `text` may be empty. A key that is null keeps its default.
absl::Status ReadOptions(std::string text, const BoundOptions& options);

}  // namespace shardwise

#endif  // SHARDWISE_API_JSON_OPTIONS_H_
