// Proving rules: an engine's ops, their reference kernels, and a simulated mesh.
#ifndef SHARDWISE_API_PROVER_H_
#define SHARDWISE_API_PROVER_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/engine.h"
#include "engine/sim/discover.h"
#include "engine/sim/validate.h"
#include "engine/sim/validate_all.h"

namespace shardwise {

// Const methods may run on several threads at once. Nothing throws. The functions of the same
// names in engine/sim say what each one checks.
class Prover {
 public:
  // With the built-in kernels. `engine` must outlive the prover, and stay where it is.
  explicit Prover(const Engine& engine);

  // Gives an op of the engine a kernel, in place of any that it had; its derived forms run it too.
  // A name with no overload stands for the first. A large call runs at full size, unless the kernel
  // only passes its arguments on to that of a built-in `lender`.
  absl::Status AddKernel(std::string_view op, KernelFn kernel);
  absl::Status AddKernel(std::string_view op, KernelFn kernel, const Op* lender);

  // The same for the op of a call, which need not be in the registry.
  absl::Status AddKernel(const Op& op, KernelFn kernel);

  // For an Executor.
  Runtime runtime() const { return {engine_->registry(), kernels_}; }

  absl::StatusOr<Report> ValidateCall(const Request& request, const Mesh& mesh,
                                      const SolveOptions& solve = {},
                                      const SimOptions& options = {}) const;
  absl::StatusOr<Report> ValidateClaim(const Request& request, const Strategy& claim,
                                       const Mesh& mesh, ClaimRuns runs = ClaimRuns::kAsStated,
                                       const SimOptions& options = {}) const;
  static absl::StatusOr<Report> ValidateReshard(const TensorSpec& tensor, Layout to,
                                                const Mesh& mesh,
                                                Objective objective = Objective::kSeconds,
                                                const SimOptions& options = {},
                                                Features features = {});
  absl::StatusOr<std::vector<OpReport>> ValidateAll(const ValidateAllOptions& options = {}) const;
  absl::StatusOr<Discovery> Discover(const Request& request, const Mesh& mesh,
                                     const SimOptions& options = {}) const;

 private:
  const Engine* engine_;
  Kernels kernels_;
};

}  // namespace shardwise

#endif  // SHARDWISE_API_PROVER_H_
