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

// The strategy of these choices, whose axes split in the order given; other axes are R. Nothing if
// a condition fails with no rewrite to mend it, rewrites meet that do not compose, or reductions
// mix on a tensor.
std::optional<Strategy> Combine(const Rows& rows, absl::Span<const Choice> choices,
                                const Mesh& mesh);

// The strategies that use the first axis alone, all-R first: read them as `layouts[slot][0]`. In a
// call over lists, each varies one entry.
absl::StatusOr<std::vector<Strategy>> Candidates(const Call& call, const Mesh& mesh,
                                                 Features features = {});

// Visits the strategies on the whole mesh that split from left to right, all-R first, until `visit`
// returns false. There can be as many as rows to the power of axes. In a call over lists, each
// varies one entry.
absl::Status ForEachStrategy(const Call& call, const Mesh& mesh,
                             absl::FunctionRef<bool(const Strategy&)> visit,
                             Features features = {});

// The strategy that the rows offer with the placements and turns of `layouts`, whatever its groups;
// one with just those layouts, if there is one.
std::optional<Strategy> FindOffer(const Rows& rows, absl::Span<const Layout> layouts,
                                  const Mesh& mesh);

// Copies the strategy of entry `index` of a call over lists into that of the whole call.
void MergeEntry(const Call& call, int index, const Strategy& of_entry, Strategy& whole);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CANDIDATES_H_
