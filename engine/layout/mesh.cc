#include "engine/layout/mesh.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/layout/cluster.h"
#include "engine/layout/token_routing.h"

namespace shardwise {
namespace {

// Bounds that no real link comes near, and that keep every cost finite.
constexpr double kMinBandwidth = 1e-3;
constexpr double kMaxBandwidth = 1e30;
constexpr double kMaxLatency = 1e9;

absl::Status CheckShape(const IntList& shape) {
  if (shape.empty() || shape.size() > kMaxAxes) {
    return Invalid("a mesh has 1 to ", kMaxAxes, " axes, found ", shape.size());
  }
  for (const int64_t size : shape) {
    if (size < 1) return Invalid("a mesh axis needs at least 1 rank, found ", size);
  }
  if (ElementCount(shape) > kMaxRanks) {
    return Invalid("mesh ", ToString(shape), " is past the limit of ", kMaxRanks, " ranks");
  }
  return absl::OkStatus();
}

absl::Status CheckPerAxis(std::string_view key, size_t found, size_t axes) {
  if (found == 0 || found == axes) return absl::OkStatus();
  return Invalid("'", key, "' needs one entry per axis: expected ", axes, ", found ", found);
}

absl::Status CheckLinks(const MeshOptions& options) {
  RETURN_IF_ERROR(CheckPerAxis("bandwidth", options.bandwidth.size(), options.shape.size()));
  RETURN_IF_ERROR(CheckPerAxis("latency", options.latency.size(), options.shape.size()));
  for (const double bandwidth : options.bandwidth) {
    if (bandwidth >= kMinBandwidth && bandwidth <= kMaxBandwidth) continue;
    return Invalid("'bandwidth' must be positive, from ", kMinBandwidth, " to ", kMaxBandwidth,
                   " bytes a second, found ", bandwidth);
  }
  for (const double latency : options.latency) {
    if (latency >= 0 && latency <= kMaxLatency) continue;
    return Invalid("'latency' must be from 0 to ", kMaxLatency, " seconds, found ", latency);
  }
  return absl::OkStatus();
}

absl::Status CheckNames(const MeshOptions& options) {
  const std::vector<std::string>& names = options.names;
  RETURN_IF_ERROR(CheckPerAxis("names", names.size(), options.shape.size()));
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (name->empty()) return Invalid("an axis has an empty name");
    if (std::find(names.begin(), name, *name) != name) {
      return Invalid("two axes are named ", Quoted(*name));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRanks(const MeshOptions& options) {
  if (options.ranks.empty()) return absl::OkStatus();
  if (options.ranks.size() != ElementCount(options.shape)) {
    return Invalid("'ranks' must list the ", ElementCount(options.shape), " ranks of mesh ",
                   ToString(options.shape), ", found ", options.ranks.size());
  }
  std::vector<int64_t> sorted = options.ranks;
  std::sort(sorted.begin(), sorted.end());
  if (sorted[0] < 0) return Invalid("'ranks' cannot be negative, found ", sorted[0]);
  const auto repeated = std::adjacent_find(sorted.begin(), sorted.end());
  if (repeated != sorted.end()) return Invalid("'ranks' lists rank ", *repeated, " twice");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Mesh> Mesh::Create(MeshOptions options) {
  RETURN_IF_ERROR(CheckShape(options.shape));
  RETURN_IF_ERROR(CheckNames(options));
  RETURN_IF_ERROR(CheckLinks(options));
  RETURN_IF_ERROR(CheckRanks(options));
  if (!(options.load_factor >= 1 && options.load_factor <= kMaxRanks)) {
    return Invalid("the load factor must be from 1 to ", kMaxRanks, ", found ",
                   options.load_factor);
  }
  if (options.routing) RETURN_IF_ERROR(Within("routing", CheckRouting(*options.routing)));
  Mesh mesh;
  mesh.options_ = std::move(options);
  if (mesh.cluster() != nullptr) RETURN_IF_ERROR(mesh.PlaceOnCluster());
  return mesh;
}

absl::StatusOr<Mesh> Mesh::OnCluster(std::shared_ptr<const Cluster> cluster) const {
  MeshOptions options = options_;
  options.bandwidth.clear();
  options.latency.clear();
  options.cluster = std::move(cluster);
  return Create(std::move(options));
}

// Whether so many neighbours along the axis lie on one host, wherever they start at a multiple.
bool Mesh::SharesHost(int axis, int64_t neighbours) const {
  const int64_t per_host = cluster()->ranks_per_host;
  const int64_t stride = GroupSize(~0U << (axis + 1));
  if (options_.ranks.empty())
    return rank_count() <= per_host || per_host % (stride * neighbours) == 0;
  for (int64_t position = 0; position < rank_count(); ++position) {
    const int64_t first = position - position / stride % neighbours * stride;
    if (RankAt(position) / per_host != RankAt(first) / per_host) return false;
  }
  return true;
}

absl::Status Mesh::PlaceOnCluster() {
  if (!options_.bandwidth.empty() || !options_.latency.empty()) {
    return Invalid("a mesh on a 'cluster' has that one's links, and no 'bandwidth' or 'latency'");
  }
  RETURN_IF_ERROR(Within("cluster", CheckCluster(*cluster())));
  const int64_t per_host = cluster()->ranks_per_host;
  const int64_t last = options_.ranks.empty() ? rank_count() - 1 : std::ranges::max(options_.ranks);
  if (const std::optional<int64_t> hosts = cluster()->hosts; hosts && last / per_host >= *hosts) {
    return Invalid("the cluster cannot hold mesh ", ToString(shape()), ", which needs rank ", last,
                   ": it has ", Counted(*hosts, "host"), " of ", Counted(per_host, "rank"));
  }
  for (int axis = 0; axis < axes(); ++axis) {
    int64_t share = std::min(size(axis), per_host);
    while (share > 1 && (size(axis) % share != 0 || !SharesHost(axis, share))) --share;
    host_shares_[axis] = static_cast<int32_t>(share);
  }
  return absl::OkStatus();
}

int64_t Mesh::HostShare(AxisSet axes) const {
  int64_t ranks = 1;
  for (int axis = 0; axis < this->axes(); ++axis) {
    if (Contains(axes, axis)) ranks *= host_shares_[axis];
  }
  return ranks;
}

double Mesh::ClusterBandwidth(int axis) const {
  return (CrossesHosts(1U << axis) ? cluster()->between_hosts : cluster()->within_host).bandwidth;
}

double Mesh::ClusterLatency(int axis) const {
  return cluster()->launch_latency +
         (CrossesHosts(1U << axis) ? cluster()->between_hosts : cluster()->within_host).latency;
}

absl::StatusOr<Mesh> Mesh::WithRouting(TokenRouting routing) const {
  MeshOptions options = options_;
  options.routing = std::make_shared<const TokenRouting>(std::move(routing));
  return Create(std::move(options));
}

std::string Mesh::name(int axis) const {
  return options_.names.empty() ? absl::StrCat(axis) : options_.names[axis];
}

int64_t Mesh::GroupSize(AxisSet axes) const {
  int64_t ranks = 1;
  for (int axis = 0; axis < this->axes(); ++axis) {
    if (Contains(axes, axis)) ranks *= size(axis);
  }
  return ranks;
}

Coordinate Mesh::CoordinateAt(int64_t position) const {
  Coordinate coordinate = {};
  for (int axis = axes() - 1; axis >= 0; --axis) {
    coordinate[axis] = position % size(axis);
    position /= size(axis);
  }
  return coordinate;
}

int64_t Mesh::PositionOf(const Coordinate& coordinate) const {
  int64_t position = 0;
  for (int axis = 0; axis < axes(); ++axis) position = position * size(axis) + coordinate[axis];
  return position;
}

int64_t Mesh::RankAt(int64_t position) const {
  return options_.ranks.empty() ? position : options_.ranks[position];
}

std::optional<int64_t> Mesh::PositionOfRank(int64_t rank) const {
  const std::vector<int64_t>& ranks = options_.ranks;
  const int64_t position =
      ranks.empty() ? rank : std::find(ranks.begin(), ranks.end(), rank) - ranks.begin();
  if (position < 0 || position >= rank_count()) return std::nullopt;
  return position;
}

}  // namespace shardwise
