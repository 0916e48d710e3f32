#include "engine/plan/search.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "engine/base/status.h"
#include "engine/optimise/optimiser.h"
#include "engine/plan/baselines.h"
#include "engine/plan/encoding.h"
#include "engine/plan/memory.h"

namespace shardwise {
namespace {

// The search of a large graph ends once its cost is within this share of the bound.
constexpr double kGap = 0.002;

// A solution that rests on prices far too low ends its round, once it is within this share of the
// bound or the round has had so long. An earlier one would have the wrong prices mended.
constexpr double kNearGap = 0.02;
constexpr double kShortestRoundSeconds = 0.5;

// How many moments are watched first. Each further step adds twice as many as the one before.
constexpr int kFirstMoments = 100;
constexpr size_t kStretches = 12;

// What the coarser meshes get: this share of the time together, and so many rounds each.
constexpr double kCoarseShare = 0.25;
constexpr int kCoarseRounds = 4;

struct Candidate {
  Assignment assignment;
  int64_t excess = 0;  // Of its peak over the limit, or 0.
  double cost = 0;
};

class Search {
 public:
  Search(const Model& model, Prices& prices, const PlanOptions& options, SearchMonitor& monitor)
      : model_(model),
        prices_(prices),
        options_(options),
        monitor_(monitor),
        is_sampled_(!model.leaders.empty() && !model.is_small()),
        watch_{.uses = std::vector<bool>(model.uses.size(), is_sampled_)},
        watched_moments_(model.moments()) {}

  absl::StatusOr<Found> Run(const std::vector<Assignment>& starts, Coarser coarser) && {
    for (const DecisionVariable& variable : model_.variables) {
      bound_ += Measure({.seconds = std::ranges::min(variable.set->seconds)}, options_.objective);
    }
    for (const Assignment& assignment : starts) Consider(Mended(model_, prices_, assignment));
    if (!best_) Consider(Mended(model_, prices_, Assignment(model_.variables.size())));
    Record();
    // Where not even a start fits, memory will bind. Whole tensors show where it is scarcest.
    if (is_sampled_ && best_) WatchMore(best_->assignment);
    if (model_.is_small() || is_sampled_ || !Fits()) WatchMore(Assignment(model_.variables.size()));
    if (coarser == Coarser::kFirst) RETURN_IF_ERROR(SearchCoarserMeshes());
    for (bool is_over = false; !is_over && !ShouldStop();) {
      ASSIGN_OR_RETURN(is_over, Round());
      patience_ *= 2;
    }
    RETURN_IF_ERROR(monitor_.Check());
    if (best_) return Found{std::move(best_->assignment), TrueBound()};
    if (ShouldStop()) return Invalid("the search ended before it found any plan");
    return Invalid(
        "no plan keeps the in-place writes: a tensor is written through a view, or while one is in "
        "use, and that view cannot keep the placements given to its base");
  }

 private:
  bool ShouldStop() const {
    return is_close_ || monitor_.ShouldStop() ||
           (coarse_.is_given() && monitor_.Spent() > coarse_ends_at_);
  }
  double TrueBound() const {
    if (model_.pool->is_cut_short()) return 0;
    return coarse_.is_given() ? fine_bound_ : bound_;
  }

  // Their plans are this mesh's too, and are found far sooner.
  absl::Status SearchCoarserMeshes() {
    const std::vector<Coarsening> all = CoarseningsOf(*model_.graph);
    const double started = monitor_.Spent();
    const double share = kCoarseShare * monitor_.Left();
    fine_bound_ = bound_;
    for (size_t i = 0; i < all.size(); ++i) {
      coarse_ = all[i];
      coarse_ends_at_ =
          started + share * static_cast<double>(i + 1) / static_cast<double>(all.size());
      bool is_over = false;
      for (int round = 0; round < kCoarseRounds && !is_over && !ShouldStop(); ++round) {
        ASSIGN_OR_RETURN(is_over, Round());
      }
      bound_ = fine_bound_;
      is_close_ = false;
    }
    coarse_ = {};
    return absl::OkStatus();
  }
  bool Fits() const { return best_ && best_->excess == 0; }

  int64_t PeakOf(const Assignment& assignment) const {
    return std::ranges::max(Profile(model_, BlocksOf(model_, assignment)));
  }

  // Keeps `assignment` if it is the best so far, and says whether it fits.
  bool Consider(const Assignment& assignment) {
    const std::optional<Cost> cost = prices_.OfAssignment(assignment);
    if (!cost) return false;
    const int64_t excess = options_.memory_limit
                               ? std::max<int64_t>(0, PeakOf(assignment) - *options_.memory_limit)
                               : 0;
    const double measure = Measure(*cost, options_.objective);
    if (!best_ || std::pair(excess, measure) <= std::pair(best_->excess, best_->cost)) {
      best_ = {assignment, excess, measure};
    }
    return excess == 0;
  }

  double ErrorOf(const Assignment& assignment, double believed) {
    const std::optional<Cost> cost =
        prices_.estimates() ? prices_.OfAssignment(assignment) : std::nullopt;
    return cost ? Measure(*cost, options_.objective) - believed : 0;
  }
  bool IsUnderpriced(const Assignment& assignment, double believed) {
    return ErrorOf(assignment, believed) > (model_.is_small() ? 1e-7 : kGap / 4) * believed;
  }

  void Report() {
    is_close_ = !model_.is_small() && Fits() && best_->cost <= (1 + kGap) * bound_;
    Record();
  }

  void Record() {
    monitor_.Record(Fits() ? std::optional(best_->cost) : std::nullopt, TrueBound());
  }

  // Watches the buffers that last, and those of the moments at which `assignment` holds the most.
  // Says whether any is new.
  bool WatchMore(const Assignment& assignment) {
    if (!options_.memory_limit) return false;
    const std::vector<int64_t> profile = Profile(model_, BlocksOf(model_, assignment));
    if (is_sampled_) return SampleMore(profile);
    std::vector<int> moments(profile.size());
    std::iota(moments.begin(), moments.end(), 0);
    std::erase_if(moments, [&](int moment) { return watched_moments_[moment]; });
    std::ranges::stable_sort(moments, std::greater<>(),
                             [&](int moment) { return profile[moment]; });
    moments.resize(std::min<size_t>(moments.size(), moments_to_watch_));
    moments_to_watch_ = 2 * moments.size();
    for (const int moment : moments) watched_moments_[moment] = true;
    for (int i = 0; i < model_.uses.size(); ++i) {
      const Lifetime buffer = model_.uses[i].buffer;
      watch_.uses[i] = buffer.length() > 1 || watched_moments_[buffer.start];
    }
    return !moments.empty();
  }

  // Watches the fullest moment of each stretch of time. Says whether any is new.
  bool SampleMore(const std::vector<int64_t>& profile) {
    std::vector<int>& moments = watch_.moments ? *watch_.moments : watch_.moments.emplace();
    const size_t before = moments.size();
    for (size_t i = 0; i < kStretches; ++i) {
      const auto fullest =
          std::max_element(profile.begin() + i * profile.size() / kStretches,
                           profile.begin() + (i + 1) * profile.size() / kStretches);
      const int moment = static_cast<int>(fullest - profile.begin());
      if (!watched_moments_[moment]) moments.push_back(moment);
      watched_moments_[moment] = true;
    }
    std::ranges::sort(moments);
    return moments.size() > before;
  }

  // Ends early once the best solution owes its place to the relaxation, and has had a while to be
  // replaced. It then sets `gave_up`.
  absl::StatusOr<optimise::Result> Optimise(const Encoding& encoding, std::atomic<bool>& gave_up) {
    const double give_up_at = monitor_.Spent() + std::min(monitor_.Left() / 4, patience_);
    const double hurry_at = std::min(give_up_at, monitor_.Spent() + kShortestRoundSeconds);
    std::atomic<bool> is_spurious = false;
    std::atomic<bool> is_far_off = false;
    double believed = 0;  // The cost of that solution, and how much too low it is.
    double error = 0;
    const auto should_stop = [&] {
      if (is_spurious && monitor_.Spent() > (is_far_off ? hurry_at : give_up_at)) gave_up = true;
      return gave_up || ShouldStop();
    };
    const auto on_progress = [&](const optimise::Progress& progress) {
      bound_ = std::max(bound_, encoding.BoundOf(progress.lower_bound));
      if (progress.solution != nullptr) {
        const Assignment assignment = encoding.Decode(*progress.solution);
        believed = encoding.BoundOf(*progress.cost);
        is_spurious = !Consider(assignment) || IsUnderpriced(assignment, believed);
        error = is_spurious ? ErrorOf(assignment, believed) : 0;
      }
      // To mend the prices then gains more than to search on.
      const double gap = believed - encoding.BoundOf(progress.lower_bound);
      is_far_off = error > gap && error > kGap * believed;
      if (is_far_off && gap < kNearGap * believed) gave_up = true;
      Report();
    };
    optimise::Options search = {
        .time_limit_seconds = std::numeric_limits<double>::infinity(),
        // On one thread, ties fall the same way on every run.
        .threads = model_.is_small() ? std::min(options_.threads, 1) : options_.threads,
        .seed = options_.seed,
        .relative_gap = model_.is_small() ? 0 : kGap / 2,
        .should_stop = should_stop,
        .on_progress = on_progress};
    if (best_) search.starts.push_back(encoding.Encode(best_->assignment));
    return optimise::Optimise(encoding.problem(), search);
  }

  // Optimises with the present watch and prices. Says whether the search is over.
  absl::StatusOr<bool> Round() {
    std::optional<Encoding> encoding;
    monitor_.OutsidePart([&] {
      encoding = Encoding::Create(
          model_, prices_, options_.memory_limit, watch_, [this] { return ShouldStop(); }, coarse_);
    });
    if (!encoding) return true;
    std::atomic<bool> gave_up = false;
    ASSIGN_OR_RETURN(const optimise::Result result, Optimise(*encoding, gave_up));
    const Assignment assignment = encoding->Decode(result.solution);
    const bool fits = Consider(assignment);
    Report();
    const bool watches_more =
        !fits && PeakOf(assignment) > result.peak_usage && WatchMore(assignment);
    const bool is_underpriced = IsUnderpriced(assignment, encoding->BoundOf(result.cost));
    if (is_underpriced) prices_.Refine();
    return !watches_more && !is_underpriced && !gave_up;
  }

  const Model& model_;
  Prices& prices_;
  const PlanOptions& options_;
  SearchMonitor& monitor_;
  // With layers alike, so are most moments, and a few stand for all.
  const bool is_sampled_;
  Watch watch_;
  std::vector<bool> watched_moments_;
  size_t moments_to_watch_ = kFirstMoments;
  double patience_ = 2;  // Seconds.
  std::optional<Candidate> best_;
  double bound_ = 0;  // On the plans of `coarse_`, while that is given.
  double fine_bound_ = 0;
  Coarsening coarse_;
  double coarse_ends_at_ = 0;
  std::atomic<bool> is_close_ = false;
};

}  // namespace

absl::StatusOr<Found> FindAssignment(const Model& model, Prices& prices, const PlanOptions& options,
                                     const std::vector<Assignment>& starts, SearchMonitor& monitor,
                                     Coarser coarser) {
  return Search(model, prices, options, monitor).Run(starts, coarser);
}

}  // namespace shardwise
