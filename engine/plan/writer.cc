#include "engine/plan/writer.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/plan/footprint.h"
#include "engine/plan/memory.h"
#include "engine/solve/candidates.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

class Writer {
 public:
  Writer(const Model& model, Prices& prices, const PlanOptions& options,
         const Assignment& assignment)
      : model_(model),
        prices_(prices),
        options_(options),
        assignment_(assignment),
        sharing_(ShareReshards(model, assignment, prices, options.memory_limit)),
        profile_(Profile(model, sharing_.blocks)) {}

  std::optional<Totals> Total() const {
    const std::optional<Cost> cost = prices_.OfAssignment(assignment_);
    if (!cost) return std::nullopt;
    Totals totals = {
        .cost = *cost, .saved = sharing_.saved, .peak_bytes = std::ranges::max(profile_)};
    for (int s = 0; s < assignment_.size(); ++s) totals.compute_seconds += SecondsOf(s);
    totals.fits = totals.peak_bytes <= options_.memory_limit.value_or(totals.peak_bytes);
    return totals;
  }

  absl::StatusOr<Plan> Write(const Registry& registry, SearchMonitor& monitor) const {
    Plan plan = {.totals = *Total()};
    for (const GraphInput& input : model_.graph->inputs()) {
      plan.inputs.push_back(LayoutOf(input.tensor));
    }
    plan.nodes.reserve(model_.bindings.size());
    for (int node = 0; node < model_.bindings.size(); ++node) {
      RETURN_IF_ERROR(monitor.Check());
      ASSIGN_OR_RETURN(PlannedNode planned, WriteNode(node));
      plan.nodes.push_back(std::move(planned));
    }
    for (int s = 0; s < assignment_.size(); ++s) {
      const int node = model_.variables[s].moment;
      if (node == plan.nodes.size()) break;
      plan.nodes[node].compute_seconds += SecondsOf(s);
      plan.nodes[node].decision.cost.seconds += SecondsOf(s);
    }
    for (const int item : model_.output_items) plan.outputs.push_back(WriteOutput(item));
    // The parts add up to the total to the last bit.
    plan.totals.cost = {};
    for (const PlannedNode& node : plan.nodes) plan.totals.cost += node.decision.cost;
    for (const PlannedOutput& output : plan.outputs) plan.totals.cost += output.reshard.cost;
    RETURN_IF_ERROR(CheckCost(plan.totals.cost));
    WriteMemory(plan);
    WriteRoutings(plan);
    if (model_.graph->mesh().cluster() != nullptr) RETURN_IF_ERROR(WriteFootprints(registry, plan));
    return plan;
  }

 private:
  Layout LayoutOf(int item) const {
    return model_.LayoutAt(model_.items[item].producer, assignment_);
  }
  double SecondsOf(int variable) const {
    return model_.variables[variable].set->seconds[assignment_[variable]];
  }

  const Strategy& StrategyOf(int variable) const {
    return model_.variables[variable].set->strategies[assignment_[variable]];
  }

  void SetRewrites(const Call& call, const std::vector<Binding>& bindings, Strategy& whole) const {
    if (call.entries().empty() && !bindings.empty()) {
      whole.rewrite = StrategyOf(bindings[0].at.variable).rewrite;
      whole.inner = StrategyOf(bindings[0].at.variable).inner;
    }
    for (int i = 0; i < call.entries().size(); ++i) {
      MergeEntry(call, i, StrategyOf(bindings[call.entries()[i].inputs()[0]->id].at.variable),
                 whole);
    }
  }

  absl::StatusOr<PlannedNode> WriteNode(int node) const {
    const std::vector<Binding>& bindings = model_.bindings[node];
    Call call = model_.graph->nodes()[node].call;
    const int inputs = static_cast<int>(call.inputs().size());
    Strategy strategy;
    SolveOptions solve = {.objective = options_.objective, .features = options_.features};
    solve.to.resize(call.outputs().size());
    for (int slot = 0; slot < bindings.size(); ++slot) {
      const auto [at, use, target_use] = bindings[slot];
      Layout& layout = strategy.layouts.emplace_back();
      if (!call.slots()[slot]) continue;
      layout = model_.LayoutAt(at, assignment_);
      if (use >= 0) call.SetLayout(slot, LayoutOf(model_.uses[use].item));
      if (target_use >= 0)
        solve.to[slot - inputs] = model_.LayoutAt(model_.uses[target_use].at, assignment_);
    }
    SetRewrites(call, bindings, strategy);
    const auto priced = [&](const TensorSpec& tensor, Layout from, Layout to) {
      return prices_.PlanOf(tensor, from, to);
    };
    ASSIGN_OR_RETURN(Decision decision, Decide(std::move(call), std::move(strategy),
                                               model_.graph->mesh(), solve, priced));
    PlannedNode planned = {.decision = std::move(decision)};
    for (Reshard& reshard : planned.decision.reshards) {
      const int target_use = bindings[reshard.slot].target_use;
      planned.sent_as.push_back(target_use < 0 ? std::nullopt : model_.uses[target_use].sent_as);
      if (planned.sent_as.back()) {
        Cost& cost = planned.decision.cost;
        cost += {-reshard.plan.cost.bytes, -reshard.plan.cost.seconds};
        reshard.plan = ReshardOf(model_.uses[target_use]);
        cost += reshard.plan.cost;
      }
      const int first =
          reshard.when == When::kBefore ? sharing_.first_use[bindings[reshard.slot].use] : -1;
      planned.shared_with.push_back(first < 0 ? std::nullopt
                                              : std::optional(model_.uses[first].buffer.start));
      planned.is_kept.push_back(reshard.when == When::kBefore &&
                                model_.uses[bindings[reshard.slot].use].is_kept);
    }
    return planned;
  }

  PlannedOutput WriteOutput(int item) const {
    PlannedOutput output = {.layout = LayoutOf(item)};
    const Item& placed = model_.items[item];
    const bool is_late = model_.variables[placed.producer.variable].moment == model_.moments() - 1;
    if (!is_late || placed.base_use < 0) return output;
    output.reshard = ReshardOf(model_.uses[placed.base_use]);
    output.sent_as = model_.uses[placed.base_use].sent_as;
    return output;
  }

  ReshardPlan ReshardOf(const Use& use) const {
    const TensorSpec& tensor = model_.SpecOf(use.item);
    return prices_.PlanOf({tensor.shape, use.sent_as.value_or(tensor.dtype)}, LayoutOf(use.item),
                          model_.LayoutAt(use.at, assignment_));
  }

  // Repeated layers run the same programs.
  absl::Status WriteFootprints(const Registry& registry, Plan& plan) const {
    std::map<const Strategy*, ProgramFootprint> known;
    for (size_t i = 0; i < plan.nodes.size(); ++i) {
      PlannedNode& node = plan.nodes[i];
      if (!node.decision.call.entries().empty() || model_.bindings[i].empty()) continue;
      const auto [place, is_new] =
          known.try_emplace(&StrategyOf(model_.bindings[i][0].at.variable));
      if (is_new) {
        ASSIGN_OR_RETURN(place->second, FootprintOf(registry, node.decision, model_.graph->mesh()));
      }
      node.scratch_bytes = place->second.scratch_bytes;
      node.makes_views = place->second.makes_views;
    }
    return absl::OkStatus();
  }

  // Only those that some ragged piece needs.
  void WriteRoutings(Plan& plan) const {
    const Routings& routings = model_.routings;
    std::set<std::optional<int>> used;
    for (size_t node = 0; node < routings.nodes.size(); ++node) {
      if (IsRagged(plan.nodes[node].decision)) used.insert(routings.nodes[node].routing);
    }
    for (size_t node = 0; node < routings.nodes.size(); ++node) {
      const RoutedNode& routed = routings.nodes[node];
      if (!used.contains(routed.routing)) continue;
      plan.nodes[node].routing = routed.routing;
      plan.nodes[node].reads_routing = routed.read_slot.has_value();
    }
    for (size_t i = 0; !used.empty() && i < plan.outputs.size(); ++i) {
      PlannedOutput& output = plan.outputs[i];
      if (!output.layout.is_ragged() && !IsRagged(output.reshard)) continue;
      output.routing = routings.of_tensors[model_.graph->outputs()[i].tensor];
    }
  }

  void WriteMemory(Plan& plan) const {
    for (int kind = 0; kind < plan.memory.size(); ++kind) {
      plan.memory[kind] = Profile(model_, sharing_.blocks, static_cast<MemoryKind>(kind));
    }
    plan.peak_moment = static_cast<int>(std::ranges::max_element(profile_) - profile_.begin());
    for (const auto& [holding, lifetime, use] : sharing_.blocks) {
      if (lifetime.start <= plan.peak_moment && plan.peak_moment < lifetime.end) {
        plan.at_peak.push_back(holding);
      }
    }
    std::ranges::stable_sort(plan.at_peak, std::greater<>(), &Holding::bytes);
  }

  const Model& model_;
  Prices& prices_;
  const PlanOptions& options_;
  const Assignment& assignment_;
  const Sharing sharing_;
  const std::vector<int64_t> profile_;
};

std::vector<Layouts::key_type> KeysOf(const Model& model, absl::Span<const int> origins) {
  constexpr int kInputs = -1;
  constexpr int kEnd = -2;
  std::vector<Layouts::key_type> keys;
  for (int i = 0, place = 0, last = kInputs; i < model.variables.size(); ++i, ++place) {
    const int moment = i < model.graph->inputs().size() ? kInputs : model.variables[i].moment;
    if (std::exchange(last, moment) != moment) place = 0;
    const bool is_of_node = moment >= 0 && moment < model.moments() - 1;
    const int node = is_of_node && !origins.empty() ? origins[moment] : moment;
    keys.emplace_back(is_of_node || moment == kInputs ? node : kEnd, place);
  }
  return keys;
}

}  // namespace

std::optional<Totals> TotalsOf(const Model& model, Prices& prices, const PlanOptions& options,
                               const Assignment& assignment) {
  return Writer(model, prices, options, assignment).Total();
}

absl::StatusOr<Plan> WritePlan(const Registry& registry, const Model& model, Prices& prices,
                               const PlanOptions& options, const Assignment& assignment,
                               SearchMonitor& monitor) {
  return Writer(model, prices, options, assignment).Write(registry, monitor);
}

Layouts LayoutsOf(const Model& model, const Assignment& assignment, absl::Span<const int> origins) {
  Layouts layouts;
  const std::vector<Layouts::key_type> keys = KeysOf(model, origins);
  for (size_t i = 0; i < keys.size(); ++i) {
    layouts.try_emplace(keys[i], model.variables[i].set->strategies[assignment[i]].layouts);
  }
  return layouts;
}

Assignment AssignmentOf(const Model& model, const Layouts& layouts, Assignment assignment,
                        absl::Span<const int> origins) {
  const std::vector<Layouts::key_type> keys = KeysOf(model, origins);
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto chosen = layouts.find(keys[i]);
    if (chosen == layouts.end()) continue;
    const std::vector<Strategy>& options = model.variables[i].set->strategies;
    const auto found = std::ranges::find(options, chosen->second, &Strategy::layouts);
    if (found != options.end()) assignment[i] = static_cast<int>(found - options.begin());
  }
  return assignment;
}

}  // namespace shardwise
