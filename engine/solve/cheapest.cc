#include "engine/solve/cheapest.h"

#include <algorithm>
#include <array>
#include <functional>
#include <tuple>

#include "engine/solve/candidates.h"
#include "engine/solve/orders.h"

namespace shardwise {
namespace {

// On more axes than searches are exact for: the bounds of legs to compute before settling for a
// right answer, and the strategies then still to price.
constexpr Budget kBoundBudget = 400'000;
constexpr int kLastStrategies = 64;

using Choices = absl::InlinedVector<Choice, kMaxAxes>;

// Rows for the first `depth` axes of an order. The others have row 0 so far.
struct Draft {
  Price bound = 0;
  uint8_t depth = 0;
  uint8_t order = 0;
  std::array<uint16_t, kMaxAxes> rows = {};

  // Which of two equally cheap strategies wins.
  bool Precedes(const Draft& other) const {
    return std::tie(order, rows) < std::tie(other.order, other.rows);
  }
  bool operator>(const Draft& other) const {
    return bound != other.bound ? bound > other.bound : other.Precedes(*this);
  }
};

class StrategySearch {
 public:
  StrategySearch(const Rows& rows, const Tariff& tariff, Legs& legs)
      : rows_(rows),
        tariff_(tariff),
        legs_(legs),
        axes_(Layout::CountAxes(tariff.active_axes())),
        orders_(OrdersToTry(legs.all(), tariff)),
        budget_(tariff.is_exact() ? kUnlimited : kBoundBudget) {}

  Cheapest Run() {
    for (int order = 0; order < orders_.size(); ++order)
      Push({.order = static_cast<uint8_t>(order)});
    while (HasPromise() && budget_ > 0 && !legs_.is_spent()) {
      const Draft draft = Pop();
      if (!MayWin(draft)) continue;
      if (draft.depth == axes_) {
        Consider(draft);
      } else {
        ForEachChild(draft, [this](const Draft& child) { Push(child); });
      }
    }
    const bool is_exact = !HasPromise() && legs_.is_exact();
    for (int i = 0; i < kLastStrategies && HasPromise(); ++i) Consider(Dive(Pop()));
    PlaceUnitAxes();
    return {std::move(best_strategy_), is_exact};
  }

 private:
  void Push(const Draft& draft) {
    open_.push_back(draft);
    std::push_heap(open_.begin(), open_.end(), std::greater<>());
  }

  Draft Pop() {
    std::pop_heap(open_.begin(), open_.end(), std::greater<>());
    const Draft draft = open_.back();
    open_.pop_back();
    return draft;
  }

  bool HasPromise() const { return !open_.empty() && !IsCheaper(best_.bound, open_.front().bound); }

  // What a strategy from this draft must cost less than, to win.
  Price Ceiling(const Draft& draft) const {
    return best_.bound + (draft.Precedes(best_) ? kStepPrice / 2 + best_.bound * 0x1p-49 : 0);
  }
  bool MayWin(const Draft& draft) const { return IsCheaper(draft.bound, Ceiling(draft)); }

  Choices ChoicesOf(const Draft& draft) const {
    Choices choices;
    for (int i = 0; i < draft.depth; ++i) {
      const int axis = orders_[draft.order][i];
      choices.push_back({axis, draft.rows[axis]});
    }
    return choices;
  }

  template <typename Visit>
  void ForEachChild(const Draft& draft, Visit visit) {
    const AxisOrder& order = orders_[draft.order];
    const absl::Span<const Leg> legs = legs_.all();
    const int axis = order[draft.depth];
    AxisSet open = tariff_.active_axes() & ~(1U << axis);
    absl::InlinedVector<Layout, 8> placed(legs.size());
    for (int i = 0; i < draft.depth; ++i) {
      open &= ~(1U << order[i]);
      const absl::Span<const Placement> row = rows_[draft.rows[order[i]]];
      for (int leg = 0; leg < legs.size(); ++leg) {
        placed[leg] = placed[leg].With(order[i], row[legs[leg].slot]);
      }
    }
    for (int row = 0; row < rows_.size(); ++row) {
      if (row != 0 && !CanBeatReplicating(rows_[row], axis, legs)) continue;
      Draft child = draft;
      child.rows[axis] = row;
      ++child.depth;
      if (!rows_.conditions(row).empty() && !Combine(rows_, ChoicesOf(child), tariff_.mesh()))
        continue;
      child.bound = 0;
      for (int leg = 0; leg < legs.size(); ++leg) {
        child.bound +=
            legs[leg].LowerBound(placed[leg].With(axis, rows_[row][legs[leg].slot]), open);
      }
      budget_ -= static_cast<Budget>(legs.size());
      if (MayWin(child)) visit(child);
    }
  }

  // Completes a draft with the most promising row on each axis; all-R if nothing else is right.
  Draft Dive(Draft draft) {
    if (!Combine(rows_, ChoicesOf(draft), tariff_.mesh())) draft = {};
    while (draft.depth < axes_) {
      Draft next = draft;
      ++next.depth;
      next.bound = kNoPrice;
      ForEachChild(draft, [&](const Draft& child) {
        if (next > child && Combine(rows_, ChoicesOf(child), tariff_.mesh())) next = child;
      });
      draft = next;
    }
    return draft;
  }

  void Consider(const Draft& draft) {
    std::optional<Strategy> strategy = Combine(rows_, ChoicesOf(draft), tariff_.mesh());
    const Price price = strategy ? legs_.PriceOf(*strategy, Ceiling(draft)) : kNoPrice;
    if (price == kNoPrice) return;
    best_ = draft;
    best_.bound = price;
    best_strategy_ = *std::move(strategy);
  }

  // Any row is free on an axis of one rank, so it takes the one that changes the fewest placements.
  void PlaceUnitAxes() {
    const AxisSet units = ((1U << tariff_.mesh().axes()) - 1) & ~tariff_.active_axes();
    if (units == 0) return;
    Choices choices = ChoicesOf(best_);
    for (const int axis : EachAxis(units)) {
      const auto is_right_of = [axis](const Choice& choice) { return choice.axis > axis; };
      Choice& choice =
          *choices.insert(std::find_if(choices.begin(), choices.end(), is_right_of), {axis, 0});
      for (int row = 1; row < rows_.size(); ++row) {
        if (Changes(row, axis) >= Changes(choice.row, axis)) continue;
        const int before = std::exchange(choice.row, row);
        std::optional<Strategy> strategy = Combine(rows_, choices, tariff_.mesh());
        if (strategy) {
          best_strategy_ = *std::move(strategy);
        } else {
          choice.row = before;
        }
      }
    }
  }

  int64_t Changes(int row, int axis) const {
    return std::count_if(legs_.all().begin(), legs_.all().end(),
                         [&](const Leg& leg) { return rows_[row][leg.slot] != leg.fixed[axis]; });
  }

  const Rows& rows_;
  const Tariff& tariff_;
  Legs& legs_;
  const int axes_;
  const absl::InlinedVector<AxisOrder, 2> orders_;
  Budget budget_;
  absl::InlinedVector<Draft, 96> open_;
  Draft best_ = {.bound = kNoPrice};  // Its bound is its price.
  Strategy best_strategy_;
};

}  // namespace

bool CanBeatReplicating(absl::Span<const Placement> row, int axis, absl::Span<const Leg> legs) {
  return std::any_of(legs.begin(), legs.end(), [&](const Leg& leg) {
    const Placement placement = row[leg.slot];
    return placement.is_shard() || (placement.is_partial() && placement == leg.fixed[axis]);
  });
}

Cheapest FindCheapest(const Rows& rows, const Tariff& tariff, Legs& legs) {
  return StrategySearch(rows, tariff, legs).Run();
}

}  // namespace shardwise
