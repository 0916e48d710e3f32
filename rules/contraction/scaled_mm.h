// Which elements of its float8 matrices each scale of _scaled_mm stands for.
#ifndef SHARDWISE_RULES_CONTRACTION_SCALED_MM_H_
#define SHARDWISE_RULES_CONTRACTION_SCALED_MM_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

struct Scaling {
  enum class Kind : uint8_t {
    kMatrix,  // One scale for each matrix.
    kLine,    // One for each row of `self` and each column of `mat2`.
    kBlock,   // A grid of them, each for a block of one line or of kBlock, and a depth of kBlock.
    // As kLine, for each of several equal stretches of the depth. No device takes these shapes:
    // they are the whole of ranks that have each scaled their own stretch.
    kStretch,
    // A flat list, each for a depth of kFlatDepth in one line. It lies in tiles of kBlock lines by
    // kTileWidth scales, with the tiles of the first kBlock lines first.
    kFlat,
  };

  static constexpr int64_t kBlock = 128;
  static constexpr int64_t kFlatDepth = 32;
  static constexpr int64_t kTileWidth = 4;

  Kind kind = Kind::kMatrix;
  // How many rows of `self`, how much of the depth, and how many columns of `mat2` share a scale.
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
};

// Refuses scales whose shapes or dtypes are of no kind. The matrices must fit each other.
absl::StatusOr<Scaling> ScalingOf(const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_CONTRACTION_SCALED_MM_H_
