// The flags that several commands take, other than their abilities' options.
#ifndef SHARDWISE_CLI_FLAGS_H_
#define SHARDWISE_CLI_FLAGS_H_

#include "cli/command.h"

namespace shardwise::cli {

inline constexpr Flag kJson = {"--json", "", "Answer in JSON, a line for each answer"};
inline constexpr Flag kMesh = {"--mesh", "MESH",
                               "Ask without a file, on a mesh such as 2,4 or dp=2,tp=4"};
inline constexpr Flag kTo = {"--to", "PLACEMENTS",
                             "With --mesh: where a result must end up; once for each result",
                             /*may_repeat=*/true};
inline constexpr Flag kToMesh = {"--to-mesh", "MESH",
                                 "With --mesh: the mesh that a tensor is to move to"};
inline constexpr Flag kRules = {"--rules", "FILE", "Add or override the ops of a rule file",
                                /*may_repeat=*/true, Access::kReads};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_FLAGS_H_
