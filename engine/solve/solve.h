// The cheapest strategy for one call.
//
// Among all strategies that take one of the rule's rows on each axis, it minimises the cost of
// resharding the inputs to the strategy, the results to where they are wanted, and the tensors
// written in place back to where they were, and of the collectives inside the op. Axes split from
// left to right, or in any order that one of the call's tensors already has. Ties go to fewer
// steps, then to the rule's order of rows.
#ifndef SHARDWISE_ENGINE_SOLVE_SOLVE_H_
#define SHARDWISE_ENGINE_SOLVE_SOLVE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/op/call.h"
#include "engine/op/program.h"
#include "engine/reshard/reshard.h"

namespace shardwise {

// Where a tensor that is written in place ends up.
enum class InPlace : uint8_t {
  kKeep,    // As it began, unless the op changes its shape.
  kFollow,  // As the rule leaves it. The fallback keeps all the same.
};

struct SolveOptions {
  Objective objective = Objective::kSeconds;
  InPlace inplace = InPlace::kKeep;
  // Empty, or for each output the layout that it must end in, if any. It overrides `inplace`.
  std::vector<std::optional<Layout>> to;
  bool strict = false;   // Refuse the fallback.
  bool no_rule = false;  // Take the fallback even if the op has a rule.
  Features features;
};

// Those of `options`, and those that the question uses itself.
Features FeaturesOf(const Call& call, const SolveOptions& options);

enum class When : uint8_t { kBefore, kAfter };

struct Reshard {
  // Of Call::slots(). After the kernel it is the output that returns a written input, or that input
  // itself if it is not returned.
  int slot = 0;
  When when = When::kBefore;
  ReshardPlan plan;
};

// One that the op's own program holds.
struct InnerCollective {
  Collective collective = Collective::kAllReduce;
  AxisSet axes = 0;
  Cost cost;
};

struct Decision {
  Call call;
  // The layouts that the kernel reads and writes. ProgramAt gives each rank's local call.
  Strategy strategy;
  // For each slot, its layout when all is over. An input that is only read stays as it came.
  absl::InlinedVector<Layout, 8> final_layouts;
  std::vector<Reshard> reshards;  // Only those with steps.
  Cost cost;
  bool fallback = false;  // There is no rule, and the kernel runs on whole tensors.
  bool exact = true;      // False where a search stopped at its budget.
  std::vector<InnerCollective> collectives;  // They count in `cost`.
  Features features;
};

absl::StatusOr<Decision> Solve(Call call, const Mesh& mesh, const SolveOptions& options = {});

// The decision that runs `strategy`, which it takes on trust.
absl::StatusOr<Decision> Decide(Call call, Strategy strategy, const Mesh& mesh,
                                const SolveOptions& options = {});
// The same, for a caller that has planned the reshards already.
using ReshardSource = absl::FunctionRef<ReshardPlan(const TensorSpec&, Layout from, Layout to)>;
absl::StatusOr<Decision> Decide(Call call, Strategy strategy, const Mesh& mesh,
                                const SolveOptions& options, ReshardSource source);

// Gives a decision the costs that it has for its call, which may have other sizes than before.
absl::Status Reprice(Decision& decision, const Mesh& mesh);

// What an `out` tensor holds is overwritten, so with Features::collectives it stays where it is.
void LeaveOutInPlace(const Call& call, Strategy& strategy);

// What the collectives inside the op cost under `strategy`.
absl::StatusOr<std::vector<InnerCollective>> InnerCollectivesOf(const Call& call,
                                                                const Strategy& strategy,
                                                                const Mesh& mesh);

// The rows that Solve chooses among.
absl::StatusOr<Rows> RowsToSolve(const Call& call, Features features,
                                 absl::Span<const std::optional<Layout>> to);

// The name that a decision's reshard goes by: for a result written in place, its argument's.
std::string TensorName(const Call& call, int slot);

// The name of a variable of one of `call`'s programs: an input's own, or "%0", "%1" and so on.
std::string VariableName(const Call& call, int variable);
// With no call, of a reshard's program, whose input is "tensor".
std::string VariableName(const Call* call, int variable);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SOLVE_SOLVE_H_
