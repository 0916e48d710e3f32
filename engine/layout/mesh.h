// A grid of ranks, and the links along each of its axes.
#ifndef SHARDWISE_ENGINE_LAYOUT_MESH_H_
#define SHARDWISE_ENGINE_LAYOUT_MESH_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/limits.h"
#include "engine/layout/shape.h"

namespace shardwise {

inline constexpr double kDefaultBandwidth = 1e11;
inline constexpr double kDefaultLatency = 5e-6;

// A rank's index along each axis.
using Coordinate = std::array<int64_t, kMaxAxes>;

// A set of axes: bit `a` stands for axis `a`.
using AxisSet = unsigned;

constexpr bool Contains(AxisSet axes, int axis) { return (axes >> axis) & 1U; }

struct Cluster;
struct TokenRouting;

// Every list but `shape` may be empty, for the default.
struct MeshOptions {
  IntList shape;
  std::vector<std::string> names;
  std::vector<double> bandwidth;  // Bytes a second.
  std::vector<double> latency;    // Seconds.
  std::vector<int64_t> ranks;     // In row-major order; by default 0, 1, 2 and so on.
  // Where a dim is split by expert: how many times its even share the busiest rank is priced at.
  double load_factor = 1;
  // What cuts ragged dims in one run. No decision or price depends on it.
  std::shared_ptr<const TokenRouting> routing;
  // In place of `bandwidth` and `latency`: its links price each step, by where the ranks lie.
  std::shared_ptr<const Cluster> cluster;
};

class Mesh {
 public:
  // One axis of one rank.
  Mesh() = default;

  static absl::StatusOr<Mesh> Create(MeshOptions options);

  int axes() const { return static_cast<int>(options_.shape.size()); }
  const IntList& shape() const { return options_.shape; }
  int64_t size(int axis) const { return options_.shape[axis]; }
  // On a cluster, these two are of one message along the axis, over the link that it may need.
  double bandwidth(int axis) const {
    if (!options_.bandwidth.empty()) return options_.bandwidth[axis];
    return cluster() == nullptr ? kDefaultBandwidth : ClusterBandwidth(axis);
  }
  double latency(int axis) const {
    if (!options_.latency.empty()) return options_.latency[axis];
    return cluster() == nullptr ? kDefaultLatency : ClusterLatency(axis);
  }
  // The axis's name, or its number if it has none.
  std::string name(int axis) const;
  const MeshOptions& options() const { return options_; }

  // Null if the mesh has none.
  const TokenRouting* routing() const { return options_.routing.get(); }
  absl::StatusOr<Mesh> WithRouting(TokenRouting routing) const;

  // Null if the mesh has none.
  const Cluster* cluster() const { return options_.cluster.get(); }
  // The cluster takes the place of the mesh's own links.
  absl::StatusOr<Mesh> OnCluster(std::shared_ptr<const Cluster> cluster) const;
  // On a cluster: how many ranks of a group over `axes` are sure to share a host.
  int64_t HostShare(AxisSet axes) const;
  bool CrossesHosts(AxisSet axes) const { return HostShare(axes) < GroupSize(axes); }

  int64_t rank_count() const { return ElementCount(options_.shape); }
  // How many ranks take part in a collective over `axes`.
  int64_t GroupSize(AxisSet axes) const;

  // A position counts the mesh's ranks in row-major order, from 0 to rank_count() - 1.
  Coordinate CoordinateAt(int64_t position) const;
  int64_t PositionOf(const Coordinate& coordinate) const;
  int64_t RankAt(int64_t position) const;
  // Nothing for a rank outside the mesh.
  std::optional<int64_t> PositionOfRank(int64_t rank) const;

 private:
  double ClusterBandwidth(int axis) const;
  double ClusterLatency(int axis) const;
  bool SharesHost(int axis, int64_t neighbours) const;
  absl::Status PlaceOnCluster();

  MeshOptions options_ = {.shape = {1}};
  std::array<int32_t, kMaxAxes> host_shares_ = {};  // By axis.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_MESH_H_
