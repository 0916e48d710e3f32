#include "engine/plan/baselines.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/plan/coarsening.h"

namespace shardwise {
namespace {

// What an option asks of the items that are placed already.
struct Arrival {
  bool is_forbidden = false;
  Cost cost;
  int moves = 0;
};

// Lower is better.
using Rank = std::tuple<bool, bool, double, int>;
using RankFn = absl::FunctionRef<Rank(const StrategySet&, int option, const Arrival&)>;

Arrival ArrivalAt(const Model& model, Prices& prices, const Assignment& assignment, int variable,
                  int option, Precision precision) {
  Arrival arrival;
  for (const int index : model.variables[variable].uses) {
    const Use& use = model.uses[index];
    const Layout source = model.LayoutAt(model.items[use.item].producer, assignment);
    const std::optional<Cost> cost = prices.OfUse(use, source, option, precision);
    arrival.is_forbidden |= !cost;
    arrival.cost += cost.value_or(Cost());
    arrival.moves += model.Differ(source, model.ColumnAt(use.at).layouts[option]);
  }
  return arrival;
}

// Assigns the variables after the graph's inputs. Repeated layers ask the same questions.
void AssignInTurn(const Model& model, Prices& prices, RankFn rank, Assignment& assignment) {
  // On more axes, one search takes milliseconds.
  const int axes = model.graph->mesh().axes() - Layout::CountAxes(model.idle_axes);
  const Precision finest = axes <= kMaxExactAxes ? Precision::kExact : Precision::kAtLeast;
  std::map<std::pair<const StrategySet*, std::vector<uint64_t>>, int> answers;
  for (int s = static_cast<int>(model.graph->inputs().size()); s < assignment.size(); ++s) {
    const StrategySet& set = *model.variables[s].set;
    std::vector<uint64_t> question;
    for (const int index : model.variables[s].uses) {
      const Use& use = model.uses[index];
      const Layout source = model.LayoutAt(model.items[use.item].producer, assignment);
      question.insert(question.end(), {source.bits(), source.group_bits()});
      question.push_back(2 * prices.KindOf(use) + use.is_pinned);
    }
    const auto [answer, is_new] = answers.try_emplace({&set, std::move(question)});
    std::optional<Rank> best;
    for (int option = 0; is_new && option < set.size(); ++option) {
      const auto rank_with = [&](Precision precision) {
        return rank(set, option, ArrivalAt(model, prices, assignment, s, option, precision));
      };
      if (best && *best <= rank_with(Precision::kAtLeast)) continue;
      const Rank candidate = rank_with(finest);
      if (best && *best <= candidate) continue;
      best = candidate;
      answer->second = option;
    }
    assignment[s] = answer->second;
  }
}

}  // namespace

Assignment GreedyAssignment(const Model& model, Prices& prices) {
  Assignment assignment(model.variables.size());
  const auto rank = [&](const StrategySet& set, int option, const Arrival& arrival) {
    Cost cost = arrival.cost;
    cost += set.CostOf(option);
    return Rank(arrival.is_forbidden, false, Measure(cost, prices.objective()), arrival.moves);
  };
  AssignInTurn(model, prices, rank, assignment);
  return assignment;
}

Assignment WithParametersSharded(const Model& model, Prices& prices, Assignment assignment) {
  for (const GraphInput& input : model.graph->inputs()) {
    if (input.role != Role::kParameter) continue;
    const std::vector<Layout>& layouts = model.ColumnAt({input.tensor}).layouts;
    const auto bytes_of = [&](Layout layout) { return model.BytesOf(input.tensor, layout); };
    assignment[input.tensor] =
        static_cast<int>(std::ranges::min_element(layouts, {}, bytes_of) - layouts.begin());
  }
  return Mended(model, prices, std::move(assignment));
}

Assignment Mended(const Model& model, Prices& prices, Assignment assignment) {
  for (int s = 0; s < assignment.size(); ++s) {
    if (!model.leaders.empty()) assignment[s] = assignment[model.leaders[s]];
    const auto rank = [&](int option) {
      Arrival arrival = ArrivalAt(model, prices, assignment, s, option, Precision::kAtLeast);
      arrival.cost += model.variables[s].set->CostOf(option);
      return std::pair(arrival.is_forbidden, Measure(arrival.cost, prices.objective()));
    };
    const auto is_allowed = [&](int index) {
      const Use& use = model.uses[index];
      return model.Allows(use, model.LayoutAt(model.items[use.item].producer, assignment),
                          model.LayoutAt(use.at, assignment));
    };
    const bool follows = !model.leaders.empty() && model.leaders[s] != s;
    if (follows || std::ranges::all_of(model.variables[s].uses, is_allowed)) continue;
    assignment[s] = std::ranges::min(std::views::iota(0, model.variables[s].set->size()), {}, rank);
  }
  return assignment;
}

Assignment DataParallelAssignment(const Model& model, Prices& prices) {
  const AxisSet active = ((1U << model.graph->mesh().axes()) - 1) & ~model.idle_axes;
  const auto is_uniform = [&](Layout layout) { return Coarsening::IsAlike(layout, active); };
  Assignment assignment(model.variables.size());
  for (const GraphInput& input : model.graph->inputs()) {
    if (input.role != Role::kNone) continue;
    const std::vector<Layout>& layouts = model.ColumnAt({input.tensor}).layouts;
    const auto split =
        std::ranges::find(layouts, active, [](Layout layout) { return layout.AxesSplitting(0); });
    if (split != layouts.end())
      assignment[input.tensor] = static_cast<int>(split - layouts.begin());
  }
  const auto rank = [&](const StrategySet& set, int option, const Arrival& arrival) {
    Cost cost = arrival.cost;
    if (!set.sent.empty()) cost += set.sent[option];
    return Rank(arrival.is_forbidden,
                !std::ranges::all_of(set.strategies[option].layouts, is_uniform),
                Measure(cost, prices.objective()), arrival.moves);
  };
  AssignInTurn(model, prices, rank, assignment);
  return assignment;
}

}  // namespace shardwise
