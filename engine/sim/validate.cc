#include "engine/sim/validate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/proof.h"
#include "engine/sim/routings.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/sim/trials.h"
#include "engine/solve/candidates.h"
#include "engine/solve/routed.h"
#include "engine/solve/whole_program.h"

namespace shardwise {
namespace {

// Random combinations of rows are run only as long as each can get this many trials.
constexpr int kTrialsOfCombination = 12;

// The most that stand-ins of their own may weigh together, for all of a call's strategies.
constexpr double kMaxLoadApart = 4 * kMaxLoad;

// A decision with a stand-in for its call, and priced for that.
struct SmallDecision {
  Decision decision;
  StandIn stand_in;

  double Load(const Mesh& mesh) const { return LoadOf(stand_in.call, mesh.rank_count()); }
};

// Holds one call's strategies, and then its plan, to the unsharded kernel.
class CallCheck {
 public:
  // With `solve`, the plan was solved so, and the rule is on trial too. Otherwise it is a claim.
  CallCheck(Runtime runtime, const SolveOptions* solve, const Mesh& mesh, const SimOptions& options,
            Report& report)
      : runtime_(runtime), solve_(solve), mesh_(mesh), options_(options), report_(report) {}

  absl::Status Run(const Decision& large) {
    features_ = large.features;
    RETURN_IF_ERROR(RunValues(large));
    if (!report_.failures.empty() || !features_.any()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Executor executor, Executor::Create(runtime_, large, mesh_));
    report_.bytes = {.priced = large.cost.bytes, .sent = executor.bytes()};
    return absl::OkStatus();
  }

 private:
  absl::Status RunValues(const Decision& large) {
    RETURN_IF_ERROR(CheckRunnable(runtime_.kernels, large.call, mesh_));
    ASSIGN_OR_RETURN(SmallDecision small,
                     Shrunken(large, solve_ != nullptr ? Splits::kOfRule : Splits::kNoOthers));
    const std::optional<Shrunk>& shrunk = small.stand_in.shrunk;
    // One that has given up some divisors already loses nothing more by being taken apart.
    const double most = shrunk && !shrunk->keeps_all_divisors ? kShrinkPastLoad : kMaxLoad;
    if (solve_ != nullptr && small.Load(mesh_) > most) {
      ASSIGN_OR_RETURN(const bool has_run, RunApart(large));
      if (has_run) return report_.failures.empty() ? CheckShapes(large) : absl::OkStatus();
      if (small.Load(mesh_) > kMaxLoad) RETURN_IF_ERROR(SolveAnew(large, small));
    }
    const auto& [plan, stand_in] = small;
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

  absl::StatusOr<SmallDecision> Shrunken(Decision decision, Splits splits) const {
    ASSIGN_OR_RETURN(StandIn stand_in,
                     FaithfulStandIn(runtime_.kernels, decision, mesh_, options_.hints, splits));
    decision.call = stand_in.call;
    if (stand_in.shrunk) RETURN_IF_ERROR(Reprice(decision, mesh_));
    return SmallDecision{std::move(decision), std::move(stand_in)};
  }

  // One stand-in for all strategies is long in every dim that any of them splits. Here each gets
  // its own, as a claim does. False, with nothing run, if those are too large as well.
  absl::StatusOr<bool> RunApart(const Decision& large) {
    ASSIGN_OR_RETURN(const Selection selection, Select(large.call, kShrinkPastLoad));
    std::vector<SmallDecision> parts;
    double total = 0;
    for (size_t i = 0; i <= selection.strategies.size(); ++i) {
      Decision own = i == 0 ? large : Unmoved(large.call, selection.strategies[i - 1]);
      own.features = features_;
      ASSIGN_OR_RETURN(SmallDecision part, Shrunken(std::move(own), Splits::kNoOthers));
      total += part.Load(mesh_);
      if (!part.stand_in.shrunk || part.Load(mesh_) > kMaxLoad || total > kMaxLoadApart) {
        return false;
      }
      parts.push_back(std::move(part));
    }
    report_.trials = options_.trials;
    for (const auto& [decision, stand_in] : parts) {
      const bool is_plan = &decision == &parts[0].decision;
      ASSIGN_OR_RETURN(
          Proof proof,
          Prove(runtime_, {decision.call, {}, &decision}, mesh_,
                {.seed = options_.seed, .hints = stand_in.hints, .trials = options_.trials}));
      // The report shows the call that its first failure is about.
      if (is_plan || (proof.failures[0] && report_.failures.empty())) {
        report_.shrunk = stand_in.shrunk;
        report_.shrunk->keeps_all_divisors = false;
      }
      if (report_.screened.empty()) report_.screened = proof.screened;
      report_.trials = std::min(report_.trials, proof.trials);
      Note(std::move(proof.failures[0]), is_plan);
    }
    report_.checked = selection.proven + 1;
    return true;
  }

  // Where the plan's own layouts keep the call too large, a smaller call gets a plan of its own.
  absl::Status SolveAnew(const Decision& large, SmallDecision& small) const {
    ASSIGN_OR_RETURN(
        SmallDecision unplanned,
        Shrunken({.call = large.call, .strategy = Replicated(large.call), .features = features_},
                 Splits::kOfRule));
    if (unplanned.Load(mesh_) > kMaxLoad) return absl::OkStatus();
    ASSIGN_OR_RETURN(unplanned.decision, Solve(unplanned.stand_in.call, mesh_, *solve_));
    unplanned.stand_in.shrunk->keeps_plan = false;
    small = std::move(unplanned);
    return absl::OkStatus();
  }

  absl::StatusOr<Selection> Select(const Call& call, double load) const {
    if (solve_ == nullptr) return Selection();
    Random random(options_.seed);
    const int combinations = Affordable(options_.combinations, load * kTrialsOfCombination, 0);
    return SelectStrategies(call, mesh_, {.combinations = combinations, .features = features_},
                            random);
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
    if (!Reprice(plan, mesh_).ok() || !RunOn(*rough, plan).ok()) return obstacle;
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
  Features features_;
};

// The bytes need no data, so they are counted at the tensor's own size.
absl::StatusOr<int64_t> CountBytes(const TensorSpec& tensor, const ReshardPlan& plan,
                                   const Mesh& unrouted) {
  ASSIGN_OR_RETURN(const Mesh mesh, Routed(unrouted, tensor, plan));
  ASSIGN_OR_RETURN(const Lockstep ranks, Lockstep::Create(mesh, [&](const Coordinate& at) {
                     return WholeProgramAt(tensor, plan, mesh, at);
                   }));
  RETURN_IF_ERROR(ranks.CheckPrices());
  return ranks.sent();
}

absl::Status MoveTo(const ReshardPlan& plan, Layout to, const Mesh& mesh,
                    DistributedTensor& tensor) {
  RETURN_IF_ERROR(RunReshard(plan, mesh, tensor).status());
  if (tensor.spec.layout == to) return absl::OkStatus();
  return Invalid("the plan ends at ", ToString(tensor.spec.layout, mesh));
}

absl::Status CheckReshard(const TensorSpec& original, Layout to, const ReshardPlan& plan,
                          const Mesh& mesh, const SimOptions& options, Report& report) {
  // Terms are exact, but for an average of values that the caller gave.
  constexpr Tolerance kTolerance = {.relative = 1e-14};
  if (options.trials < 1) return Invalid("expected at least 1 trial, found ", options.trials);
  RETURN_IF_ERROR(CheckRanks(mesh));
  ASSIGN_OR_RETURN(const TensorSpec spec, ShrinkTensor(original, plan, mesh, options.hints));
  if (spec.shape != original.shape) report.shrunk = {{spec}, ToString(spec), false};
  ReshardPlan small_plan = plan;
  Reprice(small_plan, spec, mesh);
  // Every rank of a group hears from every other.
  const double load = LoadOf(spec, mesh.rank_count()) + std::pow(mesh.rank_count(), 2) * 16;
  const int trials = Affordable(std::min(options.trials, kTrialCharacters),
                                load * (plan.steps.size() + 1), /*fewest=*/2);
  ASSIGN_OR_RETURN(const RaggedRows ragged, RaggedRowsOf(spec, small_plan));
  Random random(options.seed);
  std::optional<Failure> failure;
  for (int trial = 0; trial < trials && !failure; ++trial) {
    ASSIGN_OR_RETURN(const Tensor whole, DrawTensor(spec, options.seed, trial, options.hints));
    ASSIGN_OR_RETURN(const Mesh routed,
                     ragged.rows ? mesh.WithRouting(DrawRouting(ragged, mesh, random)) : mesh);
    DistributedTensor tensor = Distribute(whole, spec.layout, routed, random);
    const absl::Status status = MoveTo(small_plan, to, routed, tensor);
    if (!status.ok()) {
      failure = {.message = std::string(status.message())};
    } else if (const std::optional<Difference> found = Compare(tensor, whole, routed, kTolerance)) {
      failure = FailureAt("tensor", *found, mesh);
    }
  }
  if (!failure) {
    const absl::StatusOr<int64_t> sent = CountBytes(original, plan, mesh);
    if (sent.ok()) report.bytes = {.priced = plan.cost.bytes, .sent = *sent};
    if (!sent.ok()) failure = {.message = std::string(sent.status().message())};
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
  Features features = {.collectives = Communicates(strategy)};
  for (const Layout layout : strategy.layouts) features = features | FeaturesOf(layout);
  if (runs == ClaimRuns::kWithRulesRewrite && strategy.rewrite == nullptr) {
    ASSIGN_OR_RETURN(const Rows rows, Rows::Of(call));
    const std::optional<Strategy> offer = FindOffer(rows, strategy.layouts, mesh);
    if (offer && offer->layouts == strategy.layouts) strategy = *offer;
  }
  Decision decision = Unmoved(call, strategy);
  decision.features = features;
  RETURN_IF_ERROR(Within(call.op().name, RaggedRowsOf(decision).status()));
  RETURN_IF_ERROR(Reprice(decision, mesh));
  Report report = {.seed = options.seed};
  const absl::Status status =
      CallCheck(runtime, /*solve=*/nullptr, mesh, options, report).Run(decision);
  return Conclude(std::move(report), status);
}

absl::StatusOr<Report> ValidateReshard(const TensorSpec& tensor, Layout to, const Mesh& mesh,
                                       Objective objective, const SimOptions& options,
                                       Features features) {
  ASSIGN_OR_RETURN(const ReshardPlan plan, PlanReshard(tensor, to, mesh, objective, features));
  Report report = {.seed = options.seed};
  const absl::Status status = CheckReshard(tensor, to, plan, mesh, options, report);
  if (!features.any() && !IsRagged(plan)) report.bytes.reset();
  return Conclude(std::move(report), status);
}

}  // namespace shardwise
