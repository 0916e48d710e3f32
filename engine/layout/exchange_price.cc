// What the busiest rank of an exchange sends or receives, without making its messages.
//
// A rank receives what it needs, less what it holds of that. The replicas of a piece send what all
// ranks need of it, less what they keep themselves. Each of these is a product over the dims.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "engine/layout/digits.h"
#include "engine/layout/movement.h"

namespace shardwise {
namespace {

using Wide = __int128_t;
using Dims = absl::InlinedVector<int, 6>;

// For each counted rank, on average.
constexpr int64_t kMostStretches = 256;

// `held` rises.
int64_t Overlap(const Intervals& held, const Intervals& needed) {
  int64_t common = 0;
  for (const Interval want : needed) {
    for (const auto* have = std::ranges::upper_bound(held, want.start, {}, &Interval::end);
         have != held.end() && have->start < want.end(); ++have) {
      common += std::min(have->end(), want.end()) - std::max(have->start, want.start);
    }
  }
  return common;
}

// How much of each of `held` is needed, counting an element once for each list that has it.
std::vector<Wide> Demands(absl::Span<const Intervals> held, absl::Span<const Intervals> needed) {
  struct Edge {
    int64_t at;
    int64_t depth;  // At first the change here, and then the count of lists from here on.
    Wide before = 0;
  };
  std::vector<Edge> edges = {{-1, 0}};
  for (const Intervals& list : needed) {
    for (const Interval want : list) edges.insert(edges.end(), {{want.start, 1}, {want.end(), -1}});
  }
  std::ranges::sort(edges, {}, &Edge::at);
  for (size_t i = 1; i < edges.size(); ++i) {
    const Edge& last = edges[i - 1];
    edges[i].before = last.before + Wide{last.depth} * (edges[i].at - last.at);
    edges[i].depth += last.depth;
  }
  const auto before = [&](int64_t at) {
    const Edge& edge = std::ranges::upper_bound(edges, at, {}, &Edge::at)[-1];
    return edge.before + Wide{edge.depth} * (at - edge.at);
  };
  std::vector<Wide> demands;
  for (const Intervals& list : held) {
    Wide& demand = demands.emplace_back();
    for (const Interval have : list) demand += before(have.end()) - before(have.start);
  }
  return demands;
}

// Counts through the coordinates along `axes`, the last axis fastest. False after the last.
bool Advance(Coordinate& coordinate, AxisSet axes, const Mesh& mesh) {
  for (int axis = mesh.axes() - 1; axis >= 0; --axis) {
    if (!Contains(axes, axis)) continue;
    if (++coordinate[axis] < mesh.size(axis)) return true;
    coordinate[axis] = 0;
  }
  return false;
}

// How many times Advance has counted to get there.
int64_t IndexAlong(AxisSet axes, const Mesh& mesh, const Coordinate& coordinate) {
  int64_t index = 0;
  for (const int axis : EachAxis(axes)) index = index * mesh.size(axis) + coordinate[axis];
  return index;
}

// The pieces of one dim, by IndexAlong the axes that cut them.
struct DimTable {
  DimTable(const Movement& movement, int dim, const Mesh& mesh)
      : from_axes(movement.from.AxesSplitting(dim)), to_axes(movement.to.AxesSplitting(dim)) {
    const bool is_fetched = movement.FetchOn(dim) != nullptr;
    // Against a whole dim only a piece's length counts, which spares listing its strides.
    const bool by_length = !is_fetched && (from_axes == 0 || to_axes == 0);
    const auto at_start = [&](Layout layout, const Coordinate& at) -> Intervals {
      return {{0, JoinedAt(movement.shape[dim], layout, dim, mesh, at).size}};
    };
    Coordinate at = {};
    do {
      held.push_back(by_length ? at_start(movement.from, at) : movement.Held(dim, mesh, at));
    } while (Advance(at, from_axes, mesh));
    do {
      needed.push_back(by_length ? at_start(movement.to, at) : movement.Needed(dim, mesh, at));
    } while (Advance(at, to_axes, mesh));
    if (is_fetched) demands = Demands(held, needed);
    int64_t stride = 1;
    for (int axis = mesh.axes() - 1; axis >= 0; --axis) {
      if (Contains(from_axes | to_axes, axis))
        strides[axis] = std::exchange(stride, stride * mesh.size(axis));
    }
    do {
      const int64_t piece = IndexAlong(from_axes, mesh, at);
      const Intervals& want = needed[IndexAlong(to_axes, mesh, at)];
      shares.push_back({Length(want), Overlap(held[piece], want)});
    } while (Advance(at, from_axes | to_axes, mesh));
  }

  struct Share {
    int64_t needed;
    int64_t kept;
  };

  const Share& ShareAt(const Coordinate& at) const {
    int64_t index = 0;
    for (const int axis : EachAxis(from_axes | to_axes)) index += strides[axis] * at[axis];
    return shares[index];
  }

  AxisSet from_axes;
  AxisSet to_axes;
  absl::InlinedVector<Intervals, 8> held;
  absl::InlinedVector<Intervals, 8> needed;
  std::vector<Wide> demands;  // Empty if each element is in one of `needed`.
  // Of the ranks along both sets of axes. Those along others have the same.
  absl::InlinedVector<Share, 16> shares;
  std::array<int64_t, kMaxAxes> strides = {};
};

// The least that any rank's two even pieces of a dim have in common, without listing them. Digits
// in unlike places cut independently. Those that share a place differ on some rank, unless they are
// one digit. Nothing if their places cannot be compared.
std::optional<int64_t> LeastKept(int64_t size, absl::Span<const Digit> from,
                                 absl::Span<const Digit> to, const Mesh& mesh) {
  const auto end = [&](Digit digit) { return digit.runs * mesh.size(digit.axis); };
  const auto nest = [](int64_t a, int64_t b) { return a % b == 0 || b % a == 0; };
  bool is_known = true;
  for (const Digit a : from) size /= mesh.size(a.axis);
  for (const Digit b : to) {
    bool is_shared = false;
    for (const Digit a : from) {
      if (a.axis == b.axis && a.runs == b.runs) {
        is_shared = true;
      } else if (b.runs % end(a) != 0 && a.runs % end(b) != 0) {
        if (nest(a.runs, b.runs) && nest(a.runs, end(b)) && nest(end(a), b.runs) &&
            nest(end(a), end(b)) && mesh.size(a.axis) > 1 && mesh.size(b.axis) > 1) {
          return 0;
        }
        is_known = false;
      }
    }
    if (!is_shared) size /= mesh.size(b.axis);
  }
  return is_known ? std::optional(size) : std::nullopt;
}

class ExchangeCount {
 public:
  ExchangeCount(const Movement& movement, const Mesh& mesh) : movement_(movement), mesh_(mesh) {
    const AxisSet unlike = movement.from.AxesUnlike(movement.to);
    for (int dim = 0; dim < movement.shape.size(); ++dim) {
      const AxisSet from = movement.from.AxesSplitting(dim);
      const AxisSet to = movement.to.AxesSplitting(dim);
      if (((from | to) & unlike) == 0 && movement.FetchOn(dim) == nullptr) {
        unchanged_ *= Largest(dim, movement.from);
        continue;
      }
      dims_.push_back(dim);
      from_axes_ |= from;
      to_axes_ |= to;
    }
  }

  bool CanCount(int64_t most_ranks) const {
    int64_t stretches = 0;
    for (const int dim : dims_) {
      if (const FetchedDim* fetch = movement_.FetchOn(dim)) {
        stretches += static_cast<int64_t>(fetch->sources.size() + fetch->guides.size());
      }
      const AxisSet from = movement_.from.AxesSplitting(dim);
      const AxisSet to = movement_.to.AxesSplitting(dim);
      if (from == 0 || to == 0) continue;
      for (const int axis : EachAxis(from)) stretches += movement_.from.groups(axis);
      for (const int axis : EachAxis(to)) stretches += movement_.to.groups(axis);
    }
    const int64_t ranks = mesh_.GroupSize(from_axes_ | to_axes_);
    return ranks <= most_ranks && ranks * stretches <= most_ranks * kMostStretches;
  }

  // Even pieces are all wanted alike, so no sender is busier than the rank that lacks the most.
  std::optional<Wide> CountByDigits() const {
    if (!movement_.fetched.empty()) return std::nullopt;
    const TensorSpec from = {.shape = {movement_.shape.begin(), movement_.shape.end()},
                             .layout = movement_.from};
    const TensorSpec to = {.shape = from.shape, .layout = movement_.to};
    Wide needed = unchanged_;
    Wide kept = unchanged_;
    bool is_known = true;
    for (const int dim : dims_) {
      const auto held = DigitsOf(from, dim, mesh_);
      const auto wanted = DigitsOf(to, dim, mesh_);
      if (!held || !wanted) return std::nullopt;
      const std::optional<int64_t> least = LeastKept(from.shape[dim], *held, *wanted, mesh_);
      is_known &= least.has_value();
      needed *= Largest(dim, to.layout);
      kept *= least.value_or(1);
    }
    return is_known || kept == 0 ? std::optional(needed - kept) : std::nullopt;
  }

  Wide Count() const {
    absl::InlinedVector<DimTable, 3> tables;
    for (const int dim : dims_) tables.emplace_back(movement_, dim, mesh_);
    const int64_t copies = mesh_.GroupSize(from_axes_ & ~to_axes_);  // Of each needed piece.
    const int64_t replicas = mesh_.GroupSize(to_axes_ & ~from_axes_);
    Wide busiest = 0;
    Wide most_demanded = 0;
    Coordinate at = {};
    do {  // Each piece that is held...
      Wide demand = copies;
      for (const DimTable& table : tables) {
        const int64_t piece = IndexAlong(table.from_axes, mesh_, at);
        demand *= table.demands.empty() ? Length(table.held[piece]) : table.demands[piece];
      }
      do {  // ...and each of its replicas.
        Wide needed = 1;
        Wide kept = 1;
        for (const DimTable& table : tables) {
          const DimTable::Share& share = table.ShareAt(at);
          needed *= share.needed;
          kept *= share.kept;
        }
        demand -= kept;
        busiest = std::max(busiest, (needed - kept) * unchanged_);
      } while (Advance(at, to_axes_ & ~from_axes_, mesh_));
      most_demanded = std::max(most_demanded, demand);
    } while (Advance(at, from_axes_, mesh_));
    return std::max(busiest, (most_demanded * unchanged_ + replicas - 1) / replicas);
  }

  // No rank receives more than it needs, or sends more than its share of all that is needed of its
  // piece. Nor, on fetched dims, does more cross its piece's edges than the footprints overhang.
  double Bound() const {
    double needed = 1;
    double demand = static_cast<double>(mesh_.GroupSize(from_axes_ & ~to_axes_)) /
                    static_cast<double>(mesh_.GroupSize(to_axes_ & ~from_axes_));
    double inside = 1;
    double with_halo = 1;
    for (const int dim : dims_) {
      const DimBound bound = BoundOn(dim);
      needed *= bound.needed;
      demand *= bound.held * bound.readers;
      inside *= bound.held;
      with_halo *= bound.held + bound.halo;
    }
    const double most = std::max(needed, demand);
    const double halo = movement_.from == movement_.to ? with_halo - inside : most;
    return std::ceil(std::min(most, halo) * static_cast<double>(unchanged_));
  }

 private:
  struct DimBound {
    double held = 0;
    double needed = 0;
    double readers = 1;  // The pieces that need one element.
    double halo = 0;     // What crosses the edges of a piece, in either direction.
  };

  int64_t Largest(int dim, Layout layout, int64_t size = -1) const {
    return JoinedAt(size < 0 ? movement_.shape[dim] : size, layout, dim, mesh_, {}).size;
  }

  DimBound BoundOn(int dim) const {
    const FetchedDim* fetch = movement_.FetchOn(dim);
    if (fetch == nullptr) {
      return {.held = static_cast<double>(Largest(dim, movement_.from)),
              .needed = static_cast<double>(Largest(dim, movement_.to))};
    }
    const Footprint& footprint = fetch->footprint;
    const AxisSet axes = movement_.from.AxesSplitting(dim);
    const auto parts = static_cast<double>(mesh_.GroupSize(axes));
    DimBound bound;
    for (const int64_t size : fetch->sources) bound.held += Largest(dim, movement_.from, size);
    for (const int64_t size : fetch->guides) {
      const Interval largest = {.size = Largest(dim, movement_.to, size)};
      bound.needed += footprint.Of(largest).size + (footprint.divisor > 1);
    }
    const double guide = std::accumulate(fetch->guides.begin(), fetch->guides.end(), 0.0);
    const double stride = std::abs(footprint.stride);
    const double laps = std::ceil((guide * stride + footprint.span) / footprint.divisor /
                                  std::max<double>(movement_.shape[dim], 1));
    bound.readers = std::min(parts * fetch->guides.size(), std::ceil(footprint.span / stride)) *
                    (footprint.wraps ? laps : 1);
    const bool is_band = fetch->sources.size() + fetch->guides.size() == 2 && footprint.stride > 0;
    bound.halo = is_band ? Overhang(*fetch, axes, bound.readers)
                         : std::max(bound.needed, bound.held * bound.readers);
    return bound;
  }

  // A piece's edges and its footprint's both move in proportion to its place, so they lie furthest
  // apart at an end of the dim. Rounding puts an uneven piece off by less than a step for each
  // rank.
  double Overhang(const FetchedDim& fetch, AxisSet axes, double readers) const {
    const Footprint& f = fetch.footprint;
    const int64_t parts = mesh_.GroupSize(axes);
    const double scale = static_cast<double>(f.stride) / f.divisor;
    const double drift = fetch.guides[0] * scale - fetch.sources[0];
    const double before = -static_cast<double>(f.offset) / f.divisor;
    const double after = static_cast<double>(f.offset + f.span - 1 - f.stride) / f.divisor + 1;
    double rounding = 0;
    for (const int axis : EachAxis(axes)) rounding += static_cast<double>(mesh_.size(axis));
    const bool is_even = fetch.sources[0] % parts == 0;
    const double slack = rounding * (!is_even + (fetch.guides[0] % parts == 0 ? 0 : scale));
    const double overhang = std::ceil(std::max({0.0, before, before - drift}) + slack) +
                            std::ceil(std::max({0.0, after, after + drift}) + slack);
    // Past a run of empty pieces, many ranks reach into the same one.
    return is_even ? overhang : overhang * readers;
  }

  const Movement& movement_;
  const Mesh& mesh_;
  Dims dims_;           // Those that change.
  Wide unchanged_ = 1;  // The largest piece of the others.
  AxisSet from_axes_ = 0;
  AxisSet to_axes_ = 0;
};

}  // namespace

bool IsCounted(const Movement& movement, const Mesh& mesh) {
  return ExchangeCount(movement, mesh).CanCount(kMostCountedRanks);
}

int64_t ExchangedElements(const Movement& movement, const Mesh& mesh, int64_t most_counted) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const ExchangeCount count(movement, mesh);
  std::optional<Wide> exact = count.CountByDigits();
  if (!exact && count.CanCount(most_counted)) exact = count.Count();
  if (exact) return static_cast<int64_t>(std::min<Wide>(*exact, kMost));
  const double bound = count.Bound();
  return bound < 0x1p63 ? static_cast<int64_t>(bound) : kMost;
}

}  // namespace shardwise
