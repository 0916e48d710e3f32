// The part of a tensor that slice, narrow, select or diagonal shows. The same window serves the op
// that reads it, the one that overwrites it, and the gradient that fills it among zeros.
#ifndef SHARDWISE_RULES_MOVEMENT_WINDOW_H_
#define SHARDWISE_RULES_MOVEMENT_WINDOW_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

struct ViewWindow {
  // How one dim of the window runs through the whole tensor.
  struct Run {
    int dim = 0;
    int64_t step = 1;
    int second_dim = -1;  // A diagonal advances along this one too.
    // Whether it takes the same place in every block of `step` elements of `dim`, and the call's
    // arguments would say the same of a shorter dim.
    bool is_periodic = true;
  };

  Shape shape;
  IntList origin;  // The index of its first element in the whole tensor.
  absl::InlinedVector<Run, 6> runs;
};

// Reads a call's arguments as a window on a tensor of shape `whole`, or refuses them.
using WindowFn = absl::StatusOr<ViewWindow> (*)(const Call& call, const Shape& whole);

absl::StatusOr<ViewWindow> SliceWindow(const Call& call, const Shape& whole);
absl::StatusOr<ViewWindow> NarrowWindow(const Call& call, const Shape& whole);
absl::StatusOr<ViewWindow> SelectWindow(const Call& call, const Shape& whole);
absl::StatusOr<ViewWindow> DiagonalWindow(const Call& call, const Shape& whole);
// For `diag`, whose `whole` is a matrix.
absl::StatusOr<ViewWindow> MatrixDiagonalWindow(const Call& call, const Shape& whole);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_WINDOW_H_
