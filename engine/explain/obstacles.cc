#include "engine/explain/obstacles.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "engine/layout/layout_text.h"
#include "engine/reshard/cost_model.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

using Kind = Condition::Kind;

AxisSet ActiveAxes(const Mesh& mesh) { return CostModel(mesh, Objective::kBytes).active_axes(); }

// ---- Conditions.

// Attention's tensors are [batch, head, position, feature].
bool CountsHeads(const Call& call, const Condition& condition) {
  return call.Has("query") && call.Has("key") && call.Has("value") && condition.dim == 1 &&
         call.slots()[condition.slot]->dims() == 4;
}

// What fails to divide, with its verb: "6 heads do".
std::string Subject(const Call& call, const Condition& condition) {
  const bool is_aligned = condition.kind == Kind::kAligned;
  if (CountsHeads(call, condition)) {
    return is_aligned ? absl::StrCat(condition.other, " key heads do")
                      : absl::StrCat(condition.size, " heads do");
  }
  const std::string dim =
      absl::StrCat("dim ", condition.dim, " of ", Quoted(call.SlotName(condition.slot)), " (size ",
                   condition.size, ")");
  if (is_aligned && condition.other > 0 && condition.size > condition.other &&
      condition.size % condition.other == 0) {
    return absl::StrCat(dim, " is ", Counted(condition.other, "block"), " of ",
                        condition.size / condition.other,
                        condition.other == 1 ? ", which does" : ", which do");
  }
  if (is_aligned)
    return absl::StrCat(dim, " must be cut as a dim of ", condition.other, " is, and does");
  return absl::StrCat(dim, " does");
}

std::string Reason(const Call& call, const Condition& condition, int64_t ranks) {
  std::string text = absl::StrCat(Subject(call, condition), " not divide over ", ranks, " ranks");
  if (condition.kind != Kind::kAtLeast) return text;
  if (condition.other == 1) return text + " without an empty piece";
  return absl::StrCat(text, " without a piece smaller than ", condition.other);
}

const Condition* FirstBroken(absl::Span<const Condition> conditions, AxisSet axes,
                             const Mesh& mesh) {
  for (const Condition& condition : conditions) {
    Layout layout;
    for (const int axis : EachAxis(axes))
      layout = layout.With(axis, Placement::Shard(condition.dim));
    if (!condition.Holds(layout, mesh)) return &condition;
  }
  return nullptr;
}

// The rewrite with which one of `twins`, rows of the same placements, is right on all of `axes`.
// Nothing if none is right, and null if one is right as it stands.
std::optional<const Rewrite*> Remedy(const Rows& rows, absl::Span<const int> twins, AxisSet axes,
                                     const Mesh& mesh) {
  for (const int row : twins) {
    std::vector<Choice> choices;
    for (const int axis : EachAxis(axes)) choices.push_back({axis, row});
    if (const auto strategy = Combine(rows, choices, mesh)) return strategy->rewrite;
  }
  return std::nullopt;
}

void AddRuledOut(const Call& call, const Rows& rows, int row, const Mesh& mesh,
                 std::vector<RuledOut>& all) {
  std::vector<int> twins;
  for (int other = 0; other < rows.size(); ++other) {
    if (rows[other] == rows[row]) twins.push_back(other);
  }
  const size_t first = all.size();
  const AxisSet active = ActiveAxes(mesh);
  std::vector<AxisSet> failed;
  for (AxisSet axes = 1; axes <= active; ++axes) {
    const auto is_within = [axes](AxisSet smaller) { return (smaller & ~axes) == 0; };
    if ((axes & ~active) != 0 || std::ranges::any_of(failed, is_within)) continue;
    const Condition* broken = FirstBroken(rows.conditions(row), axes, mesh);
    if (broken == nullptr) continue;
    const std::optional<const Rewrite*> remedy = Remedy(rows, twins, axes, mesh);
    if (remedy == nullptr) continue;
    failed.push_back(axes);
    const std::string reason = Reason(call, *broken, mesh.GroupSize(axes));
    auto same = std::ranges::find(all.begin() + first, all.end(), reason, &RuledOut::reason);
    if (same == all.end()) {
      same = all.insert(same, {.row = {.rewrite = remedy.value_or(nullptr)}, .reason = reason});
      for (const Placement placement : rows[row]) same->row.layouts.push_back(Layout{placement});
    }
    same->axes.push_back(axes);
  }
}

// ---- What no row does.

// The placements that some row gives `slot`.
std::vector<Placement> Offered(const Rows& rows, int slot) {
  std::vector<Placement> offered;
  for (int row = 0; row < rows.size(); ++row) {
    if (std::ranges::count(offered, rows[row][slot]) == 0) offered.push_back(rows[row][slot]);
  }
  return offered;
}

void AddNeverOffered(const Call& call, int slot, std::vector<Placement> offered, const Mesh& mesh,
                     std::vector<std::string>& sentences) {
  const TensorSpec& tensor = *call.slots()[slot];
  const std::string name = Quoted(call.SlotName(slot));
  std::vector<int> whole;
  for (int dim = 0; dim < tensor.dims(); ++dim) {
    if (tensor.shape[dim] > 1 && std::ranges::count(offered, Placement::Shard(dim)) == 0) {
      whole.push_back(dim);
    }
  }
  if (!whole.empty()) {
    sentences.push_back(absl::StrCat("The rule never splits ", whole.size() == 1 ? "dim " : "dims ",
                                     absl::StrJoin(whole, ", "), " of ", name, "."));
  }
  for (const int axis : EachAxis(tensor.layout.partial_axes() & ActiveAxes(mesh))) {
    if (std::ranges::count(offered, tensor.layout[axis]) > 0) continue;
    offered.push_back(tensor.layout[axis]);
    sentences.push_back(absl::StrCat("The rule never takes ", name, " as ",
                                     ToString(tensor.layout[axis]), ", so it is reduced first."));
  }
}

// Empty unless two of the placements may not meet on one tensor.
std::string MixedReductions(const Call& call, int slot, absl::Span<const Placement> offered) {
  for (const Placement first : offered) {
    for (const Placement second : offered) {
      if (!Layout{first, second}.MixesReductions()) continue;
      return absl::StrCat("Reductions do not mix: ", Quoted(call.SlotName(slot)), " cannot be ",
                          ToString(first), " on one axis and ", ToString(second), " on another.");
    }
  }
  return {};
}

// Empty unless the rows have two rewrites.
std::string RivalRewrites(const Rows& rows) {
  const Rewrite* first = nullptr;
  for (int row = 0; row < rows.size(); ++row) {
    const Rewrite* rewrite = rows.rewrite(row);
    if (rewrite != nullptr && rewrite->composes && rows.composes()) continue;
    if (first == nullptr) first = rewrite;
    if (rewrite == nullptr || rewrite == first) continue;
    return absl::StrCat("A strategy has one rewrite at most: ", first->name, " or ", rewrite->name,
                        ".");
  }
  return {};
}

}  // namespace

std::vector<RuledOut> FindRuledOut(const Call& call, const Rows& rows, const Mesh& mesh) {
  std::vector<RuledOut> all;
  for (int row = 0; row < rows.size() && all.size() < kMostObstacles; ++row) {
    if (!rows.conditions(row).empty() && rows.pattern(row).is_plain())
      AddRuledOut(call, rows, row, mesh, all);
  }
  if (all.size() > kMostObstacles) all.resize(kMostObstacles);
  return all;
}

std::vector<std::string> FindRestrictions(const Call& call, const Rows& rows, const Mesh& mesh) {
  std::vector<std::string> sentences;
  std::string mixed;
  for (int slot = 0; slot < call.slots().size() && sentences.size() < kMostObstacles; ++slot) {
    if (!call.slots()[slot]) continue;
    const std::vector<Placement> offered = Offered(rows, slot);
    if (slot < call.inputs().size()) AddNeverOffered(call, slot, offered, mesh, sentences);
    if (mixed.empty()) mixed = MixedReductions(call, slot, offered);
  }
  if (Layout::CountAxes(ActiveAxes(mesh)) > 1) {
    sentences.insert(sentences.end(), {std::move(mixed), RivalRewrites(rows)});
    std::erase(sentences, "");
  }
  if (sentences.size() > kMostObstacles) sentences.resize(kMostObstacles);
  return sentences;
}

}  // namespace shardwise
