// Remembers decisions, by the whole question: every argument, the mesh and the options.
#ifndef SHARDWISE_ENGINE_SOLVE_CACHE_H_
#define SHARDWISE_ENGINE_SOLVE_CACHE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/registry.h"
#include "engine/solve/solve.h"

namespace shardwise {

// Safe to share between threads. Each thread has a share of its own while there are enough, so
// that threads touch no common memory. A share that is full starts again from nothing.
class DecisionCache {
 public:
  // A share holds at most `capacity` decisions, and fewer if their calls have long lists.
  explicit DecisionCache(int capacity);
  ~DecisionCache();

  // A hit allocates nothing. Errors are not remembered.
  absl::StatusOr<std::shared_ptr<const Decision>> Solve(const Registry& registry,
                                                        const Request& request, const Mesh& mesh,
                                                        const SolveOptions& options);
  // For a call that is bound already. Its op must outlive the cache.
  absl::StatusOr<std::shared_ptr<const Decision>> Solve(Call&& call, const Mesh& mesh,
                                                        const SolveOptions& options);

  void Clear();

 private:
  class Share;

  Share& OwnShare();
  template <typename Question, typename Miss>
  absl::StatusOr<std::shared_ptr<const Decision>> LookUp(const Question& question, const Mesh& mesh,
                                                         const SolveOptions& options, Miss miss);

  int capacity_;
  std::vector<Share> shares_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_CACHE_H_
