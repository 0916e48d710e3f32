// A tensor on a simulated mesh, where each rank holds only its piece.
#ifndef SHARDWISE_ENGINE_SIM_DISTRIBUTED_H_
#define SHARDWISE_ENGINE_SIM_DISTRIBUTED_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/kernel/tensor.h"
#include "engine/sim/groups.h"
#include "engine/sim/random.h"

namespace shardwise {

// Copies share their pieces' storage, as those of a Tensor do.
struct DistributedTensor {
  TensorSpec spec;
  // By position in the mesh, each with storage of its own. A rank outside the mesh has none.
  std::vector<Tensor> pieces;

  // With storage of its own.
  DistributedTensor Clone() const;
  // The pieces of a group's ranks.
  std::vector<const Tensor*> PiecesAt(const Group& group) const;
};

// Refuses a tensor whose pieces are not those that its spec has on `mesh`.
absl::Status CheckPieces(const DistributedTensor& tensor, const Mesh& mesh);

// The two boxes have one shape.
void CopyBox(const Tensor& source, const Piece& from, Tensor& target, const Piece& to);

// Deals `whole` out as `layout`, which must pass CheckLayout. The terms of a pending reduction are
// unequal, of mixed sign, with zeros, and some equal other elements or one of `ties`.
DistributedTensor Distribute(const Tensor& whole, Layout layout, const Mesh& mesh, Random& random,
                             absl::Span<const double> ties = {});

// The value that `tensor` stands for. It does not check that replicas agree; Compare does.
Tensor Assemble(const DistributedTensor& tensor, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_DISTRIBUTED_H_
