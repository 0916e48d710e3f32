#include "api/settings.h"

#include <limits>

#include "engine/base/status.h"

namespace shardwise {

PlanOptions SearchOptionsFor(const PlanSettings& settings) {
  const double default_seconds =
      settings.work_limit ? std::numeric_limits<double>::infinity() : kDefaultTimeLimit;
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
  PlanOptions options = SearchOptionsFor(settings);
  options.device = {settings.device_flops.value_or(description.device.flops),
                    settings.device_bandwidth.value_or(description.device.memory_bandwidth)};
  options.memory_limit = settings.memory_limit ? settings.memory_limit : description.memory_limit;
  options.features = description.features | settings.features;
  options.optimizer_state = settings.optimizer_state;
  return options;
}

std::string MisfitText(const Plan& plan, int64_t memory_limit) {
  return absl::StrCat("no plan was found that fits the memory limit of ", memory_limit,
                      " bytes; the smallest peak found is ", plan.totals.peak_bytes, " bytes");
}

}  // namespace shardwise
