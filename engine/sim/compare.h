// Whether a distributed tensor stands for a given value.
#ifndef SHARDWISE_ENGINE_SIM_COMPARE_H_
#define SHARDWISE_ENGINE_SIM_COMPARE_H_

#include <cstdint>
#include <optional>

#include "engine/sim/distributed.h"
#include "engine/sim/report.h"

namespace shardwise {

// The default allows no difference at all.
struct Tolerance {
  // Of the expected element and, where terms were added, of their magnitudes: those may cancel.
  double relative = 0;
  double absolute = 0;
  // Where the data only happened to give an infinity, terms that add up to NaN refute nothing.
  bool excuses_infinities = false;
  // Nor does a long product, once it or one of its factors has left the range of a double.
  bool excuses_long_products = false;
  // On extreme data: nor does an element that should not be finite, or one whose terms are not.
  bool excuses_overflow = false;
};

struct Difference {
  int64_t position = 0;  // In the mesh: the rank, or the first of its group of terms.
  Mismatch mismatch;
};

// The first element of any replica of `actual` that is not that of `expected`, which has its shape.
// Integers and bools must be equal, whatever the tolerance.
std::optional<Difference> Compare(const DistributedTensor& actual, const Tensor& expected,
                                  const Mesh& mesh, const Tolerance& tolerance = {});

// The first element in which two tensors of one spec differ, term by term.
std::optional<Difference> ComparePieces(const DistributedTensor& actual,
                                        const DistributedTensor& expected, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_COMPARE_H_
