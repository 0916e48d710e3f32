// The layouts of one tensor on one mesh, seen as a graph: what a move between two costs, and a
// lower bound on any path between two. Layouts here leave every axis of one rank R.
#ifndef SHARDWISE_ENGINE_RESHARD_TERRAIN_H_
#define SHARDWISE_ENGINE_RESHARD_TERRAIN_H_

#include <cstdint>
#include <optional>

#include "engine/layout/tensor_spec.h"
#include "engine/reshard/reshard.h"
#include "engine/reshard/tariff.h"

namespace shardwise {

// A step, from a layout that the context gives.
struct Move {
  Layout to;
  Collective collective = Collective::kSlice;
  uint8_t axes = 0;
};

class Terrain {
 public:
  // Both must outlive it.
  Terrain(const TensorSpec& tensor, const Tariff& tariff);

  const Tariff& tariff() const { return *tariff_; }
  const Shape& shape() const { return *shape_; }

  // Whether all ranks hold pieces of one shape.
  bool IsEven(Layout layout) const;
  // The move that only trades pieces, if `to` has the same ones as `from`.
  std::optional<Move> Permute(Layout from, Layout to) const;

  Price PriceOf(Layout from, const Move& move) const;
  Step StepOf(Layout from, const Move& move) const;

  // No path costs less, however the `open` axes, which are R in one of the two, come to be placed
  // after those that are placed already.
  Price LowerBound(Layout from, Layout to, AxisSet open = 0) const;
  // The same for placed axes alone. It takes longer, and is higher where splits must trade places.
  Price SharpBound(Layout from, Layout to) const;

 private:
  // A move sends `piece` bytes, `times` times, over `parts`.
  struct Traffic {
    int64_t piece = 0;
    int64_t times = 1;
    int64_t parts = 1;
  };

  Traffic TrafficOf(Layout from, const Move& move) const;
  int64_t PieceBytes(Layout layout) const;
  int64_t OverlapBytes(Layout a, Layout b) const;

  const Tariff* tariff_;
  const Shape* shape_;
  int64_t element_bytes_;
  int64_t whole_bytes_;
  // Whether every layout is even, which spares the arithmetic of padding.
  bool always_even_ = true;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_TERRAIN_H_
