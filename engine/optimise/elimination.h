// Solves part of a network exactly, by eliminating its variables one at a time (bucket
// elimination). Where that would take too large a table, a well-connected variable keeps its value
// instead.

#ifndef SHARDWISE_ENGINE_OPTIMISE_ELIMINATION_H_
#define SHARDWISE_ENGINE_OPTIMISE_ELIMINATION_H_

#include <cstddef>
#include <vector>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

// Stands in for an infinite cost where a search has to prefer fewer of them to more.
inline constexpr double kProhibitive = 1e80;

class Eliminator {
 public:
  // `network` must outlive this.
  explicit Eliminator(const Network& network) : network_(network), index_(network.size(), -1) {}

  // The changes to `present` that minimise the costs of `choices` and of their edges, with at most
  // `budget` steps spent on any one variable. Memory rows play no part. None, if it was stopped.
  std::vector<Change> Solve(const std::vector<Choice>& choices, const Assignment& present,
                            double budget, const ShouldStop& should_stop);

  // A count of the steps taken so far, to share out effort by without reading a clock.
  double work() const { return work_; }

 private:
  // Costs over the choices in `scope`, which are in order of elimination; the last varies fastest.
  struct Factor {
    size_t scope = 0;  // Where it starts in `scopes_`.
    int arity = 0;
    size_t costs = 0;  // Where they start in `arena_`.
  };
  struct Bucket {
    int size = 0;
    int rank = 0;  // In the order of elimination, or negative if it has no place there.
    int pick = 0;
    double weight = 0;  // The steps that it would take to eliminate now.
    std::vector<int> neighbours;
    std::vector<double> costs;
    std::vector<Factor> factors;  // Those in which it comes first.
  };
  // Reads a factor while the choices other than its first and the bucket's last are enumerated.
  struct Cursor {
    const double* costs = nullptr;
    size_t first_stride = 0;
    size_t strides = 0;  // Where those of the enumerated choices start in `strides_`.
    bool has_last = false;
  };

  void Connect(const std::vector<Choice>& choices);
  void Order(double budget);
  double Weigh(int i);
  void Detach(int i, bool join_neighbours);
  double Fill(const std::vector<Choice>& choices, const Assignment& present);
  double* AddFactor(const std::vector<int>& scope);
  void Eliminate(int i, double cutoff);
  void OpenCursors(const Bucket& bucket);
  void Minimise(const Bucket& bucket, double cutoff, std::span<double> out);
  bool Advance(const std::vector<int>& scope);
  void Pick(int i);

  const Network& network_;
  std::vector<int> index_;  // Of each variable among the choices, or -1.
  std::vector<Bucket> buckets_;
  int count_ = 0;  // Of the buckets in use; the rest keep their storage.
  std::vector<int> order_;
  std::vector<int> scopes_;
  std::vector<double> arena_;
  std::vector<Cursor> cursors_;
  std::vector<size_t> strides_;
  std::vector<int> digits_;
  std::vector<int> merged_;
  std::vector<double> sum_;
  double work_ = 0;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_ELIMINATION_H_
