// The reshards that any strategy of a call must pay for, and what they cost.
#ifndef SHARDWISE_ENGINE_SOLVE_SLOT_RESHARDS_H_
#define SHARDWISE_ENGINE_SOLVE_SLOT_RESHARDS_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "engine/reshard/search.h"
#include "engine/solve/solve.h"

namespace shardwise {

class PathTree;

// A reshard between a layout that the question fixes and the one that a strategy gives the slot: to
// the kernel for an input, and from it for a result that is wanted somewhere or written in place.
struct SlotReshard {
  int slot;
  When when;
  Layout fixed;
  Layout fixed_active;  // Without the axes of one rank, as `graph` takes it.
  LayoutGraph graph;

  // Where it starts and where it ends.
  std::pair<Layout, Layout> Ends(Layout of_question, Layout placed) const {
    return when == When::kBefore ? std::pair(of_question, placed) : std::pair(placed, of_question);
  }
  // `placed` is the slot's layout in a strategy whose `open` axes have no row yet.
  Price LowerBound(Layout placed, AxisSet open) const {
    return when == When::kBefore ? graph.LowerBound(fixed_active, placed, open)
                                 : graph.LowerBound(placed, fixed_active, open);
  }
};

using Wanted = absl::Span<const std::optional<Layout>>;

// Those of one call. Many strategies give a slot the same layout, so it caches the paths.
class SlotReshards {
 public:
  // `to` is empty or has an entry for each output. `call` and `costs` must outlive it. With
  // `leaves_out`, an `out` tensor is not brought to the kernel.
  SlotReshards(const Call& call, const CostModel& costs, InPlace inplace, Wanted to,
               bool leaves_out = false);
  ~SlotReshards();

  absl::Span<const SlotReshard> all() const { return reshards_; }

  // The price of all reshards under `strategy`, and of the collectives inside it; or kNoPrice, if
  // that is not below `ceiling`.
  Price PriceOf(const Strategy& strategy, Price ceiling);
  ReshardPlan PlanOf(int reshard, const Strategy& strategy);

  // Whether the searches have used up their budget, so that prices may be too high.
  bool is_spent() const { return budget_ <= 0; }
  bool is_exact() const { return is_exact_; }
  // The fault of a rewrite whose collectives could not be priced.
  const absl::Status& status() const { return status_; }

 private:
  struct CachedPath {
    Layout placed;
    int next;                       // The reshard's entry before this one, or -1.
    bool is_out_of_budget = false;  // Its search was cut short, and is not tried again.
    bool is_by_shared_work = false;
    Price ceiling = 0;  // The first that its price was below.
    Path path;
  };

  // What has been done for one reshard.
  struct Work {
    int newest = -1;  // Its last entry in paths_.
    Budget spent = 0;
    // Once its searches have grown long: the first for an input, the second for a result.
    std::unique_ptr<PathTree> tree;
    std::unique_ptr<Reached> learnt;
  };

  void Add(const Call& call, int slot, When when, Layout fixed);
  // The index in paths_ of the reshard under `strategy`. A new entry has the direct path.
  int Find(int reshard, const Strategy& strategy);
  void Search(int reshard, CachedPath& cached, Price ceiling);
  void BreakTiesAsAlone(int reshard, CachedPath& cached);
  Price InnerPrice(const Strategy& strategy);

  const Call& call_;
  const CostModel& costs_;
  absl::InlinedVector<SlotReshard, 8> reshards_;
  absl::InlinedVector<Work, 8> work_;
  absl::InlinedVector<CachedPath, 16> paths_;
  Budget budget_;
  bool is_exact_ = true;
  absl::Status status_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_SLOT_RESHARDS_H_
