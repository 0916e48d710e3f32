#include "engine/op/collectives.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/program.h"

namespace shardwise {
namespace {

constexpr int64_t kMostBytes = std::numeric_limits<int64_t>::max();
// A footprint that wraps goes round its dim no more often.
constexpr double kMostLaps = 16;

int64_t Saturated(__int128_t bytes) {
  return static_cast<int64_t>(std::min<__int128_t>(bytes, kMostBytes));
}

AxisSet WithoutUnitAxes(AxisSet axes, const Mesh& mesh) {
  for (const int axis : EachAxis(axes)) {
    if (mesh.size(axis) == 1) axes &= ~(1U << axis);
  }
  return axes;
}

absl::Status CheckFootprint(const FetchedDim& fetch, int64_t size) {
  const Footprint& f = fetch.footprint;
  if (f.stride == 0 || f.span < 1 || f.divisor < 1) {
    return Invalid("a footprint needs a stride other than 0, and a span and a divisor from 1");
  }
  const double guide = std::accumulate(fetch.guides.begin(), fetch.guides.end(), 0.0);
  const double length = guide * std::abs(static_cast<double>(f.stride)) + f.span;
  if (length + std::abs(static_cast<double>(f.offset)) >= 0x1p62) {
    return Invalid("a footprint's places overflow 64 bits");
  }
  if (f.wraps && size > 0 && length / f.divisor > kMostLaps * size) {
    return Invalid("a footprint wraps more often than the limit of ", kMostLaps, " times");
  }
  if (fetch.guides.size() > 1 && !f.wraps) {
    const Interval all = f.Of({.size = static_cast<int64_t>(guide)});
    if (all.start < 0 || all.end() > size) return Invalid("a list of guides reaches past the edge");
  }
  return absl::OkStatus();
}

// The placements, turns and groups on `dim` alone.
Layout OnDim(Layout layout, int dim) {
  return layout.WithoutInnermost(0xFF & ~layout.AxesSplitting(dim));
}

Layout OnlySplits(Layout layout) { return layout.WithoutInnermost(0xFF & ~layout.split_axes()); }

// Entries share the all_reduces that are of one dtype, over the same axes, and as far along in
// their programs. entry_programs.cc runs them so.
absl::StatusOr<StatedCollectives> CollectivesOfEntries(const Call& call, const Strategy& strategy,
                                                       const Mesh& mesh) {
  struct Bucket {
    int round;
    DType dtype;
    StatedCollective stated;
    __int128_t bytes = 0;
  };
  std::vector<Bucket> buckets;
  for (int i = 0; i < strategy.inner.size(); ++i) {
    if (strategy.inner[i] == nullptr) continue;
    ASSIGN_OR_RETURN(const Statements statements,
                     StatementsOf(call.entries()[i], *strategy.inner[i],
                                  EntryStrategy(call, i, strategy).layouts, mesh));
    int round = 0;
    for (const Statement& statement : statements) {
      const StatedCollective& stated = statement.stated;
      if (stated.axes == 0) continue;
      auto bucket = std::ranges::find_if(buckets, [&](const Bucket& b) {
        return b.round == round && b.dtype == statement.tensor.dtype &&
               b.stated.axes == stated.axes && b.stated.collective == Collective::kAllReduce &&
               stated.collective == Collective::kAllReduce;
      });
      if (bucket == buckets.end()) {
        bucket = buckets.insert(bucket, {round, statement.tensor.dtype, stated});
      }
      ++round;
      if (stated.collective != Collective::kAllReduce) continue;
      bucket->bytes += __int128_t{statement.ElementsAt(mesh, {})} * ByteSize(bucket->dtype);
      bucket->stated.bytes =
          StatisticBytes(stated.collective, Saturated(bucket->bytes), mesh.GroupSize(stated.axes));
    }
  }
  std::ranges::stable_sort(buckets, {}, &Bucket::round);
  StatedCollectives all;
  for (const Bucket& bucket : buckets) all.push_back(bucket.stated);
  return all;
}

}  // namespace

int64_t StatisticBytes(Collective collective, int64_t bytes, int64_t ranks) {
  const __int128_t to_the_others = __int128_t{bytes} * (ranks - 1);
  return Saturated(collective == Collective::kAllGather ? to_the_others
                                                        : (2 * to_the_others + ranks - 1) / ranks);
}

int64_t Statement::ElementsAt(const Mesh& mesh, const Coordinate& coordinate) const {
  __int128_t elements = 1;
  for (int dim = 0; dim < tensor.dims(); ++dim) {
    if (Contains(along, dim)) continue;
    elements *= JoinedAt(tensor.shape[dim], tensor.layout, dim, mesh, coordinate).size;
  }
  return Saturated(elements * count);
}

Collectives& Collectives::AllReduce(const Statistic& statistic) {
  return Fail(AddStatistic(Collective::kAllReduce, statistic));
}

Collectives& Collectives::AllReducePairs(const Statistic& statistic) {
  Statistic indices = statistic;
  indices.dtype = DType::kInt64;
  return AllReduce(statistic).AllReduce(indices);
}

Collectives& Collectives::AllGather(const Statistic& statistic) {
  return Fail(AddStatistic(Collective::kAllGather, statistic));
}

Collectives& Collectives::Fetch(Operand source, Operand guide,
                                absl::Span<const Footprint> footprints) {
  return Fail(AddFetch(source, guide, footprints));
}

Collectives& Collectives::Fail(const absl::Status& status) {
  status_.Update(status);
  return *this;
}

absl::StatusOr<absl::InlinedVector<int, 1>> Collectives::SlotsOf(Operand operand) const {
  const std::optional<SlotRange> range = call_.Find(operand);
  if (!range) return Invalid("no operand is named ", Quoted(operand.name));
  absl::InlinedVector<int, 1> slots;
  for (int slot = range->first; slot < range->end(); ++slot) {
    if (call_.slots()[slot]) slots.push_back(slot);
  }
  if (slots.empty()) return Invalid(Quoted(operand.name), " is no tensor in this call");
  return slots;
}

absl::Status Collectives::AddStatistic(Collective collective, const Statistic& statistic) {
  const bool has_like = !statistic.like.name.empty();
  ASSIGN_OR_RETURN(const auto of, SlotsOf(statistic.of));
  ASSIGN_OR_RETURN(const auto like, has_like ? SlotsOf(statistic.like) : of);
  if (statistic.count < 0) return Invalid("a statistic's count is negative: ", statistic.count);
  const TensorSpec& source = *call_.slots()[of[0]];
  Statement& statement = statements_.emplace_back();
  statement.tensor = {call_.slots()[like[0]]->shape, statistic.dtype.value_or(source.dtype),
                      layouts_[like[0]]};
  statement.along = statistic.along;
  statement.count = statistic.count;
  statement.order = layouts_[of[0]];
  AxisSet axes = 0;
  for (const int axis : EachAxis(statement.order.split_axes())) {
    const bool is_combined = has_like ? !statement.tensor.layout[axis].is_shard()
                                      : Contains(statistic.along, statement.order[axis].dim());
    axes |= AxisSet{is_combined} << axis;
  }
  const int64_t elements = statement.ElementsAt(mesh_, {});
  axes = elements == 0 ? 0 : WithoutUnitAxes(axes, mesh_);
  const int64_t bytes = Saturated(__int128_t{elements} * ByteSize(statement.tensor.dtype));
  statement.stated = {collective, axes, StatisticBytes(collective, bytes, mesh_.GroupSize(axes))};
  return absl::OkStatus();
}

absl::Status Collectives::AddFetch(Operand source, Operand guide,
                                   absl::Span<const Footprint> footprints) {
  Statement& statement = statements_.emplace_back();
  ASSIGN_OR_RETURN(statement.sources, SlotsOf(source));
  ASSIGN_OR_RETURN(auto guides, SlotsOf(guide));
  if (statement.sources[0] >= call_.inputs().size()) return Invalid("only an input can be fetched");
  const int dims = call_.slots()[guides[0]]->dims();
  // As cat does, a list passes over a tensor of shape [0].
  const auto is_skipped = [&](int slot) {
    return dims > 1 && call_.slots()[slot]->shape == Shape{0};
  };
  absl::erase_if(statement.sources, is_skipped);
  if (statement.sources.empty()) return Invalid(Quoted(source.name), " has nothing to fetch");
  if (statement.sources.size() + guides.size() > 2 && footprints.size() != 1) {
    return Invalid("a list of tensors takes one footprint, found ", footprints.size());
  }
  TensorSpec& joined = statement.tensor = *call_.slots()[statement.sources[0]];
  joined.layout = layouts_[statement.sources[0]];
  AxisSet axes = 0;
  for (const Footprint& footprint : footprints) {
    const int dim = footprint.dim < 0 ? footprint.dim + joined.dims() : footprint.dim;
    if (dim < 0 || dim >= joined.dims() || statement.movement().FetchOn(dim) != nullptr) {
      return Invalid("a footprint's dim ", footprint.dim, " is out of range, or comes twice");
    }
    FetchedDim& fetch = statement.fetched.emplace_back(FetchedDim{footprint});
    fetch.footprint.dim = dim;
    for (const int slot : statement.sources) {
      if (OnlySplits(layouts_[slot]) != OnlySplits(joined.layout)) {
        return Invalid("a list's tensors are split unalike");
      }
      fetch.sources.push_back(call_.slots()[slot]->size(dim));
      joined.dtype = Promote(joined.dtype, call_.slots()[slot]->dtype);
    }
    const Layout cut = OnDim(joined.layout, dim);
    for (const int slot : guides) {
      if (dim >= call_.slots()[slot]->dims() || OnDim(layouts_[slot], dim) != cut) {
        return Invalid(Quoted(source.name), " and ", Quoted(guide.name),
                       " are not split alike on dim ", dim);
      }
      fetch.guides.push_back(call_.slots()[slot]->shape[dim]);
    }
    if (!cut.is_plain())
      return Invalid("dim ", dim, " is not split plainly, and cannot be fetched");
    joined.shape[dim] = std::accumulate(fetch.sources.begin(), fetch.sources.end(), int64_t{0});
    RETURN_IF_ERROR(CheckFootprint(fetch, joined.shape[dim]));
    axes |= cut.split_axes();
  }
  axes = WithoutUnitAxes(axes, mesh_);
  const int64_t elements = axes == 0 ? 0 : ExchangedElements(statement.movement(), mesh_);
  statement.stated = {Collective::kExchange, elements == 0 ? 0 : axes,
                      Saturated(__int128_t{elements} * ByteSize(joined.dtype))};
  return absl::OkStatus();
}

void Collectives::AddMove(Collective collective, int slot, AxisSet axes, Layout from, Layout to) {
  const AxisSet units = 0xFF & ~WithoutUnitAxes((1U << mesh_.axes()) - 1, mesh_);
  const TensorSpec& whole = *call_.slots()[slot];
  const Layout split = collective == Collective::kAllGather ? from : to;
  const int64_t block = ElementCount(LargestPiece(whole.shape, split, mesh_));
  const int64_t bytes =
      StatisticBytes(Collective::kAllGather, block * ByteSize(whole.dtype), mesh_.GroupSize(axes));
  statements_.push_back({.stated = {collective, axes & ~units, bytes},
                         .tensor = {whole.shape, whole.dtype, from.Without(units)},
                         .to = to.Without(units)});
}

void StateGather(Collectives& c, Operand input, int dim) {
  const auto slots = c.SlotsOf(input);
  if (!slots.ok()) return void(c.Fail(slots.status()));
  const Layout from = c.layouts_[slots->front()];
  const AxisSet axes = from.AxesSplitting(dim);
  c.AddMove(Collective::kAllGather, slots->front(), axes, from, from.Without(axes));
}

void StateScatter(Collectives& c, Operand result, Operand factor, int dim) {
  const auto results = c.SlotsOf(result);
  const auto factors = c.SlotsOf(factor);
  if (!results.ok() || !factors.ok()) return void(c.Fail(results.status()).Fail(factors.status()));
  const Layout to = c.layouts_[results->front()];
  const AxisSet axes = c.layouts_[factors->front()].AxesSplitting(dim) & to.split_axes();
  Layout from = to.Without(axes);
  for (const int axis : EachAxis(axes)) from = from.With(axis, Placement::Partial());
  c.AddMove(Collective::kReduceScatter, results->front(), axes, from, to);
}

absl::StatusOr<Statements> StatementsOf(const Call& call, const Rewrite& rewrite,
                                        absl::Span<const Layout> layouts, const Mesh& mesh) {
  if (rewrite.communicates == nullptr) return Statements();
  Collectives collectives(call, rewrite, layouts, mesh);
  collectives.Fail(Contained("it", [&] { rewrite.communicates(call, collectives); }));
  collectives.Fail(call.misuse());
  if (collectives.status_.ok()) return std::move(collectives.statements_);
  return Within(absl::StrCat("the collectives of rewrite ", rewrite.name), collectives.status_);
}

absl::StatusOr<StatedCollectives> CollectivesOf(const Call& call, const Strategy& strategy,
                                                const Mesh& mesh) {
  StatedCollectives all;
  if (!Communicates(strategy)) return all;
  if (!call.entries().empty()) return CollectivesOfEntries(call, strategy, mesh);
  const Adapter* adapter = call.op().origin().adapter.get();
  if (adapter != nullptr && adapter->HasLifted(*strategy.rewrite)) {
    ASSIGN_OR_RETURN(const TargetCall mapped, adapter->Map(call));
    ASSIGN_OR_RETURN(const Strategy of_target, adapter->TargetStrategy(call, mapped, strategy));
    return CollectivesOf(mapped.call, of_target, mesh);
  }
  for (const Rewrite* rewrite : RewritesOf(strategy)) {
    ASSIGN_OR_RETURN(const Statements statements,
                     StatementsOf(call, *rewrite, strategy.layouts, mesh));
    for (const Statement& statement : statements) {
      if (statement.stated.axes != 0) all.push_back(statement.stated);
    }
  }
  return all;
}

}  // namespace shardwise
