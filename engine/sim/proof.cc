#include "engine/sim/proof.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/limits.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/sim/trials.h"

namespace shardwise {
namespace {

// Loads of all runs together. Rounds after the first are for tensors of a few elements, where one
// draw tries few values.
constexpr double kLoadBudget = 0x1p26;
constexpr double kBudgetForMoreRounds = 0x1p19;
// What one rank's run costs beyond its elements.
constexpr double kRunOverhead = 64;
// The unsharded data that is held at once.
constexpr double kLoadOfBatch = 0x1p23;
// Plain values, ties and outliers.
constexpr int kFewestTrials = 3;
constexpr double kScreenPastLoad = 0x1p12;
constexpr int kScreeningTrials = 2 * kTrialCharacters;

const Strategy& StrategyAt(const Cases& cases, size_t index) {
  return index < cases.strategies.size() ? cases.strategies[index] : cases.plan->strategy;
}

// A reshard may pass through whole tensors.
double ShardedLoad(const Cases& cases, size_t index, const Mesh& mesh) {
  const double ranks = mesh.rank_count();
  const double all_whole = LoadOf(cases.call, mesh.rank_count());
  if (index == cases.strategies.size() && !cases.plan->reshards.empty()) return all_whole;
  double whole = 1;
  double held = 1;
  for (size_t slot = 0; slot < cases.call.slots().size(); ++slot) {
    const Slot& tensor = cases.call.slots()[slot];
    if (!tensor) continue;
    const Layout layout = StrategyAt(cases, index).layouts[slot];
    whole += LoadOf(*tensor, 1);
    held += LoadOf(TensorSpec{.shape = LargestPiece(tensor->shape, layout, mesh)}, 1);
  }
  return all_whole * held / whole + kRunOverhead * ranks;
}

// What divides by an axis still divides by its stand-in.
Mesh FewRanks(const Mesh& mesh) {
  IntList shape;
  for (const int64_t size : mesh.shape())
    shape.push_back(size % 2 == 0 ? 2 : size % 3 == 0 ? 3 : size);
  return *Mesh::Create({.shape = shape});
}

class Trier {
 public:
  Trier(Runtime runtime, const Cases& cases, const Mesh& mesh, const SimOptions& options)
      : runtime_(runtime),
        cases_(cases),
        mesh_(mesh),
        options_(options),
        unsharded_(LoadOf(cases.call, 1)),
        proof_{.failures = std::vector<std::optional<Failure>>(cases.size())} {
    for (size_t i = 0; i < cases.size(); ++i) loads_.push_back(ShardedLoad(cases, i, mesh));
  }

  // Cases that the screening clears get `fewest` trials, or more if the budget has room and
  // `fewest` is not 0.
  absl::StatusOr<Proof> Run(int fewest) {
    if (options_.trials < 1) return Invalid("expected at least 1 trial, found ", options_.trials);
    const int round = std::min(options_.trials, kTrialCharacters);
    const double load = LoadOfTrial(std::vector<bool>(cases_.size(), true));
    RETURN_IF_ERROR(CheckLoad(unsharded_ + std::ranges::max(loads_), kMaxRunLoad));
    RETURN_IF_ERROR(CheckLoad(load * std::min(round, fewest), kMaxProofLoad));
    proof_.trials = fewest == 0 ? 0 : Affordable(round, load, fewest);
    const bool has_round = proof_.trials == round;
    // Even a whole round meets a rare coincidence less often on many elements than on few.
    const bool is_large = options_.trials > round && unsharded_ > 2 * kScreenPastLoad;
    if (has_round) {
      // Only the second round straddles thresholds that no argument states.
      const bool may_hide_thresholds = runtime_.kernels.ModelOf(cases_.call.op()) == nullptr;
      const double least = may_hide_thresholds && !is_large ? kScreeningTrials : round;
      proof_.trials =
          std::min<double>(std::max(kBudgetForMoreRounds / load, least), options_.trials);
    }
    std::vector<int> due(cases_.size());
    if (!has_round || is_large) due = Screen();
    if (has_round) proof_.screened.clear();
    RETURN_IF_ERROR(RunTrials(due));
    return std::move(proof_);
  }

 private:
  double LoadOfTrial(const std::vector<bool>& running) const {
    double load = unsharded_;
    for (size_t i = 0; i < loads_.size(); ++i) load += running[i] ? loads_[i] : 0;
    return load;
  }

  // For each case, the trials that it must pass as a suspect: through the round in which it failed.
  // What cannot be screened is a suspect.
  std::vector<int> Screen() {
    std::vector<int> due(cases_.size(), kTrialCharacters);
    const Mesh mesh = FewRanks(mesh_);
    const bool is_alone = cases_.size() == 1;
    const Strategy kept = is_alone ? StrategyAt(cases_, 0) : Replicated(cases_.call);
    if (!CheckStrategy(cases_.call, kept, mesh).ok()) return due;
    Decision decision = Unmoved(cases_.call, kept);
    for (size_t i = 0; i < cases_.size(); ++i) {
      decision.features.collectives |= Communicates(StrategyAt(cases_, i));
    }
    const absl::StatusOr<StandIn> small = ShrinkCall(
        decision, mesh, options_.hints, kScreenPastLoad,
        {.splits = is_alone ? Splits::kNoOthers : Splits::kOfRule, .is_faithful = false});
    if (!small.ok()) return due;
    const double load = LoadOf(small->call, mesh.rank_count()) * cases_.size();
    if (2 * load * kTrialCharacters > kMaxProofLoad) return due;
    const absl::StatusOr<std::vector<Trial>> trials = DrawTrials(
        runtime_.kernels, small->call, Affordable(kScreeningTrials, load, kTrialCharacters),
        options_.seed, small->hints);
    if (!trials.ok()) return due;
    Random random(options_.seed);
    const size_t half = std::min<size_t>(kTrialCharacters, trials->size());
    for (size_t i = 0; i < due.size(); ++i) {
      const auto passes = [&](absl::Span<const Trial> some) {
        const absl::StatusOr<std::optional<Failure>> failure =
            Refute(runtime_, Unmoved(small->call, StrategyAt(cases_, i)), mesh, some, random);
        return failure.ok() && !failure->has_value();
      };
      if (!passes(absl::MakeConstSpan(*trials).first(half))) continue;
      due[i] = passes(absl::MakeConstSpan(*trials).subspan(half)) ? 0 : kScreeningTrials;
    }
    proof_.screened = absl::StrCat(ArgumentsText(small->call), " on mesh ", ToString(mesh.shape()));
    return due;
  }

  // A suspect must pass the trials that are `due`, and goes on while the budget lasts.
  absl::Status RunTrials(const std::vector<int>& due) {
    const int count = std::ranges::max(due) > 0 ? options_.trials : proof_.trials;
    TrialDrawer drawer(runtime_.kernels, cases_.call, options_.hints, count, options_.seed);
    Random random(options_.seed);
    double spent = 0;
    for (int done = 0; done < count;) {
      std::vector<bool> running(cases_.size());
      for (size_t i = 0; i < running.size(); ++i) {
        const bool goes_on = done < due[i] || (due[i] > 0 && spent < kLoadBudget);
        running[i] = !proof_.failures[i] && (done < proof_.trials || goes_on);
      }
      if (std::ranges::count(running, true) == 0) break;
      const double load = LoadOfTrial(running);
      if (done >= proof_.trials) RETURN_IF_ERROR(CheckLoad(spent + load, kMaxProofLoad));
      const int wanted = std::max(proof_.trials - done, 1);
      ASSIGN_OR_RETURN(const std::vector<Trial> trials,
                       drawer.Next(std::clamp<double>(kLoadOfBatch / (unsharded_ + 1), 1, wanted)));
      if (trials.empty()) {
        proof_.trials = std::min(proof_.trials, done);
        break;
      }
      done += static_cast<int>(trials.size());
      spent += load * trials.size();
      RETURN_IF_ERROR(RunBatch(trials, running, random));
    }
    return absl::OkStatus();
  }

  absl::Status RunBatch(absl::Span<const Trial> trials, const std::vector<bool>& running,
                        Random& random) {
    for (size_t i = 0; i < running.size(); ++i) {
      if (!running[i]) continue;
      const bool is_plan = i == cases_.strategies.size();
      ASSIGN_OR_RETURN(
          proof_.failures[i],
          Refute(runtime_, is_plan ? *cases_.plan : Unmoved(cases_.call, cases_.strategies[i]),
                 mesh_, trials, random));
    }
    return absl::OkStatus();
  }

  Runtime runtime_;
  const Cases& cases_;
  const Mesh& mesh_;
  const SimOptions& options_;
  double unsharded_;
  std::vector<double> loads_;  // By case.
  Proof proof_;
};

}  // namespace

absl::StatusOr<Proof> Prove(Runtime runtime, const Cases& cases, const Mesh& mesh,
                            const SimOptions& options) {
  return Trier(runtime, cases, mesh, options).Run(kFewestTrials);
}

absl::StatusOr<Proof> ProveSuspects(Runtime runtime, const Cases& cases, const Mesh& mesh,
                                    const SimOptions& options) {
  return Trier(runtime, cases, mesh, options).Run(/*fewest=*/0);
}

int Affordable(int wanted, double load, int fewest) {
  return static_cast<int>(std::min<double>(wanted, std::max<double>(kLoadBudget / load, fewest)));
}

}  // namespace shardwise
