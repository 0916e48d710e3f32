#include "engine/reshard/merged_axes.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

namespace shardwise {
namespace {

using Runs = absl::InlinedVector<AxisSet, kMaxAxes>;

Runs RunsOf(Layout from, Layout to, AxisSet active) {
  Runs runs;
  int last = -1;
  for (const int axis : EachAxis(active)) {
    const auto follows = [&](Layout layout) {
      return layout[axis] == layout[last] &&
             (!layout[axis].is_shard() || layout.turn(axis) == layout.turn(last) + 1);
    };
    if (last < 0 || !follows(from) || !follows(to)) runs.push_back(0);
    runs.back() |= 1U << axis;
    last = axis;
  }
  return runs;
}

absl::StatusOr<Mesh> MeshOf(const Runs& runs, const Mesh& mesh) {
  MeshOptions options;
  for (const AxisSet run : runs) {
    options.shape.push_back(mesh.GroupSize(run));
    double& bandwidth = options.bandwidth.emplace_back(std::numeric_limits<double>::max());
    double& latency = options.latency.emplace_back(0);
    for (const int axis : EachAxis(run)) {
      bandwidth = std::min(bandwidth, mesh.bandwidth(axis));
      latency = std::max(latency, mesh.latency(axis));
    }
  }
  return Mesh::Create(std::move(options));
}

Layout Merged(Layout layout, const Runs& runs) {
  Layout merged;
  for (int turn = 0; turn < kMaxAxes; ++turn) {
    for (int run = 0; run < runs.size(); ++run) {
      const int first = *EachAxis(runs[run]);
      if (layout.turn(first) == turn) merged = merged.With(run, layout[first]);
    }
  }
  return merged;
}

Layout Spread(Layout merged, const Runs& runs) {
  Layout layout;
  for (int turn = 0; turn < runs.size(); ++turn) {
    for (int run = 0; run < runs.size(); ++run) {
      if (merged.turn(run) != turn) continue;
      for (const int axis : EachAxis(runs[run])) layout = layout.With(axis, merged[run]);
    }
  }
  return layout;
}

}  // namespace

void ImproveOnMergedAxes(const TensorSpec& tensor, const LayoutGraph& graph, Objective objective,
                         Layout from, Layout to, Budget& budget, Path& path) {
  if (path.is_cheapest() || !from.is_plain() || !to.is_plain()) return;
  const Runs runs = RunsOf(from, to, graph.costs().active_axes());
  if (runs.size() > kMaxExactAxes) return;
  const absl::StatusOr<Mesh> mesh = MeshOf(runs, graph.costs().mesh());
  if (!mesh.ok()) return;
  const CostModel costs(*mesh, objective);
  const LayoutGraph coarse(tensor, costs);
  Path merged = DirectPath(coarse, Merged(from, runs), Merged(to, runs));
  Improve(coarse, Merged(from, runs), Merged(to, runs), kNoPrice, budget, merged);

  Path spread = {.bound = path.bound};
  for (const Move& step : merged.moves) {
    Move move = {Spread(step.to, runs), step.collective};
    for (const int run : EachAxis(step.axes)) move.axes |= runs[run];
    if (move.collective == Collective::kPermute) move = *graph.Permute(from, move.to);
    spread.price += graph.PriceOf(std::exchange(from, move.to), move);
    spread.moves.push_back(move);
  }
  if (IsCheaper(spread.price, path.price)) path = std::move(spread);
}

}  // namespace shardwise
