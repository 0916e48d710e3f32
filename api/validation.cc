#include "api/validation.h"

#include <utility>
#include <variant>

#include "api/settings.h"
#include "engine/base/status.h"
#include "engine/plan/simulate.h"
#include "engine/sim/limits.h"
#include "engine/transfer/simulate.h"

namespace shardwise {
namespace {

// The prover's runtime or, if there is a `kernel` for the call's op, that of a copy in `scratch`.
absl::StatusOr<Runtime> RuntimeFor(const Prover& prover, const Call& call, const KernelFn& kernel,
                                   std::optional<Prover>& scratch) {
  if (!kernel) return prover.runtime();
  RETURN_IF_ERROR(scratch.emplace(prover).AddKernel(call.op(), kernel));
  return scratch->runtime();
}

absl::StatusOr<ValidateAnswer> Validate(const Prover& prover, CallDescription& described,
                                        const ValidateSettings& settings) {
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, described.mesh));
  std::optional<Prover> scratch;
  ASSIGN_OR_RETURN(const Runtime runtime,
                   RuntimeFor(prover, described.call, settings.kernel, scratch));
  const SimOptions sim = {.seed = settings.seed, .hints = described.hints};
  ASSIGN_OR_RETURN(Report report, described.claim
                                      ? ValidateClaim(runtime, described.call, *described.claim,
                                                      described.mesh, ClaimRuns::kAsStated, sim)
                                      : ValidateCall(runtime, described.call, described.mesh,
                                                     SolveOptionsFor(described, settings), sim));
  return ValidateAnswer{std::move(described.mesh), std::move(described.call), std::move(report)};
}

absl::StatusOr<ValidateAnswer> Validate(const Prover& /*prover*/, ReshardDescription& described,
                                        const ValidateSettings& settings) {
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, described));
  const SimOptions sim = {.seed = settings.seed, .hints = described.hints};
  const Features features = described.features | settings.features;
  ASSIGN_OR_RETURN(Report report,
                   described.to_mesh
                       ? ValidateTransfer(described.tensor, described.mesh, described.to,
                                          *described.to_mesh, settings.objective, sim, features)
                       : ValidateReshard(described.tensor, described.to, described.mesh,
                                         settings.objective, sim, features));
  return ValidateAnswer{.mesh = std::move(described.mesh),
                        .report = std::move(report),
                        .to_mesh = std::move(described.to_mesh)};
}

absl::StatusOr<Report> PlanAndValidate(Runtime runtime, const GraphDescription& described,
                                       const PlanOptions& options) {
  if (const absl::Status status = CheckSimulable(runtime, described.graph); !status.ok()) {
    return Conclude({.seed = options.seed}, status);
  }
  ASSIGN_OR_RETURN(const Plan plan, PlanGraph(runtime.registry, described.graph, options));
  if (!plan.totals.fits) {
    return Conclude({.seed = options.seed}, NotChecked(MisfitText(plan, *options.memory_limit)));
  }
  return ValidatePlan(runtime, described.graph, plan,
                      {.seed = options.seed, .hints = described.hints});
}

absl::StatusOr<ValidateAnswer> Validate(const Prover& prover, GraphDescription& described,
                                        const ValidateSettings& settings) {
  PlanSettings search = settings.plan;
  search.objective = settings.objective;
  search.strict = settings.strict;
  search.seed = settings.seed;
  search.features = search.features | settings.features;
  if (settings.cluster != nullptr) search.cluster = settings.cluster;
  search.choose_mesh = false;
  RETURN_IF_ERROR(SettleMesh(search, described.graph));
  ASSIGN_OR_RETURN(const PlanOptions options, PlanOptionsFor(described, search));
  ASSIGN_OR_RETURN(Report report, PlanAndValidate(prover.runtime(), described, options));
  return ValidateAnswer{
      .mesh = described.graph.mesh(), .report = std::move(report), .is_of_graph = true};
}

}  // namespace

absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, AnyDescription description,
                                              const ValidateSettings& settings) {
  if (settings.kernel && !std::holds_alternative<CallDescription>(description)) {
    return Invalid("a kernel is for an op's description, and this is none");
  }
  return std::visit([&](auto& described) { return Validate(prover, described, settings); },
                    description);
}

absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, CallDescription description,
                                              const DiscoverSettings& settings) {
  std::optional<Prover> scratch;
  ASSIGN_OR_RETURN(const Runtime runtime,
                   RuntimeFor(prover, description.call, settings.kernel, scratch));
  ASSIGN_OR_RETURN(Discovery discovery,
                   Discover(runtime, description.call, description.mesh,
                            {.seed = settings.seed, .hints = description.hints}));
  return DiscoverAnswer{std::move(description.mesh), std::move(description.call),
                        std::move(discovery)};
}

}  // namespace shardwise
