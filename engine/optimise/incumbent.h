// The best assignment and the best bound for a network, shared by the threads that search it.

#ifndef SHARDWISE_ENGINE_OPTIMISE_INCUMBENT_H_
#define SHARDWISE_ENGINE_OPTIMISE_INCUMBENT_H_

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

class Incumbent {
 public:
  // Told of each improvement, one call at a time. Until an assignment fits, one that overflows
  // by less is an improvement too.
  struct Listener {
    std::function<void(const Assignment&)> on_assignment;
    std::function<void(double)> on_bound;
  };

  // `network` must outlive this.
  Incumbent(const Network& network, double relative_gap, Listener listener);

  void Offer(const Assignment& assignment);
  void RaiseBound(double bound);

  // The cheapest feasible assignment so far.
  std::optional<Assignment> best() const;

  // The cost of that or, without one, more than any allowed assignment costs.
  double to_beat() const { return to_beat_; }

  double bound() const { return bound_; }

  // What gains of `bound` are measured against. A first assignment may be many times too dear.
  double GapOver(double bound) const { return std::min(to_beat_ - bound, std::abs(bound)); }

  // The gap is small enough, or nothing is feasible.
  bool closed() const { return closed_; }

 private:
  void CheckGap();

  const Network& network_;
  const double relative_gap_;
  const Listener listener_;
  mutable std::mutex mutex_;
  std::optional<Assignment> best_;
  double overflow_ = kInfinity;
  std::atomic<double> bound_ = 0;
  std::atomic<double> to_beat_;
  std::atomic<bool> closed_ = false;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_INCUMBENT_H_
