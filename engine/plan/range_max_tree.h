// The bytes in use at each moment, for deciding whether more would fit.
#ifndef SHARDWISE_ENGINE_PLAN_RANGE_MAX_TREE_H_
#define SHARDWISE_ENGINE_PLAN_RANGE_MAX_TREE_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "engine/plan/model.h"

namespace shardwise {

// A segment tree: it adds to a range of moments, and finds the most in one, in logarithmic time.
class RangeMaxTree {
 public:
  explicit RangeMaxTree(absl::Span<const int64_t> profile)
      : all_{0, static_cast<int>(profile.size())},
        added_(4 * profile.size()),
        most_(4 * profile.size()) {
    if (!profile.empty()) Fill(1, all_, profile);
  }

  void Add(Lifetime range, int64_t bytes) { Add(1, all_, range, bytes); }
  int64_t Most(Lifetime range) const { return Most(1, all_, range); }

 private:
  static bool Misses(Lifetime a, Lifetime b) { return a.end <= b.start || b.end <= a.start; }
  static bool Covers(Lifetime a, Lifetime b) { return a.start <= b.start && b.end <= a.end; }

  int64_t Fill(int node, Lifetime span, absl::Span<const int64_t> profile) {
    if (span.length() == 1) return most_[node] = added_[node] = profile[span.start];
    const int middle = std::midpoint(span.start, span.end);
    return most_[node] = std::max(Fill(2 * node, {span.start, middle}, profile),
                                  Fill(2 * node + 1, {middle, span.end}, profile));
  }

  void Add(int node, Lifetime span, Lifetime range, int64_t bytes) {
    if (Misses(range, span)) return;
    if (Covers(range, span)) {
      added_[node] += bytes;
      most_[node] += bytes;
      return;
    }
    const int middle = std::midpoint(span.start, span.end);
    Add(2 * node, {span.start, middle}, range, bytes);
    Add(2 * node + 1, {middle, span.end}, range, bytes);
    most_[node] = added_[node] + std::max(most_[2 * node], most_[2 * node + 1]);
  }

  int64_t Most(int node, Lifetime span, Lifetime range) const {
    if (Misses(range, span)) return 0;
    if (Covers(range, span)) return most_[node];
    const int middle = std::midpoint(span.start, span.end);
    return added_[node] + std::max(Most(2 * node, {span.start, middle}, range),
                                   Most(2 * node + 1, {middle, span.end}, range));
  }

  Lifetime all_;
  std::vector<int64_t> added_;  // To all of a node's span.
  std::vector<int64_t> most_;   // Within it, less what was added further up.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_RANGE_MAX_TREE_H_
