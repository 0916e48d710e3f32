#include "engine/plan/meshes.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/cluster.h"

namespace shardwise {
namespace {

constexpr int64_t kMostListedRanks = 1 << 16;

// The likeliest first, in case the search is ended early.
absl::StatusOr<std::vector<Mesh>> MeshesLike(const Mesh& own) {
  const int64_t per_host = own.cluster()->ranks_per_host;
  const int64_t ranks = own.cluster()->hosts ? *own.cluster()->hosts * per_host : own.rank_count();
  MeshOptions options = own.options();
  options.ranks.clear();
  options.shape.assign(std::max(own.axes(), 2), 1);
  if (options.names.size() == 1) options.names.push_back(options.names[0] == "tp" ? "dp" : "tp");
  std::vector<int64_t> sizes;
  for (int64_t size = std::min(per_host, ranks); size >= 1; --size) {
    if (std::min(per_host, ranks) % size == 0) sizes.push_back(size);
  }
  sizes.insert(sizes.end(), {2 * per_host, 4 * per_host});
  std::vector<Mesh> meshes;
  for (const int64_t last : sizes) {
    if (ranks % last != 0) continue;
    options.shape.front() = ranks / last;
    options.shape.back() = last;
    ASSIGN_OR_RETURN(meshes.emplace_back(), Mesh::Create(options));
  }
  // The other order of ranks: the first axis runs within hosts, and the last across them.
  if (per_host == 1 || ranks <= per_host || ranks % per_host != 0 || ranks > kMostListedRanks) {
    return meshes;
  }
  options.shape.front() = ranks / per_host;
  options.shape.back() = per_host;
  for (int64_t position = 0; position < ranks; ++position) {
    options.ranks.push_back(position % per_host * options.shape.front() + position / per_host);
  }
  ASSIGN_OR_RETURN(meshes.emplace_back(), Mesh::Create(std::move(options)));
  return meshes;
}

}  // namespace

absl::StatusOr<Plan> PlanOnBestMesh(const Registry& registry, Graph& graph,
                                    const PlanOptions& options, std::vector<MeshTotals>& tried) {
  if (graph.mesh().cluster() == nullptr) return Invalid("to choose a mesh, give a cluster");
  ASSIGN_OR_RETURN(const std::vector<Mesh> meshes, MeshesLike(graph.mesh()));
  const auto started = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  };
  PlanOptions each = options;
  if (options.work_limit)
    each.work_limit = *options.work_limit / static_cast<int64_t>(meshes.size());
  bool is_stopped = false;
  if (options.on_progress) {
    each.on_progress = [&](PlanProgress progress) {
      progress.elapsed_seconds = elapsed();
      const PlanControl wish = options.on_progress(progress);
      is_stopped |= wish != PlanControl::kContinue;
      return wish;
    };
  }
  const auto rating = [&](const MeshTotals& entry) {
    return RatingOf(entry.totals, options.objective);
  };
  std::optional<Plan> best;
  absl::Status misfit;
  for (size_t i = 0; i < meshes.size() && !is_stopped; ++i) {
    const double left = std::max(0.0, options.time_limit_seconds - elapsed());
    if (best && left == 0) break;
    if (misfit = graph.SetMesh(meshes[i]); !misfit.ok()) continue;
    each.time_limit_seconds = left / static_cast<double>(meshes.size() - i);
    ASSIGN_OR_RETURN(Plan plan, PlanGraph(registry, graph, each));
    const MeshTotals entry = {meshes[i], plan.totals};
    const auto place =
        tried.insert(std::ranges::upper_bound(tried, rating(entry), {}, rating), entry);
    if (place == tried.begin()) best = std::move(plan);
  }
  if (!best) return Within("no mesh of the cluster fits the graph's placements", misfit);
  RETURN_IF_ERROR(graph.SetMesh(tried[0].mesh));
  return *std::move(best);
}

}  // namespace shardwise
