// The machines that a mesh lies on. Rank r is on host r div `ranks_per_host`.
#ifndef SHARDWISE_ENGINE_LAYOUT_CLUSTER_H_
#define SHARDWISE_ENGINE_LAYOUT_CLUSTER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace shardwise {

// The fields mean what the keys of the same names do in docs/clusters.md.
struct Cluster {
  struct Link {
    double bandwidth = 0;  // Bytes a second, for each rank.
    double latency = 0;    // Seconds for one hop.
  };

  std::string name;
  std::optional<int64_t> hosts;  // Without it, as many as a mesh needs.
  int64_t ranks_per_host = 1;
  double launch_latency = 0;  // Seconds for each collective.
  Link within_host;
  Link between_hosts;

  // Of one rank's device.
  std::optional<double> flops;
  std::optional<double> memory_bandwidth;
  std::optional<int64_t> memory;
};

absl::Status CheckCluster(const Cluster& cluster);

// "a100", "h100" or "h200", in any letter case.
absl::StatusOr<Cluster> ClusterPreset(std::string_view name);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_CLUSTER_H_
