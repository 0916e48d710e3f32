// Reshard costs the slow way: every pair of layouts is tried against the definition of every
// collective. It shares no code with the engine's search.
#ifndef SHARDWISE_TESTS_SEARCH_BRUTE_FORCE_H_
#define SHARDWISE_TESTS_SEARCH_BRUTE_FORCE_H_

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "engine/reshard/reshard.h"

namespace shardwise {

using Random = std::mt19937_64;

// From 0 to `count` - 1.
inline int Pick(Random& random, size_t count) { return static_cast<int>(random() % count); }

// With links of different speeds half of the time.
Mesh RandomMesh(Random& random, int axes, const std::vector<int64_t>& sizes);
Mesh OnRandomCluster(Random& random, const Mesh& mesh);
// Any order of turns; pending reductions are of kind `reduce`.
Layout RandomLayout(Random& random, const Mesh& mesh, int dims, Reduce reduce = Reduce::kSum);

double Measure(const Cost& cost, Objective objective);

// The one step from `from` to `to`, if there is one.
std::optional<Step> SingleStep(const TensorSpec& tensor, Layout from, Layout to, const Mesh& mesh);

struct Distance {
  Layout to;
  double cost = 0;
  int steps = 0;
};

// From `tensor.layout` to every layout whose pending reductions are sums. No axis may have one
// rank.
std::vector<Distance> AllDistances(const TensorSpec& tensor, const Mesh& mesh, Objective objective);

}  // namespace shardwise

#endif  // SHARDWISE_TESTS_SEARCH_BRUTE_FORCE_H_
