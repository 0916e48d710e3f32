// A greedy search for smaller sizes, which knows of them only which may be tied together.
#ifndef SHARDWISE_ENGINE_SIM_SIZE_SEARCH_H_
#define SHARDWISE_ENGINE_SIM_SIZE_SEARCH_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace shardwise {

using Sizes = std::vector<int64_t>;
// Indices of sizes that change together.
using SizeSet = std::vector<int>;

struct SizeSearch {
  // Sizes that began equal. They change one class at a time, or, since one may be the product or
  // the sum of others, two or three at a time.
  std::vector<SizeSet> classes;
  // Parts of classes, for when their sizes were equal only by chance.
  std::vector<SizeSet> factors;
  // Taking away a multiple of one of these keeps a size's remainder by it. Largest first.
  std::vector<int64_t> divisors;
  double aim = 0;  // The load at which to stop.
  int64_t attempts = 0;
};

// The load of these sizes, or nothing if they will not do.
using LoadFn = absl::FunctionRef<std::optional<double>(const Sizes&)>;

// Lowers `sizes`, whose load is `load`, the largest first. Returns the load that it reaches.
double LowerSizes(const SizeSearch& search, LoadFn load_of, double load, Sizes& sizes);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_SIZE_SEARCH_H_
