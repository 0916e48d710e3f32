// What convolution, pooling and upsampling share: tensors whose last dims are spatial.
#ifndef SHARDWISE_RULES_CONTRACTION_WINDOW_H_
#define SHARDWISE_RULES_CONTRACTION_WINDOW_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "engine/op/call.h"

namespace shardwise {

class Strategies;

// A window that slides along one spatial dim.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  // From a window's first element to its last, in a call that inference has accepted.
  int64_t extent() const { return (size - 1) * dilation + 1; }
  // Where element `offset` of window number `step` lies. It is in the padding if out of range.
  int64_t Position(int64_t step, int64_t offset) const {
    return step * stride - padding + offset * dilation;
  }
  // How many windows fit in a dim of size `length`. With `ceil_mode` the last may overhang.
  int64_t Steps(int64_t length, bool ceil_mode = false) const;
  // The length that `steps` windows span, plus `extra`. Both results saturate.
  int64_t Span(int64_t steps, int64_t extra = 0) const;
  // Whether `length` is `steps` equal tiles with one window in each, so that it can be cut between
  // any two of them.
  bool Tiles(int64_t length, int64_t steps) const;
  // Whether it is the only one, and covers just the dim.
  bool IsLone(int64_t length, int64_t steps) const {
    return size == length && steps == 1 && padding == 0 && dilation == 1;
  }
};

// The window of a convolution or of a pool on its spatial dim number `dim`.
Window ConvolutionWindow(const Call& call, int dim);
Window PoolWindow(const Call& call, int dim);

// Entry `dim` of a list in which one entry may stand for all.
inline int64_t PerDim(const IntList& list, int dim) { return list[list.size() == 1 ? 0 : dim]; }

// Checks that the list `name` has one entry or `dims` of them, each from `least` up to 2^31 - 1.
absl::Status CheckPerDim(const Call& call, std::string_view name, int dims, int64_t least);

// Refuses `tensor` if a dim from `first` on has size 0.
absl::Status ExpectFilledFrom(const Call& call, std::string_view tensor, int first);

// For an op that treats each plane of `spatial` dims alone: a row for each dim before those, which
// splits it in every tensor. From dim `first_filled` on, ATen refuses an empty piece.
void SplitPlanes(const Call& call, int spatial, int first_filled, Strategies& s);

// Spells out a definition that is written for any count of spatial dims. In its schema, forms and
// samples, # stands for `spatial`, and a list in braces for that many of its last entries.
OpDef ForDims(int spatial, OpDef pattern);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_WINDOW_H_
