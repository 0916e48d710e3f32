#include "engine/plan/tuning.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/plan/baselines.h"
#include "engine/plan/memory.h"
#include "engine/plan/recompute.h"
#include "engine/plan/schedule.h"
#include "engine/plan/search.h"

namespace shardwise {
namespace {

// No overlap at all comes first, as it gives the bound, and then the likeliest.
constexpr std::array<double, 4> kOverlapWeights = {1, 0.3, 0.55, 0.08};
// Kernels hold a little that no schedule counts, so a plan leaves this much of the limit if it can.
constexpr double kMargin = 0.02;
// Copies that are kept for sharing leave room to prefetch so many of the largest parameter.
constexpr int64_t kPrefetchRoom = 3;
constexpr int kMostAttempts = 4;
// A plan with less of the limit than this is not one that a little more room would help.
constexpr double kAmpleMemory = 0.8;
// About how many levels of recomputation are tried, for sharing out the time.
constexpr int kLevelsToTry = 6;

// The problem at one level of recomputation.
struct Setup {
  int level = 0;
  std::shared_ptr<const Recomputation> recomputation;
  Model model;
  std::optional<Prices> prices;
  std::vector<Assignment> starts;  // The two baselines come first.
  std::optional<double> bound;     // Of a search with true costs and the true limit.
  bool is_hopeless = false;        // It cannot fit, and a higher level is there to be tried.
  bool fits = false;               // Some plan of it has.

  absl::Span<const int> origins() const {
    return recomputation ? absl::MakeConstSpan(recomputation->node_origins)
                         : absl::Span<const int>();
  }
};

struct Outcome {
  std::shared_ptr<Setup> setup;
  double weight = 1;
  Assignment assignment;
  Plan plan;
};

// With every tensor in its smallest layout, and no buffer.
int64_t LeastPeak(const Model& model) {
  std::vector<Block> blocks;
  for (int i = 0; i < model.items.size(); ++i) {
    const Item& item = model.items[i];
    if (item.counted.length() == 0) continue;
    const auto bytes_of = [&](Layout layout) { return model.BytesOf(i, layout); };
    const Layout layout = std::ranges::min(model.ColumnAt(item.producer).distinct, {}, bytes_of);
    int64_t& bytes =
        blocks.emplace_back(Holding{.bytes = bytes_of(layout)}, item.counted).holding.bytes;
    for (int kind = 0; kind < item.beside.size(); ++kind)
      bytes += model.CompanionBytesOf(i, layout, kind);
  }
  return std::ranges::max(Profile(model, blocks));
}

class Tuner {
 public:
  Tuner(const Registry& registry, const Graph& graph, const PlanOptions& options,
        SearchMonitor& monitor, Chosen& chosen)
      : chosen_(chosen),
        registry_(registry),
        graph_(graph),
        options_(options),
        monitor_(monitor),
        is_scheduled_(graph.mesh().cluster() != nullptr),
        aim_(options.memory_limit) {
    if (aim_ && is_scheduled_) *aim_ -= static_cast<int64_t>(kMargin * static_cast<double>(*aim_));
    const bool overlaps = is_scheduled_ && options.objective == Objective::kSeconds;
    weights_ = absl::MakeConstSpan(kOverlapWeights).first(overlaps ? kOverlapWeights.size() : 1);
    if (options.recompute && aim_) recomputer_.emplace(graph);
    searches_left_ = static_cast<int>(weights_.size()) + options.uniform_layers +
                     (recomputer_ ? kLevelsToTry : 0);
  }

  absl::StatusOr<Plan> Run() && {
    ASSIGN_OR_RETURN(const std::shared_ptr<Setup> plain, SetUp(0, nullptr));
    NoteLeastCompute(plain->model);
    const int earlier_level = chosen_.level;
    RETURN_IF_ERROR(Try(plain, weights_[0]));
    RETURN_IF_ERROR(TryLevel(earlier_level));
    for (const double weight : weights_.subspan(1)) {
      if (plain->fits) RETURN_IF_ERROR(Try(plain, weight));
    }
    if (recomputer_) RETURN_IF_ERROR(TryRecomputing());
    const std::optional<double> bound = best_->setup->bound;
    ASSIGN_OR_RETURN(const std::optional<Totals> unlike, TryUnlikeLayers());
    Plan& plan = best_->plan;
    plan.unlike_layers = unlike;
    plan.lower_bound = std::max(
        bound.value_or(0), Measure(Cost{.seconds = plan.step_lower_bound}, options_.objective));
    ASSIGN_OR_RETURN(plan.greedy, TotalsOf(*plain, plain->starts[0]));
    ASSIGN_OR_RETURN(plan.data_parallel, TotalsOf(*plain, plain->starts[1]));
    return std::move(plan);
  }

 private:
  absl::StatusOr<std::shared_ptr<Setup>> SetUp(int level,
                                               std::shared_ptr<const Recomputation> recomputation) {
    auto setup = std::make_shared<Setup>();
    setup->level = level;
    setup->recomputation = std::move(recomputation);
    const Graph& graph = level == 0 ? graph_ : setup->recomputation->graph;
    ASSIGN_OR_RETURN(setup->model, BuildModel(registry_, graph, options_, monitor_,
                                              best_ ? &best_->setup->model : nullptr));
    const Model& model = setup->model;
    setup->is_hopeless =
        recomputer_ && level < recomputer_->highest_level() && LeastPeak(model) > *aim_;
    if (setup->is_hopeless && best_) return setup;
    Prices& prices = setup->prices.emplace(setup->model, options_.objective, monitor_,
                                           best_ ? &*best_->setup->prices : nullptr);
    setup->starts = {GreedyAssignment(setup->model, prices),
                     DataParallelAssignment(setup->model, prices)};
    setup->starts.push_back(WithParametersSharded(model, prices, setup->starts[1]));
    if (!chosen_.layouts.empty())
      setup->starts.push_back(
          AssignmentOf(model, chosen_.layouts, setup->starts[0], setup->origins()));
    return setup;
  }

  void NoteLeastCompute(const Model& model) {
    least_compute_.resize(model.moments());
    for (const DecisionVariable& variable : model.variables) {
      least_compute_[variable.moment] += std::ranges::min(variable.set->seconds);
    }
  }

  std::pair<int64_t, double> RatingOf(const Totals& totals) const {
    return {std::max<int64_t>(0, totals.peak_bytes - aim_.value_or(totals.peak_bytes)),
            Measure(totals, options_.objective)};
  }

  // `counted` gets the peak as the search counts it.
  absl::StatusOr<Plan> Write(Setup& setup, const Assignment& assignment,
                             std::optional<int64_t> limit, int64_t& counted) {
    const Model& model = setup.model;
    PlanOptions options = options_;
    options.memory_limit = limit;
    for (const Use& use : model.uses) {
      if (!limit || !is_scheduled_ || !use.may_overlap || !model.Copies(use, assignment)) continue;
      const int64_t room =
          kPrefetchRoom * model.BytesOf(use.item, model.LayoutAt(use.at, assignment));
      options.memory_limit = std::min(*options.memory_limit, *limit - room);
    }
    ASSIGN_OR_RETURN(Plan plan,
                     WritePlan(registry_, model, *setup.prices, options, assignment, monitor_));
    counted = plan.totals.peak_bytes;
    options.memory_limit = aim_;
    if (is_scheduled_) SchedulePlan(*model.graph, options, plan);
    plan.totals.fits =
        plan.totals.peak_bytes <= options_.memory_limit.value_or(plan.totals.peak_bytes);
    plan.recomputation = setup.recomputation;
    plan.step_lower_bound = std::min(std::reduce(least_compute_.begin(), least_compute_.end()),
                                     plan.totals.compute_seconds);
    return plan;
  }

  absl::StatusOr<std::optional<Totals>> TotalsOf(Setup& setup, const Assignment& assignment) {
    if (!setup.prices->OfAssignment(assignment)) return std::nullopt;
    int64_t counted = 0;
    ASSIGN_OR_RETURN(const Plan plan, Write(setup, assignment, aim_, counted));
    return plan.totals;
  }

  absl::StatusOr<Assignment> Search(Setup& setup, double weight, std::optional<int64_t> limit) {
    PlanOptions options = options_;
    options.memory_limit = limit;
    monitor_.BeginPart(setup.is_hopeless ? 0 : 1.0 / (searches_left_ + is_scheduled_));
    absl::StatusOr<Found> found =
        FindAssignment(setup.model, *setup.prices, options, setup.starts, monitor_,
                       best_ ? Coarser::kDone : Coarser::kFirst);
    monitor_.EndPart();
    RETURN_IF_ERROR(found.status());
    if (weight == 1 && limit == options_.memory_limit) setup.bound = found->lower_bound;
    setup.starts.push_back(found->assignment);
    return std::move(found->assignment);
  }

  // The best plan for one level and weight.
  absl::StatusOr<Outcome> Settle(const std::shared_ptr<Setup>& setup, double weight) {
    setup->prices->SetOverlapWeight(weight);
    std::optional<int64_t> limit = options_.memory_limit;
    if (best_ && aim_) limit = std::max<int64_t>(0, *aim_ - uncounted_);
    std::optional<Outcome> best;
    ASSIGN_OR_RETURN(Assignment assignment, Search(*setup, weight, limit));
    for (int attempt = 1;; ++attempt) {
      int64_t counted = 0;
      ASSIGN_OR_RETURN(Plan plan, Write(*setup, assignment, limit, counted));
      const int64_t excess = RatingOf(plan.totals).first;
      if (!best || RatingOf(plan.totals) < RatingOf(best->plan.totals)) {
        best = {setup, weight, assignment, std::move(plan)};
      }
      if (excess == 0 || !is_scheduled_ || counted > *limit || attempt == kMostAttempts) break;
      limit = std::max<int64_t>(0, counted - excess * attempt);
      if (attempt == 1) uncounted_ = std::min(*aim_ - *limit, *aim_ / 10);
      // It may be enough to keep fewer copies.
      if (std::ranges::max(Profile(setup->model, BlocksOf(setup->model, assignment))) <= *limit)
        continue;
      if (monitor_.ShouldStop()) break;
      ASSIGN_OR_RETURN(assignment, Search(*setup, weight, limit));
    }
    searches_left_ = std::max(1, searches_left_ - 1);
    return *std::move(best);
  }

  absl::Status Try(const std::shared_ptr<Setup>& setup, double weight) {
    if (best_ && monitor_.ShouldStop()) return monitor_.Check();
    absl::StatusOr<Outcome> outcome = Settle(setup, weight);
    // A later search may find nothing in its time.
    if (!outcome.ok()) return best_ ? monitor_.Check() : outcome.status();
    setup->fits |= outcome->plan.totals.fits;
    if (best_ && RatingOf(best_->plan.totals) <= RatingOf(outcome->plan.totals))
      return absl::OkStatus();
    best_ = *std::move(outcome);
    if (best_->plan.totals.fits)
      chosen_ = {LayoutsOf(setup->model, best_->assignment, setup->origins()), setup->level,
                 weight};
    RecordPlan(best_->plan, options_.objective, monitor_);
    return absl::OkStatus();
  }

  absl::Status TryLevel(int level) {
    if (level < 1 || !recomputer_ || level > recomputer_->highest_level() ||
        !tried_levels_.insert(level).second || monitor_.ShouldStop()) {
      return monitor_.Check();
    }
    ASSIGN_OR_RETURN(Recomputation recomputation, recomputer_->At(level));
    Cost least;
    for (const int origin : recomputation.node_origins) least.seconds += least_compute_[origin];
    if (RatingOf(best_->plan.totals) <= std::pair(int64_t{0}, Measure(least, options_.objective))) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::shared_ptr<Setup> setup,
                     SetUp(level, std::make_shared<const Recomputation>(std::move(recomputation))));
    if (setup->is_hopeless) return absl::OkStatus();
    // Where nothing fits yet, the best plan's weight says little.
    return Try(setup, best_->plan.totals.fits
                          ? best_->weight
                          : chosen_.overlap_weight.value_or(weights_[weights_.size() > 1]));
  }

  // More recomputation frees memory and costs time, so the best level is closed in on by halves.
  absl::Status TryRecomputing() {
    const int highest = recomputer_->highest_level();
    RETURN_IF_ERROR(TryLevel(highest / 2));
    RETURN_IF_ERROR(TryLevel(highest));
    const double share =
        static_cast<double>(best_->plan.totals.peak_bytes) / static_cast<double>(*aim_);
    if (best_->setup->level == 0 && share < kAmpleMemory) return absl::OkStatus();
    for (int stride = (highest + 3) / 4; stride > 0; stride = stride == 1 ? 0 : (stride + 1) / 2) {
      const int middle = best_->setup->level;
      RETURN_IF_ERROR(TryLevel(middle - stride));
      if (best_->setup->level == middle) RETURN_IF_ERROR(TryLevel(middle + stride));
    }
    const std::shared_ptr<Setup> setup = best_->setup;
    const double tried = best_->weight;
    for (const double weight : weights_) {
      if (setup->level > 0 && weight != tried) RETURN_IF_ERROR(Try(setup, weight));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Totals>> TryUnlikeLayers() {
    if (best_->setup->model.leaders.empty() || monitor_.ShouldStop()) return std::nullopt;
    best_->setup->model.leaders.clear();
    searches_left_ = 1;
    ASSIGN_OR_RETURN(const Outcome unlike, Settle(best_->setup, best_->weight));
    return std::min(best_->plan.totals, unlike.plan.totals,
                    [&](const Totals& a, const Totals& b) { return RatingOf(a) < RatingOf(b); });
  }

  Chosen& chosen_;
  const Registry& registry_;
  const Graph& graph_;
  const PlanOptions& options_;
  SearchMonitor& monitor_;
  const bool is_scheduled_;
  std::optional<int64_t> aim_;  // The limit, less the margin.
  int64_t uncounted_ = 0;       // What a schedule last held beyond the search's count.
  absl::Span<const double> weights_;
  int searches_left_ = 0;
  std::vector<double> least_compute_;  // By node.
  std::optional<Recomputer> recomputer_;
  std::set<int> tried_levels_;
  std::optional<Outcome> best_;
};

}  // namespace

absl::StatusOr<Plan> TunePlan(const Registry& registry, const Graph& graph,
                              const PlanOptions& options, SearchMonitor& monitor, Chosen& chosen) {
  return Tuner(registry, graph, options, monitor, chosen).Run();
}

void RecordPlan(const Plan& plan, Objective objective, SearchMonitor& monitor) {
  const bool is_of_step = plan.schedule && objective == Objective::kSeconds;
  monitor.Record(plan.totals.fits ? std::optional(Measure(plan.totals, objective)) : std::nullopt,
                 is_of_step ? plan.step_lower_bound : plan.lower_bound);
}

}  // namespace shardwise
