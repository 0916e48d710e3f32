// The choices that lie outside the search for placements: how much to recompute, and how much a
// reshard counts that compute may hide. Each gets a search of its own, and the best plan wins.
//
// On a cluster the search's count of memory lacks the schedule's temporaries. A plan that overflows
// by those is searched for again, under a limit that is so much lower.
#ifndef SHARDWISE_ENGINE_PLAN_TUNING_H_
#define SHARDWISE_ENGINE_PLAN_TUNING_H_

#include "absl/status/statusor.h"
#include "engine/plan/monitor.h"
#include "engine/plan/plan.h"
#include "engine/plan/writer.h"

namespace shardwise {

// What an earlier search of the graph chose, for the next to start from.
struct Chosen {
  Layouts layouts;
  int level = 0;  // Of recomputation.
  std::optional<double> overlap_weight;
};

// It also starts from `chosen`, and leaves its own choice there.
absl::StatusOr<Plan> TunePlan(const Registry& registry, const Graph& graph,
                              const PlanOptions& options, SearchMonitor& monitor, Chosen& chosen);

// Tells the monitor what `plan` comes to, and the bound on that.
void RecordPlan(const Plan& plan, Objective objective, SearchMonitor& monitor);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_TUNING_H_
