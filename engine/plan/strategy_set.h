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
#include "engine/plan/coarsening.h"
#include "engine/plan/monitor.h"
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
  // The references must outlive it. Once `monitor` is late, a call gets only the strategies that
  // treat all axes alike and need no feature.
  StrategySetPool(const Registry& registry, const Graph& graph, const Device& device,
                  const SearchMonitor& monitor, int most_options, Features features = {})
      : registry_(registry),
        mesh_(graph.mesh()),
        coarsenings_(CoarseningsOf(graph)),
        device_(device),
        monitor_(monitor),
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

  // Whether some set lacks strategies for want of time, so that a bound on the rest says nothing.
  bool is_cut_short() const { return is_cut_short_; }

 private:
  using Key = std::vector<uint64_t>;

  struct Question;

  absl::Status AddStrategies(const Question& question, Features features, StrategySet& set);
  bool IsLate();
  std::vector<std::vector<int>> RowsByAxis(int rows, bool has_features = false) const;
  const StrategySet* OfLayouts(const std::vector<Layout>& layouts);
  const StrategySet* Store(StrategySet set);
  const Column* Intern(std::vector<Layout> layouts);

  const Registry& registry_;
  const Mesh& mesh_;
  const std::vector<Coarsening> coarsenings_;
  const Device& device_;
  const SearchMonitor& monitor_;
  const int most_options_;
  const Features features_;
  bool is_cut_short_ = false;
  CacheKey call_key_;
  std::deque<StrategySet> sets_;
  std::map<Key, const StrategySet*> by_call_;
  std::map<std::vector<Layout>, const StrategySet*> by_layouts_;
  std::map<std::vector<Layout>, Column> columns_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_STRATEGY_SET_H_
