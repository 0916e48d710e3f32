// What the choices of a model cost. Each reshard is searched for once.
#ifndef SHARDWISE_ENGINE_PLAN_PRICES_H_
#define SHARDWISE_ENGINE_PLAN_PRICES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/model.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// On three axes or more there are too many reshards to search for in full.
enum class Precision : uint8_t {
  kExact,
  kAtLeast,  // Exact where that is known or quickly found, and otherwise too low.
};

// For one thread at a time.
class Prices {
 public:
  // The references must outlive it. Once `monitor` is cancelled a new reshard costs nothing, which
  // brings every loop over prices to a quick end.
  // It shares what it finds with `peer`, if that is given, whose mesh and features must be alike.
  Prices(const Model& model, Objective objective, SearchMonitor& monitor,
         const Prices* peer = nullptr);

  Objective objective() const { return objective_; }
  // Items of one kind have the same size, and uses of one kind the same prices.
  int KindOf(int item) const { return kinds_[item]; }
  int KindOf(const Use& use) const {
    return 4 * SentKindOf(use) + 2 * use.may_reduce + (WeightOf(use) != 1);
  }

  // From now on, a use that may overlap with compute counts for this share of its seconds.
  void SetOverlapWeight(double weight) { overlap_weight_ = weight; }
  double WeightOf(const Use& use) const { return use.may_overlap ? overlap_weight_ : 1; }

  // Whether kAtLeast may be too low.
  bool estimates() const;
  void StopEstimating();
  // Looks harder at the reshards that share an end with one which turned out dearer than it seemed.
  void Refine();

  // The reshard that an exact price is of. On four axes or more its search may be cut short.
  const ReshardPlan& PlanOf(const TensorSpec& tensor, Layout from, Layout to);

  // With no weight.
  Cost OfMove(const Use& use, Layout from, Layout to, Precision precision = Precision::kExact);
  // With the use's weight, as all below. Nothing, if the model does not allow it.
  std::optional<Cost> OfReading(const Use& use, Layout from, Layout to, Precision precision);
  // Of bringing the item from `source` to `option` of the use's variable, and back if it is
  // written. Nothing, if the use is pinned and would have to move.
  std::optional<Cost> OfUse(const Use& use, Layout source, int option,
                            Precision precision = Precision::kExact);
  // Of compute and of every use, with nothing shared. Nothing, if a pinned use would have to move.
  std::optional<Cost> OfAssignment(const Assignment& assignment);

 private:
  struct Kind;
  struct Memo;

  int SentKindOf(const Use& use) const { return sent_kinds_[&use - model_.uses.data()]; }
  int KindOf(const Shape& shape, DType dtype);
  int64_t BudgetOfPlan() const;
  const ReshardPlan& PlanOf(int index, Layout from, Layout to);
  Cost Estimate(int index, Layout from, Layout to);

  const Model& model_;
  const Objective objective_;
  SearchMonitor& monitor_;
  double overlap_weight_ = 1;
  std::vector<int> kinds_;       // By item.
  std::vector<int> sent_kinds_;  // By use.
  std::shared_ptr<Memo> memo_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PRICES_H_
