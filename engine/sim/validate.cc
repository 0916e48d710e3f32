#include "engine/sim/validate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/proof.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/sim/trials.h"

namespace shardwise {
namespace {

// Random combinations of rows are run only as long as each can get this many trials.
constexpr int kTrialsOfCombination = 12;

// Puts the call that is to run into `plan`. Where the plan's own layouts keep that call too large,
// and `solve` says how, a smaller one is solved anew.
absl::StatusOr<StandIn> Shrink(const Kernels& kernels, Decision& plan, const SolveOptions* solve,
                               const Mesh& mesh, const Hints& hints) {
  const Splits splits = solve != nullptr ? Splits::kOfRule : Splits::kNoOthers;
  const auto fits = [&](const StandIn& s) { return LoadOf(s.call, mesh.rank_count()) <= kMaxLoad; };
  ASSIGN_OR_RETURN(StandIn stand_in, FaithfulStandIn(kernels, plan, mesh, hints, splits));
  if (solve != nullptr && !fits(stand_in)) {
    const Decision unplanned = {.call = plan.call, .strategy = Replicated(plan.call)};
    ASSIGN_OR_RETURN(StandIn small, FaithfulStandIn(kernels, unplanned, mesh, hints, splits));
    if (fits(small)) {
      ASSIGN_OR_RETURN(plan, Solve(small.call, mesh, *solve));
      small.shrunk->keeps_plan = false;
      return small;
    }
  }
  plan.call = stand_in.call;
  return stand_in;
}

// Holds one call's strategies, and then its plan, to the unsharded kernel.
class CallCheck {
 public:
  // With `solve`, the plan was solved so, and the rule is on trial too. Otherwise it is a claim.
  CallCheck(Runtime runtime, const SolveOptions* solve, const Mesh& mesh, const SimOptions& options,
            Report& report)
      : runtime_(runtime), solve_(solve), mesh_(mesh), options_(options), report_(report) {}

  absl::Status Run(const Decision& large) {
    RETURN_IF_ERROR(CheckRunnable(runtime_.kernels, large.call, mesh_));
    Decision plan = large;
    ASSIGN_OR_RETURN(const StandIn stand_in,
                     Shrink(runtime_.kernels, plan, solve_, mesh_, options_.hints));
    absl::Status status = RunOn(stand_in, plan);
    const bool is_too_large = IsTooLarge(status);
    if (!report_.failures.empty() || (!is_too_large && !(status.ok() && stand_in.shrunk))) {
      return status;
    }
    RETURN_IF_ERROR(CheckShapes(large));
    if (!report_.failures.empty()) report_.shrunk.reset();
    if (!is_too_large || !report_.failures.empty()) return status;
    const absl::Status unshrunk = CheckLoad(LoadOf(plan.call, mesh_.rank_count()));
    if (unshrunk.ok()) return RunRoughly(large, status);
    return RunRoughly(
        large, NotChecked(unshrunk.message(), " for a shrunk call, and at this size it is also ",
                          status.message()));
  }

 private:
  absl::StatusOr<Selection> Select(const Call& call, double load) const {
    if (solve_ == nullptr) return Selection();
    Random random(options_.seed);
    const int combinations = Affordable(options_.combinations, load * kTrialsOfCombination, 0);
    return SelectStrategies(call, mesh_, {.combinations = combinations}, random);
  }

  void Note(std::optional<Failure> failure, bool is_plan) {
    if (!failure) return;
    failure->is_solved = is_plan && solve_ != nullptr;
    if (failure->is_solved) failure->message.insert(0, "the solved plan, ");
    report_.failures.push_back(*std::move(failure));
  }

  absl::Status RunOn(const StandIn& stand_in, const Decision& plan) {
    ASSIGN_OR_RETURN(const Selection selection,
                     Select(plan.call, LoadOf(plan.call, mesh_.rank_count())));
    ASSIGN_OR_RETURN(
        Proof proof,
        Prove(runtime_, {plan.call, selection.strategies, &plan}, mesh_,
              {.seed = options_.seed, .hints = stand_in.hints, .trials = options_.trials}));
    report_.shrunk = stand_in.shrunk;
    report_.checked = selection.proven + 1;
    report_.trials = proof.trials;
    report_.screened = proof.screened;
    for (size_t i = 0; i < proof.failures.size(); ++i) {
      Note(std::move(proof.failures[i]), /*is_plan=*/i == selection.strategies.size());
    }
    return absl::OkStatus();
  }

  // Whether each rank's pieces fit the op needs no data, and so no stand-in.
  absl::Status CheckShapes(const Decision& large) {
    ASSIGN_OR_RETURN(const Selection selection, Select(large.call, /*load=*/1));
    for (const Strategy& strategy : selection.strategies) {
      ASSIGN_OR_RETURN(std::optional<Failure> failure,
                       RefuteByShapes(runtime_, Unmoved(large.call, strategy), mesh_));
      Note(std::move(failure), /*is_plan=*/false);
    }
    ASSIGN_OR_RETURN(std::optional<Failure> failure, RefuteByShapes(runtime_, large, mesh_));
    Note(std::move(failure), /*is_plan=*/true);
    if (!report_.failures.empty()) report_.checked = selection.proven + 1;
    return absl::OkStatus();
  }

  // A stand-in that is not faithful proves nothing. But it is worth knowing what it shows, and a
  // row that fails on it is a fault of the rule all the same.
  absl::Status RunRoughly(Decision plan, const absl::Status& obstacle) {
    const Splits splits = solve_ != nullptr ? Splits::kOfRule : Splits::kNoOthers;
    const absl::StatusOr<StandIn> rough = ShrinkCall(plan, mesh_, options_.hints, kShrinkPastLoad,
                                                     {.splits = splits, .is_faithful = false});
    if (!rough.ok() || !rough->shrunk) return obstacle;
    plan.call = rough->call;
    if (!RunOn(*rough, plan).ok()) return obstacle;
    const std::string outcome =
        report_.failures.empty() ? "holds" : absl::StrCat("fails: ", report_.failures[0].message);
    if (solve_ == nullptr) report_.failures.clear();
    if (report_.failures.empty()) report_.checked = 0;
    return NotChecked(
        obstacle.message(),
        "; no smaller call is known to behave as this one does, and the one that ran ", outcome);
  }

  Runtime runtime_;
  const SolveOptions* solve_;
  const Mesh& mesh_;
  const SimOptions& options_;
  Report& report_;
};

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
  const int trials = Affordable(std::min(options.trials, kTrialCharacters),
                                load * (plan.steps.size() + 1), /*fewest=*/2);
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
  report.trials = trials;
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
  ASSIGN_OR_RETURN(const Decision plan, Solve(call, mesh, solve));
  Report report = {.seed = options.seed};
  const absl::Status status = CallCheck(runtime, &solve, mesh, options, report).Run(plan);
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
      CallCheck(runtime, /*solve=*/nullptr, mesh, options, report).Run(Unmoved(call, strategy));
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
