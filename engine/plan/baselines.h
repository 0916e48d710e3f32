// Plans made one op at a time, to start a search from and to compare its result with.
#ifndef SHARDWISE_ENGINE_PLAN_BASELINES_H_
#define SHARDWISE_ENGINE_PLAN_BASELINES_H_

#include "engine/plan/model.h"
#include "engine/plan/prices.h"

namespace shardwise {

// Free inputs are whole, and each op takes what is cheapest for the layouts that reach it.
Assignment GreedyAssignment(const Model& model, Prices& prices);

// Free parameters and buffers are whole, and other free inputs are split on their first dim. Each
// op treats all axes alike, and communicates as little as it can.
Assignment DataParallelAssignment(const Model& model, Prices& prices);

// `assignment` with each free parameter split as finely as it can be, on its first dim if that
// does.
Assignment WithParametersSharded(const Model& model, Prices& prices, Assignment assignment);

// Each variable takes its leader's option. One whose option is not allowed takes the cheapest.
Assignment Mended(const Model& model, Prices& prices, Assignment assignment);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_BASELINES_H_
