// The families of Paddle's kernels, and what they share.
#ifndef SHARDWISE_RULES_PADDLE_FAMILY_KERNELS_H_
#define SHARDWISE_RULES_PADDLE_FAMILY_KERNELS_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "engine/kernel/kernel.h"

namespace shardwise::paddle {

// The kernels that were there before, for a kernel that runs another op.
using Earlier = std::shared_ptr<const Kernels>;

void AddAttentionKernels(Kernels& kernels);
void AddElementwiseKernels(const Earlier& earlier, Kernels& kernels);
void AddLayerKernels(Kernels& kernels);
void AddMovementKernels(Kernels& kernels);
void AddMovementGradientKernels(const Earlier& earlier, Kernels& kernels);
void AddOptimiserKernels(Kernels& kernels);
void AddProductKernels(Kernels& kernels);
void AddReductionKernels(Kernels& kernels);

template <typename T>
T OrRefuse(absl::StatusOr<T> result) {
  if (!result.ok()) Refuse(std::string(result.status().message()));
  return *std::move(result);
}

// The row-major position in `shape` of `index`, which is of a shape that `shape` broadcasts to.
int64_t PositionIn(const Shape& shape, Index index);

// What a kernel that draws its own mask saves as the first of "seed_offset", for its gradient.
uint32_t SavedSeed(const Call& call, Tensors& t);
// Whether that mask keeps the element at `index` of the box that the kernel is to draw.
bool Keeps(const Call& call, const Tensors& t, uint32_t seed, const IntList& index);

}  // namespace shardwise::paddle

#endif  // SHARDWISE_RULES_PADDLE_FAMILY_KERNELS_H_
