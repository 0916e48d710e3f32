// What the choices of a model cost. Each reshard is searched for once.
#ifndef SHARDWISE_ENGINE_PLAN_PRICES_H_
#define SHARDWISE_ENGINE_PLAN_PRICES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/model.h"

namespace shardwise {

// On four axes or more there are too many reshards to search for in full.
enum class Precision : uint8_t {
  kExact,
  kAtLeast,  // Exact where that is known or quickly found, and otherwise too low.
};

// For one thread at a time.
class Prices {
 public:
  // The references must outlive it. Once `monitor` is cancelled a new reshard costs nothing, which
  // brings every loop over prices to a quick end.
  Prices(const Model& model, Objective objective, SearchMonitor& monitor);
  ~Prices();

  Objective objective() const { return objective_; }
  // Items of one kind cost the same to move.
  int KindOf(int item) const { return kinds_[item]; }

  // Whether kAtLeast may be too low. Refine makes it look harder, and in the end exact.
  bool estimates() const;
  void Refine();

  Cost OfMove(int item, Layout from, Layout to, Precision precision = Precision::kExact);
  // Of bringing the item from `source` to `option` of the use's variable, and back if it is
  // written. Nothing, if the use is pinned and would have to move.
  std::optional<Cost> OfUse(const Use& use, Layout source, int option,
                            Precision precision = Precision::kExact);
  // Of compute and of every use, with nothing shared. Nothing, if a pinned use would have to move.
  std::optional<Cost> OfAssignment(const Assignment& assignment);

 private:
  struct Memo;

  Cost Estimate(int item, Layout from, Layout to);

  const Model& model_;
  const Objective objective_;
  SearchMonitor& monitor_;
  std::vector<int> kinds_;
  std::unique_ptr<Memo> memo_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PRICES_H_
