#include "rules/paddle/kernels.h"

#include <array>
#include <cmath>
#include <random>

#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"

namespace shardwise {
namespace paddle {

int64_t PositionIn(const Shape& shape, Index index) {
  int64_t position = 0;
  for (size_t dim = 0, skipped = index.size() - shape.size(); dim < shape.size(); ++dim) {
    position = position * shape[dim] + (shape[dim] == 1 ? 0 : index[skipped + dim]);
  }
  return position;
}

uint32_t SavedSeed(const Call& call, Tensors& t) {
  if (DropChance(call) == 0) return 0;
  if (call.Has("seed_offset")) return static_cast<int64_t>(t.In("seed_offset")[0]);
  const uint32_t seed = t.seed() % 1000;
  t.Out(static_cast<int>(call.outputs().size()) - 1)[0] = seed;
  return seed;
}

bool Keeps(const Call& call, const Tensors& t, uint32_t seed, const IntList& index) {
  if (DropChance(call) == 0) return true;
  IntList place = index;
  for (int dim = 0; t.draws() != nullptr && dim < place.size(); ++dim) {
    place[dim] += t.draws()->offsets[dim];
  }
  place.push_back(seed);
  std::array<uint32_t, 1> bits = {};
  std::seed_seq(place.begin(), place.end()).generate(bits.begin(), bits.end());
  return std::ldexp(bits[0], -32) >= DropChance(call);
}

}  // namespace paddle

void AddPaddleKernels(Kernels& kernels) {
  paddle::AddMovementKernels(kernels);
  const auto earlier = std::make_shared<const Kernels>(kernels);
  paddle::AddMovementGradientKernels(earlier, kernels);
  paddle::AddElementwiseKernels(earlier, kernels);
  paddle::AddReductionKernels(kernels);
  paddle::AddProductKernels(kernels);
  paddle::AddLayerKernels(kernels);
  paddle::AddAttentionKernels(kernels);
  paddle::AddOptimiserKernels(kernels);
}

}  // namespace shardwise
