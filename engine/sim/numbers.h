// The elements of one tensor in one trial, where no domain bounds them.
#ifndef SHARDWISE_ENGINE_SIM_NUMBERS_H_
#define SHARDWISE_ENGINE_SIM_NUMBERS_H_

#include <vector>

#include "engine/sim/characters.h"

namespace shardwise {

// Floats are multiples of a power of two, so that their sums are exact in any order. There are this
// many bits of them, so that two elements seldom agree by chance.
inline constexpr int kGridBits = 22;

// From 0 to 1, as the element at `position` lies further along each dim.
double RampAt(const Shape& shape, int64_t position);

// What all the tensors of one trial share.
struct Setting {
  int trial = 0;
  std::vector<double> ties;  // Of TiesOf.
  bool has_int32_result = false;
};

// Fills `tensor`, which has elements and is all zeros.
void FillFreely(Character character, const Setting& setting, bool with_zeros, Random& random,
                Tensor& tensor);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_NUMBERS_H_
