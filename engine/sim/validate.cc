#include "engine/sim/validate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/sim/trials.h"

namespace shardwise {
namespace {

// The load of all runs together, which takes a few seconds. Trials and combinations are cut to it.
constexpr double kLoadBudget = 0x1p26;
constexpr int kFewestTrials = 2;

// How many of `wanted` repeats of `load` fit the budget.
int Affordable(int wanted, double load, int fewest) {
  return static_cast<int>(std::min<double>(wanted, std::max<double>(kLoadBudget / load, fewest)));
}

// Puts a call that is small enough into `plan`. Where the plan's own layouts keep it too large, and
// `solve` says how, the small call is solved anew.
absl::StatusOr<StandIn> Shrink(Decision& plan, const SolveOptions* solve, const Mesh& mesh,
                               const Hints& hints) {
  absl::StatusOr<StandIn> stand_in = ShrinkCall(plan, mesh, hints);
  if (stand_in.ok()) plan.call = stand_in->call;
  if (solve == nullptr || !IsNotChecked(stand_in.status())) return stand_in;
  ASSIGN_OR_RETURN(StandIn small,
                   ShrinkCall({.call = plan.call, .strategy = Replicated(plan.call)}, mesh, hints));
  ASSIGN_OR_RETURN(plan, Solve(small.call, mesh, *solve));
  small.shrunk->keeps_plan = false;
  return small;
}

// Runs `plan`. If it was solved, with `solve`, a selection of the rule's strategies runs before it.
absl::Status CheckCall(Runtime runtime, Decision plan, const SolveOptions* solve, const Mesh& mesh,
                       const SimOptions& options, Report& report) {
  RETURN_IF_ERROR(CheckRunnable(runtime.kernels, plan.call, mesh));
  ASSIGN_OR_RETURN(const StandIn stand_in, Shrink(plan, solve, mesh, options.hints));
  report.shrunk = stand_in.shrunk;
  const double load = LoadOf(plan.call, mesh.rank_count()) + 1;
  Random random(options.seed);
  Selection selection;
  if (solve != nullptr) {
    const int combinations = Affordable(options.combinations, load * kTrialCharacters, 0);
    ASSIGN_OR_RETURN(selection,
                     SelectStrategies(plan.call, mesh, {.combinations = combinations}, random));
  }
  const int count =
      Affordable(options.trials, load * (selection.strategies.size() + 1), kFewestTrials);
  ASSIGN_OR_RETURN(const std::vector<Trial> trials,
                   DrawTrials(runtime.kernels, plan.call, count, options.seed, stand_in.hints));
  const auto check = [&](const Decision& decision, bool is_solved) -> absl::Status {
    ASSIGN_OR_RETURN(std::optional<Failure> failure,
                     Refute(runtime, decision, mesh, trials, random));
    ++report.checked;
    if (!failure) return absl::OkStatus();
    failure->is_solved = is_solved;
    if (is_solved) failure->message.insert(0, "the solved plan, ");
    report.failures.push_back(*std::move(failure));
    return absl::OkStatus();
  };
  for (const Strategy& strategy : selection.strategies) {
    RETURN_IF_ERROR(check(Unmoved(plan.call, strategy), /*is_solved=*/false));
  }
  report.checked = selection.proven;
  return check(plan, /*is_solved=*/solve != nullptr);
}

bool SplitsEvenly(const Shape& shape, Layout layout, const Mesh& mesh) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] % mesh.GroupSize(layout.AxesSplitting(dim)) != 0) return false;
  }
  return true;
}

absl::Status CheckBytes(const Step& step, int64_t sent, const Shape& shape, const Mesh& mesh) {
  // The formula for an all-reduce supposes that elements can be cut.
  const int64_t piece = ElementCount(LargestPiece(shape, step.from, mesh));
  if (step.collective == Collective::kAllReduce && piece % mesh.GroupSize(step.axes) != 0) {
    return absl::OkStatus();
  }
  const bool is_even = SplitsEvenly(shape, step.from, mesh) && SplitsEvenly(shape, step.to, mesh);
  if (is_even ? sent == step.cost.bytes : sent <= step.cost.bytes) return absl::OkStatus();
  return Invalid("the ", ToString(step.collective), " to ", ToString(step.to, mesh), " sends ",
                 sent, " bytes, but the plan says ", step.cost.bytes);
}

absl::Status RunSteps(const ReshardPlan& plan, Layout to, bool checks_bytes, const Mesh& mesh,
                      DistributedTensor& tensor) {
  for (const Step& step : plan.steps) {
    ASSIGN_OR_RETURN(const int64_t sent, RunStep(step, mesh, tensor));
    if (checks_bytes) RETURN_IF_ERROR(CheckBytes(step, sent, tensor.spec.shape, mesh));
  }
  if (tensor.spec.layout == to) return absl::OkStatus();
  return Invalid("the plan ends at ", ToString(tensor.spec.layout, mesh));
}

absl::Status CheckReshard(const TensorSpec& original, Layout to, const ReshardPlan& plan,
                          const Mesh& mesh, const SimOptions& options, Report& report) {
  // Terms are exact, but for an average of values that the caller gave.
  constexpr Tolerance kTolerance = {.relative = 1e-14};
  if (options.trials < 1) return Invalid("expected at least 1 trial, found ", options.trials);
  RETURN_IF_ERROR(CheckRanks(mesh));
  RETURN_IF_ERROR(CheckDType(original.dtype));
  ASSIGN_OR_RETURN(const TensorSpec spec, ShrinkTensor(original, plan, mesh, options.hints));
  if (spec.shape != original.shape) report.shrunk = {{spec}, ToString(spec), false};
  // Every rank of a group hears from every other.
  const double load = LoadOf(spec, mesh.rank_count()) + std::pow(mesh.rank_count(), 2) * 16;
  const int trials = Affordable(options.trials, load * (plan.steps.size() + 1), kFewestTrials);
  Random random(options.seed);
  std::optional<Failure> failure;
  for (int trial = 0; trial < trials && !failure; ++trial) {
    ASSIGN_OR_RETURN(const Tensor whole, DrawTensor(spec, options.seed, trial, options.hints));
    DistributedTensor tensor = Distribute(whole, spec.layout, mesh, random);
    const absl::Status status = RunSteps(plan, to, !report.shrunk, mesh, tensor);
    if (!status.ok()) {
      failure = {.message = std::string(status.message())};
    } else if (const std::optional<Difference> found = Compare(tensor, whole, mesh, kTolerance)) {
      failure = FailureAt("tensor", *found, mesh);
    }
  }
  report.checked = 1;
  if (!failure) return absl::OkStatus();
  failure->strategy.layouts = {spec.layout, to};
  failure->is_solved = true;
  failure->message =
      absl::StrCat(ToString(spec.layout, mesh), " -> ", ToString(to, mesh), ": ", failure->message);
  report.failures.push_back(*std::move(failure));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> ValidateCall(Runtime runtime, const Call& call, const Mesh& mesh,
                                    const SolveOptions& solve, const SimOptions& options) {
  ASSIGN_OR_RETURN(Decision plan, Solve(call, mesh, solve));
  Report report = {.seed = options.seed};
  const absl::Status status = CheckCall(runtime, std::move(plan), &solve, mesh, options, report);
  return Conclude(std::move(report), status);
}

absl::StatusOr<Report> ValidateClaim(Runtime runtime, const Call& call, const Strategy& claim,
                                     const Mesh& mesh, ClaimRuns runs, const SimOptions& options) {
  RETURN_IF_ERROR(CheckStrategy(call, claim, mesh));
  Strategy strategy = claim;
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    if (!call.slots()[slot]) strategy.layouts[slot] = Layout();
  }
  if (runs == ClaimRuns::kWithRulesRewrite && strategy.rewrite == nullptr) {
    ASSIGN_OR_RETURN(strategy.rewrite, RewriteFor(call, strategy, mesh));
  }
  Report report = {.seed = options.seed};
  const absl::Status status =
      CheckCall(runtime, Unmoved(call, strategy), /*solve=*/nullptr, mesh, options, report);
  return Conclude(std::move(report), status);
}

absl::StatusOr<Report> ValidateReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                       Objective objective, const SimOptions& options) {
  ASSIGN_OR_RETURN(const ReshardPlan plan, PlanReshard(tensor, to, mesh, objective));
  Report report = {.seed = options.seed};
  const absl::Status status = CheckReshard(tensor, to, plan, mesh, options, report);
  return Conclude(std::move(report), status);
}

}  // namespace shardwise
