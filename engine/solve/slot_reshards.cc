#include "engine/solve/slot_reshards.h"

#include <algorithm>
#include <utility>

#include "engine/reshard/path_tree.h"

namespace shardwise {
namespace {

// On more axes than searches are exact for: the moves of one search, and of all together. The
// first keeps one hard reshard from spending what the others need.
constexpr Budget kBudgetOfOne = 20'000;
constexpr Budget kBudgetOfAll = 300'000;
// On the other meshes. Few calls reach it, and it keeps them to some tens of milliseconds.
constexpr Budget kAmpleBudget = 1'000'000;
// What an input's searches may take before one tree serves them all.
constexpr Budget kBudgetBeforeTree = 15'000;
constexpr Budget kBudgetBeforeLearning = 1'000;

}  // namespace

SlotReshards::SlotReshards(const Call& call, const CostModel& costs, InPlace inplace, Wanted to,
                           bool leaves_out)
    : call_(call),
      costs_(costs),
      budget_(costs.is_exact() ? kAmpleBudget * std::max<Budget>(1, std::ssize(call.entries()))
                               : kBudgetOfAll) {
  const int inputs = static_cast<int>(call.inputs().size());
  reshards_.reserve(inputs + call.writes().size() + to.size());
  for (int slot = 0; slot < inputs; ++slot) {
    if (!call.slots()[slot] || (leaves_out && IsOutArgument(call, slot))) continue;
    Add(call, slot, When::kBefore, call.slots()[slot]->layout);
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

SlotReshards::~SlotReshards() = default;

void SlotReshards::Add(const Call& call, int slot, When when, Layout fixed) {
  reshards_.push_back(
      {slot, when, fixed, costs_.ActivePart(fixed), LayoutGraph(*call.slots()[slot], costs_)});
  work_.emplace_back();
}

int SlotReshards::Find(int reshard, const Strategy& strategy) {
  const Layout placed = costs_.ActivePart(strategy.layouts[reshards_[reshard].slot]);
  for (int index = work_[reshard].newest; index >= 0; index = paths_[index].next) {
    if (paths_[index].placed == placed) return index;
  }
  const auto [from, to] = reshards_[reshard].Ends(reshards_[reshard].fixed_active, placed);
  paths_.push_back({.placed = placed,
                    .next = work_[reshard].newest,
                    .path = DirectPath(reshards_[reshard].graph, from, to, budget_)});
  return work_[reshard].newest = static_cast<int>(paths_.size()) - 1;
}

void SlotReshards::Search(int reshard, CachedPath& cached, Price ceiling) {
  if (cached.is_out_of_budget || cached.path.is_cheapest()) return;
  const auto [from, to] = reshards_[reshard].Ends(reshards_[reshard].fixed_active, cached.placed);
  const Budget granted = costs_.is_exact() ? budget_ : std::min(budget_, kBudgetOfOne);
  Budget left = granted;
  const LayoutGraph& graph = reshards_[reshard].graph;
  Work& work = work_[reshard];
  if (work.tree == nullptr && work.spent > kBudgetBeforeTree &&
      reshards_[reshard].when == When::kBefore && PathTree::Suits(graph, from)) {
    work.tree = std::make_unique<PathTree>(graph, from);
  }
  if (work.learnt == nullptr && work.spent > kBudgetBeforeLearning &&
      reshards_[reshard].when == When::kAfter && PathTree::Suits(graph, to)) {
    work.learnt = std::make_unique<Reached>(to);
  }
  cached.is_by_shared_work = work.tree != nullptr || work.learnt != nullptr;
  if (work.tree != nullptr && to.is_plain()) {
    work.tree->Improve(to, ceiling, left, cached.path);
  } else {
    Improve(graph, from, to, ceiling, left, cached.path,
            from.is_plain() ? work.learnt.get() : nullptr);
  }
  work.spent += granted - left;
  budget_ -= granted - left;
  cached.is_out_of_budget = left <= 0;
  is_exact_ = is_exact_ && !cached.is_out_of_budget;
}

// So that a reshard's steps do not depend on how much else was searched for.
void SlotReshards::BreakTiesAsAlone(int reshard, CachedPath& cached) {
  const auto [from, to] = reshards_[reshard].Ends(reshards_[reshard].fixed_active, cached.placed);
  Path path = DirectPath(reshards_[reshard].graph, from, to);
  path.bound = cached.path.bound;
  Budget budget = is_spent() ? 0 : 4 * kBudgetOfOne;
  Improve(reshards_[reshard].graph, from, to, cached.ceiling == 0 ? kNoPrice : cached.ceiling,
          budget, path);
  if (!IsCheaper(cached.path.price, path.price)) cached.path.moves = path.moves;
}

Price SlotReshards::InnerPrice(const Strategy& strategy) {
  const absl::StatusOr<StatedCollectives> stated = CollectivesOf(call_, strategy, costs_.mesh());
  status_.Update(stated.status());
  if (!stated.ok()) return kNoPrice;
  // A collective that the op's own kernel runs is no step, so it beats a reshard of the same bytes.
  const Price spared = call_.op().def().unfused != nullptr ? kStepPrice : 0;
  Price price = 0;
  for (const StatedCollective& inner : *stated) {
    price +=
        costs_.PriceOf(inner.collective, inner.axes, static_cast<double>(inner.bytes)) - spared;
  }
  return price;
}

Price SlotReshards::PriceOf(const Strategy& strategy, Price ceiling) {
  // Reshards do not affect each other, so their bounds add up to the strategy's. Each search then
  // replaces one bound with a price, until the sum reaches the ceiling.
  absl::InlinedVector<int, 8> entries;
  Price bound = 0;
  for (int reshard = 0; reshard < reshards_.size(); ++reshard) {
    entries.push_back(Find(reshard, strategy));
    bound += paths_[entries.back()].path.bound;
  }
  if (strategy.rewrite != nullptr && IsCheaper(bound, ceiling)) bound += InnerPrice(strategy);
  for (int reshard = 0; reshard < reshards_.size() && IsCheaper(bound, ceiling); ++reshard) {
    CachedPath& cached = paths_[entries[reshard]];
    const Price others = bound - cached.path.bound;
    // The others cost at least their bounds, which leaves this one so much.
    Search(reshard, cached, ceiling - others);
    if (cached.ceiling == 0 && cached.path.price < ceiling - others)
      cached.ceiling = ceiling - others;
    bound = others + cached.path.price;
  }
  return IsCheaper(bound, ceiling) ? bound : kNoPrice;
}

ReshardPlan SlotReshards::PlanOf(int reshard, const Strategy& strategy) {
  const auto [from, to] =
      reshards_[reshard].Ends(reshards_[reshard].fixed, strategy.layouts[reshards_[reshard].slot]);
  const size_t remembered = paths_.size();
  CachedPath& cached = paths_[Find(reshard, strategy)];
  Search(reshard, cached, kNoPrice);
  if (std::exchange(cached.is_by_shared_work, false)) BreakTiesAsAlone(reshard, cached);
  ReshardPlan plan = shardwise::PlanOf(reshards_[reshard].graph, from, to, cached.path);
  // No search follows, and a call over long lists would pile up a path for each tensor.
  if (paths_.size() > remembered) {
    work_[reshard].newest = cached.next;
    paths_.pop_back();
  }
  return plan;
}

}  // namespace shardwise
