#include "engine/op/rows.h"

#include "engine/base/status.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

// Whether no piece is smaller than `least` after cuts into each of `parts`.
bool PiecesAtLeast(int64_t size, int64_t least, absl::Span<const int64_t> parts) {
  if (parts.empty() || size < least) return size >= least;
  const int64_t first = Chunk({.size = size}, parts[0], 0).size;
  const int64_t last = Chunk({.size = size}, parts[0], parts[0] - 1).size;
  return PiecesAtLeast(last, least, parts.subspan(1)) &&
         (first == last || PiecesAtLeast(first, least, parts.subspan(1)));
}

// Whether every piece of `a` is the same fraction of it as that rank's piece of `b` is of `b`.
bool PiecesAligned(int64_t a, int64_t b, absl::Span<const int64_t> parts) {
  if (parts.empty() || a == b) return true;
  if (a == 0 || b == 0) return false;
  const int64_t piece_a = CeilDiv(a, parts[0]);
  const int64_t piece_b = CeilDiv(b, parts[0]);
  return static_cast<__int128_t>(piece_a) * b == static_cast<__int128_t>(piece_b) * a &&
         PiecesAligned(piece_a, piece_b, parts.subspan(1)) &&
         PiecesAligned(a % piece_a, b % piece_b, parts.subspan(1));
}

}  // namespace

bool Condition::Holds(Layout layout, const Mesh& mesh) const {
  if (kind == Kind::kEven) return size % mesh.GroupSize(layout.AxesSplitting(dim)) == 0;
  absl::InlinedVector<int64_t, kMaxAxes> parts;
  for (const int axis : SplitOrder(layout, dim)) parts.push_back(mesh.size(axis));
  return kind == Kind::kAligned ? PiecesAligned(size, other, parts)
                                : PiecesAtLeast(size, other, parts);
}

Rows::Rows(const Call& call)
    : width_(static_cast<int>(call.slots().size())), placements_(width_), notes_(1) {}

absl::StatusOr<Rows> Rows::Of(const Call& call) {
  absl::StatusOr<Rows> rows(std::in_place, call);
  const RuleFn& rule = call.op().def().rule;
  if (!rule || call.op().form == Form::kEntrywise) return rows;
  Strategies strategies(call, *rows);
  rule(call, strategies);
  if (const absl::Status status = strategies.Finish(); !status.ok()) {
    rows = Within(absl::StrCat("the rule of ", call.op().name), status);
  }
  return rows;
}

}  // namespace shardwise
