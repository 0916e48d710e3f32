#include "engine/solve/legs.h"

#include <algorithm>
#include <utility>

namespace shardwise {
namespace {

// On more axes than searches are exact for: the moves of one search, and of all together.
constexpr Budget kBudgetOfOne = 20'000;
constexpr Budget kBudgetOfAll = 300'000;

std::pair<Layout, Layout> Ends(const Leg& leg, Layout fixed, Layout placed) {
  return leg.when == When::kBefore ? std::pair(fixed, placed) : std::pair(placed, fixed);
}

}  // namespace

Legs::Legs(const Call& call, const Tariff& tariff, InPlace inplace, Wanted to)
    : tariff_(tariff), budget_(tariff.is_exact() ? kUnlimited : kBudgetOfAll) {
  const int inputs = static_cast<int>(call.inputs().size());
  legs_.reserve(inputs + call.writes().size() + to.size());
  for (int slot = 0; slot < inputs; ++slot) {
    if (call.slots()[slot]) Add(call, slot, When::kBefore, call.slots()[slot]->layout);
  }
  for (const Write& write : inplace == InPlace::kKeep ? call.writes() : absl::Span<const Write>()) {
    const TensorSpec& written = *call.inputs()[write.input];
    if (write.output < 0) {
      Add(call, write.input, When::kAfter, written.layout);
    } else if ((to.empty() || !to[write.output]) &&
               call.output(write.output).shape == written.shape) {
      Add(call, inputs + write.output, When::kAfter, written.layout);
    }
  }
  for (int output = 0; output < to.size(); ++output) {
    if (to[output] && call.outputs()[output]) Add(call, inputs + output, When::kAfter, *to[output]);
  }
}

void Legs::Add(const Call& call, int slot, When when, Layout fixed) {
  legs_.push_back(
      {slot, when, fixed, tariff_.ActivePart(fixed), Terrain(*call.slots()[slot], tariff_)});
  newest_.push_back(-1);
}

int Legs::Find(int leg, const Strategy& strategy) {
  const Layout placed = tariff_.ActivePart(strategy.layouts[legs_[leg].slot]);
  for (int index = newest_[leg]; index >= 0; index = known_[index].next) {
    if (known_[index].placed == placed) return index;
  }
  const auto [from, to] = Ends(legs_[leg], legs_[leg].fixed_active, placed);
  known_.push_back(
      {.placed = placed, .next = newest_[leg], .path = DirectPath(legs_[leg].terrain, from, to)});
  return newest_[leg] = static_cast<int>(known_.size()) - 1;
}

void Legs::Settle(int leg, Known& known, Price ceiling) {
  if (known.is_final || known.path.is_cheapest()) return;
  const auto [from, to] = Ends(legs_[leg], legs_[leg].fixed_active, known.placed);
  const Budget granted = tariff_.is_exact() ? budget_ : std::min(budget_, kBudgetOfOne);
  Budget left = granted;
  Improve(legs_[leg].terrain, from, to, ceiling, left, known.path);
  budget_ -= granted - left;
  known.is_final = left <= 0;
  is_exact_ = is_exact_ && !known.is_final;
}

Price Legs::PriceOf(const Strategy& strategy, Price ceiling) {
  absl::InlinedVector<int, 8> entries;
  Price bound = 0;
  for (int leg = 0; leg < legs_.size(); ++leg) {
    entries.push_back(Find(leg, strategy));
    bound += known_[entries.back()].path.bound;
  }
  for (int leg = 0; leg < legs_.size() && IsCheaper(bound, ceiling); ++leg) {
    Known& known = known_[entries[leg]];
    const Price others = bound - known.path.bound;
    Settle(leg, known, ceiling - others);
    bound = others + known.path.price;
  }
  return IsCheaper(bound, ceiling) ? bound : kNoPrice;
}

ReshardPlan Legs::PlanOf(int leg, const Strategy& strategy) {
  const auto [from, to] = Ends(legs_[leg], legs_[leg].fixed, strategy.layouts[legs_[leg].slot]);
  const size_t remembered = known_.size();
  Known& known = known_[Find(leg, strategy)];
  Settle(leg, known, kNoPrice);
  ReshardPlan plan = shardwise::PlanOf(legs_[leg].terrain, from, to, known.path);
  // No search follows, and a call over long lists would pile up a path for each tensor.
  if (known_.size() > remembered) {
    newest_[leg] = known.next;
    known_.pop_back();
  }
  return plan;
}

}  // namespace shardwise
