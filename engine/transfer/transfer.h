// A reshard from one mesh to another, whose ranks may be the first's, others, or some of each.
//
// One exchange takes the tensor across. Pending reductions are reduced before it on the first mesh,
// unless the second wants as many terms of that kind.
#ifndef SHARDWISE_ENGINE_TRANSFER_TRANSFER_H_
#define SHARDWISE_ENGINE_TRANSFER_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// Of either mesh. The price visits every rank.
inline constexpr int64_t kMaxTransferRanks = int64_t{1} << 18;

// The exchange between the meshes.
struct Crossing {
  // On the first mesh. If it has a pending reduction, each term becomes one of `to`.
  Layout from;
  Layout to;  // On the second.
  // What a rank gets of its piece of `to`. Where a value becomes a pending sum or product, each
  // element goes to one term and is the identity in the others: such an axis splits a dim here, or
  // else its first rank gets all. In every other way this is `to`.
  Layout filled;
};

struct TransferPlan {
  ReshardPlan plan;
  // If there is one, it is the plan's last step, which lists all axes of the first mesh. There is
  // none where the two meshes are one, and a plain reshard is as cheap.
  std::optional<Crossing> crossing;
};

// From `tensor.layout` on `mesh` to `to` on `to_mesh`. The exchange takes the largest latency and
// the least bandwidth of any axis of either mesh.
absl::StatusOr<TransferPlan> PlanTransfer(const TensorSpec& tensor, const Mesh& mesh, Layout to,
                                          const Mesh& to_mesh,
                                          Objective objective = Objective::kSeconds,
                                          Features features = {});

// The steps that run on the first mesh alone.
ReshardPlan StepsOnFirstMesh(const TransferPlan& transfer);

// What the exchange does, in a sentence or two.
std::string Narrate(const Crossing& crossing, const Mesh& mesh, const Mesh& to_mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_TRANSFER_TRANSFER_H_
