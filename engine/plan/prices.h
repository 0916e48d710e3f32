// What the choices of a model cost. Each reshard is searched for once.
#ifndef SHARDWISE_ENGINE_PLAN_PRICES_H_
#define SHARDWISE_ENGINE_PLAN_PRICES_H_

#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/model.h"

namespace shardwise {

// For one thread at a time.
class Prices {
 public:
  // `model` must outlive it.
  Prices(const Model& model, Objective objective);
  ~Prices();

  Objective objective() const { return objective_; }
  // Items of one kind cost the same to move.
  int KindOf(int item) const { return kinds_[item]; }

  Cost OfMove(int item, Layout from, Layout to);
  // Of bringing the item from `home` to `option` of the use's station, and back if it is written.
  // Nothing, if the use is pinned and would have to move.
  std::optional<Cost> OfUse(const Use& use, Layout home, int option);
  // Of compute and of every use, with nothing shared. Nothing, if a pinned use would have to move.
  std::optional<Cost> OfPicks(const Picks& picks);

 private:
  struct Memo;

  const Model& model_;
  const Objective objective_;
  std::vector<int> kinds_;
  std::unique_ptr<Memo> memo_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PRICES_H_
