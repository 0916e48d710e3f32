#include "cli/search.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "cli/flags.h"
#include "cli/one_line.h"
#include "cli/plan_summary.h"
#include "engine/base/status.h"

namespace shardwise::cli {
namespace {

constexpr unsigned kMostDefaultThreads = 8;

// A signal handler can reach nothing but a global.
constinit std::atomic<bool> interrupted = false;

}  // namespace

PlanSettings DefaultPlanSettings() {
  const unsigned cores = std::thread::hardware_concurrency();
  return {.threads = static_cast<int>(std::clamp(cores, 1U, kMostDefaultThreads))};
}

absl::StatusOr<std::optional<Mesh>> ReadOtherMesh(const Arguments& arguments) {
  if (!arguments.Has(kMesh)) return std::nullopt;
  return Within(kMesh.name, ParseMesh(arguments.Value(kMesh)));
}

Arguments WithoutMesh(Arguments arguments) {
  arguments.flags.erase(kMesh.name);
  return arguments;
}

InteractiveSearch::InteractiveSearch(PlanSettings& settings, Output& err) : err_(err) {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
  settings.on_progress = [this](const PlanProgress& progress) {
    has_shown_ = true;
    err_.Progress(absl::StrCat(
        std::round(10 * progress.elapsed_seconds) / 10,
        " s: ", progress.cost ? GapText(*progress.cost, progress.lower_bound) : "nothing fits yet",
        ". Ctrl-C ends the search."));
    return interrupted ? PlanControl::kStop : PlanControl::kContinue;
  };
}

InteractiveSearch::~InteractiveSearch() {
  sigaction(SIGINT, &previous_, nullptr);
  if (has_shown_) err_.Progress("");
}

}  // namespace shardwise::cli
