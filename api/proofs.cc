#include "api/proofs.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/plan/simulate.h"
#include "engine/sim/limits.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

absl::StatusOr<Report> Validate(Runtime runtime, const CallDescription& read, uint64_t seed) {
  const SimOptions sim = {.seed = seed, .hints = read.hints};
  if (read.claim) {
    return ValidateClaim(runtime, read.call, *read.claim, read.mesh, ClaimRuns::kAsStated, sim);
  }
  return ValidateCall(runtime, read.call, read.mesh, read.options, sim);
}

absl::StatusOr<Report> Validate(Runtime runtime, const PlanQuestion& question) {
  const auto& [read, options] = question;
  if (const absl::Status status = CheckSimulable(runtime, read.graph); !status.ok()) {
    return Conclude({.seed = options.seed}, status);
  }
  ASSIGN_OR_RETURN(const Plan plan, PlanGraph(runtime.registry, read.graph, options));
  if (!plan.totals.fits) {
    return Conclude({.seed = options.seed}, NotChecked(MisfitText(plan, *options.memory_limit)));
  }
  return ValidatePlan(runtime, read.graph, plan, {.seed = options.seed, .hints = read.hints});
}

void WriteFailureMembers(const Failure& failure, JsonWriter& out) {
  if (!failure.tensor.empty()) out.Key("tensor").String(failure.tensor);
  if (failure.rank) out.Key("rank").Int(*failure.rank);
  if (const std::optional<Mismatch>& mismatch = failure.mismatch) {
    out.Key("index").Ints(mismatch->index);
    out.Key("expected").Float(mismatch->expected).Key("actual").Float(mismatch->actual);
  }
  out.Key("message").String(failure.message);
}

void WriteTrialMembers(uint64_t seed, const std::optional<Shrunk>& shrunk, JsonWriter& out) {
  out.Key("seed").Raw(absl::StrCat(seed));
  if (shrunk) out.Key("shrunk").String(shrunk->call);
  if (shrunk && !Caveat(*shrunk).empty()) out.Key("caveat").String(Caveat(*shrunk));
}

// `call` is that of the failures' strategies, or null.
void WriteReportMembers(const Report& report, const Call* call, int axes, JsonWriter& out) {
  WriteVerdict(report.verdict, out.Key("ok"));
  if (report.verdict == Verdict::kNotChecked) out.Key("reason").String(report.reason);
  out.Key("checked").Int(report.checked);
  out.Key("failures").List(report.failures, [&](const Failure& failure) {
    out.BeginObject();
    if (call != nullptr) WriteStrategy(failure.strategy, *call, axes, out.Key("strategy"));
    WriteFailureMembers(failure, out);
    out.EndObject();
  });
  WriteTrialMembers(report.seed, report.shrunk, out);
}

}  // namespace

absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, Json description,
                                              const SolveOptions& options, uint64_t seed) {
  if (DescribesGraph(description)) {
    return AnswerValidateGraph(
        prover, description,
        {.options = {.objective = options.objective, .seed = seed}, .strict = options.strict});
  }
  if (DescribesReshard(description)) {
    ASSIGN_OR_RETURN(ReshardDescription read, ReadReshardDescription(description));
    ASSIGN_OR_RETURN(Report report, description.Locate(ValidateReshard(
                                        read.tensor, read.to, read.mesh, options.objective,
                                        {.seed = seed, .hints = read.hints})));
    return ValidateAnswer{std::move(read.mesh), std::nullopt, std::move(report)};
  }
  const Runtime runtime = prover.runtime();
  ASSIGN_OR_RETURN(CallDescription read,
                   ReadCallDescription(runtime.registry, description, options));
  ASSIGN_OR_RETURN(Report report, description.Locate(Validate(runtime, read, seed)));
  return ValidateAnswer{std::move(read.mesh), std::move(read.call), std::move(report)};
}

absl::StatusOr<ValidateAnswer> AnswerValidateGraph(const Prover& prover, Json description,
                                                   const PlanSettings& settings) {
  const Runtime runtime = prover.runtime();
  ASSIGN_OR_RETURN(const PlanQuestion question,
                   ReadPlanQuestion(runtime.registry, description, settings));
  ASSIGN_OR_RETURN(Report report, description.Locate(Validate(runtime, question)));
  return ValidateAnswer{
      .mesh = question.description.graph.mesh(), .report = std::move(report), .is_of_graph = true};
}

absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, Json description,
                                              uint64_t seed) {
  const Runtime runtime = prover.runtime();
  ASSIGN_OR_RETURN(CallDescription read, ReadCallDescription(runtime.registry, description));
  const SimOptions sim = {.seed = seed, .hints = read.hints};
  ASSIGN_OR_RETURN(Discovery discovery,
                   description.Locate(Discover(runtime, read.call, read.mesh, sim)));
  return DiscoverAnswer{std::move(read.mesh), std::move(read.call), std::move(discovery)};
}

void WriteVerdict(Verdict verdict, JsonWriter& out) {
  verdict == Verdict::kNotChecked ? out.Null() : out.Bool(verdict == Verdict::kOk);
}

void WriteMembers(const ValidateAnswer& answer, JsonWriter& out) {
  out.Key("op").String(answer.subject());
  WriteReportMembers(answer.report, answer.call ? &*answer.call : nullptr, answer.mesh.axes(), out);
}

void WriteMembers(const OpReport& answer, JsonWriter& out) {
  WriteReportMembers(answer.report, nullptr, 0, out.Key("op").String(answer.op->name));
}

void WriteMembers(const DiscoverAnswer& answer, JsonWriter& out) {
  const Discovery& discovery = answer.discovery;
  const auto write = [&](const Strategy& strategy) {
    WriteStrategy(strategy, answer.call, kFirstAxisOnly, out);
  };
  out.Key("op").String(answer.call.op().name);
  if (!discovery.not_checked.empty()) out.Key("reason").String(discovery.not_checked);
  out.Key("valid").List(discovery.valid, write);
  out.Key("unsound").List(discovery.unsound, write);
  out.Key("missing").List(discovery.missing, write);
  WriteTrialMembers(discovery.seed, discovery.shrunk, out);
}

}  // namespace shardwise
