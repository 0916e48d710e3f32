// The reshards that any strategy of a call must pay for, and what they cost.
#ifndef SHARDWISE_ENGINE_SOLVE_LEGS_H_
#define SHARDWISE_ENGINE_SOLVE_LEGS_H_

#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "engine/reshard/search.h"
#include "engine/solve/solve.h"

namespace shardwise {

// A tensor's way between a layout that is fixed and the one that the strategy gives its slot.
struct Leg {
  int slot;
  When when;
  Layout fixed;
  Layout fixed_active;  // Without the axes of one rank, as the terrain wants it.
  Terrain terrain;

  // `placed` is the slot's layout in a strategy whose `open` axes have no row yet.
  Price LowerBound(Layout placed, AxisSet open) const {
    return when == When::kBefore ? terrain.LowerBound(fixed_active, placed, open)
                                 : terrain.LowerBound(placed, fixed_active, open);
  }
};

using Wanted = absl::Span<const std::optional<Layout>>;

// It remembers the paths that it has found.
class Legs {
 public:
  // `to` is empty or has an entry for each output. `call` and `tariff` must outlive it.
  Legs(const Call& call, const Tariff& tariff, InPlace inplace, Wanted to);

  absl::Span<const Leg> all() const { return legs_; }

  // The price of all legs under `strategy`; or kNoPrice, if that is not below `ceiling`.
  Price PriceOf(const Strategy& strategy, Price ceiling);
  ReshardPlan PlanOf(int leg, const Strategy& strategy);

  // Whether the searches have used up their budget, so that prices may be too high.
  bool is_spent() const { return budget_ <= 0; }
  bool is_exact() const { return is_exact_; }

 private:
  struct Known {
    Layout placed;
    int next;  // The leg's entry before this one, or -1.
    bool is_final = false;
    Path path;
  };

  void Add(const Call& call, int slot, When when, Layout fixed);
  int Find(int leg, const Strategy& strategy);
  void Settle(int leg, Known& known, Price ceiling);

  const Tariff& tariff_;
  absl::InlinedVector<Leg, 8> legs_;
  absl::InlinedVector<int, 8> newest_;  // For each leg, its last entry in known_.
  absl::InlinedVector<Known, 16> known_;
  Budget budget_;
  bool is_exact_ = true;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_LEGS_H_
