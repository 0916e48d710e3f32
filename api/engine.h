// The built-in rules, your own beside them, and the questions that a framework asks for each op.
// questions.h has the others. It links no kernels; see validation.h for those.
#ifndef SHARDWISE_API_ENGINE_H_
#define SHARDWISE_API_ENGINE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/registry.h"
#include "engine/op/strategies.h"
#include "engine/solve/solve.h"

namespace shardwise {

class DecisionCache;

struct EngineOptions {
  // About how many decisions each thread's share of the cache holds. With 0 nothing is cached.
  int cache_capacity = 4096;
};

// Const methods may run on several threads at once. Nothing throws, and engines share no state.
// Calls and decisions refer to the engine's ops, so it must outlive them.
class Engine {
 public:
  static absl::StatusOr<Engine> Create(const EngineOptions& options = {});

  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();

  // Adds an op, or replaces the one of the same name and overload.
  absl::Status Register(OpDef op);
  // Gives an op that exists another rule, and with it the forms derived from it.
  absl::Status SetRule(std::string_view op, RuleFn rule);
  // Those two do this too. It is for a rule that reads more than its call, when that has changed.
  void ClearCache() const;

  const Registry& registry() const { return registry_; }

  // The strategies that are right on the mesh's first axis.
  absl::StatusOr<std::vector<Strategy>> Candidates(const Request& request, const Mesh& mesh,
                                                   Features features = {}) const;

  // The cheapest strategy on the whole mesh. Asking again allocates nothing.
  absl::StatusOr<std::shared_ptr<const Decision>> Solve(const Request& request, const Mesh& mesh,
                                                        const SolveOptions& options = {}) const;
  // The same for a call that registry() has bound.
  absl::StatusOr<std::shared_ptr<const Decision>> SolveBound(
      Call&& call, const Mesh& mesh, const SolveOptions& options = {}) const;

  // What `rank` runs between the decision's reshards. It has no steps outside the mesh.
  absl::StatusOr<Program> ProgramOf(const Decision& decision, const Mesh& mesh, int64_t rank) const;
  // All that it runs, with those reshards: an executor need only interpret it.
  absl::StatusOr<Program> WholeProgramOf(const Decision& decision, const Mesh& mesh,
                                         int64_t rank) const;

 private:
  explicit Engine(const EngineOptions& options);

  Registry registry_;
  std::unique_ptr<DecisionCache> cache_;
};

}  // namespace shardwise

#endif  // SHARDWISE_API_ENGINE_H_
