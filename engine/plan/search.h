// The search for a model's cheapest assignment that fits.
//
// Most reshard buffers last a moment at which memory is plentiful. So it optimises with few of them
// watched, checks each solution against all, and watches more if the best one overflows.
// Likewise it starts from estimated prices, and refines them if the best solution rests on one.
#ifndef SHARDWISE_ENGINE_PLAN_SEARCH_H_
#define SHARDWISE_ENGINE_PLAN_SEARCH_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/model.h"
#include "engine/plan/prices.h"

namespace shardwise {

// Whether the plans of coarser meshes are to be searched, or are among the starts.
enum class Coarser : uint8_t { kFirst, kDone };

struct Found {
  Assignment assignment;  // The cheapest that fits or, failing that, that of the smallest peak.
  double lower_bound = 0;
};

// The result is never worse than any of `starts`.
absl::StatusOr<Found> FindAssignment(const Model& model, Prices& prices, const PlanOptions& options,
                                     const std::vector<Assignment>& starts, SearchMonitor& monitor,
                                     Coarser coarser = Coarser::kFirst);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_SEARCH_H_
