#include "engine/op/rows.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/layout/pieces.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

// Whether every piece of `a` is the same fraction of it as that rank's piece of `b` is of `b`.
bool PiecesAligned(int64_t a, int64_t b, absl::Span<const int> axes, Layout layout,
                   const Mesh& mesh) {
  if (axes.empty() || a == b) return true;
  const int64_t groups = layout.groups(axes[0]);
  if (a == 0 || b == 0 || a % groups != 0 || b % groups != 0) return false;
  a /= groups;
  b /= groups;
  const int64_t piece_a = CeilDiv(a, mesh.size(axes[0]));
  const int64_t piece_b = CeilDiv(b, mesh.size(axes[0]));
  const absl::Span<const int> later = axes.subspan(1);
  return static_cast<__int128_t>(piece_a) * b == static_cast<__int128_t>(piece_b) * a &&
         PiecesAligned(groups * piece_a, groups * piece_b, later, layout, mesh) &&
         PiecesAligned(groups * (a % piece_a), groups * (b % piece_b), later, layout, mesh);
}

// Whether no piece is smaller than `least` after plain cuts by each of `axes`.
bool PiecesAtLeast(int64_t size, int64_t least, absl::Span<const int> axes, const Mesh& mesh) {
  if (axes.empty() || size < least) return size >= least;
  const int64_t parts = mesh.size(axes[0]);
  const int64_t first = Chunk({.size = size}, parts, 0).size;
  const int64_t last = Chunk({.size = size}, parts, parts - 1).size;
  return PiecesAtLeast(last, least, axes.subspan(1), mesh) &&
         (first == last || PiecesAtLeast(first, least, axes.subspan(1), mesh));
}

}  // namespace

bool Condition::Holds(Layout layout, const Mesh& mesh) const {
  if (kind == Kind::kAligned)
    return PiecesAligned(size, other, SplitOrder(layout, dim), layout, mesh);
  if (layout.is_strided()) {
    const std::optional<IntList> sizes = PieceSizes(size, layout, dim, mesh);
    return sizes && (kind == Kind::kEven ? sizes->size() == 1 : sizes->back() >= other);
  }
  if (kind == Kind::kEven) return size % mesh.GroupSize(layout.AxesSplitting(dim)) == 0;
  return PiecesAtLeast(size, other, SplitOrder(layout, dim), mesh);
}

Rows::Rows(const Call& call, Features features)
    : features_(features),
      is_of_entry_(call.is_entry()),
      width_(static_cast<int>(call.slots().size())),
      placements_(width_),
      notes_(1, {.rewrite = call.op().def().unfused}) {}

absl::StatusOr<Rows> Rows::Of(const Call& call, Features features) {
  absl::StatusOr<Rows> rows(std::in_place, call, features);
  const RuleFn& rule = call.op().def().rule;
  if (!rule || call.op().form == Form::kEntrywise) return rows;
  Strategies strategies(call, *rows);
  rule(call, strategies);
  if (const absl::Status status = strategies.Finish(); !status.ok()) {
    rows = Within(absl::StrCat("the rule of ", call.op().name), status);
  }
  for (int slot = 0; features.strided && rows.ok() && slot < call.inputs().size(); ++slot) {
    if (call.inputs()[slot]) rows->AddStrided(call, slot, call.inputs()[slot]->layout);
  }
  return rows;
}

void Rows::AddStrided(const Call& call, int slot, Layout layout) {
  for (const int axis : EachAxis(layout.strided_axes())) {
    AddStrided(call, slot, layout[axis].dim(), layout.groups(axis));
  }
}

bool Rows::CanStride(const Call& call, int row, int slot, int64_t groups) const {
  const Notes& notes = notes_[row];
  if (is_strided(row) || (always_rewrites(row) && !notes.rewrites_any_piece)) return false;
  for (int other = row + 1; other < size(); ++other) {
    const Notes& twin = notes_[other];
    if (twin.groups == groups && (*this)[other] == (*this)[row] &&
        (notes.regroups == Regroups::kNo || twin.strided_slot == slot)) {
      return false;
    }
  }
  const auto is_aligned = [](const Condition& c) { return c.kind == Condition::Kind::kAligned; };
  if (notes.regroups != Regroups::kNo || std::ranges::any_of(conditions(row), is_aligned))
    return true;
  // Nothing says how dims of unlike sizes go together.
  const auto size_of = [&](int of) { return call.slots()[of]->shape[(*this)[row][of].dim()]; };
  for (int other = 0; other < width_; ++other) {
    if ((*this)[row][other].is_shard() && size_of(other) != size_of(slot)) return false;
  }
  return true;
}

void Rows::AddStrided(const Call& call, int slot, int dim, int64_t groups) {
  if (!features_.strided || groups < 2 || groups > kMaxGroups) return;
  for (int row = 1, count = size(); row < count; ++row) {
    if ((*this)[row][slot] != Placement::Shard(dim) || !CanStride(call, row, slot, groups))
      continue;
    Notes notes = notes_[row];
    notes.groups = static_cast<int>(groups);
    notes.strided_slot = slot;
    // A rewrite that mends a condition takes the piece for one stretch.
    if (!always_rewrites(row)) notes.rewrite = nullptr;
    notes.needs_both = true;
    notes.first_condition = static_cast<int>(conditions_.size());
    for (int i = 0; i < notes.conditions; ++i) conditions_.push_back(Condition(conditions(row)[i]));
    for (int other = 0; other < width_; ++other) {
      const Placement placement = (*this)[row][other];
      placements_.push_back(placement);
      if (!placement.is_shard()) continue;
      conditions_.push_back({Condition::Kind::kGrouped, other, placement.dim(),
                             call.slots()[other]->shape[placement.dim()]});
      ++notes.conditions;
    }
    notes_.push_back(notes);
    may_stride_ = true;
  }
}

std::optional<AxisSet> Rows::SetGroups(absl::Span<const Choice> choices, const Mesh& mesh,
                                       absl::Span<Layout> layouts) const {
  AxisSet regrouping = 0;
  bool needs_regrouping = false;
  for (const auto [axis, row] : choices) {
    const Notes& notes = notes_[row];
    if (notes.regroups != Regroups::kNo) {
      regrouping |= 1U << axis;
      needs_regrouping |= notes.regroups == Regroups::kInner || is_strided(row);
      continue;
    }
    for (int slot = 0; is_strided(row) && slot < width_; ++slot) {
      if (!(*this)[row][slot].is_shard()) continue;
      const std::optional<Layout> grouped = layouts[slot].WithGroups(axis, notes.groups);
      if (!grouped) return std::nullopt;
      layouts[slot] = *grouped;
    }
  }
  if (!needs_regrouping) return 0;
  return Regroup(choices, mesh, layouts) ? std::optional(regrouping) : std::nullopt;
}

}  // namespace shardwise
