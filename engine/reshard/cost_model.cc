#include "engine/reshard/cost_model.h"

#include <algorithm>
#include <cmath>

#include "engine/layout/cluster.h"

namespace shardwise {
namespace {

// docs/clusters.md has the formulas and their reasons.
double ClusterSeconds(const Mesh& mesh, Collective collective, AxisSet axes, double bytes) {
  const Cluster& cluster = *mesh.cluster();
  const Cluster::Link& within = cluster.within_host;
  const Cluster::Link& between = cluster.between_hosts;
  const auto ranks = static_cast<double>(mesh.GroupSize(axes));
  const auto share = static_cast<double>(mesh.HostShare(axes));
  const double hosts = ranks / share;
  if (ranks == 1) return 0;
  const double near = share > 1 ? bytes / within.bandwidth : 0;
  const double far = hosts > 1 ? bytes / between.bandwidth : 0;
  if (collective == Collective::kPermute) {
    return cluster.launch_latency + std::max(near, far) +
           std::max(share > 1 ? within.latency : 0, hosts > 1 ? between.latency : 0);
  }
  const double lap = (ranks - hosts) * within.latency + (hosts - 1) * between.latency;
  const double latency =
      cluster.launch_latency + (collective == Collective::kAllReduce ? 2 : 1) * lap;
  if (collective == Collective::kExchange) return latency + std::max(near, far);
  if (collective == Collective::kAllToAll) {
    return latency + std::lerp(far, near, (share - 1) / (ranks - 1));
  }
  return latency + std::max(near, far / share);
}

}  // namespace

CostModel::CostModel(const Mesh& mesh, Objective objective, Features features)
    : mesh_(mesh),
      exchanges_(features.collectives),
      is_timed_on_cluster_(mesh.cluster() != nullptr && objective == Objective::kSeconds) {
  if (const Cluster* cluster = mesh.cluster()) {
    fastest_ = std::max(cluster->within_host.bandwidth, cluster->between_hosts.bandwidth);
  }
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (mesh.size(axis) == 1) continue;
    active_axes_ |= 1U << axis;
    fastest_ = std::max(fastest_, mesh.bandwidth(axis));
  }
  groups_[0] = {.ranks = 1, .share = 1, .latency = 0, .slowness = 1};
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    const bool is_timed = objective == Objective::kSeconds && Contains(active_axes_, axis);
    const Price latency = is_timed ? mesh.latency(axis) * fastest_ : 0;
    const double slowness = is_timed ? fastest_ / mesh.bandwidth(axis) : 1;
    if (Contains(active_axes_, axis)) least_latency_ = std::min(least_latency_, latency);
    for (AxisSet rest = 0; rest < 1U << axis; ++rest) {
      const int64_t ranks = groups_[rest].ranks * mesh.size(axis);
      groups_[rest | 1U << axis] = {.ranks = ranks,
                                    .share = 1.0 / static_cast<double>(ranks),
                                    .latency = std::max(groups_[rest].latency, latency),
                                    .slowness = std::max(groups_[rest].slowness, slowness)};
    }
  }
}

Price CostModel::ClusterPrice(Collective collective, AxisSet axes, double bytes) const {
  return ClusterSeconds(mesh_, collective, axes, bytes) * fastest_ + kStepPrice;
}

double StepSeconds(const Mesh& mesh, Collective collective, AxisSet axes, int64_t bytes) {
  if (mesh.cluster() != nullptr) {
    return ClusterSeconds(mesh, collective, axes, static_cast<double>(bytes));
  }
  double latency = 0;
  double bandwidth = std::numeric_limits<double>::infinity();
  for (const int axis : EachAxis(axes)) {
    if (mesh.size(axis) == 1) continue;
    latency = std::max(latency, mesh.latency(axis));
    bandwidth = std::min(bandwidth, mesh.bandwidth(axis));
  }
  return latency + static_cast<double>(bytes) / bandwidth;
}

}  // namespace shardwise
