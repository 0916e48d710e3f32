#include "engine/solve/candidates.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/solve/solve.h"

namespace shardwise {
namespace {

using Visit = absl::FunctionRef<bool(const Strategy&)>;

// Counts through every row on each of the first `axes` axes. False once `visit` has had enough.
bool VisitCombinations(const Rows& rows, int axes, const Mesh& mesh, bool with_replicated,
                       Visit visit) {
  absl::InlinedVector<Choice, kMaxAxes> choices;
  for (int axis = 0; axis < axes; ++axis) choices.push_back({.axis = axis});
  for (bool is_wanted = with_replicated;; is_wanted = true) {
    const std::optional<Strategy> strategy = Combine(rows, choices, mesh);
    if (is_wanted && strategy && !visit(*strategy)) return false;
    int axis = axes - 1;
    while (axis >= 0 && ++choices[axis].row == rows.size()) choices[axis--].row = 0;
    if (axis < 0) return true;
  }
}

absl::Status VisitStrategies(const Call& call, int axes, const Mesh& mesh, Features features,
                             Visit visit) {
  features = FeaturesOf(call, {.features = features});
  ASSIGN_OR_RETURN(const Rows rows, Rows::Of(call, features));
  bool wants_more = VisitCombinations(rows, axes, mesh, /*with_replicated=*/true, visit);
  for (int i = 0; i < call.entries().size() && wants_more; ++i) {
    ASSIGN_OR_RETURN(const Rows entry_rows, Rows::Of(call.entries()[i], features));
    Strategy whole;
    whole.layouts.resize(call.slots().size());
    wants_more = VisitCombinations(entry_rows, axes, mesh, /*with_replicated=*/false,
                                   [&](const Strategy& of_entry) {
                                     whole.rewrite = nullptr;
                                     whole.inner.clear();
                                     MergeEntry(call, i, of_entry, whole);
                                     return visit(whole);
                                   });
  }
  return absl::OkStatus();
}

// Those that compose go around the one that does not. False if there are two of those.
bool Compose(const Rewrite* added, Strategy& strategy) {
  auto all = RewritesOf(strategy);
  if (std::ranges::find(all, added) != all.end()) return true;
  all.push_back(added);
  std::ranges::sort(all, {}, [](const Rewrite* r) {
    return std::tuple(!r->composes, r->communicates == nullptr, r->name);
  });
  strategy.rewrite = all[0];
  strategy.inner.assign(all.begin() + 1, all.end());
  return all.end()[-2]->composes;
}

// The axes whose pieces are not what `rewrite` may take them for, one stretch.
AxisSet UnlikeStretches(const Rewrite& rewrite, Layout layout) {
  return rewrite.takes_ragged ? layout.strided_axes() : layout.patterned_axes();
}

// Whether the rewrite of `row` minds a dim that has a pattern: one that any of its rows splits.
bool MindsStridedDim(const Rows& rows, int row, int slot, Layout layout) {
  for (const int axis : EachAxis(UnlikeStretches(*rows.rewrite(row), layout))) {
    for (int other = 1; other < rows.size(); ++other) {
      if (rows.rewrite(other) == rows.rewrite(row) && rows[other][slot] == layout[axis] &&
          !rows.rewrites_any_piece(other)) {
        return true;
      }
    }
  }
  return false;
}

// A rewrite takes a rank's piece of the dims that its row splits for one stretch, and a collective
// takes all axes on those dims for its own.
bool KeepsDimsToItself(const Rows& rows, int row, absl::Span<const Choice> choices,
                       const Strategy& strategy) {
  const Rewrite& rewrite = *rows.rewrite(row);
  for (int slot = 0; slot < strategy.layouts.size(); ++slot) {
    const Placement placement = rows[row][slot];
    const AxisSet strided = UnlikeStretches(rewrite, strategy.layouts[slot]);
    const AxisSet on_own_dim =
        placement.is_shard() ? strategy.layouts[slot].AxesWith(placement) : 0;
    if ((strided & ~on_own_dim) != 0 && !rewrite.composes) return false;
    // The size of what it would send, and whether it sends at all, would depend on the routing.
    if (rewrite.communicates != nullptr && strategy.layouts[slot].is_ragged()) return false;
    if (MindsStridedDim(rows, row, slot, strategy.layouts[slot])) return false;
    if (!placement.is_shard()) continue;
    for (const Choice other : rewrite.communicates ? choices : absl::Span<const Choice>()) {
      if (rows[other.row][slot] == placement && rows[other.row] != rows[row]) return false;
    }
  }
  return true;
}

// Tries each row that has the placements of `layouts` on the axes from `choices.size()` on.
void FindOffers(const Rows& rows, absl::Span<const Layout> layouts, const Mesh& mesh,
                absl::InlinedVector<Choice, kMaxAxes>& choices, std::optional<Strategy>& found) {
  const int axis = static_cast<int>(choices.size());
  if (axis == mesh.axes()) {
    const auto turn = [&](const Choice& choice) {
      int latest = 0;
      for (const Layout layout : layouts) latest = std::max(latest, layout.turn(choice.axis));
      return latest;
    };
    auto ordered = choices;
    std::ranges::stable_sort(ordered, {}, turn);
    std::optional<Strategy> offer = Combine(rows, ordered, mesh);
    if (offer && std::ranges::equal(offer->layouts, layouts, {}, &Layout::bits, &Layout::bits) &&
        (!found || offer->layouts == layouts)) {
      found = std::move(offer);
    }
    return;
  }
  const auto placement = [&](Layout layout) { return layout[axis]; };
  for (int row = 0; row < rows.size() && !(found && found->layouts == layouts); ++row) {
    if (!std::ranges::equal(rows[row], layouts, {}, {}, placement)) continue;
    choices.push_back({axis, row});
    FindOffers(rows, layouts, mesh, choices, found);
    choices.pop_back();
  }
}

}  // namespace

std::optional<Strategy> Combine(const Rows& rows, absl::Span<const Choice> choices,
                                const Mesh& mesh) {
  std::optional<Strategy> strategy(std::in_place);
  auto& layouts = strategy->layouts;
  layouts.resize(rows[0].size());
  for (int slot = 0; slot < layouts.size(); ++slot) {
    for (const auto [axis, row] : choices)
      layouts[slot] = layouts[slot].With(axis, rows[row][slot]);
    if (layouts[slot].MixesReductions()) return std::nullopt;
  }
  const std::optional<AxisSet> settled =
      rows.has_patterns() ? rows.SetGroups(choices, mesh, absl::MakeSpan(layouts)) : 0;
  if (!settled) return std::nullopt;
  for (const auto [axis, row] : choices) {
    const auto holds = [&](const Condition& c) { return c.Holds(layouts[c.slot], mesh); };
    const bool all_hold =
        Contains(*settled, axis) || std::ranges::all_of(rows.conditions(row), holds);
    const Rewrite* rewrite = rows.rewrite(row);
    if (all_hold && !rows.always_rewrites(row)) continue;
    if (rewrite == nullptr || (!all_hold && rows.always_rewrites(row))) return std::nullopt;
    const bool may_clash = rows.features().any() || rewrite->communicates != nullptr;
    if (may_clash && !KeepsDimsToItself(rows, row, choices, *strategy)) return std::nullopt;
    if (strategy->rewrite == nullptr) strategy->rewrite = rewrite;
    if (strategy->rewrite != rewrite && !(rows.composes() && Compose(rewrite, *strategy))) {
      return std::nullopt;
    }
  }
  return strategy;
}

std::optional<Strategy> FindOffer(const Rows& rows, absl::Span<const Layout> layouts,
                                  const Mesh& mesh) {
  absl::InlinedVector<Choice, kMaxAxes> choices;
  std::optional<Strategy> found;
  FindOffers(rows, layouts, mesh, choices, found);
  return found;
}

absl::StatusOr<std::vector<Strategy>> Candidates(const Call& call, const Mesh& mesh,
                                                 Features features) {
  // The answer has a placement for each slot of each candidate, and lists make both long.
  constexpr size_t kMostPlacements = size_t{1} << 25;
  std::vector<Strategy> candidates;
  bool fits = true;
  RETURN_IF_ERROR(VisitStrategies(call, /*axes=*/1, mesh, features, [&](const Strategy& strategy) {
    const auto same = [&](const Strategy& other) { return other.layouts == strategy.layouts; };
    if (!call.entries().empty() || std::none_of(candidates.begin(), candidates.end(), same)) {
      candidates.push_back(strategy);
    }
    fits = candidates.size() * strategy.layouts.size() <= kMostPlacements;
    return fits;
  }));
  if (fits) return candidates;
  return Invalid(call.op().name, ": its candidates hold more placements than the limit of ",
                 kMostPlacements, "; ask with shorter lists");
}

absl::Status ForEachStrategy(const Call& call, const Mesh& mesh, Visit visit, Features features) {
  return VisitStrategies(call, mesh.axes(), mesh, features, visit);
}

void MergeEntry(const Call& call, int index, const Strategy& of_entry, Strategy& whole) {
  const absl::Span<const Slot> inputs = call.entries()[index].inputs();
  for (int input = 0; input < inputs.size(); ++input) {
    if (inputs[input]) whole.layouts[inputs[input]->id] = of_entry.layouts[input];
  }
  if (!call.outputs().empty()) {
    whole.layouts[call.inputs().size() + index] = of_entry.layouts[inputs.size()];
  }
  if (of_entry.rewrite == nullptr) return;
  whole.inner.resize(call.entries().size());
  whole.rewrite = whole.inner[index] = of_entry.rewrite;
}

}  // namespace shardwise
