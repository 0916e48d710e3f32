// Improves an assignment by solving large neighbourhoods of it exactly.
//
// The solver can see memory only as a cost on single values, so its answer is a proposal. That is
// cut into connected pieces, and each is taken if it pays once its memory penalty is counted
// in full.

#ifndef SHARDWISE_ENGINE_OPTIMISE_LOCAL_SEARCH_H_
#define SHARDWISE_ENGINE_OPTIMISE_LOCAL_SEARCH_H_

#include <span>
#include <vector>

#include "engine/optimise/elimination.h"
#include "engine/optimise/memory_penalty.h"
#include "engine/optimise/message_passing.h"
#include "engine/optimise/network.h"
#include "engine/optimise/random.h"

namespace shardwise::optimise {

class LocalSearch {
 public:
  // The beliefs of `guide` say which values are worth trying. All arguments must outlive this.
  LocalSearch(const Network& network, const MessagePassing& guide, Random& random,
              const ShouldStop& should_stop);

  void Reset(const Assignment& assignment);

  // Re-solves random regions, about enough of them to cover the network.
  void Sweep();

  // Takes from `other` whatever is better.
  void Fuse(const Assignment& other);

  const Assignment& assignment() const { return assignment_; }
  MemoryPenalty& penalty() { return penalty_; }
  double work() const { return eliminator_.work(); }

 private:
  std::vector<int> GrowRegion(int seed, int size);
  Choice Shortlist(int v, int count);
  void Improve(std::vector<Choice>& choices, double budget);
  std::vector<std::vector<Change>> Pieces(const std::vector<Change>& changes);
  double Saving(std::span<const Change> changes);
  bool TryApply(std::span<const Change> changes);

  const Network& network_;
  const MessagePassing& guide_;
  Random& random_;
  const ShouldStop& should_stop_;
  Eliminator eliminator_;
  MemoryPenalty penalty_;
  Assignment assignment_;
  std::vector<int> marks_;  // Scratch for each variable; -1 between calls.
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_LOCAL_SEARCH_H_
