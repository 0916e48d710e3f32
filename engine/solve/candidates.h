// From a rule's rows to the strategies that are right on a given mesh.
#ifndef SHARDWISE_ENGINE_SOLVE_CANDIDATES_H_
#define SHARDWISE_ENGINE_SOLVE_CANDIDATES_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/op/program.h"
#include "engine/op/rows.h"

namespace shardwise {

// The row that one axis takes.
struct Choice {
  int axis = 0;
  int row = 0;
};

// The strategy of these choices, whose axes split in the order given; other axes are R. Nothing if
// a condition fails with no rewrite to mend it, two rewrites meet, or reductions mix on a tensor.
std::optional<Strategy> Combine(const Rows& rows, absl::Span<const Choice> choices,
                                const Mesh& mesh);

// The strategies that use the first axis alone, all-R first: read them as `layouts[slot][0]`. In a
// call over lists, each varies one entry.
absl::StatusOr<std::vector<Strategy>> Candidates(const Call& call, const Mesh& mesh);

// Visits the strategies on the whole mesh that split from left to right, all-R first, until `visit`
// returns false. There can be as many as rows to the power of axes. In a call over lists, each
// varies one entry.
absl::Status ForEachStrategy(const Call& call, const Mesh& mesh,
                             absl::FunctionRef<bool(const Strategy&)> visit);

// Copies the strategy of entry `index` of a call over lists into that of the whole call.
void MergeEntry(const Call& call, int index, const Strategy& of_entry, Strategy& whole);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CANDIDATES_H_
