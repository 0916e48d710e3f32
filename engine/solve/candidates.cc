#include "engine/solve/candidates.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"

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

absl::Status VisitStrategies(const Call& call, int axes, const Mesh& mesh, Visit visit) {
  ASSIGN_OR_RETURN(const Rows rows, Rows::Of(call));
  bool wants_more = VisitCombinations(rows, axes, mesh, /*with_replicated=*/true, visit);
  for (int i = 0; i < call.entries().size() && wants_more; ++i) {
    ASSIGN_OR_RETURN(const Rows entry_rows, Rows::Of(call.entries()[i]));
    Strategy whole;
    whole.layouts.resize(call.slots().size());
    wants_more = VisitCombinations(entry_rows, axes, mesh, /*with_replicated=*/false,
                                   [&](const Strategy& of_entry) {
                                     MergeEntry(call, i, of_entry, whole);
                                     return visit(whole);
                                   });
  }
  return absl::OkStatus();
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
  for (const auto [axis, row] : choices) {
    const absl::Span<const Condition> conditions = rows.conditions(row);
    const bool all_hold =
        std::all_of(conditions.begin(), conditions.end(),
                    [&](const Condition& c) { return c.Holds(layouts[c.slot], mesh); });
    const Rewrite* rewrite = rows.rewrite(row);
    if (all_hold && !rows.always_rewrites(row)) continue;
    if (!all_hold && rows.always_rewrites(row)) return std::nullopt;
    if (rewrite == nullptr || (strategy->rewrite != nullptr && strategy->rewrite != rewrite)) {
      return std::nullopt;
    }
    strategy->rewrite = rewrite;
  }
  return strategy;
}

absl::StatusOr<std::vector<Strategy>> Candidates(const Call& call, const Mesh& mesh) {
  // The answer has a placement for each slot of each candidate, and lists make both long.
  constexpr size_t kMostPlacements = size_t{1} << 25;
  std::vector<Strategy> candidates;
  bool fits = true;
  RETURN_IF_ERROR(VisitStrategies(call, /*axes=*/1, mesh, [&](const Strategy& strategy) {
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

absl::Status ForEachStrategy(const Call& call, const Mesh& mesh, Visit visit) {
  return VisitStrategies(call, mesh.axes(), mesh, visit);
}

void MergeEntry(const Call& call, int index, const Strategy& of_entry, Strategy& whole) {
  const absl::Span<const Slot> inputs = call.entries()[index].inputs();
  for (int input = 0; input < inputs.size(); ++input) {
    if (inputs[input]) whole.layouts[inputs[input]->id] = of_entry.layouts[input];
  }
  if (!call.outputs().empty()) {
    whole.layouts[call.inputs().size() + index] = of_entry.layouts[inputs.size()];
  }
}

}  // namespace shardwise
