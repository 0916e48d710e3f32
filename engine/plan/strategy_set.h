// The strategies that the planner chooses among. Repeated layers share them.
#ifndef SHARDWISE_ENGINE_PLAN_STRATEGY_SET_H_
#define SHARDWISE_ENGINE_PLAN_STRATEGY_SET_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/program.h"
#include "engine/plan/options.h"
#include "engine/plan/routings.h"
#include "engine/solve/cache_key.h"

namespace shardwise {

// One tensor's layout under each option of a set. Equal columns have one address.
struct Column {
  std::vector<Layout> layouts;
  std::vector<Layout> distinct;
  std::vector<int> index;  // For each option, where its layout is in `distinct`.
};

struct StrategySet {
  std::vector<Strategy> strategies;
  std::vector<double> seconds;         // Of compute, for each strategy.
  std::vector<Cost> sent;              // By the collectives inside each; empty if none has any.
  std::vector<const Column*> columns;  // For each slot.

  int size() const { return static_cast<int>(strategies.size()); }
  Cost CostOf(int option) const {
    return Cost{.seconds = seconds[option]} += sent.empty() ? Cost() : sent[option];
  }
};

// Makes strategy sets and owns them. A strategy takes a row for each axis of two or more ranks.
// Where all combinations would be more than `most_options`, it keeps those in which neighbouring
// axes least often differ. Features only add to the strategies that there are without them.
class StrategySetPool {
 public:
  // The references must outlive it.
  StrategySetPool(const Registry& registry, const Mesh& mesh, const Device& device,
                  int most_options, Features features = {})
      : registry_(registry),
        mesh_(mesh),
        device_(device),
        most_options_(most_options),
        features_(features) {}

  // `arrivals` says how each input may arrive, and is null for None. A row that divides no work is
  // left out unless it takes an input as that may arrive, since all-R does as well.
  absl::StatusOr<const StrategySet*> OfCall(const Call& call,
                                            absl::Span<const Column* const> arrivals,
                                            bool with_rewrites, const RoutedNode& routed);
  // These two have one slot. A free tensor is whole or split, never a pending reduction.
  const StrategySet* OfFreeTensor(const Shape& shape);
  const StrategySet* OfLayout(Layout layout);

 private:
  using Key = std::vector<uint64_t>;

  struct Question;

  absl::Status AddStrategies(const Question& question, Features features, StrategySet& set) const;
  std::vector<std::vector<int>> RowsByAxis(int rows) const;
  const StrategySet* OfLayouts(const std::vector<Layout>& layouts);
  const StrategySet* Store(StrategySet set);
  const Column* Intern(std::vector<Layout> layouts);

  const Registry& registry_;
  const Mesh& mesh_;
  const Device& device_;
  const int most_options_;
  const Features features_;
  CacheKey call_key_;
  std::deque<StrategySet> sets_;
  std::map<Key, const StrategySet*> by_call_;
  std::map<std::vector<Layout>, const StrategySet*> by_layouts_;
  std::map<std::vector<Layout>, Column> columns_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_STRATEGY_SET_H_
