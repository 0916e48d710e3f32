// What a rule does not allow on a mesh, in plain words.
#ifndef SHARDWISE_ENGINE_EXPLAIN_OBSTACLES_H_
#define SHARDWISE_ENGINE_EXPLAIN_OBSTACLES_H_

#include <string>
#include <vector>

#include "engine/op/program.h"
#include "engine/op/rows.h"

namespace shardwise {

// Each list below holds no more than this.
inline constexpr int kMostObstacles = 32;

// A row whose condition fails.
struct RuledOut {
  // On the first axis, with the rewrite that makes the row right after all, if there is one.
  Strategy row;
  // The row cannot take all axes of any one of these sets. None holds another.
  std::vector<AxisSet> axes;
  std::string reason;  // "6 key heads do not divide over 4 ranks".
};

// `rows` are those of `call`.
std::vector<RuledOut> FindRuledOut(const Call& call, const Rows& rows, const Mesh& mesh);

// Sentences on what no strategy does: the dims that no row splits, the pending reductions that no
// row takes, and rows that cannot share a mesh.
std::vector<std::string> FindRestrictions(const Call& call, const Rows& rows, const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_EXPLAIN_OBSTACLES_H_
