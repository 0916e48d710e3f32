// The rows of an op that shows the same elements under another shape, and their strides.
//
// Read in row-major order, a split of a dim cuts each of K runs of elements into parts, where K is
// the product of the dims before it. So two splits are the same if they cut as many runs at the
// same fractions, and a dim with too few runs before it makes them up as the groups of S(d/k).
#include "engine/op/reshapes.h"

#include <algorithm>
#include <numeric>

#include "engine/base/status.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

using ShapePair = std::array<Shape, 2>;

int64_t RunsBefore(const Shape& shape, int dim) {
  return ElementCount(absl::MakeConstSpan(shape).first(dim));
}

// The groups with which `dims` of the two pieces have equally many runs.
std::array<int64_t, 2> LeastGroups(const ShapePair& pieces, std::array<int, 2> dims) {
  // The first rank keeps all of a dim of size 1, wherever that lies.
  if (pieces[0][dims[0]] == 1 && pieces[1][dims[1]] == 1) return {1, 1};
  const int64_t a = RunsBefore(pieces[0], dims[0]);
  const int64_t b = RunsBefore(pieces[1], dims[1]);
  return {b / std::gcd(a, b), a / std::gcd(a, b)};
}

// Adds the pieces with elements that `ranks` ranks cut from `given`. False if the two sides differ.
bool Cut(const ShapePair& given, std::array<int, 2> dims, std::array<int64_t, 2> groups,
         int64_t ranks, absl::InlinedVector<ShapePair, 2>& pieces) {
  std::array<int64_t, 2> group = {};
  std::array<int64_t, 2> step = {};
  for (int side = 0; side < 2; ++side) {
    if (given[side][dims[side]] % groups[side] != 0) return false;
    group[side] = given[side][dims[side]] / groups[side];
    step[side] = CeilDiv(group[side], ranks);
  }
  if (__int128_t{step[0]} * group[1] != __int128_t{step[1]} * group[0]) return false;
  for (const auto part : {step, std::array{group[0] % step[0], group[1] % step[1]}}) {
    ShapePair piece = given;
    for (int side = 0; side < 2; ++side) piece[side][dims[side]] = groups[side] * part[side];
    if (part[0] > 0 && std::ranges::find(pieces, piece) == pieces.end()) pieces.push_back(piece);
  }
  return true;
}

}  // namespace

void ForEachLeadingPair(const Shape& before, const Shape& after,
                        absl::FunctionRef<void(int from, int to)> visit) {
  int64_t passed_before = 1;
  int64_t passed_after = 1;
  for (int from = 0, to = 0; from < before.size() && to < after.size();) {
    const bool is_level = passed_before == passed_after;
    const bool is_pair = is_level && (before[from] == 1) == (after[to] == 1);
    if (is_pair) visit(from, to);
    const bool before_lags = is_level ? before[from] == 1 : passed_before < passed_after;
    if (is_pair || before_lags) passed_before *= before[from++];
    if (is_pair || !before_lags) passed_after *= after[to++];
  }
}

Strategies& Strategies::Reshapes(Operand input) {
  const SlotRange slots = Resolve(input);
  if (slots.count != 1 || !call_.slots()[slots.first] || call_.outputs().empty() ||
      !call_.outputs()[0] || call_.output().elements() != call_.slots()[slots.first]->elements()) {
    return Fail(Invalid("the first result does not have the elements of ", input.name));
  }
  const Shape& before = call_.slots()[slots.first]->shape;
  const Shape& after = call_.output().shape;
  const int result = static_cast<int>(call_.inputs().size());
  const auto start_row = [&](int from, int to) {
    return Row().SetSlot(slots.first, Placement::Shard(from)).SetSlot(result, Placement::Shard(to));
  };
  if (ElementCount(before) == 0) {
    // Any piece of it has all the elements that there are.
    for (int dim = 0; dim < before.size(); ++dim) Row().SetSlot(slots.first, Placement::Shard(dim));
    return *this;
  }
  std::array<DimSet, kMaxDims> paired = {};
  ForEachLeadingPair(before, after, [&](int from, int to) {
    RowBuilder row = start_row(from, to).Regroup({slots.first, result}, Rows::Regroups::kLeading);
    if (before[from] != after[to]) row.Aligned(input, after[to]);
    paired[from] |= 1U << to;
  });
  for (int from = 0; features().any() && from < before.size(); ++from) {
    for (int to = 0; to < after.size(); ++to) {
      const bool have_elements_in_common = RunsBefore(before, from) < RunsBefore(after, to + 1) &&
                                           RunsBefore(after, to) < RunsBefore(before, from + 1);
      const bool has_unit = before[from] == 1 || after[to] == 1;
      if (!Contains(paired[from], to) &&
          (has_unit ? before[from] == after[to] : have_elements_in_common)) {
        start_row(from, to).Regroup({slots.first, result}, Rows::Regroups::kInner);
      }
    }
  }
  return *this;
}

RowBuilder& RowBuilder::Regroup(std::array<int, 2> slots, Rows::Regroups regroups) {
  Rows& rows = strategies_.rows_;
  if (!rows.features_.any()) return *this;
  const absl::Span<const Slot> tensors = strategies_.call_.slots();
  if (!rows.reshape_) rows.reshape_ = {slots, {tensors[slots[0]]->shape, tensors[slots[1]]->shape}};
  if (rows.reshape_->slots != slots) strategies_.Fail(Invalid("a rule reshapes one input at most"));
  rows.notes_.back().regroups = regroups;
  rows.has_patterns_ |= regroups == Rows::Regroups::kInner;
  return *this;
}

bool Rows::Regroup(absl::Span<const Choice> choices, const Mesh& mesh,
                   absl::Span<Layout> layouts) const {
  const auto& [slots, shapes] = *reshape_;
  absl::InlinedVector<ShapePair, 2> given = {shapes};
  for (const auto [axis, row] : choices) {
    const Notes& notes = notes_[row];
    if (notes.regroups == Regroups::kNo) continue;
    const std::array<int, 2> dims = {(*this)[row][slots[0]].dim(), (*this)[row][slots[1]].dim()};
    const std::array<int64_t, 2> least = LeastGroups(given[0], dims);
    const int64_t wanted = notes.pattern.count == 1 ? 1 : least[notes.strided_slot == slots[1]];
    if (notes.pattern.count % wanted != 0 || std::max(least[0], least[1]) > kMaxGroups)
      return false;
    const std::array<int64_t, 2> groups = {least[0] * (notes.pattern.count / wanted),
                                           least[1] * (notes.pattern.count / wanted)};
    absl::InlinedVector<ShapePair, 2> pieces;
    for (const ShapePair& pair : given) {
      if (LeastGroups(pair, dims) != least || !Cut(pair, dims, groups, mesh.size(axis), pieces)) {
        return false;
      }
    }
    given = std::move(pieces);
    for (int side = 0; side < 2; ++side) {
      if (groups[side] == 1) continue;
      const std::optional<Layout> grouped = layouts[slots[side]].WithGroups(axis, groups[side]);
      if (!grouped || !features_.strided) return false;
      layouts[slots[side]] = *grouped;
    }
  }
  // The groups must also divide the dims of pieces that are empty.
  return CheckLayout(layouts[slots[0]], shapes[0], mesh).ok() &&
         CheckLayout(layouts[slots[1]], shapes[1], mesh).ok();
}

}  // namespace shardwise
