// An even split as a digit of the index along its dim. That shows which spellings of strides and
// turns give the same pieces, and under which shape the strides are plain splits.
#ifndef SHARDWISE_ENGINE_LAYOUT_DIGITS_H_
#define SHARDWISE_ENGINE_LAYOUT_DIGITS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/layout/tensor_spec.h"

namespace shardwise {

// The axis cuts each of `runs` equal runs of the whole dim into its ranks.
struct Digit {
  int axis = 0;
  int64_t runs = 1;
};

// The most significant first. Nothing if the pieces are uneven, or a cut straddles an earlier one.
std::optional<std::vector<Digit>> DigitsOf(const TensorSpec& tensor, int dim, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_DIGITS_H_
