// Runs a decision on a simulated mesh: each rank's whole program, in lockstep.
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
#include "engine/sim/lockstep.h"  // IWYU pragma: export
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

// Refuses a strategy whose layouts the call's tensors cannot have on `mesh`.
absl::Status CheckStrategy(const Call& call, const Strategy& strategy, const Mesh& mesh);

class Executor {
 public:
  // Builds every rank's program, once for any number of runs. What `runtime` refers to must outlive
  // the executor. With ragged pieces, it runs only data of the mesh's routing; without one, it only
  // counts the bytes of a balanced load.
  static absl::StatusOr<Executor> Create(Runtime runtime, Decision decision, Mesh mesh);

  // `inputs` has a tensor for each input of the call, as the call describes it, or null for None.
  // One that is written in place is updated in the storage that it has, and takes its final shape,
  // dtype and layout. The others stay as they are. Every rank's kernel gets the same `seed`.
  // If a kernel fails, the ranks before it have already written.
  absl::StatusOr<Execution> Run(absl::Span<DistributedTensor* const> inputs,
                                uint64_t seed = 0) const;

  const Decision& decision() const { return decision_; }
  // What a run sends, which needs no data to count.
  int64_t bytes() const { return ranks_.sent(); }
  // Refuses a decision whose collectives send other bytes than its cost says.
  absl::Status CheckBytes() const;

 private:
  Executor(const Kernels& kernels, Decision decision, Mesh mesh, Lockstep ranks);

  absl::Status CheckInputs(absl::Span<DistributedTensor* const> inputs) const;

  const Kernels* kernels_;
  Decision decision_;
  Mesh mesh_;
  Lockstep ranks_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_EXECUTOR_H_
