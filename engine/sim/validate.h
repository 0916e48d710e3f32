// Proves strategies by running them on a simulated mesh, beside the unsharded kernel.
//
// Every result and every tensor written in place must equal the unsharded run's, replicas must
// agree, and other inputs must stay unchanged, and the bytes that are sent must be those of the
// price. Bad input is an error; a call that is fine but
// cannot be simulated is Verdict::kNotChecked.
#ifndef SHARDWISE_ENGINE_SIM_VALIDATE_H_
#define SHARDWISE_ENGINE_SIM_VALIDATE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

// Runs every candidate on the first axis, on several axes a seeded sample of the strategies that
// has each row on each axis, and the plan that Solve gives for the call's own layouts.
absl::StatusOr<Report> ValidateCall(Runtime runtime, const Call& call, const Mesh& mesh,
                                    const SolveOptions& solve = {}, const SimOptions& options = {});

// What runs where a claim has the layouts of a strategy that the rule offers with a rewrite.
enum class ClaimRuns : uint8_t { kAsStated, kWithRulesRewrite };

// Runs one strategy, which need not be the rule's. With no rewrite, it claims the unchanged op.
absl::StatusOr<Report> ValidateClaim(Runtime runtime, const Call& call, const Strategy& claim,
                                     const Mesh& mesh, ClaimRuns runs = ClaimRuns::kAsStated,
                                     const SimOptions& options = {});

// Runs the cheapest reshard from `tensor.layout` to `to`. It must keep the value, and send no more
// bytes than its plan says: on even pieces, just as many.
absl::StatusOr<Report> ValidateReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                       Objective objective = Objective::kSeconds,
                                       const SimOptions& options = {}, Features features = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_VALIDATE_H_
