// A model as the optimiser's problem: nodes, pairwise costs and memory intervals.
//
// A node's memory may depend on its own strategy alone, but a use needs a buffer only if its two
// ends differ. So a watched use passes through an auxiliary node, which picks the wanted layout and
// whether to copy, and may decline only if the item has that layout already. The buffers of other
// uses are left out, and prices may be too low. So the problem is a relaxation, and its bounds hold
// for the model.
//
// Variables that have one leader share a node, and their like edges become one.
#ifndef SHARDWISE_ENGINE_PLAN_ENCODING_H_
#define SHARDWISE_ENGINE_PLAN_ENCODING_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "engine/optimise/problem.h"
#include "engine/plan/coarsening.h"
#include "engine/plan/model.h"
#include "engine/plan/prices.h"

namespace shardwise {

// What the problem sees of memory.
struct Watch {
  std::vector<bool> uses;
  // If there are any, only these moments, in order. Holdings that then look alike become one.
  std::optional<std::vector<int>> moments;
};

class Encoding {
 public:
  // Nothing, if `should_stop` said so, which it then always must. It forbids the layouts that
  // `coarse` lacks.
  static std::optional<Encoding> Create(const Model& model, Prices& prices,
                                        std::optional<int64_t> memory_limit, const Watch& watch,
                                        const std::function<bool()>& should_stop,
                                        Coarsening coarse = {});

  const optimise::Problem& problem() const { return problem_; }
  optimise::Solution Encode(const Assignment& assignment) const;
  Assignment Decode(const optimise::Solution& solution) const;

  // A bound on the problem's costs, as one on the model's in the objective's unit.
  double BoundOf(absl::int128 bound) const;

 private:
  friend class Encoder;

  // What a node of the problem stands for.
  struct Origin {
    int variable = 0;
    int watched_use = -1;
  };

  Encoding(const Model& model, Objective objective) : model_(&model), objective_(objective) {}

  const Model* model_;
  Objective objective_;
  double unit_ = 1;  // What a cost of 1 stands for.
  optimise::Problem problem_;
  std::vector<Origin> origins_;
  std::vector<int> variable_nodes_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_ENCODING_H_
