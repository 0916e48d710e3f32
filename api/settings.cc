#include "api/settings.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

// Choosing a mesh takes several plans.
constexpr double kDefaultTimeForMeshes = 60;

// Which ops a model runs in float32 all the same is in its code, so only a new trace can tell.
absl::Status CheckComputeDType(const Graph& graph, DType wanted) {
  const GraphTensor* largest = nullptr;
  for (const GraphInput& input : graph.inputs()) {
    const GraphTensor& tensor = graph.tensors()[input.tensor];
    if (input.role != Role::kParameter || !IsFloating(tensor.spec.dtype)) continue;
    if (largest == nullptr || tensor.spec.elements() > largest->spec.elements()) largest = &tensor;
  }
  if (largest == nullptr || largest->spec.dtype == wanted) return absl::OkStatus();
  return Invalid("the graph computes in ", ToString(largest->spec.dtype), ", as ",
                 Quoted(largest->name), " shows; to compute in ", ToString(wanted),
                 ", export it again with that compute_dtype");
}

}  // namespace

absl::Status PutOnCluster(const std::shared_ptr<const Cluster>& cluster, Mesh& mesh) {
  if (cluster != nullptr) {
    ASSIGN_OR_RETURN(mesh, mesh.OnCluster(cluster));
  }
  return absl::OkStatus();
}

absl::Status PutOnCluster(const std::shared_ptr<const Cluster>& cluster,
                          ReshardDescription& reshard) {
  RETURN_IF_ERROR(PutOnCluster(cluster, reshard.mesh));
  if (!reshard.to_mesh) return absl::OkStatus();
  return Within("to_mesh", PutOnCluster(reshard.mesh.options().cluster, *reshard.to_mesh));
}

absl::Status SettleMesh(const PlanSettings& settings, Graph& graph) {
  if (!settings.load_factor && settings.cluster == nullptr) return absl::OkStatus();
  MeshOptions options = graph.mesh().options();
  options.load_factor = settings.load_factor.value_or(options.load_factor);
  // A mesh that is to be chosen need not fit.
  if (settings.choose_mesh && settings.cluster != nullptr && settings.cluster->hosts) {
    options.shape.assign(options.shape.size(), 1);
    options.ranks.clear();
  }
  ASSIGN_OR_RETURN(Mesh mesh, Mesh::Create(std::move(options)));
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, mesh));
  return graph.SetMesh(std::move(mesh));
}

PlanOptions SearchOptionsFor(const PlanSettings& settings) {
  double default_seconds = settings.choose_mesh ? kDefaultTimeForMeshes : kDefaultTimeLimit;
  if (settings.work_limit) default_seconds = std::numeric_limits<double>::infinity();
  return {.objective = settings.objective,
          .time_limit_seconds = settings.time_limit.value_or(default_seconds),
          .work_limit = settings.work_limit,
          .threads = settings.threads,
          .seed = settings.seed,
          .on_progress = settings.on_progress};
}

absl::StatusOr<PlanOptions> PlanOptionsFor(const GraphDescription& description,
                                           const PlanSettings& settings) {
  const std::vector<GraphNode>& nodes = description.graph.nodes();
  for (size_t i = 0; settings.strict && i < nodes.size(); ++i) {
    const Op& op = nodes[i].call.op();
    if (op.def().rule) continue;
    return Invalid("nodes[", i, "]: ", op.name,
                   " has no rule, and strict mode refuses to replicate it");
  }
  if (settings.compute_dtype) {
    RETURN_IF_ERROR(CheckComputeDType(description.graph, *settings.compute_dtype));
  }
  PlanOptions options = SearchOptionsFor(settings);
  options.device = description.device;
  options.memory_limit = description.memory_limit;
  const Cluster* cluster = description.graph.mesh().cluster();
  if (cluster != nullptr) {
    options.device = {cluster->flops.value_or(options.device.flops),
                      cluster->memory_bandwidth.value_or(options.device.memory_bandwidth)};
    if (cluster->memory) {
      options.memory_limit =
          std::min(*cluster->memory, options.memory_limit.value_or(*cluster->memory));
    }
  }
  options.device = {settings.device_flops.value_or(options.device.flops),
                    settings.device_bandwidth.value_or(options.device.memory_bandwidth)};
  if (settings.memory_limit) options.memory_limit = settings.memory_limit;
  options.recompute = settings.recompute;
  options.uniform_layers = settings.uniform_layers.value_or(cluster != nullptr);
  options.accumulate = settings.accumulate;
  options.parameter_dtype = settings.parameter_dtype;
  options.reduce_dtype = settings.reduce_dtype;
  options.features = description.features | settings.features;
  options.optimizer_state = settings.optimizer_state;
  return options;
}

std::string MisfitText(const Plan& plan, int64_t memory_limit) {
  return absl::StrCat("no plan was found that fits the memory limit of ", memory_limit,
                      " bytes; the smallest peak found is ", plan.totals.peak_bytes, " bytes");
}

}  // namespace shardwise
