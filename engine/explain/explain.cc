#include "engine/explain/explain.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

// "dim 0" or "dims 0 and 2".
std::string DimsSplitBy(AxisSet axes, Layout layout) {
  std::set<int> dims;
  for (const int axis : EachAxis(axes & layout.split_axes())) dims.insert(layout[axis].dim());
  return absl::StrCat(dims.size() == 1 ? "dim " : "dims ", absl::StrJoin(dims, " and "));
}

// Whether all of `axes` split in this way.
bool AllSplit(AxisSet axes, Layout layout, Pattern::Kind kind) {
  for (const int axis : EachAxis(axes)) {
    if (layout.pattern(axis).kind != kind) return false;
  }
  return true;
}

// What an all_to_all of ragged pieces does.
std::string_view RoutingText(const Step& step) {
  using enum Pattern::Kind;
  if (AllSplit(step.axes, step.to, kByExpert)) {
    return "dispatches its rows: each goes to the rank that has its expert.";
  }
  if (AllSplit(step.axes, step.to, kByToken)) {
    return "returns its rows: each goes to the rank that has its token.";
  }
  return "trades rows, in numbers that depend on the routing.";
}

// "sum" or "avg and sum".
std::string ReductionsOn(AxisSet axes, Layout layout) {
  std::set<std::string_view> names;
  for (const int axis : EachAxis(axes & layout.partial_axes())) {
    names.insert(ToString(layout[axis].reduce()));
  }
  return absl::StrJoin(names, " and ");
}

}  // namespace

absl::StatusOr<Explanation> Explain(Call call, const Mesh& mesh, const SolveOptions& options) {
  ASSIGN_OR_RETURN(Decision solved, Solve(std::move(call), mesh, options));
  Explanation why = {.decision = std::move(solved)};
  const Call& bound = why.decision.call;
  if (why.decision.fallback) return why;
  for (int i = 0; i < std::min<size_t>(bound.entries().size(), kMostExplainedEntries); ++i) {
    SolveOptions of_entry = {.objective = options.objective,
                             .inplace = options.inplace,
                             .features = why.decision.features};
    if (!options.to.empty()) of_entry.to = {options.to[i]};
    ASSIGN_OR_RETURN(Explanation entry, Explain(bound.entries()[i], mesh, of_entry));
    why.entries.push_back(std::move(entry));
  }
  if (!why.entries.empty()) return why;
  ASSIGN_OR_RETURN(const Rows rows, RowsToSolve(bound, why.decision.features, options.to));
  why.runners_up = FindRunnersUp(why.decision, rows, mesh, options);
  why.ruled_out = FindRuledOut(bound, rows, mesh);
  why.restrictions = FindRestrictions(bound, rows, mesh);
  return why;
}

std::string Narrate(const Step& step, const Mesh& mesh) {
  const int64_t ranks = mesh.GroupSize(step.axes);
  if (ranks == 1) return "The axis has one rank, so only the placement's name changes.";
  const std::string group = absl::StrCat("Each group of ", ranks, " ranks ");
  const std::string left = DimsSplitBy(step.axes, step.from);
  const std::string entered = DimsSplitBy(step.axes, step.to);
  const std::string reduced = ReductionsOn(step.axes, step.from);
  switch (step.collective) {
    case Collective::kAllGather:
      return absl::StrCat(group, "joins its pieces of ", left, ", and every rank gets the lot.");
    case Collective::kReduceScatter:
      return absl::StrCat(group, "takes the ", reduced,
                          " of its terms, and each rank gets a piece of ", entered, ".");
    case Collective::kAllReduce:
      return absl::StrCat(group, "takes the ", reduced, " of its terms, and every rank gets it.");
    case Collective::kAllToAll:
      if (((step.from.ragged_axes() | step.to.ragged_axes()) & step.axes) != 0) {
        return absl::StrCat(group, RoutingText(step));
      }
      return absl::StrCat(group, "trades blocks, joining ", left, " and splitting ", entered, ".");
    case Collective::kPermute:
      return absl::StrCat(group, "passes whole pieces from one rank to another.");
    case Collective::kExchange:
      return absl::StrCat(
          group, "trades boxes, so that each rank gets just what it lacks of its new piece.");
    case Collective::kSlice:
      return absl::StrCat("Each rank keeps its own piece of ", entered, ", and drops the rest.");
    case Collective::kPartition:
      break;
  }
  return absl::StrCat(group, "turns its copies into terms whose ", ReductionsOn(step.axes, step.to),
                      " is the value.");
}

}  // namespace shardwise
