// The ops that an engine knows, by every name that they have.
#ifndef SHARDWISE_ENGINE_OP_REGISTRY_H_
#define SHARDWISE_ENGINE_OP_REGISTRY_H_

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/call.h"
#include "engine/op/op.h"

namespace shardwise {

// Const methods may run on several threads at once. Ops never move, and live as long as it does.
class Registry {
 public:
  Registry();
  Registry(Registry&& other) noexcept;
  Registry& operator=(Registry&& other) noexcept;
  ~Registry();

  // Adds an op and its derived forms, or nothing if a name is taken.
  absl::Status Add(OpDef def);
  // For the built-in ops. One that the first release lacked gives its bare name up to Replace.
  absl::Status AddAll(OpList defs);
  // As AddAll and then `rest`, on an empty registry, but put off: an op is added when its name is
  // first looked up, and all are when that is not enough. None of it may fail.
  void Defer(OpList defs, absl::Status (*rest)(Registry&));
  // As Add, but an op of the same id gives way and passes on its aliases. Forms that were derived
  // from the old op stay as they are.
  absl::Status Replace(OpDef def);
  // Changes the rule of an op of this registry, and so of its derived forms.
  absl::Status SetRule(const Op& op, RuleFn rule);

  // Every op, in the order of registration.
  absl::Span<const Op* const> ops() const;

  // The op of this name, or all its overloads if the name gives none: "add", "aten.add.Tensor",
  // "aten::mm", "torch.ops.aten.mm.default". The error for an unknown name suggests near ones.
  absl::StatusOr<absl::Span<const Op* const>> Find(std::string_view name) const;
  // The same, but empty for an unknown name. It spends no time on suggestions.
  absl::Span<const Op* const> Lookup(std::string_view name) const;

  // Binds to the first overload that takes the arguments. An op that is not here needs the
  // request's `schema`, and has no rule.
  absl::StatusOr<Call> Bind(const Request& request) const;

 private:
  struct Index;

  absl::Status Insert(OpDef def, bool replace) const;
  void AddDeferred(int place, OpDef def) const;
  void AddAllDeferred() const;

  std::unique_ptr<Index> index_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_REGISTRY_H_
