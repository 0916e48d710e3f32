#include "engine/reshard/search.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "engine/layout/movement.h"
#include "engine/reshard/moves.h"
#include "engine/reshard/reached.h"

namespace shardwise {
namespace {

// About as many moves as could be looked at while the exchange is counted.
Budget EffortOf(const LayoutGraph& graph, Layout from, const Move& exchange) {
  const bool is_quick = graph.IsEven(from) && graph.IsEven(exchange.to);
  const int64_t ranks = graph.costs().ranks(from.split_axes() | exchange.to.split_axes());
  return is_quick ? 0 : 30 + std::min(ranks, kMostCountedRanks);
}

// The direct moves. Where an exchange may end the path once all is reduced, the cheapest such end,
// unless that is not below `ceiling`.
void AppendDirectMoves(const LayoutGraph& graph, Layout from, Layout to, Price ceiling,
                       Budget& budget, Path& path) {
  struct Fork {
    size_t moves;
    Price price;
    Layout from;
  };
  const bool exchanges = graph.costs().exchanges() && !to.is_ragged();
  absl::InlinedVector<Fork, 2> forks;
  while (from != to) {
    const AxisSet unlike = exchanges && !from.is_ragged() ? from.AxesUnlike(to) : 0;
    if ((unlike & from.partial_axes()) == 0 && (unlike & from.split_axes()) != 0 &&
        (forks.empty() || IsLocal(path.moves.back().collective))) {
      forks.push_back({path.moves.size(), path.price, from});
    }
    const Move move = DirectMove(graph, from, to);
    path.price += graph.PriceOf(from, move);
    path.moves.push_back(move);
    from = move.to;
  }
  const Fork* taken = nullptr;
  Move exchange;
  for (const Fork& fork : forks) {
    const Layout split = to.WithoutInnermost(fork.from.AxesUnlike(to) & to.partial_axes());
    const Move move = LayoutGraph::Exchange(fork.from, split);
    const Price so_far = fork.price + (split == to ? 0 : kStepPrice);
    // To count an exchange takes long.
    if (!IsCheaper(so_far + graph.ExchangeAtLeast(fork.from, move), std::min(path.price, ceiling)))
      continue;
    budget -= EffortOf(graph, fork.from, move);
    const Price price = so_far + graph.PriceOf(fork.from, move);
    if (IsCheaper(price, path.price))
      std::tie(taken, exchange, path.price) = std::tuple(&fork, move, price);
  }
  if (taken == nullptr) return;
  path.moves.resize(taken->moves);
  path.moves.push_back(exchange);
  if (exchange.to != to) path.moves.push_back(DirectMove(graph, exchange.to, to));
}

Price Ahead(Reached* learnt, Layout layout) {
  const int index = learnt == nullptr ? Reached::kNone : learnt->Find(layout);
  return index == Reached::kNone ? 0 : (*learnt)[index].ahead;
}

class Search {
 public:
  Search(const LayoutGraph& graph, Layout from, Layout to, Price ceiling, Budget& budget,
         Path& best, Reached* learnt)
      : graph_(graph),
        moves_(graph, from, to),
        goal_(to),
        ceiling_(ceiling),
        budget_(budget),
        best_(best),
        learnt_(learnt),
        reached_(from) {
    open_.push_back({best.bound, 0, 0});
  }

  void Run() {
    while (!open_.empty() && IsWorthwhile(std::max(open_.front().bound, best_.bound))) {
      std::pop_heap(open_.begin(), open_.end(), std::greater<>());
      const Open next = open_.back();
      open_.pop_back();
      // A cheaper way to this layout was found since, and has an entry of its own.
      if (next.price != reached_[next.node].price) continue;
      if (next.node != 0) FinishDirectly(next.node);
      if (IsWorthwhile(next.bound) && !Expand(next.node)) {
        // Out of budget. Any better path leads through an open layout, and this had the least
        // bound.
        best_.bound = std::max(best_.bound, next.bound);
        return;
      }
    }
    // Whatever was pruned cost at least one of these two.
    best_.bound = std::min(best_.price, ceiling_);
    // No way from the start through a layout costs less, which bounds the way from that layout.
    for (int i = 0; learnt_ != nullptr && i < reached_.size(); ++i) {
      if (reached_[i].price == kNoPrice) continue;
      Price& ahead = (*learnt_)[learnt_->Add(reached_[i].move.to)].ahead;
      ahead = std::max(ahead, best_.bound * (1 - 0x1p-51) - reached_[i].price);
    }
  }

 private:
  struct Open {
    Price bound;  // On any path through the node.
    Price price;  // Of the way to it; out of date if the node has a cheaper one now.
    int node;

    // Among equal bounds, the node that is further along goes first.
    bool operator>(const Open& other) const {
      return bound != other.bound ? bound > other.bound : price < other.price;
    }
  };

  // A path is of use only if it beats both the incumbent and the caller's ceiling.
  bool IsWorthwhile(Price bound) const { return IsCheaper(bound, std::min(best_.price, ceiling_)); }

  // Tries the way to `node` followed by direct moves. An early incumbent prunes the most.
  void FinishDirectly(int node) {
    Path rest = {.price = reached_[node].price};
    AppendDirectMoves(graph_, reached_[node].move.to, goal_, best_.price, budget_, rest);
    if (!IsCheaper(rest.price, best_.price)) return;
    best_.moves = reached_.WayTo(node);
    best_.moves.insert(best_.moves.end(), rest.moves.begin(), rest.moves.end());
    best_.price = rest.price;
  }

  // Most moves lead to a layout that has been seen, so its bound is kept.
  void Offer(int parent, const Move& move, Price price) {
    const int index = reached_.Add(move.to);
    Reached::Node& node = reached_[index];
    if (!IsCheaper(price, node.price)) return;
    if (node.ahead < 0) {
      node.ahead = std::max(graph_.TightBound(move.to, goal_), Ahead(learnt_, move.to));
    }
    if (!IsWorthwhile(price + node.ahead)) return;
    node = {move, parent, price, node.ahead};
    if (move.to == goal_) return FinishDirectly(index);
    open_.push_back({price + node.ahead, price, index});
    std::push_heap(open_.begin(), open_.end(), std::greater<>());
  }

  // False if the budget ran out.
  bool Expand(int parent) {
    const Reached::Node node = reached_[parent];
    const auto last = parent == 0 ? std::nullopt : std::optional(node.move.collective);
    const auto offer = [&](const Move& move) {
      const Price price = node.price + graph_.PriceOf(node.move.to, move);
      if (IsWorthwhile(price)) Offer(parent, move, price);
      return --budget_ > 0;
    };
    const auto is_promising = [&](Price least, Layout stem, AxisSet open) {
      const bool may_pay = IsWorthwhile(node.price + least + graph_.QuickBound(stem, goal_, open));
      budget_ -= !may_pay;
      return may_pay;
    };
    return moves_.ForEachMove(node.move.to, last, {offer, is_promising});
  }

  const LayoutGraph& graph_;
  const MoveGenerator moves_;
  const Layout goal_;
  const Price ceiling_;
  Budget& budget_;
  Path& best_;
  Reached* learnt_;
  Reached reached_;
  absl::InlinedVector<Open, 64> open_;
};

// The axes of one rank that can stay placed as they are while the others follow `path`.
AxisSet UnchangedUnitAxes(Layout from, Layout to, const Path& path, AxisSet active) {
  AxisSet unchanged =
      ~active & ~from.AxesUnlike(to) & from.AxesUnlike(Layout()) & ~from.patterned_axes();
  for (const int axis : EachAxis(unchanged & from.split_axes())) {
    const Placement split = from[axis];
    const auto splits = [split](const Move& move) { return move.to.AxesWith(split) != 0; };
    const AxisSet sharing = from.AxesWith(split);
    if ((sharing & ~unchanged) != 0 || to.AxesWith(split) != sharing ||
        std::any_of(path.moves.begin(), path.moves.end(), splits)) {
      unchanged &= ~sharing;
    }
  }
  return unchanged;
}

}  // namespace

Path DirectPath(const LayoutGraph& graph, Layout from, Layout to) {
  Budget budget = kUnlimited;
  return DirectPath(graph, from, to, budget);
}

Path DirectPath(const LayoutGraph& graph, Layout from, Layout to, Budget& budget) {
  Path path;
  AppendDirectMoves(graph, from, to, kNoPrice, budget, path);
  path.bound = from == to ? 0 : graph.TightBound(from, to);
  // An exchange meets the bound but for its steps, and a search would only break that tie.
  constexpr Price kTie = 8 * kStepPrice;
  if (graph.costs().exchanges() && path.price < path.bound + kTie) path.bound = path.price;
  return path;
}

void Improve(const LayoutGraph& graph, Layout from, Layout to, Price ceiling, Budget& budget,
             Path& path, Reached* learnt) {
  path.bound = std::min(path.price, std::max(path.bound, Ahead(learnt, from)));
  if (!IsCheaper(path.bound, std::min(path.price, ceiling)) || budget <= 0) return;
  Search(graph, from, to, ceiling, budget, path, learnt).Run();
}

ReshardPlan PlanOf(const LayoutGraph& graph, Layout from, Layout to, const Path& path) {
  ReshardPlan plan = {.exact = path.is_cheapest()};
  if (from == to) return plan;
  const AxisSet active = graph.costs().active_axes();
  const AxisSet unchanged = UnchangedUnitAxes(from, to, path, active);
  // The other axes of one rank become R before the path and take their new placements after it.
  const AxisSet relabelled = 0xFF & ~active & ~unchanged;
  Layout at = from;
  const auto relabel = [&](Collective collective, AxisSet axes, Layout next) {
    plan.steps.push_back({collective, axes, std::exchange(at, next), next});
  };
  if (const AxisSet axes = relabelled & from.split_axes()) {
    relabel(Collective::kAllGather, axes, at.Without(axes));
  }
  if (const AxisSet axes = relabelled & from.partial_axes()) {
    relabel(Collective::kAllReduce, axes, at.Without(axes));
  }
  for (Move move : path.moves) {
    for (const int axis : EachAxis(unchanged))
      move.to = move.to.With(axis, to[axis], to.turn(axis));
    plan.steps.push_back(graph.StepOf(std::exchange(at, move.to), move));
    plan.cost += plan.steps.back().cost;
  }
  const AxisSet to_partition = relabelled & to.partial_axes();
  if (const AxisSet axes = relabelled & to.split_axes()) {
    relabel(Collective::kSlice, axes, to.Without(to_partition));
  }
  if (to_partition != 0) relabel(Collective::kPartition, to_partition, to);
  return plan;
}

}  // namespace shardwise
