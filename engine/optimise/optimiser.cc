#include "engine/optimise/optimiser.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/optimise/incumbent.h"
#include "engine/optimise/network.h"
#include "engine/optimise/reduce.h"
#include "engine/optimise/search.h"

namespace shardwise::optimise {
namespace {

constexpr int kMaxThreads = 1024;

// The rounds of search that may pass without a feasible solution, before trying something else.
constexpr int kPatience = 4;

absl::Status CheckOptions(const Problem& problem, const Options& options) {
  if (std::isnan(options.time_limit_seconds) || options.time_limit_seconds < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("time limit: expected 0 seconds or more, found ", options.time_limit_seconds));
  }
  if (options.threads < 1 || options.threads > kMaxThreads) {
    return absl::InvalidArgumentError(
        absl::StrCat("threads: expected 1 to ", kMaxThreads, ", found ", options.threads));
  }
  if (!std::isfinite(options.relative_gap) || options.relative_gap < 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "relative gap: expected a finite number, 0 or more, found ", options.relative_gap));
  }
  for (const Solution& start : options.starts) {
    if (absl::Status status = CheckSolution(problem, start); !status.ok()) return status;
  }
  return absl::OkStatus();
}

// Each node's smallest allowed strategy. No allowed solution has a lower peak.
Solution SmallestStrategies(const Problem& problem) {
  Solution solution;
  for (const Node& node : problem.nodes) {
    const auto key = [&](int s) {
      return std::tuple(node.costs[s] >= kForbidden, node.usages[s], node.costs[s]);
    };
    int best = 0;
    for (int s = 1; s < std::ssize(node.costs); ++s) {
      if (key(s) < key(best)) best = s;
    }
    solution.push_back(best);
  }
  return solution;
}

// Lower is better.
auto Rank(const Evaluation& evaluation) {
  return std::tuple(!evaluation.allowed, evaluation.feasible ? 0 : evaluation.peak_usage,
                    evaluation.cost);
}

// A usage as a limit; none if it is too large to be one.
std::optional<int64_t> AsLimit(absl::int128 usage) {
  if (usage > std::numeric_limits<int64_t>::max()) return std::nullopt;
  return static_cast<int64_t>(usage);
}

// The searches work in doubles on reduced networks. This keeps the exact record.
class Optimiser {
 public:
  Optimiser(const Problem& problem, const Options& options)
      : problem_(problem),
        options_(options),
        solution_(SmallestStrategies(problem)),
        best_(Evaluate(problem, solution_)),
        least_peak_(best_.peak_usage) {}

  Result Run() && {
    if (best_.feasible) Report(&solution_);
    for (const Solution& start : options_.starts) Offer(start);
    SearchFor({.usage_limit = problem_.usage_limit}, kPatience);
    if (!best_.feasible || !settled_) {
      LowerPeak();
      const bool relax_limit = best_.allowed && !best_.feasible;
      SearchFor({.usage_limit = relax_limit ? AsLimit(best_.peak_usage) : problem_.usage_limit},
                std::nullopt);
    }
    return {.solution = std::move(solution_),
            .cost = best_.cost,
            .lower_bound = std::min(bound_, best_.cost),
            .peak_usage = best_.peak_usage,
            .feasible = best_.feasible,
            .optimal = best_.feasible && bound_ >= best_.cost};
  }

 private:
  double Elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
  }

  // Once true it stays true, for work that was cut short must not be taken up again.
  bool ShouldStopNow() {
    if ((options_.should_stop && options_.should_stop()) ||
        Elapsed() >= options_.time_limit_seconds) {
      stopped_ = true;
    }
    return stopped_;
  }

  // The goal's limit is never below the problem's, and its costs are never above, so a bound for
  // the one is a bound for the other.
  void SearchFor(const Goal& goal, std::optional<int> patience) {
    const ShouldStop should_stop = [this] { return ShouldStopNow(); };
    if (should_stop()) return;
    const std::optional<Network> network = Reduce(problem_, goal, should_stop);
    if (!network.has_value()) return;
    Incumbent incumbent(
        *network, options_.relative_gap,
        {.on_assignment = [&](const Assignment& assignment) { Offer(network->Expand(assignment)); },
         .on_bound = [&](double bound) { RaiseBound(bound); }});
    incumbent.Offer(network->Nearest(solution_));
    Search(*network, {.threads = options_.threads, .seed = options_.seed, .patience = patience},
           should_stop, incumbent);
    settled_ = incumbent.closed();
  }

  // Bisects for the smallest peak, at any cost, until a solution fits.
  void LowerPeak() {
    if (!best_.allowed) SearchFor({.ignore_costs = true}, kPatience);
    absl::int128 low = std::max<absl::int128>(least_peak_, problem_.usage_limit.value_or(0));
    absl::int128 target = low;
    while (best_.allowed && !best_.feasible && low < best_.peak_usage && !ShouldStopNow()) {
      SearchFor({.usage_limit = AsLimit(target), .ignore_costs = true}, kPatience);
      if (best_.peak_usage > target) low = target + 1;
      target = low + ((best_.peak_usage - low) / 2);
    }
  }

  void Offer(const Solution& solution) {
    const Evaluation evaluation = Evaluate(problem_, solution);
    if (Rank(evaluation) >= Rank(best_)) return;
    solution_ = solution;
    best_ = evaluation;
    if (best_.feasible) Report(&solution_);
  }

  void RaiseBound(double bound) {
    // Costs this large may have been rounded up on their way into the network.
    const absl::int128 safe(bound < kExactBelow ? bound : bound * (1 - 1e-9));
    if (safe <= bound_) return;
    bound_ = safe;
    Report();
  }

  void Report(const Solution* solution = nullptr) {
    Progress progress{.elapsed_seconds = Elapsed(), .lower_bound = bound_, .solution = solution};
    if (best_.feasible) {
      progress.cost = best_.cost;
      const auto gap = static_cast<double>(best_.cost - bound_);
      if (gap <= options_.relative_gap * static_cast<double>(bound_)) stopped_ = true;
    }
    if (options_.on_progress) options_.on_progress(progress);
  }

  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const Problem& problem_;
  const Options& options_;
  Solution solution_;
  Evaluation best_;
  const absl::int128 least_peak_;
  absl::int128 bound_ = 0;
  bool settled_ = false;  // The last search closed its gap.
  std::atomic<bool> stopped_ = false;
};

}  // namespace

absl::StatusOr<Result> Optimise(const Problem& problem, const Options& options) {
  if (absl::Status status = CheckProblem(problem); !status.ok()) return status;
  if (absl::Status status = CheckOptions(problem, options); !status.ok()) return status;
  return Optimiser(problem, options).Run();
}

}  // namespace shardwise::optimise
