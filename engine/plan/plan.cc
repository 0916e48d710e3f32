#include "engine/plan/plan.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/plan/baselines.h"
#include "engine/plan/search.h"
#include "engine/plan/sorted_routing.h"
#include "engine/plan/tuning.h"
#include "engine/plan/writer.h"

namespace shardwise {
namespace {

// What it takes to end a search and to make the plan of its result.
constexpr double kSecondsToStop = 0.05;
constexpr double kSecondsPerNode = 3e-5;

constexpr int kLeastDeepNodes = 3000;
constexpr double kShareOfLayersAlike = 0.62;

// A deep model on many axes is slow to search. With its layers held alike it is small, and that
// search also shows which prices are too low.
std::optional<Assignment> WithLayersAlike(Model& model, Prices& prices, const PlanOptions& options,
                                          const std::vector<Assignment>& starts,
                                          SearchMonitor& monitor) {
  if (!prices.estimates() || model.moments() < kLeastDeepNodes) return std::nullopt;
  model.leaders = FindLeaders(model);
  if (model.leaders.empty()) return std::nullopt;
  monitor.BeginPart(kShareOfLayersAlike, /*is_strict=*/true);
  absl::StatusOr<Found> found = FindAssignment(model, prices, options, starts, monitor);
  monitor.EndPart();
  model.leaders.clear();
  return found.ok() ? std::optional(std::move(found->assignment)) : std::nullopt;
}

// It also starts from `chosen`, and leaves its own layouts there.
absl::StatusOr<Plan> Search(const Registry& registry, const Graph& graph,
                            const PlanOptions& options, SearchMonitor& monitor, Chosen& chosen) {
  if (graph.mesh().cluster() != nullptr || options.recompute || options.uniform_layers) {
    return TunePlan(registry, graph, options, monitor, chosen);
  }
  ASSIGN_OR_RETURN(Model model, BuildModel(registry, graph, options, monitor));
  Prices prices(model, options.objective, monitor);
  std::vector<Assignment> starts = {GreedyAssignment(model, prices),
                                    DataParallelAssignment(model, prices)};
  if (!chosen.layouts.empty()) starts.push_back(AssignmentOf(model, chosen.layouts, starts[0]));
  Coarser coarser = Coarser::kFirst;
  if (std::optional<Assignment> start = WithLayersAlike(model, prices, options, starts, monitor)) {
    starts.push_back(*std::move(start));
    coarser = Coarser::kDone;
  }
  ASSIGN_OR_RETURN(const Found found,
                   FindAssignment(model, prices, options, starts, monitor, coarser));
  ASSIGN_OR_RETURN(Plan plan,
                   WritePlan(registry, model, prices, options, found.assignment, monitor));
  plan.lower_bound = found.lower_bound;
  plan.greedy = TotalsOf(model, prices, options, starts[0]);
  plan.data_parallel = TotalsOf(model, prices, options, starts[1]);
  chosen.layouts = LayoutsOf(model, found.assignment);
  return plan;
}

// Features enlarge the search, so it begins with the plan that there is without them, and ends with
// that if it finds no better.
absl::StatusOr<Plan> SearchWithFeatures(const Registry& registry, const Graph& graph,
                                        PlanOptions options, SearchMonitor& monitor) {
  const Features used = {.strided =
                             graph.FixesAny([](Layout layout) { return layout.is_strided(); })};
  const Features asked = std::exchange(options.features, used) | used;
  Chosen chosen;
  if (asked == used) return Search(registry, graph, options, monitor, chosen);
  monitor.SetPreliminary(graph.mesh().axes() > 2 ? 0.25 : 0.5);
  absl::StatusOr<Plan> plain = Search(registry, graph, options, monitor, chosen);
  monitor.SetPreliminary(std::nullopt);
  RETURN_IF_ERROR(monitor.Check());
  options.features = asked;
  const std::optional<Graph> named =
      asked.ragged ? WithSortedRoutingNamed(registry, graph) : std::nullopt;
  absl::StatusOr<Plan> plan = Search(registry, named ? *named : graph, options, monitor, chosen);
  for (size_t i = 0; named && plan.ok() && i < plan->nodes.size(); ++i) {
    const int origin = plan->OriginOf(i);
    plan->nodes[i].is_replaced =
        &named->nodes()[origin].call.op() != &graph.nodes()[origin].call.op();
  }
  if (!plan.ok() || !plain.ok() ||
      RatingOf(plan->totals, options.objective) <= RatingOf(plain->totals, options.objective)) {
    return plan;
  }
  plain->lower_bound = plan->lower_bound;
  plain->step_lower_bound = plan->step_lower_bound;
  return plain;
}

}  // namespace

absl::StatusOr<Plan> PlanGraph(const Registry& registry, const Graph& graph,
                               const PlanOptions& options) {
  SearchMonitor monitor(options);
  monitor.Reserve(kSecondsPerNode * static_cast<double>(graph.nodes().size()) + kSecondsToStop);
  ASSIGN_OR_RETURN(Plan plan, SearchWithFeatures(registry, graph, options, monitor));
  plan.lower_bound = std::min(plan.lower_bound, Measure(plan.totals.cost, options.objective));
  RecordPlan(plan, options.objective, monitor);
  RETURN_IF_ERROR(monitor.Finish());
  return plan;
}

}  // namespace shardwise
