// The facts about sizes that a smaller call must share with a large one.
#ifndef SHARDWISE_ENGINE_SIM_TRAITS_H_
#define SHARDWISE_ENGINE_SIM_TRAITS_H_

#include <cstdint>
#include <vector>

#include "engine/reshard/reshard.h"
#include "engine/sim/positions.h"

namespace shardwise {

// In an order that depends on the large call alone.
using Traits = std::vector<int64_t>;

// Ways to cut one dim, each as the layout of a tensor of that dim alone.
using Cuts = std::vector<Layout>;

// Each axis alone, or a set of axes for every count of ranks that one can have.
Cuts CutsOf(const Mesh& mesh, bool all_sets);

// Adds the ways in which a layout, or any step of a plan, cuts each dim of a tensor.
void AddCuts(Layout layout, std::vector<Cuts>& by_dim);
void AddCuts(const ReshardPlan& plan, std::vector<Cuts>& by_dim);

// Whether the size is 0 or 1, and whether each cut is even or leaves a piece empty.
void AddCutTraits(int64_t size, const Cuts& cuts, const Mesh& mesh, Traits& traits);

// Of cuts that need not be kept: that they are no kinder to `size` than to `original`.
void AddHardshipTraits(int64_t size, int64_t original, const Cuts& cuts, const Mesh& mesh,
                       Traits& traits);

// How the dim, and its first and last piece under each cut, compare with `reach`.
void AddReachTraits(int64_t size, const Reach& reach, const Cuts& cuts, const Mesh& mesh,
                    Traits& traits);

// Which of two sizes is the larger, wherever a kernel may care: a dim across the tensors, a
// matrix's rows and columns, the leading dims of a view and its base, and `stated` sizes.
void AddOrderTraits(const Call& call, absl::Span<const int64_t> stated, Traits& traits);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_TRAITS_H_
