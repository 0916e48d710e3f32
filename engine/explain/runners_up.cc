#include "engine/explain/runners_up.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "engine/reshard/cost_model.h"
#include "engine/solve/candidates.h"
#include "engine/solve/cheapest.h"
#include "engine/solve/orders.h"
#include "engine/solve/slot_reshards.h"

namespace shardwise {
namespace {

// The layouts to put together, and the strategies whose paths to search for, before giving up.
constexpr int64_t kLayoutBudget = 1'000'000;
constexpr int kPricingBudget = 4000;

struct Priced {
  Price price;
  Strategy strategy;
};

// Tries the strategies that leave the winner's row on one axis, then on two, and so on.
class Ranking {
 public:
  Ranking(const Decision& winner, const Rows& rows, const Mesh& mesh, const SolveOptions& options)
      : winner_(winner.strategy),
        rows_(rows),
        costs_(mesh, options.objective, winner.features),
        reshards_(winner.call, costs_, options.inplace, options.to, winner.features.collectives),
        call_(winner.call) {}

  std::vector<Priced> Run() {
    const auto orders = OrdersToTry(reshards_.all(), costs_);
    const int axes = Layout::CountAxes(costs_.active_axes());
    std::array<int, kMaxAxes> won = {};
    for (const int axis : EachAxis(costs_.active_axes())) won[axis] = WinningRow(axis);
    for (int changes = 0; changes <= axes; ++changes) {
      for (const AxisOrder& order : orders) {
        choices_.clear();
        for (int i = 0; i < axes; ++i) choices_.push_back({order[i], won[order[i]]});
        Vary(0, changes);
      }
    }
    return std::move(best_);
  }

  bool is_exact() const { return !is_spent() && reshards_.is_exact(); }

 private:
  bool is_spent() const { return layouts_left_ <= 0 || pricings_left_ <= 0; }

  // But for an `out` that the winner leaves where it is, whatever the row says.
  bool AllSlots(absl::FunctionRef<bool(int slot)> holds) const {
    for (int slot = 0; slot < winner_.layouts.size(); ++slot) {
      if (!holds(slot) && !(winner_.allocates_out && IsOutArgument(call_, slot))) return false;
    }
    return true;
  }

  int WinningRow(int axis) const {
    for (int row = 0; row < rows_.size(); ++row) {
      const auto is_alike = [&](int slot) {
        return rows_[row][slot] == winner_.layouts[slot][axis];
      };
      if (AllSlots(is_alike)) return row;
    }
    return 0;
  }

  // Changes the row of exactly `changes` of the choices from `first` on.
  void Vary(int first, int changes) {
    if (changes == 0) return Consider();
    for (int i = first; i + changes <= choices_.size(); ++i) {
      const int won = choices_[i].row;
      for (int row = 0; row < rows_.size() && !is_spent(); ++row) {
        choices_[i].row = row;
        --layouts_left_;
        const bool is_worthy =
            row == 0 || CanBeatReplicating(rows_[row], choices_[i].axis, reshards_.all());
        if (row != won && is_worthy) Vary(i + 1, changes - 1);
      }
      choices_[i].row = won;
    }
  }

  bool IsKnown(const Strategy& strategy) const {
    const auto is_same = [&](const Strategy& other) {
      return AllSlots([&](int slot) {
        return strategy.layouts[slot] == costs_.ActivePart(other.layouts[slot]);
      });
    };
    return is_same(winner_) || std::ranges::any_of(best_, is_same, &Priced::strategy);
  }

  void Consider() {
    layouts_left_ -= std::max<int64_t>(winner_.layouts.size(), 1);
    std::optional<Strategy> strategy = Combine(rows_, choices_, costs_.mesh());
    if (!strategy || IsKnown(*strategy)) return;
    const Price ceiling = best_.size() < kMostRunnersUp ? kNoPrice : best_.back().price;
    Price bound = 0;
    for (const SlotReshard& reshard : reshards_.all())
      bound += reshard.LowerBound(strategy->layouts[reshard.slot], 0);
    if (!IsCheaper(bound, ceiling)) return;
    --pricings_left_;
    const Price price = reshards_.PriceOf(*strategy, ceiling);
    if (price == kNoPrice) return;
    const auto is_dearer = [price](const Priced& other) { return IsCheaper(price, other.price); };
    best_.insert(std::ranges::find_if(best_, is_dearer), {price, *std::move(strategy)});
    if (best_.size() > kMostRunnersUp) best_.pop_back();
  }

  const Strategy& winner_;
  const Rows& rows_;
  const CostModel costs_;
  SlotReshards reshards_;
  const Call& call_;
  absl::InlinedVector<Choice, kMaxAxes> choices_;
  std::vector<Priced> best_;
  int64_t layouts_left_ = kLayoutBudget;
  int pricings_left_ = kPricingBudget;
};

// Negative, zero or positive. Sums of the same times in another order count as equal.
int Compare(const Cost& a, const Cost& b, Objective objective) {
  if (objective == Objective::kBytes) return (a.bytes > b.bytes) - (a.bytes < b.bytes);
  constexpr double kRounding = 1 + 1e-14;
  return (a.seconds > b.seconds * kRounding) - (a.seconds * kRounding < b.seconds);
}

// What breaks a tie.
int WeighSteps(const Decision& decision, const Mesh& mesh) {
  int weight = CountSteps(decision, mesh);
  for (const Reshard& reshard : decision.reshards) {
    for (const Step& step : reshard.plan.steps) {
      if (step.collective == Collective::kExchange) weight += kExchangeHandicap;
    }
  }
  return weight;
}

Loss LossOf(const Decision& loser, const Decision& winner, const Mesh& mesh, Objective objective) {
  const int by_cost = Compare(loser.cost, winner.cost, objective);
  if (by_cost != 0) return by_cost > 0 ? Loss::kDearer : Loss::kNotReached;
  const int by_steps = WeighSteps(loser, mesh) - WeighSteps(winner, mesh);
  if (by_steps != 0) return by_steps > 0 ? Loss::kMoreSteps : Loss::kNotReached;
  return Loss::kLaterInRule;
}

}  // namespace

std::string_view ToString(Loss loss) {
  constexpr std::array<std::string_view, 4> kNames = {"dearer", "more_steps", "later_in_rule",
                                                      "not_reached"};
  return kNames[static_cast<int>(loss)];
}

int CountSteps(const Decision& decision, const Mesh& mesh) {
  // As in the search, a collective that the op's own kernel runs is no step.
  const bool is_fused = decision.call.op().def().unfused != nullptr;
  int count = is_fused ? 0 : static_cast<int>(decision.collectives.size());
  for (const Reshard& reshard : decision.reshards) {
    for (const Step& step : reshard.plan.steps) count += mesh.GroupSize(step.axes) > 1;
  }
  return count;
}

RunnersUp FindRunnersUp(const Decision& winner, const Rows& rows, const Mesh& mesh,
                        const SolveOptions& options) {
  Ranking ranking(winner, rows, mesh, options);
  RunnersUp found;
  for (Priced& priced : ranking.Run()) {
    if (winner.features.collectives) LeaveOutInPlace(winner.call, priced.strategy);
    absl::StatusOr<Decision> decision =
        Decide(winner.call, std::move(priced.strategy), mesh, options);
    if (!decision.ok()) continue;  // Its bytes overflow.
    const Loss loss = LossOf(*decision, winner, mesh, options.objective);
    // A search with a budget of its own may price it otherwise than the ranking did.
    const auto is_dearer = [&](const RunnerUp& other) {
      return Compare(other.decision.cost, decision->cost, options.objective) > 0;
    };
    const auto place = std::ranges::find_if(found.best, is_dearer);
    found.best.insert(place, {*std::move(decision), loss});
  }
  found.exact = ranking.is_exact();
  return found;
}

}  // namespace shardwise
