#include "engine/solve/cheapest.h"

#include <algorithm>
#include <array>
#include <functional>
#include <tuple>

#include "engine/solve/candidates.h"
#include "engine/solve/orders.h"

namespace shardwise {
namespace {

// On more axes than searches are exact for: the bounds of reshards to compute before settling for a
// right answer, and the strategies then still to price.
constexpr Budget kBoundBudget = 400'000;
constexpr Budget kAmpleBoundBudget = 1'500'000;  // On the other meshes.
constexpr int kLastStrategies = 64;

using Choices = absl::InlinedVector<Choice, kMaxAxes>;

// Rows for the first `depth` axes of an order. The others have row 0 so far.
struct Prefix {
  Price bound = 0;  // No strategy that begins so costs less.
  uint8_t depth = 0;
  uint8_t order = 0;
  std::array<uint16_t, kMaxAxes> rows = {};

  // Which of two equally cheap strategies wins.
  bool Precedes(const Prefix& other) const {
    return std::tie(order, rows) < std::tie(other.order, other.rows);
  }
  bool operator>(const Prefix& other) const {
    return bound != other.bound ? bound > other.bound : other.Precedes(*this);
  }
};

class StrategySearch {
 public:
  StrategySearch(const Rows& rows, const CostModel& costs, SlotReshards& reshards)
      : rows_(rows),
        costs_(costs),
        reshards_(reshards),
        axes_(Layout::CountAxes(costs.active_axes())),
        orders_(OrdersToTry(reshards.all(), costs)),
        budget_(costs.is_exact() ? kAmpleBoundBudget : kBoundBudget) {}

  Cheapest Run() {
    for (int order = 0; order < orders_.size(); ++order)
      Push({.order = static_cast<uint8_t>(order)});
    while (MayImprove() && budget_ > 0 && !reshards_.is_spent()) {
      const Prefix prefix = Pop();
      if (!MayWin(prefix)) continue;
      if (prefix.depth == axes_) {
        Consider(prefix);
      } else {
        ForEachChild(prefix, [this](const Prefix& child) { Push(child); });
      }
    }
    const bool is_exact = !MayImprove() && reshards_.is_exact();
    // If the budget ran out, best first may not have finished a single strategy yet.
    for (int i = 0; i < kLastStrategies && MayImprove(); ++i) Consider(CompleteGreedily(Pop()));
    PlaceUnitAxes();
    return {std::move(best_strategy_), is_exact};
  }

 private:
  void Push(const Prefix& prefix) {
    open_.push_back(prefix);
    std::push_heap(open_.begin(), open_.end(), std::greater<>());
  }

  Prefix Pop() {
    std::pop_heap(open_.begin(), open_.end(), std::greater<>());
    const Prefix prefix = open_.back();
    open_.pop_back();
    return prefix;
  }

  // The heap's top has the least bound. One that equals the best price may still win the tie.
  bool MayImprove() const { return !open_.empty() && !IsCheaper(best_.bound, open_.front().bound); }

  // What a strategy from this prefix must cost less than, to win. If it would win a tie, that is a
  // little above the best price: more than IsCheaper puts down to rounding, and less than a step.
  // Its open axes have row 0, so none of its strategies precedes the best unless the prefix does.
  Price Ceiling(const Prefix& prefix) const {
    return best_.bound + (prefix.Precedes(best_) ? kStepPrice / 2 + best_.bound * 0x1p-49 : 0);
  }
  bool MayWin(const Prefix& prefix) const { return IsCheaper(prefix.bound, Ceiling(prefix)); }

  Choices ChoicesOf(const Prefix& prefix) const {
    Choices choices;
    for (int i = 0; i < prefix.depth; ++i) {
      const int axis = orders_[prefix.order][i];
      choices.push_back({axis, prefix.rows[axis]});
    }
    return choices;
  }

  template <typename Visit>
  void ForEachChild(const Prefix& prefix, Visit visit) {
    const AxisOrder& order = orders_[prefix.order];
    const absl::Span<const SlotReshard> reshards = reshards_.all();
    const int axis = order[prefix.depth];
    AxisSet open = costs_.active_axes() & ~(1U << axis);
    absl::InlinedVector<Layout, 8> placed(reshards.size());
    for (int i = 0; i < prefix.depth; ++i) {
      open &= ~(1U << order[i]);
      const absl::Span<const Placement> row = rows_[prefix.rows[order[i]]];
      for (int reshard = 0; reshard < reshards.size(); ++reshard) {
        placed[reshard] = placed[reshard].With(order[i], row[reshards[reshard].slot]);
      }
    }
    for (int row = 0; row < rows_.size(); ++row) {
      if (row != 0 && !CanBeatReplicating(rows_[row], axis, reshards)) continue;
      Prefix child = prefix;
      child.rows[axis] = row;
      ++child.depth;
      // A condition that fails on these axes fails with more of them too.
      std::optional<Strategy> so_far;
      if (rows_.has_patterns() || !rows_.conditions(row).empty()) {
        so_far = Combine(rows_, ChoicesOf(child), costs_.mesh());
        if (!so_far) continue;
      }
      child.bound = 0;
      for (int reshard = 0; reshard < reshards.size(); ++reshard) {
        const int slot = reshards[reshard].slot;
        child.bound += reshards[reshard].LowerBound(
            so_far ? so_far->layouts[slot] : placed[reshard].With(axis, rows_[row][slot]), open);
      }
      budget_ -= static_cast<Budget>(reshards.size());
      if (MayWin(child)) visit(child);
    }
  }

  // Completes a prefix with the most promising row on each axis; all-R if nothing else is right.
  Prefix CompleteGreedily(Prefix prefix) {
    if (!Combine(rows_, ChoicesOf(prefix), costs_.mesh())) prefix = {};
    while (prefix.depth < axes_) {
      Prefix next = prefix;
      ++next.depth;
      next.bound = kNoPrice;
      ForEachChild(prefix, [&](const Prefix& child) {
        if (next > child && Combine(rows_, ChoicesOf(child), costs_.mesh())) next = child;
      });
      prefix = next;
    }
    return prefix;
  }

  // Prices a whole strategy, and keeps it if it is the best so far.
  void Consider(const Prefix& prefix) {
    std::optional<Strategy> strategy = Combine(rows_, ChoicesOf(prefix), costs_.mesh());
    const Price price = strategy ? reshards_.PriceOf(*strategy, Ceiling(prefix)) : kNoPrice;
    if (price == kNoPrice) return;
    best_ = prefix;
    best_.bound = price;
    best_strategy_ = *std::move(strategy);
  }

  // Any row is free on an axis of one rank, so it takes the one that changes the fewest placements.
  void PlaceUnitAxes() {
    const AxisSet units = ((1U << costs_.mesh().axes()) - 1) & ~costs_.active_axes();
    if (units == 0) return;
    Choices choices = ChoicesOf(best_);
    for (const int axis : EachAxis(units)) {
      const auto is_right_of = [axis](const Choice& choice) { return choice.axis > axis; };
      Choice& choice =
          *choices.insert(std::find_if(choices.begin(), choices.end(), is_right_of), {axis, 0});
      for (int row = 1; row < rows_.size(); ++row) {
        if (Changes(row, axis) >= Changes(choice.row, axis)) continue;
        const int before = std::exchange(choice.row, row);
        std::optional<Strategy> strategy = Combine(rows_, choices, costs_.mesh());
        if (strategy) {
          best_strategy_ = *std::move(strategy);
        } else {
          choice.row = before;
        }
      }
    }
  }

  int64_t Changes(int row, int axis) const {
    return std::count_if(reshards_.all().begin(), reshards_.all().end(),
                         [&](const SlotReshard& reshard) {
                           return rows_[row][reshard.slot] != reshard.fixed[axis];
                         });
  }

  const Rows& rows_;
  const CostModel& costs_;
  SlotReshards& reshards_;
  const int axes_;
  const absl::InlinedVector<AxisOrder, 2> orders_;
  Budget budget_;
  absl::InlinedVector<Prefix, 96> open_;
  Prefix best_ = {.bound = kNoPrice};  // Its bound is its price.
  Strategy best_strategy_;
};

}  // namespace

bool CanBeatReplicating(absl::Span<const Placement> row, int axis,
                        absl::Span<const SlotReshard> reshards) {
  return std::any_of(reshards.begin(), reshards.end(), [&](const SlotReshard& reshard) {
    const Placement placement = row[reshard.slot];
    return placement.is_shard() || (placement.is_partial() && placement == reshard.fixed[axis]);
  });
}

Cheapest FindCheapest(const Rows& rows, const CostModel& costs, SlotReshards& reshards) {
  return StrategySearch(rows, costs, reshards).Run();
}

}  // namespace shardwise
