#include "engine/plan/baselines.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"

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
using RankFn = absl::FunctionRef<Rank(const Menu&, int option, const Arrival&)>;

Arrival ArrivalAt(const Model& model, Prices& prices, const Picks& picks, int station, int option,
                  Precision precision) {
  Arrival arrival;
  for (const int index : model.stations[station].uses) {
    const Use& use = model.uses[index];
    const Layout home = model.LayoutAt(model.items[use.item].home, picks);
    const std::optional<Cost> cost = prices.OfUse(use, home, option, precision);
    arrival.is_forbidden |= !cost;
    arrival.cost += cost.value_or(Cost());
    arrival.moves += model.Differ(home, model.ColumnAt(use.port).layouts[option]);
  }
  return arrival;
}

// Picks for the stations after the graph's inputs. Repeated layers ask the same questions.
void PickInTurn(const Model& model, Prices& prices, RankFn rank, Picks& picks) {
  // On more axes, one search takes milliseconds.
  const int axes = model.graph->mesh().axes() - Layout::CountAxes(model.idle_axes);
  const Precision finest = axes <= kMaxExactAxes ? Precision::kExact : Precision::kAtLeast;
  std::map<std::pair<const Menu*, std::vector<uint64_t>>, int> answers;
  for (int s = static_cast<int>(model.graph->inputs().size()); s < picks.size(); ++s) {
    const Menu& menu = *model.stations[s].menu;
    std::vector<uint64_t> question;
    for (const int index : model.stations[s].uses) {
      const Use& use = model.uses[index];
      question.push_back(model.LayoutAt(model.items[use.item].home, picks).bits());
      question.push_back(2 * prices.KindOf(use.item) + use.is_pinned);
    }
    const auto [answer, is_new] = answers.try_emplace({&menu, std::move(question)});
    std::optional<Rank> best;
    for (int option = 0; is_new && option < menu.size(); ++option) {
      const auto rank_with = [&](Precision precision) {
        return rank(menu, option, ArrivalAt(model, prices, picks, s, option, precision));
      };
      if (best && *best <= rank_with(Precision::kAtLeast)) continue;
      const Rank candidate = rank_with(finest);
      if (best && *best <= candidate) continue;
      best = candidate;
      answer->second = option;
    }
    picks[s] = answer->second;
  }
}

}  // namespace

Picks GreedyPicks(const Model& model, Prices& prices) {
  Picks picks(model.stations.size());
  const auto rank = [&](const Menu& menu, int option, const Arrival& arrival) {
    Cost cost = arrival.cost;
    cost.seconds += menu.seconds[option];
    return Rank(arrival.is_forbidden, false, Measure(cost, prices.objective()), arrival.moves);
  };
  PickInTurn(model, prices, rank, picks);
  return picks;
}

Picks DataParallelPicks(const Model& model, Prices& prices) {
  const AxisSet active = ((1U << model.graph->mesh().axes()) - 1) & ~model.idle_axes;
  const auto is_uniform = [&](Layout layout) {
    return active == 0 || (layout.AxesWith(layout[*EachAxis(active)]) & active) == active;
  };
  Picks picks(model.stations.size());
  for (const GraphInput& input : model.graph->inputs()) {
    if (input.role != Role::kNone) continue;
    const std::vector<Layout>& layouts = model.ColumnAt({input.tensor}).layouts;
    const auto split =
        std::ranges::find(layouts, active, [](Layout layout) { return layout.AxesSplitting(0); });
    if (split != layouts.end()) picks[input.tensor] = static_cast<int>(split - layouts.begin());
  }
  const auto rank = [&](const Menu& menu, int option, const Arrival& arrival) {
    return Rank(arrival.is_forbidden,
                !std::ranges::all_of(menu.strategies[option].layouts, is_uniform),
                Measure(arrival.cost, prices.objective()), arrival.moves);
  };
  PickInTurn(model, prices, rank, picks);
  return picks;
}

}  // namespace shardwise
