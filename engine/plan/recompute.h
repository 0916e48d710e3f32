// The ways to recompute a graph's forward pass, from none of it to nearly all.
//
// The forward pass is cut into segments where little is alive, as between a transformer's layers.
// What crosses a cut is kept. Each level treats one more segment, the earliest first, since its
// results would be held the longest: at first it drops all but the results of products, and once
// every segment does that, those too. The last segment is needed at once, and stays.
#ifndef SHARDWISE_ENGINE_PLAN_RECOMPUTE_H_
#define SHARDWISE_ENGINE_PLAN_RECOMPUTE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/plan.h"

namespace shardwise {

class Recomputer {
 public:
  // `graph` must outlive it.
  explicit Recomputer(const Graph& graph);

  // It is 0 for a graph with no backward pass.
  int highest_level() const { return 2 * segments_; }
  absl::StatusOr<Recomputation> At(int level) const;

 private:
  class Builder;

  void Cut(const std::vector<double>& crossing, const std::vector<double>& saved);
  bool Drops(int tensor, int level) const;

  const Graph& graph_;
  int forward_nodes_ = 0;
  int segments_ = 0;             // Without the last.
  std::vector<int> segment_of_;  // By forward node.
  std::vector<int> makers_;      // By tensor; -1 for an input.
  std::vector<bool> is_kept_;    // By tensor, for those with memory of their own.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_RECOMPUTE_H_
