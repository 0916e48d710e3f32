#include "engine/reshard/cost_model.h"

#include <algorithm>

namespace shardwise {

CostModel::CostModel(const Mesh& mesh, Objective objective, Features features)
    : mesh_(mesh), exchanges_(features.collectives) {
  double fastest = 0;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (mesh.size(axis) == 1) continue;
    active_axes_ |= 1U << axis;
    fastest = std::max(fastest, mesh.bandwidth(axis));
  }
  groups_[0] = {.ranks = 1, .share = 1, .latency = 0, .slowness = 1};
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    const bool is_timed = objective == Objective::kSeconds && Contains(active_axes_, axis);
    const Price latency = is_timed ? mesh.latency(axis) * fastest : 0;
    const double slowness = is_timed ? fastest / mesh.bandwidth(axis) : 1;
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

double StepSeconds(const Mesh& mesh, AxisSet axes, int64_t bytes) {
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
