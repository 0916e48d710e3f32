// shardwise validate
#include <algorithm>
#include <vector>

#include "api/render/reshard.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/files.h"
#include "cli/search.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/graph.h"

namespace shardwise::cli {
namespace {

constexpr Flag kAll = {"--all", "", "Prove every op, or those named, on its sample calls"};
constexpr size_t kMostFailuresShown = 10;

void PrintReport(const Report& report, Printer& out) {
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
  if (report.bytes && report.bytes->priced > 0) {
    out.Line(absl::StrCat("  The messages come to ", report.bytes->sent,
                          " bytes, and the price is ", report.bytes->priced, "."));
  }
  PrintShrunk(report.shrunk, out);
  if (report.screened.empty()) return;
  out.Text(absl::StrCat("  ", Counted(report.trials, "draw"), " of the data, and every kind as: "))
      .Line(report.screened);
}

void Print(Json description, const ValidateAnswer& answer, Printer& out) {
  render::PrintTitle(answer.subject(), answer.mesh, answer.to_mesh, PrintId(description, out));
  PrintReport(answer.report, out);
}

bool Holds(const ValidateAnswer& answer) { return answer.report.verdict == Verdict::kOk; }

// The ops that are not proven, and then the totals.
void PrintAll(const std::vector<OpReport>& reports, uint64_t seed, Printer& out) {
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

absl::StatusOr<Exit> RunAll(const Arguments& arguments, Context& context) {
  RETURN_IF_ERROR(CheckGoesWith(arguments, kAll, {kJson.name, "--seed", "--features"}));
  ASSIGN_OR_RETURN(auto settings, ReadSettings<ValidateAllOptions>(arguments));
  settings.progress = [&](const OpReport& finished, int done, int total) {
    context.err().Progress(done < total ? absl::StrCat(done, "/", total, " ", finished.op->name)
                                        : "");
  };
  ASSIGN_OR_RETURN(const std::vector<OpReport> reports, context.prover().ValidateAll(settings));
  if (arguments.Has(kJson)) {
    for (const OpReport& report : reports) {
      WriteAnswer(Json(), report, context.out().buffer());
      context.out().Line();
    }
  } else {
    PrintAll(reports, settings.seed, context.out());
  }
  const auto is_ok = [](const OpReport& r) { return r.report.verdict == Verdict::kOk; };
  return std::ranges::all_of(reports, is_ok) ? Exit::kFine : Exit::kCheckFailed;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  if (arguments.Has(kAll)) return RunAll(arguments, context);
  ASSIGN_OR_RETURN(auto settings,
                   ReadSettings(arguments, ValidateSettings{.plan = DefaultPlanSettings()}));
  ASSIGN_OR_RETURN(const std::optional<Mesh> mesh, ReadOtherMesh(arguments));
  const bool has_file = !arguments.operands.empty() &&
                        (arguments.operands[0] == "-" || IsJsonName(arguments.operands[0]));
  std::vector<Flag> for_graphs = WithFlagsOf(GraphOptionsOf(settings.plan));
  if (has_file) for_graphs.push_back(kMesh);
  const auto ask = [&](Json json) -> absl::StatusOr<ValidateAnswer> {
    if (DescribesGraph(json)) {
      if (settings.no_rule) return json.Error("--no-rule does not go with a graph");
      const InteractiveSearch search(settings.plan, context.err());
      return AnswerValidate(context.prover(), json, settings, mesh);
    }
    for (const Flag& flag : for_graphs) {
      if (arguments.Has(flag)) return json.Error(flag.name, " is for a graph, and this is none");
    }
    return AnswerValidate(context.prover(), json, settings);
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
          .flags = WithFlagsOf<ValidateSettings>({kJson, kMesh, kTo, kToMesh, kAll}),
          .examples = {"call.json --seed 7", "sum --mesh 2,3 'f32[5,6]@S(0),S(1)' '[-1]'",
                       "graph.json --memory-limit 2MB", "--all mm add"},
          .run = Run};
}

}  // namespace shardwise::cli
