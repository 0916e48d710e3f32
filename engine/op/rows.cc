#include "engine/op/rows.h"

#include <algorithm>

#include "engine/base/status.h"
#include "engine/layout/pieces.h"
#include "engine/op/ragged.h"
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
  if (kind == Kind::kAligned) {
    if ((layout.ragged_axes() & layout.AxesSplitting(dim)) != 0) return size == other;
    return PiecesAligned(size, other, SplitOrder(layout, dim), layout, mesh);
  }
  if (!layout.is_plain()) {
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
  for (int slot = 0; features.any() && rows.ok() && slot < call.inputs().size(); ++slot) {
    if (call.inputs()[slot]) rows->AddPatterns(call, slot, call.inputs()[slot]->layout);
  }
  return rows;
}

Pattern Rows::pattern(int row, int slot) const {
  const Notes& notes = notes_[row];
  const bool is_named = notes.ragged_slots == 0 || (notes.ragged_slots >> slot & 1) != 0;
  return is_named && (*this)[row][slot].is_shard() ? notes.pattern : Pattern();
}

void Rows::AddPatterns(const Call& call, int slot, Layout layout) {
  for (const int axis : EachAxis(layout.patterned_axes())) {
    AddPattern(call, slot, layout[axis].dim(), layout.pattern(axis));
  }
}

bool Rows::CanRepeat(const Call& call, int row, int slot, Pattern pattern) const {
  const Notes& notes = notes_[row];
  if (!notes.pattern.is_plain() || (always_rewrites(row) && !notes.rewrites_any_piece))
    return false;
  for (int other = row + 1; other < size(); ++other) {
    const Notes& twin = notes_[other];
    if (twin.pattern == pattern && (*this)[other] == (*this)[row] &&
        (twin.regroups == Regroups::kNo || twin.strided_slot == slot)) {
      return false;
    }
  }
  const auto is_aligned = [](const Condition& c) { return c.kind == Condition::Kind::kAligned; };
  if (pattern.is_ragged()) {
    // No condition holds for every routing.
    if (notes.regroups == Regroups::kInner || notes.conditions > 0) return false;
  } else if (notes.regroups != Regroups::kNo || std::ranges::any_of(conditions(row), is_aligned)) {
    return true;
  }
  // Nothing says how dims of unlike sizes go together.
  const auto size_of = [&](int of) { return call.slots()[of]->shape[(*this)[row][of].dim()]; };
  for (int other = 0; other < width_; ++other) {
    if ((*this)[row][other].is_shard() && size_of(other) != size_of(slot)) return false;
  }
  return true;
}

void Rows::Wake(int slot, int dim, Pattern pattern) {
  std::erase_if(waiting_, [&](const Waiting& row) {
    if (row.notes.pattern != pattern || row.placements[slot] != Placement::Shard(dim) ||
        (row.notes.ragged_slots >> slot & 1) == 0) {
      return false;
    }
    placements_.insert(placements_.end(), row.placements.begin(), row.placements.end());
    notes_.push_back(row.notes);
    notes_.back().first_condition = notes_.back().conditions = 0;
    return true;
  });
}

void Rows::AddPattern(const Call& call, int slot, int dim, Pattern pattern) {
  if (pattern.is_plain() || !(pattern.is_ragged() ? features_.ragged : features_.strided)) return;
  if (dim >= call.slots()[slot]->dims()) return;
  const int64_t ragged_rows = call.slots()[slot]->shape[dim];
  if (pattern.is_ragged()) {
    const int64_t experts = pattern.kind == Pattern::Kind::kByExpert ? pattern.count : 0;
    if (!CheckRoutedBy(call, {.rows = ragged_rows, .experts = experts}).ok()) return;
    Wake(slot, dim, pattern);
  }
  for (int row = 1, count = size(); row < count; ++row) {
    if ((*this)[row][slot] != Placement::Shard(dim) || !CanRepeat(call, row, slot, pattern))
      continue;
    Notes notes = notes_[row];
    notes.pattern = pattern;
    notes.strided_slot = slot;
    notes.ragged_rows = ragged_rows;
    // A reshape leaves a ragged dim as it is.
    if (pattern.is_ragged()) notes.regroups = Regroups::kNo;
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
    has_patterns_ = true;
  }
}

// A strategy has one routing. A dim that is ragged, or that goes with a ragged one, has no split of
// another kind.
bool Rows::RaggedRowsAgree(absl::Span<const Choice> choices) const {
  for (const Choice ragged : choices) {
    const Notes& own = notes_[ragged.row];
    for (const Choice other : own.pattern.is_ragged() ? choices : absl::Span<const Choice>()) {
      const Notes& theirs = notes_[other.row];
      if (own.ragged_slots != 0 && !(*this)[other.row][routing_slot_].is_replicate()) return false;
      const bool is_ragged = theirs.pattern.is_ragged();
      if (is_ragged &&
          (theirs.ragged_rows != own.ragged_rows ||
           (theirs.pattern.kind == own.pattern.kind && theirs.pattern != own.pattern))) {
        return false;
      }
      for (int slot = 0; other.row != ragged.row && slot < width_; ++slot) {
        const Placement placement = (*this)[ragged.row][slot];
        if (!placement.is_shard() || placement != (*this)[other.row][slot]) continue;
        if (!pattern(ragged.row, slot).is_ragged() || !pattern(other.row, slot).is_ragged() ||
            theirs.rewrite != own.rewrite) {
          return false;
        }
      }
    }
  }
  return true;
}

std::optional<AxisSet> Rows::SetGroups(absl::Span<const Choice> choices, const Mesh& mesh,
                                       absl::Span<Layout> layouts) const {
  if (features_.ragged && !RaggedRowsAgree(choices)) return std::nullopt;
  AxisSet regrouping = 0;
  bool needs_regrouping = false;
  for (const auto [axis, row] : choices) {
    const Notes& notes = notes_[row];
    if (notes.regroups != Regroups::kNo) {
      regrouping |= 1U << axis;
      needs_regrouping |= notes.regroups == Regroups::kInner || !notes.pattern.is_plain();
      continue;
    }
    for (int slot = 0; !notes.pattern.is_plain() && slot < width_; ++slot) {
      if (!(*this)[row][slot].is_shard()) continue;
      const std::optional<Layout> grouped = layouts[slot].WithPattern(axis, pattern(row, slot));
      if (!grouped) return std::nullopt;
      layouts[slot] = *grouped;
    }
  }
  if (!needs_regrouping) return 0;
  return Regroup(choices, mesh, layouts) ? std::optional(regrouping) : std::nullopt;
}

}  // namespace shardwise
