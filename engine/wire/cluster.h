// A cluster in JSON. docs/clusters.md has its keys.
#ifndef SHARDWISE_ENGINE_WIRE_CLUSTER_H_
#define SHARDWISE_ENGINE_WIRE_CLUSTER_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/json/document.h"
#include "engine/json/writer.h"
#include "engine/layout/cluster.h"

namespace shardwise {

// An object, or a preset's name.
absl::StatusOr<std::shared_ptr<const Cluster>> ReadCluster(Json json);

// What an option takes: a preset's name, the text of an object, or the path of a file with one.
absl::StatusOr<std::shared_ptr<const Cluster>> LoadCluster(std::string_view text);

void WriteCluster(const Cluster& cluster, JsonWriter& out);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_WIRE_CLUSTER_H_
