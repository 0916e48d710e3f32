// What each rank holds of a tensor and what it needs: the one description from which an exchange
// gets its price, and every collective its messages.
#ifndef SHARDWISE_ENGINE_LAYOUT_MOVEMENT_H_
#define SHARDWISE_ENGINE_LAYOUT_MOVEMENT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/layout/collective.h"
#include "engine/layout/pieces.h"

namespace shardwise {

// Along `dim`, element i of one tensor depends on the elements x of another for which
//   i * stride + offset  <=  x * divisor  <  i * stride + offset + span.
// A convolution's is {dim, stride, -padding, kernel size}, and a flip's {dim, -1, size - 1}.
struct Footprint {
  int dim = 0;
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t span = 1;
  int64_t divisor = 1;
  bool wraps = false;  // Past one end of the dim comes the other.

  // From the first to the last element that `piece` depends on, whether or not they exist.
  Interval Of(Interval piece) const;
};

// A dim on which each rank needs the footprint of its piece of a guide. Either side may be several
// tensors end to end, each split on its own.
struct FetchedDim {
  Footprint footprint;
  IntList sources;  // Their sizes on the dim.
  IntList guides;
};

// It views its shape and its fetched dims.
struct Movement {
  absl::Span<const int64_t> shape;
  Layout from;
  Layout to;  // It splits a fetched dim as `from` does, and not in strides.
  absl::Span<const FetchedDim> fetched;

  // Null if `dim` is not fetched.
  const FetchedDim* FetchOn(int dim) const;
  Intervals Held(int dim, const Mesh& mesh, const Coordinate& coordinate) const;
  Intervals Needed(int dim, const Mesh& mesh, const Coordinate& coordinate) const;
};

// Ranks whose pieces an exact count looks at. The simulator has no more.
inline constexpr int64_t kMostCountedRanks = 1024;

// The most elements that any rank sends or receives in the exchange that makes the movement. No
// rank receives what it holds, and replicas share the sending evenly. Where the pieces of more
// than `most_counted` ranks differ, it is an upper bound from the largest pieces and the
// footprints.
int64_t ExchangedElements(const Movement& movement, const Mesh& mesh,
                          int64_t most_counted = kMostCountedRanks);

// Whether that is the count, and not the bound.
bool IsCounted(const Movement& movement, const Mesh& mesh);

// Gives `step`, which has its collective, axes and output, the group and the messages of the rank
// at `coordinate`. It is not for an all_reduce.
absl::Status Route(const Movement& movement, const Mesh& mesh, const Coordinate& coordinate,
                   CollectiveStep& step);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_MOVEMENT_H_
