// Runs a decision on a simulated mesh: reshard, each rank's program, restore.
//
//   ASSIGN_OR_RETURN(const Executor step, Executor::Create(runtime, decision, mesh));
//   for (int i = 0; i < 10; ++i) RETURN_IF_ERROR(step.Run({&param, &grad}).status());
#ifndef SHARDWISE_ENGINE_SIM_EXECUTOR_H_
#define SHARDWISE_ENGINE_SIM_EXECUTOR_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/kernel/kernel.h"
#include "engine/op/registry.h"
#include "engine/sim/distributed.h"
#include "engine/solve/solve.h"

namespace shardwise {

// The ops that a rank can run, and their kernels.
struct Runtime {
  const Registry& registry;
  const Kernels& kernels;
};

struct Execution {
  // Nothing for a result that is undefined. One that returns an input shares its storage.
  std::vector<std::optional<DistributedTensor>> outputs;
  int64_t bytes = 0;  // What each step's busiest rank sent, added up.
};

// The position in the mesh of the rank whose failure `status` is, if it is one rank's.
std::optional<int64_t> FailedPosition(const absl::Status& status);

// Refuses a strategy whose layouts the call's tensors cannot have on `mesh`.
absl::Status CheckStrategy(const Call& call, const Strategy& strategy, const Mesh& mesh);

class Executor {
 public:
  // Builds every rank's program, once for any number of runs. What `runtime` refers to must outlive
  // the executor.
  static absl::StatusOr<Executor> Create(Runtime runtime, Decision decision, Mesh mesh);

  // `inputs` has a tensor for each input of the call, as the call describes it, or null for None.
  // One that is written in place is updated in the storage that it has, and takes its final shape,
  // dtype and layout. The others stay as they are. Every rank's kernel gets the same `seed`.
  // If a kernel fails, the ranks before it have already written.
  absl::StatusOr<Execution> Run(absl::Span<DistributedTensor* const> inputs,
                                uint64_t seed = 0) const;

  const Decision& decision() const { return decision_; }

 private:
  using Slots = std::vector<std::optional<DistributedTensor>>;

  Executor(const Kernels& kernels, Decision decision, Mesh mesh);

  absl::Status CheckInputs(absl::Span<DistributedTensor* const> inputs) const;
  absl::Status RunReshards(When when, Slots& slots, int64_t& bytes) const;
  absl::Status RunPrograms(Slots& slots, uint64_t seed) const;
  absl::Status CheckLayouts(const Slots& slots, When when) const;

  const Kernels* kernels_;
  Decision decision_;
  Mesh mesh_;
  std::vector<Program> programs_;  // By position in the mesh.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_EXECUTOR_H_
