// Turns an assignment into a plan.
#ifndef SHARDWISE_ENGINE_PLAN_WRITER_H_
#define SHARDWISE_ENGINE_PLAN_WRITER_H_

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/model.h"
#include "engine/plan/plan.h"
#include "engine/plan/prices.h"

namespace shardwise {

// Both keep copies for sharing up to the options' limit. Nothing, if the assignment is not allowed.
std::optional<Totals> TotalsOf(const Model& model, Prices& prices, const PlanOptions& options,
                               const Assignment& assignment);
// For one that is allowed. The plan has no bound, baselines or schedule yet.
absl::StatusOr<Plan> WritePlan(const Registry& registry, const Model& model, Prices& prices,
                               const PlanOptions& options, const Assignment& assignment,
                               SearchMonitor& monitor);

// The layouts that each variable has, by its node of the original graph and its place among that
// node's. They carry an assignment to another model. `origins` is empty if the model is of that
// graph.
using Layouts = std::map<std::pair<int, int>, decltype(Strategy::layouts)>;

Layouts LayoutsOf(const Model& model, const Assignment& assignment,
                  absl::Span<const int> origins = {});
// Where the model lacks one of them, the variable stays as it is in `assignment`.
Assignment AssignmentOf(const Model& model, const Layouts& layouts, Assignment assignment,
                        absl::Span<const int> origins = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_WRITER_H_
