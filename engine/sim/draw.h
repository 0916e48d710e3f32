// Hostile data for a simulation: legal for the op, and likely to expose a wrong strategy.
#ifndef SHARDWISE_ENGINE_SIM_DRAW_H_
#define SHARDWISE_ENGINE_SIM_DRAW_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/kernel/kernel.h"
#include "engine/op/domain.h"
#include "engine/sim/random.h"

namespace shardwise {

// What the caller says that tensors hold, indexed by TensorSpec::id: Domain::Kind::kRange for a
// description's `range` and kValues for its `value`. A hint overrides the op's own domain. There is
// none for a tensor whose id is outside the list, or whose entry is kAny.
using Hints = std::vector<Domain>;

// Null if there is none.
const Domain* HintFor(const TensorSpec& tensor, const Hints& hints);

// Successive trials differ in character: signs, scales, zeros, ties, outliers, and the density of
// masks. A round of this many goes through every character once.
inline constexpr int kTrialCharacters = 21;

// A whole value for each input of `call`. The same arguments give the same data. It fails if a
// hint or a domain does not fit its tensor.
absl::StatusOr<SlotData> DrawInputs(const Call& call, uint64_t seed, int trial = 0,
                                    const Hints& hints = {});

// The same for a tensor on its own.
absl::StatusOr<Tensor> DrawTensor(const TensorSpec& tensor, uint64_t seed, int trial = 0,
                                  const Hints& hints = {});

// Any layout that `tensor` can have on `mesh`, with its axes splitting in any order.
Layout DrawLayout(const TensorSpec& tensor, const Mesh& mesh, Random& random);

// `layout` with some of its splits strided, where `shape` allows.
Layout DrawStrides(Layout layout, const Shape& shape, const Mesh& mesh, Random& random);

// Any layout in which `dim` is ragged, and no other dim has a pattern.
Layout DrawRagged(const TensorSpec& tensor, int dim, int experts, const Mesh& mesh, Random& random);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_DRAW_H_
