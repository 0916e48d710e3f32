#include "engine/layout/token_routing.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

using Kind = Pattern::Kind;

int64_t ExpertsOn(Layout layout, int dim) {
  for (const int axis : EachAxis(layout.ragged_axes() & layout.AxesSplitting(dim))) {
    if (layout.pattern(axis).kind == Kind::kByExpert) return layout.pattern(axis).count;
  }
  return 0;
}

Layout TokenSplit(Layout layout, int dim) {
  Layout split;
  for (const int axis : SplitOrder(layout, dim)) {
    if (layout.pattern(axis).kind == Kind::kByToken) split = split.With(axis, Placement::Shard(0));
  }
  return split;
}

// Adds where each piece of `given` ends, once `axes` have split it in turn.
void AddEnds(Interval given, absl::Span<const int> axes, const Mesh& mesh,
             std::set<int64_t>& ends) {
  if (axes.empty()) return void(ends.insert(given.end()));
  for (int64_t index = 0; index < mesh.size(axes[0]); ++index) {
    const Interval piece = Chunk(given, mesh.size(axes[0]), index);
    if (piece.size == 0) break;
    AddEnds(piece, axes.subspan(1), mesh, ends);
  }
}

}  // namespace

absl::Status CheckRouting(const TokenRouting& routing) {
  int64_t rows = 0;
  for (const auto [length, token] :
       routing.runs ? absl::MakeConstSpan(*routing.runs) : absl::Span<const TokenRouting::Run>()) {
    if (length < 0 || length > kMaxTensorBytes - rows) {
      return Invalid("expected a run of 0 rows or more, and under 2^56 in all, found ", length);
    }
    if (token < 0 || token >= routing.tokens || routing.tokens > kMaxTensorBytes) {
      return Invalid("a run is of token ", token, ", out of range for ", routing.tokens);
    }
    rows += length;
  }
  int64_t before = 0;
  for (const int64_t end : routing.ends) {
    if (end < before) return Invalid("the ends cannot fall, found ", end, " after ", before);
    before = end;
  }
  return absl::OkStatus();
}

absl::Status RaggedRows::Add(const Shape& shape, Layout layout) {
  for (const int axis : EachAxis(layout.ragged_axes())) {
    const int dim = layout[axis].dim();
    if (rows.value_or(shape[dim]) != shape[dim]) {
      return Invalid("ragged dims share one routing, so expected ", *rows, " rows in each, found ",
                     shape[dim]);
    }
    rows = shape[dim];
    const Pattern pattern = layout.pattern(axis);
    if (pattern.kind == Kind::kByToken) {
      const Layout split = TokenSplit(layout, dim);
      if (std::ranges::count(by_token, split) == 0) by_token.push_back(split);
    } else if (experts != 0 && experts != pattern.count) {
      return Invalid("ragged dims share one routing, so expected ", Counted(experts, "expert"),
                     " in each, found ", pattern.count);
    } else {
      experts = pattern.count;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TokenRouting> BalancedRouting(const RaggedRows& ragged, int64_t tokens,
                                             int64_t visits, const Mesh& mesh) {
  const int64_t experts = std::max<int64_t>(ragged.experts, 1);
  std::set<int64_t> ends = {tokens};
  bool is_even = ragged.rows == tokens * visits;
  for (const Layout split : ragged.by_token) {
    const int64_t pieces = mesh.GroupSize(split.split_axes());
    if (pieces * experts > kMaxBoxes) {
      return Invalid("the ragged pieces have more stretches than the limit of ", kMaxBoxes);
    }
    AddEnds({.size = tokens}, SplitOrder(split, 0), mesh, ends);
    is_even &= tokens % pieces == 0;
  }
  TokenRouting routing = {.tokens = tokens, .is_assumed = true};
  routing.runs.emplace();
  int64_t placed = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const auto visits_before = [&](int64_t token) {
      return (token * visits + experts - 1 - expert) / experts;
    };
    int64_t first = 0;
    for (const int64_t end : ends) {
      const int64_t rows =
          std::min(visits_before(end) - visits_before(first), ragged.rows.value_or(0) - placed);
      if (rows > 0) routing.runs->push_back({rows, first});
      is_even &= (end - first) * visits % experts == 0;
      placed += rows;
      first = end;
    }
    routing.ends.push_back(placed);
  }
  routing.is_even = is_even;
  return routing;
}

absl::Status CheckFits(const TokenRouting& routing, const RaggedRows& ragged) {
  if (!ragged.by_token.empty()) {
    if (!routing.runs) return Invalid("a split by token needs the routing's 'runs'");
    int64_t rows = 0;
    for (const TokenRouting::Run run : *routing.runs) rows += run.rows;
    if (rows != ragged.rows) {
      return Invalid("the routing's runs must have ", Counted(*ragged.rows, "row"), ", found ",
                     rows);
    }
  }
  if (ragged.experts == 0) return absl::OkStatus();
  if (routing.ends.size() != ragged.experts) {
    return Invalid("the routing must have the ends of ", Counted(ragged.experts, "expert"),
                   ", found ", routing.ends.size());
  }
  if (routing.ends.back() <= ragged.rows) return absl::OkStatus();
  return Invalid("the routing's experts must end within ", Counted(*ragged.rows, "row"), ", found ",
                 routing.ends.back());
}

Interval ShareAt(int64_t count, Kind kind, Layout layout, int dim, const Mesh& mesh,
                 const Coordinate& coordinate) {
  Interval share = {.size = count};
  for (const int axis : SplitOrder(layout, dim)) {
    if (layout.pattern(axis).kind == kind) share = Chunk(share, mesh.size(axis), coordinate[axis]);
  }
  return share;
}

// Whatever the routing, the rows lie within the dim. CheckFits says whether they mean anything.
Intervals RoutedRows(int64_t rows, Layout layout, int dim, const Mesh& mesh,
                     const Coordinate& coordinate) {
  const TokenRouting& routing = *mesh.routing();
  int64_t first = 0;
  int64_t last = rows;
  if (const int64_t experts = ExpertsOn(layout, dim); experts > 0) {
    const Interval own = ShareAt(experts, Kind::kByExpert, layout, dim, mesh, coordinate);
    if (own.size == 0 || routing.ends.size() != experts) return {};
    if (own.start > 0) first = routing.ends[own.start - 1];
    if (own.end() < experts) last = std::min(last, routing.ends[own.end() - 1]);
  }
  Intervals held;
  const auto keep = [&](int64_t start, int64_t end) {
    start = std::max(start, first);
    end = std::min(end, last);
    if (start >= end) return;
    if (held.empty() || held.back().end() != start) held.push_back({start, 0});
    held.back().size += end - start;
  };
  if (TokenSplit(layout, dim) == Layout()) {
    keep(0, rows);
  } else if (routing.runs) {
    const Interval own = ShareAt(routing.tokens, Kind::kByToken, layout, dim, mesh, coordinate);
    int64_t start = 0;
    for (const auto [length, token] : *routing.runs) {
      if (token >= own.start && token < own.end()) keep(start, start + length);
      start += length;
    }
  }
  return held;
}

int64_t PricedRows(int64_t rows, Layout layout, int dim, const Mesh& mesh,
                   const Coordinate& coordinate) {
  rows = ShareAt(rows, Kind::kByToken, layout, dim, mesh, coordinate).size;
  const int64_t experts = ExpertsOn(layout, dim);
  if (experts == 0) return rows;
  const int64_t own = ShareAt(experts, Kind::kByExpert, layout, dim, mesh, coordinate).size;
  const auto even = static_cast<int64_t>((__int128_t{rows} * own + experts - 1) / experts);
  // Less a hair, or 1.1 times 10 would round up to 12.
  const double extra = static_cast<double>(even) * (mesh.options().load_factor - 1) * (1 - 0x1p-40);
  return even + std::llround(std::min(std::ceil(extra), static_cast<double>(rows - even)));
}

}  // namespace shardwise
