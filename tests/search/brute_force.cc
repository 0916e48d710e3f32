#include "tests/search/brute_force.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <set>

#include "engine/layout/cluster.h"
#include "engine/reshard/cost_model.h"

namespace shardwise {
namespace {

std::vector<Layout> AllLayouts(int axes, int dims) {
  std::vector<Layout> layouts = {Layout()};
  std::set<uint64_t> seen = {0};
  for (size_t next = 0; next < layouts.size(); ++next) {
    for (int axis = 0; axis < axes; ++axis) {
      for (int dim = -1; dim < dims && layouts[next][axis].is_replicate(); ++dim) {
        const Layout layout =
            layouts[next].With(axis, dim < 0 ? Placement::Partial() : Placement::Shard(dim));
        if (seen.insert(layout.bits()).second) layouts.push_back(layout);
      }
    }
  }
  return layouts;
}

char Kind(Placement placement) {
  if (placement.is_shard()) return 'S';
  return placement.is_partial() ? 'P' : 'R';
}

int64_t Bytes(const Shape& shape, const TensorSpec& tensor) {
  return ElementCount(shape) * ByteSize(tensor.dtype);
}

// The axes of a permute, if the ranks hold the same equal pieces before and after.
std::optional<AxisSet> PermuteAxes(const TensorSpec& tensor, Layout from, Layout to,
                                   const Mesh& mesh) {
  AxisSet axes = from.AxesUnlike(to);
  if ((axes & (from.partial_axes() | to.partial_axes())) != 0) return std::nullopt;
  for (int dim = 0; dim < tensor.dims(); ++dim) {
    const int64_t parts = mesh.GroupSize(from.AxesSplitting(dim));
    if (parts != mesh.GroupSize(to.AxesSplitting(dim)) || tensor.shape[dim] % parts != 0) {
      return std::nullopt;
    }
  }
  Shape probe(tensor.dims(), mesh.rank_count());
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    Coordinate unit = {};
    unit[axis] = 1;
    if (PieceAt(probe, from, mesh, unit) != PieceAt(probe, to, mesh, unit)) axes |= 1U << axis;
  }
  return axes;
}

// Any step but a permute. The axes that it leaves alone keep their turns.
std::optional<Step> OneCollective(const TensorSpec& tensor, Layout from, Layout to,
                                  const Mesh& mesh) {
  Step step = {.axes = from.AxesUnlike(to), .from = from, .to = to};
  const int first = std::countr_zero(step.axes);
  const std::string change = {Kind(from[first]), Kind(to[first])};
  for (const int axis : EachAxis(step.axes)) {
    if (Kind(from[axis]) != change[0] || Kind(to[axis]) != change[1]) return std::nullopt;
    if (change == "SS" && (to.AxesWith(from[axis]) & step.axes) != 0) return std::nullopt;
  }
  const int64_t n = mesh.GroupSize(step.axes);
  const Shape before = LargestPiece(tensor.shape, from, mesh);
  Shape after = LargestPiece(tensor.shape, to, mesh);
  if (change == "SR") {
    step = {Collective::kAllGather, step.axes, from, to, {(n - 1) * Bytes(before, tensor)}};
  } else if (change == "PS") {
    step = {Collective::kReduceScatter, step.axes, from, to, {(n - 1) * Bytes(after, tensor)}};
  } else if (change == "PR") {
    step = {Collective::kAllReduce,
            step.axes,
            from,
            to,
            {CeilDiv(2 * (n - 1) * Bytes(before, tensor), n)}};
  } else if (change == "SS") {
    for (int dim = 0; dim < tensor.dims(); ++dim) after[dim] = std::min(before[dim], after[dim]);
    step = {Collective::kAllToAll, step.axes, from, to, {(n - 1) * Bytes(after, tensor)}};
  } else if (change[0] == 'R') {
    step.collective = change == "RS" ? Collective::kSlice : Collective::kPartition;
  } else {
    return std::nullopt;
  }
  return step;
}

}  // namespace

Mesh RandomMesh(Random& random, int axes, const std::vector<int64_t>& sizes) {
  MeshOptions options;
  const bool is_uniform = Pick(random, 2) == 0;
  for (int axis = 0; axis < axes; ++axis) {
    options.shape.push_back(sizes[Pick(random, sizes.size())]);
    if (is_uniform) continue;
    options.bandwidth.push_back(1e9 * (1 + Pick(random, 12)));
    options.latency.push_back(1e-7 * Pick(random, 4));
  }
  return *Mesh::Create(options);
}

Mesh OnRandomCluster(Random& random, const Mesh& mesh) {
  const auto link = [&] {
    return Cluster::Link{1e9 * (1 + Pick(random, 12)), 1e-7 * Pick(random, 4)};
  };
  return *mesh.OnCluster(std::make_shared<Cluster>(Cluster{.ranks_per_host = 1 + Pick(random, 8),
                                                           .launch_latency = 1e-7 * Pick(random, 4),
                                                           .within_host = link(),
                                                           .between_hosts = link()}));
}

Layout RandomLayout(Random& random, const Mesh& mesh, int dims, Reduce reduce) {
  std::vector<int> order(mesh.axes());
  std::iota(order.begin(), order.end(), 0);
  if (Pick(random, 3) == 0) std::shuffle(order.begin(), order.end(), random);
  Layout layout;
  for (const int axis : order) {
    const int choice = Pick(random, dims + 2);
    if (choice < dims) layout = layout.With(axis, Placement::Shard(choice));
    if (choice == dims) layout = layout.With(axis, Placement::Partial(reduce));
  }
  return layout;
}

double Measure(const Cost& cost, Objective objective) {
  return objective == Objective::kBytes ? static_cast<double>(cost.bytes) : cost.seconds;
}

std::optional<Step> SingleStep(const TensorSpec& tensor, Layout from, Layout to, const Mesh& mesh) {
  if (from == to) return std::nullopt;
  std::optional<Step> step = OneCollective(tensor, from, to, mesh);
  if (!step) {
    const std::optional<AxisSet> axes = PermuteAxes(tensor, from, to, mesh);
    if (!axes) return std::nullopt;
    step = {Collective::kPermute,
            *axes,
            from,
            to,
            {Bytes(LargestPiece(tensor.shape, from, mesh), tensor)}};
  }
  if (IsLocal(step->collective)) return step;
  if (mesh.cluster() != nullptr) {  // tests/python/test_cluster.py holds this to its formulas.
    step->cost.seconds = StepSeconds(mesh, step->collective, step->axes, step->cost.bytes);
    return step;
  }
  double latency = 0;
  double bandwidth = std::numeric_limits<double>::infinity();
  for (const int axis : EachAxis(step->axes)) {
    latency = std::max(latency, mesh.latency(axis));
    bandwidth = std::min(bandwidth, mesh.bandwidth(axis));
  }
  step->cost.seconds = latency + static_cast<double>(step->cost.bytes) / bandwidth;
  return step;
}

std::vector<Distance> AllDistances(const TensorSpec& tensor, const Mesh& mesh,
                                   Objective objective) {
  std::vector<Distance> all;
  for (const Layout layout : AllLayouts(mesh.axes(), tensor.dims())) {
    all.push_back({layout, layout == tensor.layout ? 0 : std::numeric_limits<double>::infinity()});
  }
  const auto is_nearer = [](const Distance& a, const Distance& b) {
    return a.cost != b.cost ? a.cost < b.cost : a.steps < b.steps;
  };
  for (auto done = all.begin(); done != all.end(); ++done) {
    std::iter_swap(done, std::min_element(done, all.end(), is_nearer));
    for (auto other = done + 1; other != all.end(); ++other) {
      const std::optional<Step> step = SingleStep(tensor, done->to, other->to, mesh);
      if (!step) continue;
      const Distance via = {other->to, done->cost + Measure(step->cost, objective),
                            done->steps + 1};
      if (is_nearer(via, *other)) *other = via;
    }
  }
  return all;
}

}  // namespace shardwise
