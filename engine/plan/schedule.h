// When a plan's reshards run, on a cluster.
//
// A rank computes one node after another, and has two links that each carry one collective at a
// time: within its host, and between hosts. A reshard of a tensor that is there early may start
// early, and that of a gradient may end late. Both hold memory meanwhile, so the step is played
// through with more and more in flight, and the quickest that fits is taken.
#ifndef SHARDWISE_ENGINE_PLAN_SCHEDULE_H_
#define SHARDWISE_ENGINE_PLAN_SCHEDULE_H_

#include "engine/plan/plan.h"

namespace shardwise {

// Gives `plan` its schedule and its step's time, and replaces its memory with what that holds.
// `graph` is the one whose nodes it has.
void SchedulePlan(const Graph& graph, const PlanOptions& options, Plan& plan);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_SCHEDULE_H_
