// What the engine knows of one op.
#ifndef SHARDWISE_ENGINE_OP_OP_H_
#define SHARDWISE_ENGINE_OP_OP_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/op/schema.h"

namespace shardwise {

class Adapter;
class Call;
class Domains;
class Strategies;
struct Rewrite;

// Refuses what the op refuses, and adds each result's shape and dtype. The other functions of an op
// see only calls that this one has accepted.
using InferFn = std::function<absl::Status(Call&)>;
// Gives the rows of placements that are right on one mesh axis. It must not look at layouts.
using RuleFn = std::function<void(const Call&, Strategies&)>;
// Says what the inputs may hold, where that is not every value.
using DomainFn = std::function<void(const Call&, Domains&)>;
// Counts floating-point operations, where they outnumber the elements read and written.
using FlopsFn = std::function<double(const Call&)>;

// The argument of a call that says how its rows are routed; see token_routing.h. Visit i is of
// token i div K, where each of `tokens` makes K.
struct RoutedBy {
  enum class Holds : uint8_t {
    kExperts,  // For each visit, its expert. The rows are the visits in a stable order of those.
    kRows,     // For each visit, its row. A visit whose row is past the last is dropped.
    kVisits,   // For each row, its visit.
    kEnds,     // For each expert, where its rows end.
  };

  std::string_view argument;
  Holds holds = Holds::kEnds;
  int64_t rows = 0;
  int64_t tokens = 0;
  std::string_view rows_result;  // The result, if any, that has the same routing as kRows.
  // Whether the op also takes an argument that names a row twice, and so is no routing.
  bool may_be_no_routing = false;
};

// Nothing for a call whose rows cannot be ragged by it.
using RoutedByFn = std::optional<RoutedBy> (*)(const Call&);

// An op as its author writes it.
struct OpDef {
  std::string schema;
  InferFn infer;
  RuleFn rule;  // Without one, the op is replicated and flagged as a fallback.
  DomainFn domain;
  FlopsFn flops;

  // The argument that states the first result's whole shape. Each rank passes its local shape.
  std::string size_argument;

  // Tensors that may be None though the schema does not say so, as ATen's undefined tensors.
  std::vector<std::string> may_be_undefined;

  // Forms to derive: in place ("add_.Tensor"), out ("add.out") and over lists ("_foreach_add.List",
  // "_foreach_add_.List"). Give a whole schema in place of a name where the derived one would not
  // be right. A form over lists matches its arguments to this op's by position, or by name if they
  // are keyword-only. An in-place one named after a functional one copies that one's arguments.
  std::vector<std::string> forms;

  // Other frameworks' names for the op, in full: "npu.npu_swiglu.default".
  std::vector<std::string> aliases;

  // Small calls that prove the rule, as ParseArguments reads them: "f32[6,4], [0], keepdim=True".
  // Between them they take every branch, and have each optional tensor present and absent.
  std::vector<std::string> samples;

  // Makes it an adapter of an op that exists, which gives whatever is left out above:
  // "softmax(x, axis)". See adapter.h.
  std::string same_as;

  // For an op whose own kernel communicates, so that no rank may run it on just any pieces: what
  // runs in its place under every strategy, all-R too. To call such an op is to ask for its
  // collectives, so they need no feature.
  const Rewrite* unfused = nullptr;

  // For an op that has ragged rows of its own; see ragged.h.
  RoutedByFn routed_by = nullptr;
};

// An op family's definitions, on their way to a registry.
using OpList = std::vector<OpDef>;

enum class Form : uint8_t {
  kPlain,
  kInPlace,
  kOut,
  kEntrywise,  // Runs another op on each entry of its lists, independently.
};

// An op as a registry holds it.
struct Op {
  // The shortest name that finds it: "add" for the first overload, then "add.Scalar".
  std::string name;
  // Its name and overload, with the namespace unless that is aten: "add.Tensor". Kernels go by it.
  std::string id;
  std::vector<std::string> aliases;
  Schema schema;
  Form form = Form::kPlain;
  // For a derived form, the op that it comes from; for kEntrywise, the op of one entry.
  const Op* base = nullptr;
  OpDef own_def;                           // Empty for a derived form.
  std::shared_ptr<const Adapter> adapter;  // Where `own_def` has a `same_as`.

  // The op that was written by hand: this one, or the one that it derives from.
  const Op& origin() const { return base == nullptr ? *this : base->origin(); }
  const OpDef& def() const { return origin().own_def; }
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_OP_H_
