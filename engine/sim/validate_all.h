// Proves the rules of a whole registry, on each op's sample calls.
#ifndef SHARDWISE_ENGINE_SIM_VALIDATE_ALL_H_
#define SHARDWISE_ENGINE_SIM_VALIDATE_ALL_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/sim/executor.h"
#include "engine/sim/report.h"

namespace shardwise {

struct OpReport {
  const Op* op = nullptr;
  // Over all its samples and meshes; a failure's message starts with its own. It is ok only if
  // every sample was checked.
  Report report;
};

struct ValidateAllOptions {
  // Empty for every op. A name with no overload stands for all of them, and an op for its derived
  // forms too.
  std::vector<std::string> ops;
  uint64_t seed = 0;
  int threads = 0;     // With 0, one for each core. The reports do not depend on it.
  bool light = false;  // Every op and row still, on fewer meshes and trials.
  // Called as each op is finished, on any thread but one at a time.
  std::function<void(const OpReport& finished, int done, int total)> progress;
  Features features = Features::All();
};

// A report for each op, in the registry's order. The meshes have one to three axes, and give even,
// uneven and empty pieces. An op with no kernel or no samples is not checked.
absl::StatusOr<std::vector<OpReport>> ValidateAll(Runtime runtime,
                                                  const ValidateAllOptions& options = {});

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_VALIDATE_ALL_H_
