#include "engine/op/registry.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/deferred_ops.h"
#include "engine/op/first_release.h"
#include "engine/op/forms.h"
#include "engine/op/infer.h"

namespace shardwise {
namespace {

using Overloads = absl::InlinedVector<const Op*, 2>;

struct NameHash {
  using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name.
  size_t operator()(std::string_view name) const { return std::hash<std::string_view>()(name); }
};

std::string Dotted(std::string_view first, std::string_view second) {
  return absl::StrCat(first, first.empty() || second.empty() ? "" : ".", second);
}

std::string_view OverloadName(const Schema& schema) {
  return schema.overload.empty() ? "default" : std::string_view(schema.overload);
}

// What Op::id would be if default overloads were spelled out: a name for this op and no other.
std::string ExactName(const Schema& schema) {
  const std::string_view space = schema.space == "aten" ? "" : std::string_view(schema.space);
  return Dotted(Dotted(space, schema.name), OverloadName(schema));
}

void FillInNames(Op& op) {
  const Schema& schema = op.schema;
  op.id = absl::StripSuffix(ExactName(schema), ".default");
  if (!schema.space.empty()) {
    op.aliases.push_back(absl::StrCat(schema.space, ".", schema.name, ".", OverloadName(schema)));
  }
  op.aliases.insert(op.aliases.end(), op.own_def.aliases.begin(), op.own_def.aliases.end());
}

absl::StatusOr<std::unique_ptr<Op>> MakeOp(const Registry& registry, OpDef given) {
  auto op = std::make_unique<Op>();
  OpDef& def = op->own_def = std::move(given);
  absl::StatusOr<Schema> schema = ParseSchema(def.schema);
  if (!schema.ok()) return Within(absl::StrCat("schema ", Quoted(def.schema)), schema.status());
  op->schema = *std::move(schema);
  for (const std::string& name : def.may_be_undefined) {
    const int position = op->schema.Find(name);
    if (position < 0) return Invalid(op->schema.name, ": no argument is named ", Quoted(name));
    op->schema.arguments[position].may_be_undefined = true;
  }
  if (!def.same_as.empty())
    RETURN_IF_ERROR(Within(op->schema.name, Adapter::Complete(registry, *op)));
  if (!def.infer) def.infer = InferDeclared;
  if (!def.size_argument.empty()) {
    const int position = op->schema.Find(def.size_argument);
    if (position < 0 || op->schema.arguments[position].type != Type::kInt ||
        !op->schema.arguments[position].is_list || op->schema.results.empty()) {
      return Invalid(op->schema.name, ": the size argument ", Quoted(def.size_argument),
                     " must be a list of integers that gives a result's shape");
    }
  }
  FillInNames(*op);
  return op;
}

// A fault in a built-in op is no fault of the input, and any test shows it.
void Require(const absl::Status& status) {
  if (!status.ok()) throw std::logic_error(std::string(status.message()));
}

absl::StatusOr<Call> BindToFirst(absl::Span<const Op* const> overloads, const Request& request) {
  absl::StatusOr<Call> first = Call::Bind(*overloads[0], request);
  for (int i = 1; i < overloads.size() && !first.ok(); ++i) {
    absl::StatusOr<Call> other = Call::Bind(*overloads[i], request);
    if (other.ok()) return other;
    // An overload that took the arguments and then found fault with them is the one that was meant.
    if (IsMismatch(first.status()) && !IsMismatch(other.status())) first = std::move(other);
  }
  return first;
}

}  // namespace

struct Registry::Index {
  std::vector<std::unique_ptr<Op>> owned;
  std::ptrdiff_t built_in = 0;  // How many of those, from the first.
  std::vector<const Op*> listed;
  // Strategies that are still held may point at the rewrites that these own.
  std::vector<RuleFn> former_rules;
  std::unordered_map<std::string, Overloads, NameHash, std::equal_to<>> by_name;

  // While `is_deferring`, all of the index is under `mutex`.
  std::atomic<bool> is_deferring = false;
  std::recursive_mutex mutex;
  std::optional<DeferredOps> deferred;
  absl::Status (*add_rest)(Registry&) = nullptr;
  std::vector<std::pair<int, const Op*>> places;  // Of the listed ops, among the definitions.

  absl::Span<const Op* const> Lookup(std::string_view name) const {
    auto found = by_name.find(name);
    if (found != by_name.end()) return found->second;
    const std::string_view trimmed = absl::StripAsciiWhitespace(name);
    found =
        by_name.find(absl::StrReplaceAll(absl::StripPrefix(trimmed, "torch.ops."), {{"::", "."}}));
    return found == by_name.end() ? absl::Span<const Op* const>() : found->second;
  }

  // The op that has this one's exact name.
  const Op* Holder(const Op& op) const {
    const auto found = by_name.find(ExactName(op.schema));
    return found == by_name.end() ? nullptr : found->second[0];
  }

  absl::Status CheckFree(const Op& op, bool replace) const {
    const Op* holder = Holder(op);
    if (holder != nullptr && !replace) return Invalid("op ", Quoted(op.id), " exists already");
    // Kernels go by name, so the adapter would get that op's, or be its own target.
    if (holder != nullptr && op.adapter != nullptr &&
        (holder->adapter == nullptr || op.adapter->target().origin().id == op.id)) {
      return Invalid("op ", Quoted(op.id), " exists already, and an adapter cannot replace it");
    }
    for (const std::string& alias : op.own_def.aliases) {
      const auto found = by_name.find(alias);
      if (found == by_name.end() || found->second[0] == holder) continue;
      return Invalid("alias ", Quoted(alias), " already names ", Quoted(found->second[0]->id));
    }
    return absl::OkStatus();
  }

  // Lists `op` under a name that overloads share, unless another namespace has that name.
  // Returns whether the name finds `op` first.
  bool Claim(std::string_view name, const Op& op) {
    Overloads& overloads = by_name[std::string(name)];
    if (!overloads.empty() && overloads[0]->schema.space != op.schema.space) return false;
    if (std::find(overloads.begin(), overloads.end(), &op) == overloads.end()) {
      overloads.push_back(&op);
    }
    return overloads[0] == &op;
  }

  void Supersede(const Op* old, Op& op) {
    for (const std::string& alias : old->aliases) {
      if (std::find(op.aliases.begin(), op.aliases.end(), alias) == op.aliases.end()) {
        op.aliases.push_back(alias);
      }
    }
    const Op* successor = &op;
    std::replace(listed.begin(), listed.end(), old, successor);
    for (auto& [name, overloads] : by_name) {
      std::replace(overloads.begin(), overloads.end(), old, successor);
    }
  }

  bool YieldsToUsers(const Op& op) const {
    if (is_deferring) return !WasInFirstRelease(op.schema.name);  // All are built in so far.
    const auto is_it = [&](const std::unique_ptr<Op>& other) { return other.get() == &op; };
    return !WasInFirstRelease(op.schema.name) &&
           std::any_of(owned.begin(), owned.begin() + built_in, is_it);
  }

  void FreeNameFor(const Schema& schema) {
    const auto found = by_name.find(schema.name);
    if (found == by_name.end()) return;
    const Op& holder = *found->second[0];
    if (holder.schema.space == schema.space || !YieldsToUsers(holder)) return;
    for (const std::unique_ptr<Op>& op : owned) {
      if (op->name == schema.name) op->name = ExactName(op->schema);
    }
    by_name.erase(found);
  }

  void Enter(std::unique_ptr<Op> owner, bool is_users) {
    Op& op = *owned.emplace_back(std::move(owner));
    if (const Op* old = Holder(op)) {
      Supersede(old, op);
    } else {
      listed.push_back(&op);
    }
    op.name = ExactName(op.schema);
    by_name[op.name] = {&op};
    // A bare name is taken for ATen's, and Paddle means other things by `equal` or `one_hot`.
    const bool is_paddles = !is_users && op.schema.space == "paddle";
    if (!is_paddles && Claim(op.schema.name, op)) op.name = op.schema.name;
    for (const std::string& alias : op.aliases) {
      Claim(alias, op);
      if (std::count(alias.begin(), alias.end(), '.') == 2) {
        Claim(std::string_view(alias).substr(0, alias.rfind('.')), op);
      }
    }
  }
};

Registry::Registry() : index_(std::make_unique<Index>()) {}
Registry::Registry(Registry&& other) noexcept = default;
Registry& Registry::operator=(Registry&& other) noexcept = default;
Registry::~Registry() = default;

absl::Status Registry::Insert(OpDef def, bool replace) const {
  ASSIGN_OR_RETURN(std::unique_ptr<Op> op, MakeOp(*this, std::move(def)));
  RETURN_IF_ERROR(index_->CheckFree(*op, replace));
  ASSIGN_OR_RETURN(DerivedForms forms, Within(op->id, DeriveForms(*op)));
  for (const std::unique_ptr<Op>& form : forms.named) {
    FillInNames(*form);
    if (form->id == op->id) return Invalid(op->id, ": a form needs a name of its own");
    RETURN_IF_ERROR(index_->CheckFree(*form, replace));
  }
  forms.named.insert(forms.named.begin(), std::move(op));
  for (std::unique_ptr<Op>& form : forms.named) {
    if (replace) index_->FreeNameFor(form->schema);
    index_->Enter(std::move(form), replace);
  }
  if (forms.entry_in_place != nullptr) index_->owned.push_back(std::move(forms.entry_in_place));
  return absl::OkStatus();
}

void Registry::Defer(OpList defs, absl::Status (*rest)(Registry&)) {
  index_->deferred.emplace(std::move(defs));
  index_->add_rest = rest;
  index_->is_deferring = true;
}

void Registry::AddDeferred(int place, OpDef def) const {
  Require(Insert(std::move(def), /*replace=*/false));
  for (size_t i = index_->places.size(); i < index_->listed.size(); ++i) {
    index_->places.emplace_back(place, index_->listed[i]);
  }
}

void Registry::AddAllDeferred() const {
  if (!index_->is_deferring) return;
  const std::scoped_lock lock(index_->mutex);
  const auto add_rest = std::exchange(index_->add_rest, nullptr);
  if (add_rest == nullptr) return;  // It is done, or under way on this thread.
  index_->deferred->WakeAll([&](int place, OpDef def) { AddDeferred(place, std::move(def)); });
  index_->deferred.reset();
  std::ranges::stable_sort(index_->places, {}, &std::pair<int, const Op*>::first);
  std::ranges::transform(index_->places, index_->listed.begin(),
                         &std::pair<int, const Op*>::second);
  Require(add_rest(const_cast<Registry&>(*this)));
  index_->built_in = std::ssize(index_->owned);
  index_->is_deferring = false;
}

absl::Status Registry::Add(OpDef def) {
  AddAllDeferred();
  return Insert(std::move(def), /*replace=*/false);
}

absl::Status Registry::AddAll(OpList defs) {
  AddAllDeferred();
  index_->by_name.reserve(index_->by_name.size() + 8 * defs.size());
  for (OpDef& def : defs) RETURN_IF_ERROR(Add(std::move(def)));
  index_->built_in = std::ssize(index_->owned);
  return absl::OkStatus();
}

absl::Status Registry::Replace(OpDef def) {
  AddAllDeferred();
  return Insert(std::move(def), /*replace=*/true);
}

absl::Status Registry::SetRule(const Op& op, RuleFn rule) {
  AddAllDeferred();
  if (op.base != nullptr) {
    return Invalid(op.name, " takes its rule from ", op.origin().name, "; change that one's");
  }
  for (const std::unique_ptr<Op>& owned : index_->owned) {
    if (owned.get() != &op) continue;
    index_->former_rules.push_back(std::exchange(owned->own_def.rule, std::move(rule)));
    return absl::OkStatus();
  }
  return Invalid(op.name, " is not in this registry");
}

absl::Span<const Op* const> Registry::ops() const {
  AddAllDeferred();
  return index_->listed;
}

absl::StatusOr<absl::Span<const Op* const>> Registry::Find(std::string_view name) const {
  if (const auto overloads = Lookup(name); !overloads.empty()) return overloads;
  std::vector<std::string_view> names;
  for (const Op* op : ops()) {
    names.push_back(op->name);
    names.insert(names.end(), op->aliases.begin(), op->aliases.end());
  }
  const std::string dotted = absl::StrReplaceAll(name, {{"torch.ops.", ""}, {"::", "."}});
  return absl::NotFoundError(absl::StrCat("unknown op ", Quoted(name), DidYouMean(dotted, names)));
}

absl::Span<const Op* const> Registry::Lookup(std::string_view name) const {
  if (!index_->is_deferring) return index_->Lookup(name);
  std::unique_lock lock(index_->mutex, std::try_to_lock);
  // Threads that share a registry should not queue at it.
  if (!lock) {
    AddAllDeferred();
    return index_->Lookup(name);
  }
  if (index_->deferred) {
    index_->deferred->Wake(name, [&](int place, OpDef def) { AddDeferred(place, std::move(def)); });
  }
  if (const auto overloads = index_->Lookup(name); !overloads.empty()) return overloads;
  AddAllDeferred();
  return index_->Lookup(name);
}

absl::StatusOr<Call> Registry::Bind(const Request& request) const {
  const absl::Span<const Op* const> overloads = Lookup(request.op);
  if (overloads.empty() && request.schema.empty()) {
    return absl::NotFoundError(absl::StrCat(Find(request.op).status().message(),
                                            " (an op that is not registered needs a 'schema')"));
  }
  if (!overloads.empty()) {
    const Op& known = *overloads[0];
    if (request.schema.empty() || !index_->YieldsToUsers(known)) {
      return BindToFirst(overloads, request);
    }
    // Its schema says whether the request means this op, or one of the user's own.
    if (request.op != known.schema.name || request.schema.starts_with(known.schema.space + "::")) {
      absl::StatusOr<Call> call = BindToFirst(overloads, request);
      if (!IsMismatch(call.status())) return call;
    }
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Op> op, MakeOp(*this, {.schema = request.schema}));
  op->name = op->id = request.op;
  return Call::Bind(std::move(op), request);
}

}  // namespace shardwise
