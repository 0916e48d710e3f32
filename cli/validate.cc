// shardwise validate
#include <algorithm>
#include <vector>

#include "api/proofs.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/files.h"
#include "cli/plan_flags.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

constexpr Flag kAll = {"--all", "", "Prove every op, or those named, on its sample calls"};
constexpr size_t kMostFailuresShown = 10;

void PrintReport(const Report& report, Output& out) {
  const std::string checks =
      absl::StrCat(Counted(report.checked, "check"), " with seed ", report.seed);
  out.Text("  ");
  if (report.verdict == Verdict::kOk) {
    out.Text("ok", Style::kGood).Text(": ").Line(checks);
  } else if (report.verdict == Verdict::kFailed) {
    out.Text("FAILED", Style::kBad)
        .Line(absl::StrCat(": ", report.failures.size(), " of ", checks));
  } else {
    out.Text("not checked", Style::kWarning).Text(": ").Line(report.reason);
  }
  const size_t shown = std::min(report.failures.size(), kMostFailuresShown);
  for (size_t i = 0; i < shown; ++i) out.Text("    ").Line(report.failures[i].message);
  if (shown < report.failures.size()) {
    out.Line(absl::StrCat("    and ", report.failures.size() - shown, " more, which --json lists"));
  }
  PrintShrunk(report.shrunk, out);
}

void Print(Json description, const ValidateAnswer& answer, Output& out) {
  PrintTitle(description, answer.subject(), answer.mesh, out);
  PrintReport(answer.report, out);
}

bool Holds(const ValidateAnswer& answer) { return answer.report.verdict == Verdict::kOk; }

// The ops that are not proven, and then the totals.
void PrintAll(const std::vector<OpReport>& reports, uint64_t seed, Output& out) {
  int64_t checks = 0;
  for (const auto& [op, report] : reports) {
    checks += report.checked;
    if (report.verdict != Verdict::kOk) PrintReport(report, out.Line(op->name, Style::kStrong));
  }
  const auto count = [&](Verdict verdict) {
    return std::ranges::count(reports, verdict, [](const OpReport& r) { return r.report.verdict; });
  };
  out.Line(absl::StrCat(Counted(count(Verdict::kOk), "op"), " ok, ", count(Verdict::kFailed),
                        " failed, ", count(Verdict::kNotChecked), " not checked; ",
                        Counted(checks, "check"), " with seed ", seed),
           count(Verdict::kOk) == reports.size() ? Style::kGood : Style::kBad);
}

absl::StatusOr<Exit> RunAll(const Arguments& arguments, uint64_t seed, Context& context) {
  for (const Flag& flag : WithPlanFlags({kMesh, kTo, kObjective, kStrict, kNoRule})) {
    if (arguments.Has(flag)) return Invalid(flag.name, " does not go with --all");
  }
  const auto progress = [&](const OpReport& finished, int done, int total) {
    context.err().Progress(done < total ? absl::StrCat(done, "/", total, " ", finished.op->name)
                                        : "");
  };
  ASSIGN_OR_RETURN(const std::vector<OpReport> reports,
                   context.prover().ValidateAll(
                       {.ops = arguments.operands, .seed = seed, .progress = progress}));
  if (arguments.Has(kJson)) {
    for (const OpReport& report : reports) {
      WriteAnswer(Json(), report, context.out().buffer());
      context.out().Line();
    }
  } else {
    PrintAll(reports, seed, context.out());
  }
  const auto is_ok = [](const OpReport& r) { return r.report.verdict == Verdict::kOk; };
  return std::ranges::all_of(reports, is_ok) ? Exit::kFine : Exit::kCheckFailed;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const uint64_t seed, ReadSeed(arguments));
  if (arguments.Has(kAll)) return RunAll(arguments, seed, context);
  ASSIGN_OR_RETURN(const SolveOptions options, ReadSolveOptions(arguments));
  const bool has_file = !arguments.operands.empty() &&
                        (arguments.operands[0] == "-" || IsJsonName(arguments.operands[0]));
  const std::vector<Flag> for_graphs = has_file ? WithPlanFlags({kMesh}) : WithPlanFlags({});
  ASSIGN_OR_RETURN(PlanSettings settings, ReadPlanSettings(arguments));
  const auto ask = [&](Json json) -> absl::StatusOr<ValidateAnswer> {
    if (DescribesGraph(json)) {
      if (options.no_rule) return json.Error(kNoRule.name, " does not go with a graph");
      const Attendant attendant(settings.options, context.err());
      return AnswerValidateGraph(context.prover(), json, settings);
    }
    for (const Flag& flag : for_graphs) {
      if (arguments.Has(flag)) return json.Error(flag.name, " is for a graph, and this is none");
    }
    return AnswerValidate(context.prover(), json, options, seed);
  };
  return AnswerEach<ValidateAnswer>(has_file ? WithoutMesh(arguments) : arguments, context, ask,
                                    Print, Holds);
}

}  // namespace

Command ValidateCommand() {
  return {.name = "validate",
          .summary =
              "Prove a call's strategies, a claim, a reshard or a graph's plan on a simulated mesh",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT...",
                     "[OPTIONS] --mesh MESH TENSOR --to PLACEMENTS", "[OPTIONS] --all [OP...]"},
          .flags = WithPlanFlags({kJson, kMesh, kTo, kSeed, kAll, kObjective, kStrict, kNoRule}),
          .examples = {"call.json --seed 7", "sum --mesh 2,3 'f32[5,6]@S(0),S(1)' '[-1]'",
                       "graph.json --memory-limit 2MB", "--all mm add"},
          .run = Run};
}

}  // namespace shardwise::cli
