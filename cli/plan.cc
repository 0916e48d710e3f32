// shardwise plan
#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/plans.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/files.h"
#include "cli/plan_flags.h"
#include "cli/plan_page.h"
#include "cli/plan_summary.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/iopddl.h"

namespace shardwise::cli {
namespace {

constexpr Flag kOtherMesh = {kMesh.name, kMesh.value,
                             "Replace the graph's mesh with one of as many axes, such as 2,4"};
constexpr Flag kSearchSeed = {kSeed.name, kSeed.value, "The seed of the search (default 0)"};
constexpr Flag kHtml = {"--html", "FILE", "Also write the plan as a page"};
constexpr Flag kWriteProblem = {"--write-iopddl", "FILE",
                                "Also write the graph's problem in the contest's format"};
constexpr Flag kIopddl = {"--iopddl", "", "Read a problem of the ASPLOS 2025 contest, not a graph"};

void PrintSection(const Section& section, Output& out) {
  if (section.rows.empty()) return;
  Table table(section.headings);
  for (const Table::Row& row : section.rows) table.Add(row);
  table.Print(out.Line().Line(section.title, Style::kStrong));
}

void Print(Json description, const PlanAnswer& answer, Output& out) {
  const PlanSummary summary = Summarise(answer);
  PrintTitle(description, Counted(answer.plan.nodes.size(), "node"), answer.graph().mesh(), out);
  for (const Cell& sentence : summary.sentences) out.Text("  ").Line(sentence.text, sentence.style);
  if (!answer.plan.totals.fits) PrintSection(summary.peak, out);
  PrintSection(summary.comparison, out);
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
                   ProblemOf(registry, answer.graph(), answer.question.options));
  return ReplaceFile(arguments.Value(kWriteProblem), ProblemText(problem));
}

absl::Status CheckFileFlags(const Arguments& arguments) {
  if (arguments.Has(kRank) && !arguments.Has(kJson)) return Invalid(kRank.name, " needs --json");
  for (const Flag& flag : {kHtml, kWriteProblem}) {
    for (const std::string& graph : arguments.operands) {
      if (!arguments.Has(flag) || !IsSameFile(graph, arguments.Value(flag))) continue;
      return Invalid(flag.name, " would overwrite the graph ", Quoted(graph));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Exit> PlanGraphs(const Arguments& arguments, PlanSettings settings,
                                Context& context) {
  RETURN_IF_ERROR(CheckFileFlags(arguments));
  ASSIGN_OR_RETURN(settings.rank, ReadNumber(arguments, kRank));
  int graphs = 0;
  absl::Status written;  // A file that cannot be written does not cost the user the plan.
  const auto search = [&](Json json) {
    const Attendant attendant(settings.options, context.err());
    return AnswerPlan(context.engine(), json, settings);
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

absl::StatusOr<optimise::Result> SolveProblem(const std::string& path, PlanOptions options,
                                              Output& err) {
  const auto started = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(TextInput input, TextInput::Open(path));
  ASSIGN_OR_RETURN(const optimise::Problem problem, ReadProblem(std::move(input)));
  const double loading =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  const Attendant attendant(options, err);
  const auto report = [&](const optimise::Progress& progress) {
    PlanProgress shown = {.elapsed_seconds = loading + progress.elapsed_seconds,
                          .lower_bound = static_cast<double>(progress.lower_bound)};
    if (progress.cost) shown.cost = static_cast<double>(*progress.cost);
    options.on_progress(shown);
  };
  return Optimise(problem,
                  {.time_limit_seconds = std::max(0., options.time_limit_seconds - loading),
                   .threads = options.threads,
                   .seed = options.seed,
                   .should_stop = [&] { return options.stop->load(); },
                   .on_progress = report});
}

void PrintSolution(const optimise::Result& result, Output& out) {
  if (result.feasible) {
    const std::string gap =
        GapText(static_cast<double>(result.cost), static_cast<double>(result.lower_bound));
    out.Line(absl::StrCat("The solution costs ", result.cost, ", ", gap, "."), Style::kGood);
  } else {
    out.Line(absl::StrCat("No feasible solution was found. The smallest peak found is ",
                          result.peak_usage, "."),
             Style::kBad);
  }
  out.Line(absl::StrCat("[", absl::StrJoin(result.solution, ", "), "]"));
}

absl::StatusOr<Exit> PlanProblem(const Arguments& arguments, const PlanOptions& options,
                                 Context& context) {
  for (const Flag& flag : {kMesh, kObjective, kMemoryLimit, kOptimizerState, kDeviceFlops,
                           kDeviceBandwidth, kStrict, kRank, kHtml, kWriteProblem}) {
    if (arguments.Has(flag)) return Invalid(flag.name, " does not go with ", kIopddl.name);
  }
  if (arguments.operands.size() > 1) return Invalid(kIopddl.name, " takes one FILE");
  const absl::StatusOr<optimise::Result> result =
      SolveProblem(arguments.operands[0], options, context.err());
  Output& out = context.out();
  if (arguments.Has(kJson)) {
    result.ok() ? WriteProblemAnswer(*result, out.buffer())
                : WriteAnswer(Json(), result.status(), out.buffer());
    out.Line();
  } else if (result.ok()) {
    PrintSolution(*result, out);
  }
  RETURN_IF_ERROR(result.status());
  return result->feasible ? Exit::kFine : Exit::kCheckFailed;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  if (arguments.operands.empty()) return Invalid("a FILE is needed, or - for standard input");
  ASSIGN_OR_RETURN(PlanSettings settings, ReadPlanSettings(arguments));
  if (arguments.Has(kIopddl)) return PlanProblem(arguments, settings.options, context);
  return PlanGraphs(arguments, std::move(settings), context);
}

}  // namespace

Command PlanCommand() {
  return {.name = "plan",
          .summary = "Find the cheapest placements for a whole graph, under a memory limit",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --iopddl FILE"},
          .flags = WithPlanFlags({kJson, kHtml, kRank, kOtherMesh, kObjective, kStrict, kIopddl,
                                  kWriteProblem, kSearchSeed}),
          .examples = {"model.json.gz --memory-limit 80GB --optimizer-state 12 --html plan.html",
                       "model.json --mesh 2,4 --json --rank 0",
                       "--iopddl problem.json.gz --time-limit 60"},
          .run = Run};
}

}  // namespace shardwise::cli
