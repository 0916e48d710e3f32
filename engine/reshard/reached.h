// The layouts that a search has come to, each with the cheapest way to it so far.
#ifndef SHARDWISE_ENGINE_RESHARD_REACHED_H_
#define SHARDWISE_ENGINE_RESHARD_REACHED_H_

#include <algorithm>
#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "engine/reshard/layout_graph.h"

namespace shardwise {

using Moves = absl::InlinedVector<Move, 4>;

// Small searches stay on the stack.
class Reached {
 public:
  static constexpr int kNone = -1;

  struct Node {
    Move move;
    int parent = kNone;
    Price price = kNoPrice;
    Price ahead = -1;  // A bound on the rest of the way, once it is worked out.
  };

  // Node 0 is `start`.
  explicit Reached(Layout start) : table_(kFirstTableSize, kNone) { nodes_[Add(start)].price = 0; }

  int size() const { return static_cast<int>(nodes_.size()); }
  Node& operator[](int index) { return nodes_[index]; }

  int Find(Layout layout) { return Cell(layout); }
  // The index of its node. A new one has no way to it.
  int Add(Layout layout) {
    int& index = Cell(layout);
    if (index != kNone) return index;
    index = static_cast<int>(nodes_.size());
    nodes_.push_back({.move = {layout}});
    if (2 * nodes_.size() > table_.size()) Grow();
    return static_cast<int>(nodes_.size()) - 1;
  }

  Moves WayTo(int index) const {
    Moves moves;
    for (; index != 0; index = nodes_[index].parent) moves.push_back(nodes_[index].move);
    std::reverse(moves.begin(), moves.end());
    return moves;
  }

 private:
  static constexpr size_t kFirstTableSize = 128;

  // Fibonacci hashing, with linear probing.
  int& Cell(Layout layout) {
    size_t at = ((layout.bits() + layout.group_bits()) * 0x9E3779B97F4A7C15) >> 40;
    for (;; ++at) {
      int& index = table_[at & (table_.size() - 1)];
      if (index == kNone || nodes_[index].move.to == layout) return index;
    }
  }

  void Grow() {
    table_.assign(4 * table_.size(), kNone);
    for (int index = 0; index < nodes_.size(); ++index) Cell(nodes_[index].move.to) = index;
  }

  absl::InlinedVector<Node, kFirstTableSize / 2> nodes_;
  absl::InlinedVector<int, kFirstTableSize> table_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_REACHED_H_
