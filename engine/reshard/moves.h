// The moves that lead out of a layout.
#ifndef SHARDWISE_ENGINE_RESHARD_MOVES_H_
#define SHARDWISE_ENGINE_RESHARD_MOVES_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/reshard/layout_graph.h"

namespace shardwise {

// A move that heads straight for `to`, which `from` must differ from. Such moves always get there,
// and often by the cheapest path.
Move DirectMove(const LayoutGraph& graph, Layout from, Layout to);

// Lists every move that a cheapest path from `start` to `goal` may need, but the partition that may
// end it, which is a DirectMove. Only direct moves start a strided split.
class MoveGenerator {
 public:
  struct Visit {
    // Returns false to hear no more.
    absl::FunctionRef<bool(const Move&)> move;
    // Whether to list the moves, each of `least` or more, that end in `stem` with some placements
    // for its `open` axes. Those are R in it, and take their turns last.
    absl::FunctionRef<bool(Price least, Layout stem, AxisSet open)> is_promising;
  };

  MoveGenerator(const LayoutGraph& graph, Layout start, Layout goal);
  // For paths to any plain layout.
  explicit MoveGenerator(const LayoutGraph& graph) : graph_(graph), goal_() {}

  // `last` is the move that reached `from`: two slices or two permutes in a row are never cheaper
  // than one. Returns false if `visit` did.
  bool ForEachMove(Layout from, std::optional<Collective> last, const Visit& visit) const;

 private:
  // Bit `d` stands for dim `d`.
  using Dims = unsigned;

  // A move in the making, whose axes start to split dims.
  struct Splitting {
    Collective collective;
    AxisSet axes;
    bool all_or_none;  // Whether every one of `axes` must take part.
    Dims closed;       // Those that it may not split.
    Price least;
  };

  bool ForEachSplitting(const Splitting& splitting, Layout layout, AxisSet placed, int first_dim,
                        Dims in_use, const Visit& visit) const;
  bool ForEachUnsplitting(Layout from, Dims in_use, const Visit& visit) const;
  bool ForEachReduction(Layout from, Dims in_use, const Visit& visit) const;
  bool ForEachPermute(Layout from, Layout permuted, AxisSet free, Dims dims, int64_t parts,
                      Price least, const Visit& visit) const;

  const LayoutGraph& graph_;
  const Layout goal_;
  // Dims that neither end splits, and that divide alike, are interchangeable: swapping two of them
  // all along a path keeps its price. So such a dim is taken only while the one before it, named
  // here, is in use.
  std::array<Dims, kMaxDims> equivalent_before_ = {};
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_MOVES_H_
