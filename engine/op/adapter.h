// An op that is another op on other arguments, as most of a framework's are. It has a schema of its
// own, and the shapes, rule, domains, samples and kernel of its target.
//
//   Adapted("paddle::acos(Tensor x) -> Tensor out", "acos"),
//   Adapted("paddle::gelu(Tensor x, bool approximate=False) -> Tensor out",
//           "gelu(x, approximate='tanh' if approximate else 'none')"),
//   Adapted("paddle::argmax(Tensor x, int axis) -> Tensor out", "max.dim(x, axis)[1]"),
//
// The arguments are formulas (see formula.h), or by default the adapter's own, in order. Indices
// after them pick results. A name with no overload stands for the first.
//
// A rank runs the adapter itself on its pieces, with two exceptions, in which a rewrite runs the
// target: where the target's row has a rewrite, and where the row splits a size that the arguments
// are worked out from. A tensor that is not passed on is split like the first result or input of
// its shape.
#ifndef SHARDWISE_ENGINE_OP_ADAPTER_H_
#define SHARDWISE_ENGINE_OP_ADAPTER_H_

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/formula.h"
#include "engine/op/program.h"

namespace shardwise {

// Without `samples`, it has those of its target that it can take.
OpDef Adapted(std::string schema, std::string same_as, std::vector<std::string> samples = {});

// What an adapter's OpDef::infer is by default, for one that refuses more than its target does.
absl::Status InferAsTarget(Call& call);
// The same for OpDef::domain.
void DrawAsTarget(const Call& call, Domains& domains);

// The call of the target that a call of an adapter stands for.
struct TargetCall {
  Call call;
  // For each of its slots the adapter's, or -1 for None and for a result that is left out.
  std::vector<int> slots;
  // For each of the adapter's inputs, a bit for each dim whose size the arguments depend on.
  std::vector<unsigned> sizes_read;
};

class Adapter {
 public:
  // Sets `op.adapter` from OpDef::same_as, and fills in what the definition leaves out. The target
  // must be in `registry`.
  static absl::Status Complete(const Registry& registry, Op& op);

  const Op& target() const { return *target_; }

  // `call` is one of the adapter, or of a form derived from it.
  absl::StatusOr<TargetCall> Map(const Call& call) const;
  // The arguments that a call of the target passes on unchanged, by the adapter's names.
  Request Unmap(const Call& of_target) const;

  // Whether `rewrite` is one that runs the target, and the target's strategy for a `strategy` of
  // such rewrites.
  bool HasLifted(const Rewrite& rewrite) const;
  absl::StatusOr<Strategy> TargetStrategy(const Call& call, const TargetCall& mapped,
                                          const Strategy& strategy) const;

 private:
  absl::Status Parse(const Registry& registry, const Op& op);
  absl::Status CheckArguments(const Schema& schema);
  absl::Status CheckResults(const Schema& schema) const;
  std::string SizeArgument(const Schema& schema) const;

  static void Rule(const Call& call, Strategies& s);
  void AddRow(const Call& call, const TargetCall& mapped, const Rows& rows, int row,
              Strategies& s) const;
  // `rewrite` of the target, or with null the target itself, as a rewrite of the adapter.
  const Rewrite& Lifted(const Rewrite* rewrite) const;

  const Op* target_ = nullptr;
  std::vector<Formula> arguments_;
  // For each of the target's arguments, the adapter's that it is, or nothing.
  std::vector<std::string> passed_;
  std::vector<int> picked_results_;  // Empty for all.
  // The adapter's argument that is the target's size argument and nothing else, if there is one.
  std::string size_argument_;

  mutable std::mutex mutex_;
  mutable std::map<const Rewrite*, OwnedRewrite> lifted_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_ADAPTER_H_
