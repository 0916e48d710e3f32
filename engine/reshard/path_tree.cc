#include "engine/reshard/path_tree.h"

#include <algorithm>
#include <functional>
#include <optional>

namespace shardwise {
namespace {

constexpr size_t kMostDims = 5;

}  // namespace

bool PathTree::Suits(const LayoutGraph& graph, Layout from) {
  return graph.costs().is_exact() && !graph.costs().exchanges() && from.is_plain() &&
         graph.shape().size() <= kMostDims;
}

PathTree::PathTree(const LayoutGraph& graph, Layout from)
    : graph_(graph), moves_(graph), reached_(from), open_({{0, 0}}) {}

void PathTree::Improve(Layout to, Price ceiling, Budget& budget, Path& path) {
  const AxisSet pending = to.partial_axes();
  for (;;) {
    // A partition of any of the pending axes may end the path.
    for (AxisSet axes = pending;; axes = (axes - 1) & pending) {
      const int last = reached_.Find(to.WithoutInnermost(axes));
      const Price partition = axes == 0 ? 0 : kStepPrice;
      if (last != Reached::kNone && IsCheaper(reached_[last].price + partition, path.price)) {
        path.price = reached_[last].price + partition;
        path.moves = reached_.WayTo(last);
        if (axes != 0)
          path.moves.push_back({to, Collective::kPartition, static_cast<uint8_t>(axes)});
      }
      if (axes == 0) break;
    }
    const Price radius = open_.empty() ? kNoPrice : open_.front().first;
    path.bound = std::min(path.price, std::max(path.bound, radius));
    if (!IsCheaper(path.bound, std::min(path.price, ceiling)) || budget <= 0) return;
    ExpandNearest(budget);
  }
}

void PathTree::ExpandNearest(Budget& budget) {
  std::ranges::pop_heap(open_, std::greater<>());
  const auto [so_far, parent] = open_.back();
  open_.pop_back();
  const Reached::Node node = reached_[parent];
  if (node.price != so_far) return;
  const auto last = parent == 0 ? std::nullopt : std::optional(node.move.collective);
  const auto offer = [&](const Move& move) {
    --budget;
    const int index = reached_.Add(move.to);
    // To look a layout up is quicker than to price the move.
    const Price least = IsLocal(move.collective) ? 0 : graph_.costs().latency(move.axes);
    if (!IsCheaper(so_far + least, reached_[index].price)) return true;
    const Price price = so_far + graph_.PriceOf(node.move.to, move);
    if (!IsCheaper(price, reached_[index].price)) return true;
    reached_[index] = {move, parent, price};
    open_.emplace_back(price, index);
    std::ranges::push_heap(open_, std::greater<>());
    return true;
  };
  moves_.ForEachMove(node.move.to, last, {offer, [](Price, Layout, AxisSet) { return true; }});
}

}  // namespace shardwise
