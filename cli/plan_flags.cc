#include "cli/plan_flags.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <string_view>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "cli/flags.h"
#include "cli/one_line.h"
#include "cli/plan_summary.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr unsigned kMostDefaultThreads = 8;

// A signal handler can reach nothing but a global.
constinit std::atomic<bool> interrupted = false;

// "80000000000", "8e10", "80GB", "80G" or "74.5 GiB".
std::optional<int64_t> ParseBytes(std::string_view given) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
  std::string_view text = lower;
  absl::ConsumeSuffix(&text, "b");
  if (int64_t exact = 0; absl::SimpleAtoi(text, &exact) && exact >= 0) return exact;
  const bool is_binary = absl::ConsumeSuffix(&text, "i");
  const size_t power = text.empty() ? 0 : std::string_view("kmgtp").find(text.back()) + 1;
  if (power > 0) text.remove_suffix(1);
  double bytes = 0;
  if ((is_binary && power == 0) || !absl::SimpleAtod(text, &bytes)) return std::nullopt;
  bytes *= std::pow(is_binary ? 1024 : 1000, power);
  return bytes >= 0 && bytes < 0x1p63 ? std::optional(std::llround(bytes)) : std::nullopt;
}

absl::StatusOr<std::optional<double>> ReadAmount(const Arguments& arguments, const Flag& flag,
                                                 double least) {
  if (!arguments.Has(flag)) return std::nullopt;
  double amount = 0;
  if (absl::SimpleAtod(arguments.Value(flag), &amount) && amount >= least) return amount;
  return Invalid(flag.name, ": expected a number, ", least, " or more, found ",
                 Quoted(arguments.Value(flag)));
}

absl::Status ReadSearchOptions(const Arguments& arguments, PlanOptions& options) {
  ASSIGN_OR_RETURN(options.seed, ReadSeed(arguments));
  ASSIGN_OR_RETURN(const std::optional<double> seconds, ReadAmount(arguments, kTimeLimit, 0));
  options.time_limit_seconds = seconds.value_or(options.time_limit_seconds);
  options.threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostDefaultThreads);
  if (!arguments.Has(kThreads) || (absl::SimpleAtoi(arguments.Value(kThreads), &options.threads) &&
                                   options.threads >= 1 && options.threads <= kMostThreads)) {
    return absl::OkStatus();
  }
  return Invalid(kThreads.name, ": expected an integer from 1 to ", kMostThreads, ", found ",
                 Quoted(arguments.Value(kThreads)));
}

}  // namespace

std::vector<Flag> WithPlanFlags(std::vector<Flag> flags) {
  flags.insert(flags.end(), {kMemoryLimit, kOptimizerState, kDeviceFlops, kDeviceBandwidth,
                             kTimeLimit, kThreads});
  return flags;
}

absl::StatusOr<PlanSettings> ReadPlanSettings(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const SolveOptions solve, ReadSolveOptions(arguments));
  PlanSettings settings = {.options = {.objective = solve.objective}, .strict = solve.strict};
  PlanOptions& options = settings.options;
  RETURN_IF_ERROR(ReadSearchOptions(arguments, options));
  if (arguments.Has(kMemoryLimit)) {
    options.memory_limit = ParseBytes(arguments.Value(kMemoryLimit));
    if (!options.memory_limit) {
      return Invalid(kMemoryLimit.name, ": expected bytes, such as 80GB, 64GiB or 1000000, found ",
                     Quoted(arguments.Value(kMemoryLimit)));
    }
  }
  ASSIGN_OR_RETURN(const std::optional<double> state, ReadAmount(arguments, kOptimizerState, 0));
  options.optimizer_state = state.value_or(0);
  ASSIGN_OR_RETURN(settings.flops, ReadAmount(arguments, kDeviceFlops, 1));
  ASSIGN_OR_RETURN(settings.memory_bandwidth, ReadAmount(arguments, kDeviceBandwidth, 1));
  if (arguments.Has(kMesh)) {
    ASSIGN_OR_RETURN(settings.mesh, Within(kMesh.name, ParseMesh(arguments.Value(kMesh))));
  }
  return settings;
}

Arguments WithoutMesh(Arguments arguments) {
  arguments.flags.erase(kMesh.name);
  return arguments;
}

Attendant::Attendant(PlanOptions& options, Output& err) : err_(err) {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
  options.stop = &interrupted;
  options.on_progress = [this](const PlanProgress& progress) {
    constexpr double kPause = 0.1;
    if (progress.elapsed_seconds < shown_at_ + kPause) return;
    shown_at_ = progress.elapsed_seconds;
    err_.Progress(absl::StrCat(
        std::round(10 * shown_at_) / 10,
        " s: ", progress.cost ? GapText(*progress.cost, progress.lower_bound) : "nothing fits yet",
        ". Ctrl-C ends the search."));
  };
}

Attendant::~Attendant() {
  sigaction(SIGINT, &previous_, nullptr);
  if (shown_at_ >= 0) err_.Progress("");
}

}  // namespace shardwise::cli
