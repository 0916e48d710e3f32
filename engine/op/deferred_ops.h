// Definitions that wait until a name asks for them. To register every op takes longer than most
// runs of the program spend on their questions.
#ifndef SHARDWISE_ENGINE_OP_DEFERRED_OPS_H_
#define SHARDWISE_ENGINE_OP_DEFERRED_OPS_H_

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/op/op.h"

namespace shardwise {

// Which of several overloads a name finds depends on their order. So a definition is given out only
// after the earlier ones that share a name with it, or with one of its forms or aliases.
class DeferredOps {
 public:
  // It is given a definition and its place in the list. It may call Wake, for an adapter's target.
  using Take = absl::FunctionRef<void(int place, OpDef def)>;

  explicit DeferredOps(OpList defs);

  // Gives out those that `name` may mean, however it is spelled, and have not been given out.
  void Wake(std::string_view name, Take take);
  void WakeAll(Take take);

 private:
  void WakeBefore(int end, size_t word, Take take);
  void WakeOne(int place, Take take);

  OpList defs_;
  std::vector<bool> is_given_;
  std::vector<std::pair<size_t, int>> places_;  // Sorted: the hash of a bare name, and who has it.
  int horizon_;                                 // The place that is being taken, or the end.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_DEFERRED_OPS_H_
