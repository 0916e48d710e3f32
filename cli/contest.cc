#include "cli/contest.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/json/answers.h"
#include "api/settings.h"
#include "cli/flags.h"
#include "cli/overwrite.h"
#include "cli/plan_summary.h"
#include "cli/search.h"
#include "engine/base/status.h"
#include "engine/optimise/optimiser.h"
#include "engine/plan/monitor.h"
#include "engine/wire/iopddl.h"

namespace shardwise::cli {
namespace {

absl::StatusOr<optimise::Result> SolveProblem(const std::string& path, PlanSettings settings,
                                              Output& err) {
  const auto started = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(TextInput input, TextInput::Open(path));
  ASSIGN_OR_RETURN(const optimise::Problem problem, ReadProblem(std::move(input)));
  const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - started;
  const InteractiveSearch interactive(settings, err);
  PlanOptions options = SearchOptionsFor(settings);
  options.time_limit_seconds = std::max(0.0, options.time_limit_seconds - reading.count());
  SearchMonitor monitor(options);
  const auto record = [&](const optimise::Progress& progress) {
    monitor.Record(
        progress.cost ? std::optional(static_cast<double>(*progress.cost)) : std::nullopt,
        static_cast<double>(progress.lower_bound));
  };
  return Optimise(problem, {.time_limit_seconds = std::numeric_limits<double>::infinity(),
                            .threads = options.threads,
                            .seed = options.seed,
                            .should_stop = [&] { return monitor.ShouldStop(); },
                            .on_progress = record});
}

void WriteProblemAnswer(const optimise::Result& result, std::string& text) {
  JsonWriter out(text);
  out.BeginObject().Key("solution").List(result.solution, [&](int index) { out.Int(index); });
  out.Key("cost").Raw(absl::StrCat(result.cost));
  out.Key("lower_bound").Raw(absl::StrCat(result.lower_bound));
  out.Key("peak_usage").Raw(absl::StrCat(result.peak_usage));
  out.Key("fits").Bool(result.feasible).EndObject();
}

void PrintSolution(const optimise::Result& result, Printer& out) {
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

}  // namespace

absl::StatusOr<Exit> SolveContestProblem(const Arguments& arguments, PlanSettings settings,
                                         Context& context) {
  RETURN_IF_ERROR(CheckNothingIsOverwritten(arguments, arguments.operands));
  const absl::StatusOr<optimise::Result> result =
      SolveProblem(arguments.operands[0], std::move(settings), context.err());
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

}  // namespace shardwise::cli
