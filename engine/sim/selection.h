// Which of a rule's strategies a validation runs.
#ifndef SHARDWISE_ENGINE_SIM_SELECTION_H_
#define SHARDWISE_ENGINE_SIM_SELECTION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/program.h"
#include "engine/sim/random.h"

namespace shardwise {

// All-R.
Strategy Replicated(const Call& call);

struct Selection {
  std::vector<Strategy> strategies;
  // How many of the rule's strategies they prove. The entries of a call over lists are independent,
  // so one run proves a strategy of each.
  int64_t proven = 0;
};

struct SelectionOptions {
  bool candidates = true;  // Each row alone on the first axis.
  // On several axes, these come beyond the strategies that put each row on all axes at once, and on
  // each axis among other rows. If there are no more than this in all, every one is taken.
  int combinations = 0;
  // With Features::strided, each row is also tried in strides.
  Features features;
};

absl::StatusOr<Selection> SelectStrategies(const Call& call, const Mesh& mesh,
                                           const SelectionOptions& options, Random& random);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_SELECTION_H_
