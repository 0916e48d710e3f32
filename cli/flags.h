// The flags that several commands take.
#ifndef SHARDWISE_CLI_FLAGS_H_
#define SHARDWISE_CLI_FLAGS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "cli/command.h"
#include "engine/solve/solve.h"

namespace shardwise::cli {

inline constexpr Flag kJson = {"--json", "", "Answer in JSON, a line for each answer"};
inline constexpr Flag kMesh = {"--mesh", "MESH",
                               "Ask without a file, on a mesh such as 2,4 or dp=2,tp=4"};
inline constexpr Flag kTo = {"--to", "PLACEMENTS",
                             "With --mesh: where a result must end up; once for each result",
                             /*may_repeat=*/true};
inline constexpr Flag kObjective = {"--objective", "UNIT",
                                    "What to minimise: seconds (the default) or bytes"};
inline constexpr Flag kStrict = {"--strict", "", "Refuse an op that has no rule"};
inline constexpr Flag kNoRule = {"--no-rule", "", "Take the fallback even if the op has a rule"};
inline constexpr Flag kRank = {"--rank", "N", "Add that rank's shapes, offsets and local program"};
inline constexpr Flag kSeed = {"--seed", "N", "The seed of the simulated data (default 0)"};

// From kObjective, kStrict and kNoRule.
absl::StatusOr<SolveOptions> ReadSolveOptions(const Arguments& arguments);

// A flag's value as an integer that is not negative, or nothing if it was not given.
absl::StatusOr<std::optional<int64_t>> ReadNumber(const Arguments& arguments, const Flag& flag);
absl::StatusOr<uint64_t> ReadSeed(const Arguments& arguments);

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_FLAGS_H_
