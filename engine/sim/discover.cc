#include "engine/sim/discover.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/proof.h"
#include "engine/sim/row_search.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

// A search makes far more runs than a validation, so it shrinks a call sooner.
constexpr double kShrinkSearchPast = 1 << 17;
constexpr double kSearchRoughlyPast = 1 << 19;
// Each is searched on its own, but every strategy has a placement for all of them.
constexpr int kMaxSearchedEntries = 64;

// Accidents pass more easily than wrong rules do, so a search takes each character twice.
int TrialsFor(const SimOptions& options) { return 2 * std::min(options.trials, kTrialCharacters); }

bool Has(const std::vector<Strategy>& strategies, const Strategy& wanted) {
  return std::ranges::find(strategies, wanted.layouts, &Strategy::layouts) != strategies.end();
}

// In a call over lists, each strategy varies one entry.
absl::StatusOr<std::vector<Strategy>> SearchEntries(const Kernels& kernels, const StandIn& stand_in,
                                                    absl::Span<const Mesh> meshes,
                                                    const SimOptions& options) {
  const Call& call = stand_in.call;
  // An entry's tensors have their slots as ids.
  Hints hints;
  for (const Slot& input : call.inputs()) {
    const Domain* hint = input ? HintFor(*input, stand_in.hints) : nullptr;
    hints.push_back(hint != nullptr ? *hint : Domain());
  }
  std::vector<Strategy> valid = {Replicated(call)};
  for (int i = 0; i < call.entries().size(); ++i) {
    const Call& entry = call.entries()[i];
    ASSIGN_OR_RETURN(const std::vector<Trial> trials,
                     DrawTrials(kernels, entry, TrialsFor(options), options.seed, hints));
    ASSIGN_OR_RETURN(const std::vector<Strategy> own, SearchRows(kernels, entry, meshes, trials));
    for (const Strategy& of_entry : own) {
      Strategy whole = valid[0];
      MergeEntry(call, i, of_entry, whole);
      if (whole.layouts != valid[0].layouts) valid.push_back(std::move(whole));
    }
  }
  return valid;
}

absl::StatusOr<std::vector<Strategy>> SearchOn(const Kernels& kernels, const StandIn& stand_in,
                                               absl::Span<const Mesh> meshes,
                                               const SimOptions& options) {
  if (!stand_in.call.entries().empty()) return SearchEntries(kernels, stand_in, meshes, options);
  ASSIGN_OR_RETURN(
      const std::vector<Trial> trials,
      DrawTrials(kernels, stand_in.call, TrialsFor(options), options.seed, stand_in.hints));
  return SearchRows(kernels, stand_in.call, meshes, trials);
}

class Discoverer {
 public:
  Discoverer(Runtime runtime, const Call& large, const IntList& counts, const SimOptions& options)
      : runtime_(runtime),
        large_(large),
        options_(options),
        all_(*Mesh::Create({.shape = counts})) {
    for (const int64_t count : counts) meshes_.push_back(*Mesh::Create({.shape = {count}}));
  }

  absl::Status Run(const Mesh& axis, Discovery& discovery) {
    const Decision whole = Unmoved(large_, Replicated(large_));
    ASSIGN_OR_RETURN(const StandIn faithful,
                     FaithfulStandIn(runtime_.kernels, whole, all_, options_.hints,
                                     Splits::kAnyOnOneAxis, kShrinkSearchPast));
    discovery.shrunk = faithful.shrunk;
    ASSIGN_OR_RETURN(discovery.valid, FindValid(faithful));
    ASSIGN_OR_RETURN(const std::vector<Strategy> offered, Candidates(large_, axis));
    std::vector<Strategy> doubted;
    for (const Strategy& strategy : offered) {
      if (strategy.rewrite != nullptr || !Has(discovery.valid, strategy))
        doubted.push_back(strategy);
    }
    ASSIGN_OR_RETURN(const std::vector<bool> holds, Judge(doubted, faithful, axis));
    for (size_t i = 0; i < doubted.size(); ++i) {
      if (!holds[i]) discovery.unsound.push_back(doubted[i]);
    }
    for (const Strategy& strategy : discovery.valid) {
      if (!Has(offered, strategy)) discovery.missing.push_back(strategy);
    }
    return absl::OkStatus();
  }

 private:
  // Where the faithful call is too large to search, a rough one names the strategies to run on it.
  absl::StatusOr<std::vector<Strategy>> FindValid(const StandIn& faithful) {
    StandIn searched = faithful;
    if (LoadOf(faithful.call, all_.rank_count()) > kSearchRoughlyPast) {
      ASSIGN_OR_RETURN(
          searched,
          ShrinkCall(Unmoved(faithful.call, Replicated(faithful.call)), all_, faithful.hints,
                     kShrinkSearchPast, {.splits = Splits::kAnyOnOneAxis, .is_faithful = false}));
    }
    const bool is_rough = searched.shrunk && !searched.shrunk->is_faithful;
    ASSIGN_OR_RETURN(std::vector<Strategy> valid,
                     SearchOn(runtime_.kernels, searched, meshes_, options_));
    for (const Mesh& mesh : meshes_) {
      if (!is_rough && !faithful.shrunk) break;
      ASSIGN_OR_RETURN(const std::vector<bool> holds,
                       is_rough ? Judge(valid, faithful, mesh) : JudgeShapes(valid, mesh));
      std::vector<Strategy> kept;
      for (size_t i = 0; i < valid.size(); ++i) {
        if (holds[i]) kept.push_back(valid[i]);
      }
      valid = std::move(kept);
    }
    return valid;
  }

  absl::StatusOr<std::vector<bool>> JudgeShapes(const std::vector<Strategy>& strategies,
                                                const Mesh& mesh) const {
    std::vector<bool> holds;
    for (const Strategy& strategy : strategies) {
      ASSIGN_OR_RETURN(const std::optional<Failure> failure,
                       RefuteByShapes(runtime_, Unmoved(large_, strategy), mesh));
      holds.push_back(!failure);
    }
    return holds;
  }

  absl::StatusOr<std::vector<bool>> Judge(const std::vector<Strategy>& strategies,
                                          const StandIn& faithful, const Mesh& mesh) const {
    ASSIGN_OR_RETURN(std::vector<bool> holds, JudgeShapes(strategies, mesh));
    if (strategies.empty()) return holds;
    ASSIGN_OR_RETURN(
        const Proof proof,
        Prove(runtime_, {faithful.call, strategies}, mesh,
              {.seed = options_.seed, .hints = faithful.hints, .trials = options_.trials}));
    for (size_t i = 0; i < holds.size(); ++i) holds[i] = holds[i] && !proof.failures[i];
    return holds;
  }

  Runtime runtime_;
  const Call& large_;
  const SimOptions& options_;
  Mesh all_;  // With an axis for each of `meshes_`.
  std::vector<Mesh> meshes_;
};

absl::Status Search(Runtime runtime, const Call& call, const Mesh& mesh, const SimOptions& options,
                    Discovery& discovery) {
  const bool is_too_small = mesh.rank_count() == 2 || mesh.size(0) == 1;
  const IntList counts = is_too_small ? IntList{2, 3} : IntList{mesh.size(0)};
  ASSIGN_OR_RETURN(const Mesh axis, Mesh::Create({.shape = {mesh.size(0)}}));
  RETURN_IF_ERROR(CheckRunnable(runtime.kernels, call, axis));
  if (GivesOnlyNumbers(call)) return NotChecked("no result is a tensor to compare");
  if (call.entries().size() > kMaxSearchedEntries) {
    return NotChecked("lists of ", call.entries().size(), " entries are past discovery's limit of ",
                      kMaxSearchedEntries);
  }
  return Discoverer(runtime, call, counts, options).Run(axis, discovery);
}

}  // namespace

absl::StatusOr<Discovery> Discover(Runtime runtime, const Call& call, const Mesh& mesh,
                                   const SimOptions& options) {
  Discovery discovery = {.seed = options.seed};
  absl::Status status = Search(runtime, call, mesh, options, discovery);
  if (status.ok()) return discovery;
  if (!IsNotChecked(status)) return status;
  return Discovery{.not_checked = std::string(status.message()), .seed = options.seed};
}

}  // namespace shardwise
