// The memory of the busiest rank under an assignment, and the reshards that it has room to share.
#ifndef SHARDWISE_ENGINE_PLAN_MEMORY_H_
#define SHARDWISE_ENGINE_PLAN_MEMORY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/plan/model.h"
#include "engine/plan/plan.h"
#include "engine/plan/prices.h"

namespace shardwise {

struct Block {
  Holding holding;
  Lifetime lifetime;
  int use = -1;  // For a reshard's buffer.
};

MemoryKind KindOf(Role role);

// With a buffer for each use that moves.
std::vector<Block> BlocksOf(const Model& model, const Assignment& assignment);

// The bytes in use at each moment: of one kind, or of all.
std::vector<int64_t> Profile(const Model& model, const std::vector<Block>& blocks,
                             std::optional<MemoryKind> kind = std::nullopt);

struct Sharing {
  // Those of BlocksOf, and one for each wait between two uses. Two uses at one time still count a
  // buffer each, as they do in the search.
  std::vector<Block> blocks;
  // For each use, the first use of the buffer that it reads again, or -1.
  std::vector<int> first_use;
  Cost saved;
};

// Keeps a resharded copy for the next use of the same item in the same layout, the largest savings
// first, wherever that does not pass `limit`.
Sharing ShareReshards(const Model& model, const Assignment& assignment, Prices& prices,
                      std::optional<int64_t> limit);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_MEMORY_H_
