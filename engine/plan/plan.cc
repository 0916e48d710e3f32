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

// It also starts from `chosen`, and leaves its own layouts there.
absl::StatusOr<Plan> Search(const Registry& registry, const Graph& graph,
                            const PlanOptions& options, SearchMonitor& monitor, Chosen& chosen) {
  if (graph.mesh().cluster() != nullptr || options.recompute || options.uniform_layers) {
    return TunePlan(registry, graph, options, monitor, chosen);
  }
  ASSIGN_OR_RETURN(const Model model, BuildModel(registry, graph, options, monitor));
  Prices prices(model, options.objective, monitor);
  std::vector<Assignment> starts = {GreedyAssignment(model, prices),
                                    DataParallelAssignment(model, prices)};
  if (!chosen.layouts.empty()) starts.push_back(AssignmentOf(model, chosen.layouts, starts[0]));
  ASSIGN_OR_RETURN(const Found found, FindAssignment(model, prices, options, starts, monitor));
  ASSIGN_OR_RETURN(Plan plan,
                   WritePlan(registry, model, prices, options, found.assignment, monitor));
  plan.lower_bound = found.lower_bound;
  plan.greedy = TotalsOf(model, prices, options, starts[0]);
  plan.data_parallel = TotalsOf(model, prices, options, starts[1]);
  chosen.layouts = LayoutsOf(model, found.assignment);
  return plan;
}

bool UsesStrides(const Graph& graph) {
  const auto is_strided = [](std::optional<Layout> layout) {
    return layout && layout->is_strided();
  };
  return std::ranges::any_of(graph.inputs(), is_strided, &GraphInput::layout) ||
         std::ranges::any_of(graph.outputs(), is_strided, &GraphOutput::layout) ||
         std::ranges::any_of(graph.nodes(), [&](const GraphNode& node) {
           return std::ranges::any_of(node.to, is_strided);
         });
}

// Features enlarge the search, so it begins with the plan that there is without them, and ends with
// that if it finds no better.
absl::StatusOr<Plan> SearchWithFeatures(const Registry& registry, const Graph& graph,
                                        PlanOptions options, SearchMonitor& monitor) {
  const Features used = {.strided = UsesStrides(graph)};
  const Features asked = std::exchange(options.features, used) | used;
  Chosen chosen;
  if (asked == used) return Search(registry, graph, options, monitor, chosen);
  monitor.SetPreliminary(true);
  absl::StatusOr<Plan> plain = Search(registry, graph, options, monitor, chosen);
  monitor.SetPreliminary(false);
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
  ASSIGN_OR_RETURN(Plan plan, SearchWithFeatures(registry, graph, options, monitor));
  plan.lower_bound = std::min(plan.lower_bound, Measure(plan.totals.cost, options.objective));
  RecordPlan(plan, options.objective, monitor);
  RETURN_IF_ERROR(monitor.Finish());
  return plan;
}

}  // namespace shardwise
