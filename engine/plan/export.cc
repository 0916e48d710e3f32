#include "engine/plan/export.h"

#include <limits>
#include <vector>

#include "engine/base/status.h"
#include "engine/plan/encoding.h"

namespace shardwise {

absl::StatusOr<optimise::Problem> ProblemOf(const Registry& registry, const Graph& graph,
                                            const PlanOptions& options) {
  PlanOptions unhurried = options;
  unhurried.time_limit_seconds = std::numeric_limits<double>::infinity();
  SearchMonitor monitor(unhurried);
  ASSIGN_OR_RETURN(const Model model, BuildModel(registry, graph, options, monitor));
  Prices prices(model, options.objective, monitor);
  prices.StopEstimating();
  const Watch all = {.uses = std::vector<bool>(model.uses.size(), true)};
  const std::optional<Encoding> encoding = Encoding::Create(
      model, prices, options.memory_limit, all, [&] { return monitor.IsCancelled(); });
  RETURN_IF_ERROR(monitor.Check());
  return encoding->problem();
}

}  // namespace shardwise
