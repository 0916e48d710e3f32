#include "engine/sim/discover.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/row_search.h"
#include "engine/sim/selection.h"
#include "engine/sim/shrink.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

// A search makes far more runs than a validation, so it shrinks a call sooner.
constexpr double kShrinkSearchPast = 1 << 17;
// Each is searched on its own, but every strategy has a placement for all of them.
constexpr int kMaxSearchedEntries = 64;

// Accidents pass more easily than wrong rules do, so a search takes each character twice.
int TrialsFor(const SimOptions& options) { return 2 * std::min(options.trials, 1 << 20); }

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

absl::Status Search(Runtime runtime, const Call& original, const Mesh& mesh,
                    const SimOptions& options, Discovery& discovery) {
  const bool is_too_small = mesh.rank_count() == 2 || mesh.size(0) == 1;
  const IntList counts = is_too_small ? IntList{2, 3} : IntList{mesh.size(0)};
  ASSIGN_OR_RETURN(const Mesh axis, Mesh::Create({.shape = {mesh.size(0)}}));
  RETURN_IF_ERROR(CheckRunnable(runtime.kernels, original, axis));
  if (original.entries().size() > kMaxSearchedEntries) {
    return NotChecked("lists of ", original.entries().size(),
                      " entries are past discovery's limit of ", kMaxSearchedEntries);
  }
  std::vector<Mesh> meshes;
  for (const int64_t count : counts) meshes.push_back(*Mesh::Create({.shape = {count}}));
  ASSIGN_OR_RETURN(const StandIn stand_in,
                   ShrinkCall(Unmoved(original, Replicated(original)),
                              *Mesh::Create({.shape = counts}), options.hints, kShrinkSearchPast));
  const Call& call = stand_in.call;
  discovery.shrunk = stand_in.shrunk;
  ASSIGN_OR_RETURN(const std::vector<Strategy> offered, Candidates(call, axis));
  ASSIGN_OR_RETURN(
      const std::vector<Trial> trials,
      DrawTrials(runtime.kernels, call, TrialsFor(options), options.seed, stand_in.hints));
  ASSIGN_OR_RETURN(discovery.valid,
                   call.entries().empty()
                       ? SearchRows(runtime.kernels, call, meshes, trials)
                       : SearchEntries(runtime.kernels, stand_in, meshes, options));
  for (const Strategy& strategy : discovery.valid) {
    if (!Has(offered, strategy)) discovery.missing.push_back(strategy);
  }
  Random random(options.seed);
  for (const Strategy& strategy : offered) {
    if (strategy.rewrite == nullptr && Has(discovery.valid, strategy)) continue;
    ASSIGN_OR_RETURN(const std::optional<Failure> failure,
                     Refute(runtime, Unmoved(call, strategy), axis, trials, random));
    if (failure) discovery.unsound.push_back(strategy);
  }
  return absl::OkStatus();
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
