// shardwise plan
#include <string>
#include <utility>

#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/contest.h"
#include "cli/display.h"
#include "cli/files.h"
#include "cli/plan_page.h"
#include "cli/plan_summary.h"
#include "cli/search.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/plan/export.h"
#include "engine/wire/iopddl.h"

namespace shardwise::cli {
namespace {

constexpr Flag kOtherMesh = {kMesh.name, kMesh.value,
                             "Replace the graph's mesh with one of as many axes, such as 2,4"};
constexpr Flag kHtml = {"--html", "FILE", "Also write the plan as a page", /*may_repeat=*/false,
                        Access::kWrites};
constexpr Flag kWriteProblem = {"--write-iopddl", "FILE",
                                "Also write the graph's problem in the contest's format",
                                /*may_repeat=*/false, Access::kWrites};
constexpr Flag kIopddl = {"--iopddl", "", "Read a problem of the ASPLOS 2025 contest, not a graph"};

void PrintSection(const Section& section, Printer& out) {
  if (section.rows.empty()) return;
  Table table(section.headings);
  for (const Table::Row& row : section.rows) table.Add(row);
  table.Print(out.Line().Line(section.title, Style::kStrong));
}

void Print(Json description, const PlanAnswer& answer, Printer& out) {
  const PlanSummary summary = Summarise(answer);
  PrintTitle(description, Counted(answer.graph.nodes().size(), "node"), answer.graph.mesh(), out);
  for (const Cell& sentence : summary.sentences) out.Text("  ").Line(sentence.text, sentence.style);
  if (!answer.plan.totals.fits) PrintSection(summary.peak, out);
  PrintSection(summary.comparison, out);
  PrintSection(summary.meshes, out);
  PrintSection(summary.recipe, out);
  PrintSection(summary.inputs, out);
  PrintSection(summary.collectives, out);
}

bool Fits(const PlanAnswer& answer) { return answer.plan.totals.fits; }

// The graph's id, or else its file's name.
std::string TitleOf(Json description, const Arguments& arguments) {
  const std::string id = IdOf(description);
  const std::string& path = arguments.operands[0];
  return absl::StrCat("Plan for ", !id.empty()   ? id
                                   : path == "-" ? "a graph"
                                                 : path.substr(path.rfind('/') + 1));
}

absl::Status WriteFiles(Json description, const PlanAnswer& answer, const Arguments& arguments,
                        const Registry& registry) {
  if (arguments.Has(kHtml)) {
    RETURN_IF_ERROR(
        ReplaceFile(arguments.Value(kHtml), PlanPage(TitleOf(description, arguments), answer)));
  }
  if (!arguments.Has(kWriteProblem)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const optimise::Problem problem,
                   ProblemOf(registry, answer.graph, answer.options));
  return ReplaceFile(arguments.Value(kWriteProblem), ProblemText(problem));
}

absl::StatusOr<Exit> PlanGraphs(const Arguments& arguments, PlanSettings settings,
                                Context& context) {
  if (settings.rank && !arguments.Has(kJson)) return Invalid("--rank needs --json");
  if (settings.notation != Notation::kPlacements && !arguments.Has(kJson)) {
    return Invalid("--notation needs --json");
  }
  ASSIGN_OR_RETURN(const std::optional<Mesh> mesh, ReadOtherMesh(arguments));
  int graphs = 0;
  absl::Status written;  // A file that cannot be written does not cost the user the plan.
  const auto search = [&](Json json) {
    const InteractiveSearch interactive(settings, context.err());
    return AnswerPlan(context.engine(), json, settings, mesh);
  };
  const auto ask = [&](Json json) -> absl::StatusOr<PlanAnswer> {
    if (++graphs > 1 && (arguments.Has(kHtml) || arguments.Has(kWriteProblem))) {
      return json.Error(kHtml.name, " and ", kWriteProblem.name, " take one graph, found another");
    }
    ASSIGN_OR_RETURN(PlanAnswer answer, search(json));
    written.Update(WriteFiles(json, answer, arguments, context.engine().registry()));
    return answer;
  };
  ASSIGN_OR_RETURN(const Exit outcome,
                   AnswerEach<PlanAnswer>(WithoutMesh(arguments), context, ask, Print, Fits));
  RETURN_IF_ERROR(written);
  return outcome;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  if (arguments.operands.empty()) return Invalid("a FILE is needed, or - for standard input");
  ASSIGN_OR_RETURN(PlanSettings settings, ReadSettings(arguments, DefaultPlanSettings()));
  if (!arguments.Has(kIopddl)) return PlanGraphs(arguments, std::move(settings), context);
  RETURN_IF_ERROR(CheckGoesWith(
      arguments, kIopddl, {kJson.name, "--seed", "--time-limit", "--work-limit", "--threads"}));
  if (arguments.operands.size() > 1) return Invalid(kIopddl.name, " takes one FILE");
  return SolveContestProblem(arguments, std::move(settings), context);
}

}  // namespace

Command PlanCommand() {
  return {.name = "plan",
          .summary = "Find the cheapest placements for a whole graph, under a memory limit",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --iopddl FILE"},
          .flags = WithFlagsOf<PlanSettings>({kJson, kHtml, kOtherMesh, kIopddl, kWriteProblem}),
          .examples = {"model.json.gz --memory-limit 80GB --optimizer-state 12 --html plan.html",
                       "model.json --cluster h100 --choose-mesh --recompute --reduce-dtype float32",
                       "model.json --mesh 2,4 --json --rank 0",
                       "--iopddl problem.json.gz --time-limit 60"},
          .run = Run};
}

}  // namespace shardwise::cli
