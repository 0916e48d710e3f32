#include "engine/plan/strategy_set.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/pieces.h"
#include "engine/plan/roofline.h"
#include "engine/solve/candidates.h"
#include "engine/solve/solve.h"

namespace shardwise {
namespace {

// Two axes take every pair of rows, even past `most_options`, up to this.
constexpr int kMostPairs = 1024;

std::vector<int> ActiveAxes(const Mesh& mesh) {
  std::vector<int> axes;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (mesh.size(axis) > 1) axes.push_back(axis);
  }
  return axes;
}

bool DividesWork(Placement placement, const TensorSpec& tensor) {
  return placement.is_shard() && tensor.shape[placement.dim()] > 1;
}

// A bit for a placement that is not R and yet divides no work.
uint64_t IdleBit(Placement placement, const TensorSpec& tensor) {
  if (placement.is_replicate() || DividesWork(placement, tensor)) return 0;
  return uint64_t{1} << (placement.is_shard() ? placement.dim()
                                              : kMaxDims + static_cast<int>(placement.reduce()));
}

uint64_t IdleBits(const Column& column, const TensorSpec& tensor, int axes) {
  uint64_t bits = 0;
  for (const Layout layout : column.distinct) {
    for (int axis = 0; axis < axes; ++axis) bits |= IdleBit(layout[axis], tensor);
  }
  return bits;
}

// `idle_arrivals` has the IdleBits of each input. An input may be worth making a pending sum, as a
// bias is beside a split product, but not a pending max, min or product.
bool IsUseful(absl::Span<const Placement> row, const Call& call,
              absl::Span<const uint64_t> idle_arrivals) {
  bool is_useful = false;
  for (int slot = 0; slot < row.size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) continue;
    is_useful |= DividesWork(row[slot], *tensor);
    if (slot >= idle_arrivals.size()) continue;
    if ((IdleBit(row[slot], *tensor) & idle_arrivals[slot]) != 0) {
      is_useful = true;
    } else if (row[slot].is_partial() && row[slot].reduce() > Reduce::kAvg) {
      return false;
    }
  }
  return is_useful;
}

// A strided split that an input may arrive with.
struct Stride {
  int slot;
  int axis;
  int dim;
  int groups;

  friend auto operator<=>(const Stride&, const Stride&) = default;
};

std::set<Stride> StridesOf(absl::Span<const Column* const> arrivals) {
  std::set<Stride> strides;
  for (int slot = 0; slot < arrivals.size(); ++slot) {
    if (arrivals[slot] == nullptr) continue;
    for (const Layout layout : arrivals[slot]->distinct) {
      for (const int axis : EachAxis(layout.strided_axes())) {
        strides.insert({slot, axis, layout[axis].dim(), layout.pattern(axis).count});
      }
    }
  }
  return strides;
}

// Strides begin at a reshape, and are worth keeping only on the axis that an input has them on. Nor
// are they worth an empty piece.
bool HasUsefulStrides(const Strategy& strategy, const Call& call, const Rows& rows,
                      absl::Span<const Choice> choices, const std::set<Stride>& strides,
                      const Mesh& mesh) {
  for (const auto [axis, row] : choices) {
    const auto is_kept = [&](const Stride& stride) {
      const Layout layout = strategy.layouts[stride.slot];
      return stride.axis == axis && layout[axis] == Placement::Shard(stride.dim) &&
             layout.groups(axis) == stride.groups;
    };
    const Pattern pattern = rows.pattern(row);
    if (pattern.is_plain() || pattern.is_ragged()) continue;
    if (std::ranges::none_of(strides, is_kept)) return false;
  }
  for (int slot = 0; slot < strategy.layouts.size(); ++slot) {
    const Layout layout = strategy.layouts[slot];
    for (const int axis : EachAxis(layout.strided_axes())) {
      const int dim = layout[axis].dim();
      if (PieceSizes(call.slots()[slot]->shape[dim], layout, dim, mesh)->back() == 0) return false;
    }
  }
  return true;
}

void ForgetIds(Value& value) {
  if (auto* tensor = value.If<TensorSpec>()) tensor->id = -1;
  if (auto* list = value.If<Value::List>()) std::ranges::for_each(*list, ForgetIds);
}

// How often the row may change from one axis to the next, for at most `most` combinations, or
// `most_with_one` if it changes once.
int MostChanges(int rows, int axes, int most_with_one, int most) {
  double total = rows;
  double with_changes = rows;
  for (int changes = 1; changes < axes; ++changes) {
    with_changes *= (rows - 1.0) * (axes - changes) / changes;
    total += with_changes;
    if (total > (changes > 1 ? most : most_with_one)) return changes - 1;
  }
  return axes;
}

void Extend(int rows, int axes, int changes, std::vector<int>& prefix,
            std::vector<std::vector<int>>& all) {
  if (prefix.size() == axes) return all.push_back(prefix);
  for (int row = 0; row < rows; ++row) {
    const int left = changes - (!prefix.empty() && prefix.back() != row);
    if (left < 0) continue;
    prefix.push_back(row);
    Extend(rows, axes, left, prefix, all);
    prefix.pop_back();
  }
}

}  // namespace

// Each entry has one of `rows` for each active axis. The first is all zeros.
std::vector<std::vector<int>> StrategySetPool::RowsByAxis(int rows, bool has_features) const {
  const std::vector<int> axes = ActiveAxes(mesh_);
  const int count = static_cast<int>(axes.size());
  // The strategies with one change are those of the coarser meshes, and are worth the most.
  const int room = has_features && count > 2 ? most_options_ : kMostPairs;
  const int changes = MostChanges(rows, count, room, most_options_);
  std::vector<std::vector<int>> all;
  std::vector<int> prefix;
  Extend(rows, count, changes, prefix, all);
  for (size_t i = 0; changes == 0 && i < coarsenings_.size(); ++i) {
    if (all.size() + rows * (rows - 1) > kMostPairs) break;
    for (int pair = 0; pair < rows * rows; ++pair) {
      if (pair / rows == pair % rows) continue;
      std::vector<int>& row_of_axis = all.emplace_back(count, pair % rows);
      std::fill_n(row_of_axis.begin(), Layout::CountAxes(coarsenings_[i].outer), pair / rows);
    }
  }
  return all;
}

// On two axes even all strategies are few.
bool StrategySetPool::IsLate() {
  is_cut_short_ = is_cut_short_ || (ActiveAxes(mesh_).size() > 2 && monitor_.IsLate());
  return is_cut_short_;
}

struct StrategySetPool::Question {
  const Call& call;
  absl::Span<const uint64_t> idle_arrivals;
  const std::set<Stride>& strides;
  bool with_rewrites;
  const RoutedNode& routed;
};

// Adds those with layouts that `set` lacks.
absl::Status StrategySetPool::AddStrategies(const Question& question, Features features,
                                            StrategySet& set) {
  const Call& call = question.call;
  features.ragged &= question.routed.routing.has_value();
  ASSIGN_OR_RETURN(Rows rows, Rows::Of(call, features));
  for (const Stride& s : question.strides)
    rows.AddPattern(call, s.slot, s.dim, {.count = s.groups});
  for (const auto [slot, dim, pattern] : question.routed.inputs) {
    rows.AddPattern(call, slot, dim, pattern);
  }
  std::vector<int> useful = {0};
  for (int row = 1; row < rows.size(); ++row) {
    if (IsUseful(rows[row], call, question.idle_arrivals)) useful.push_back(row);
  }
  std::set<decltype(Strategy::layouts)> known;
  for (const Strategy& strategy : set.strategies) known.insert(strategy.layouts);
  const std::vector<int> axes = ActiveAxes(mesh_);
  for (const std::vector<int>& row_of_axis :
       RowsByAxis(static_cast<int>(useful.size()), features.any())) {
    const bool is_uniform =
        std::ranges::adjacent_find(row_of_axis, std::not_equal_to()) == row_of_axis.end();
    if ((features.any() || !is_uniform) && IsLate()) continue;
    absl::InlinedVector<Choice, kMaxAxes> choices;
    for (int i = 0; i < axes.size(); ++i) choices.push_back({axes[i], useful[row_of_axis[i]]});
    std::optional<Strategy> strategy = Combine(rows, choices, mesh_);
    if (!strategy || (strategy->rewrite != nullptr && !question.with_rewrites)) continue;
    const std::optional<int> read = question.routed.read_slot;
    if (read && strategy->layouts[*read] != Layout()) continue;
    if (features.any() &&
        (!HasUsefulStrides(*strategy, call, rows, choices, question.strides, mesh_) ||
         !known.insert(strategy->layouts).second)) {
      continue;
    }
    ASSIGN_OR_RETURN(set.seconds.emplace_back(),
                     ComputeSeconds(registry_, call, *strategy, mesh_, device_));
    ASSIGN_OR_RETURN(const auto inner, InnerCollectivesOf(call, *strategy, mesh_));
    if (Communicates(*strategy) || !set.sent.empty()) set.sent.resize(set.seconds.size());
    for (const InnerCollective& collective : inner) set.sent.back() += collective.cost;
    set.strategies.push_back(*std::move(strategy));
  }
  return absl::OkStatus();
}

absl::StatusOr<const StrategySet*> StrategySetPool::OfCall(const Call& call,
                                                           absl::Span<const Column* const> arrivals,
                                                           bool with_rewrites,
                                                           const RoutedNode& routed) {
  Key key;
  for (int slot = 0; slot < arrivals.size(); ++slot) {
    const Column* column = arrivals[slot];
    key.push_back(column != nullptr ? IdleBits(*column, *call.inputs()[slot], mesh_.axes()) : 0);
  }
  for (int slot = 0; call.is_entry() && slot < arrivals.size(); ++slot) {
    key.push_back(call.IsShared(slot));
  }
  const std::set<Stride> strides = features_.strided ? StridesOf(arrivals) : std::set<Stride>();
  key.insert(key.end(), {with_rewrites, strides.size()});
  for (const Stride& s : strides) {
    key.insert(key.end(),
               {static_cast<uint64_t>(s.slot), static_cast<uint64_t>(s.axis * kMaxDims + s.dim),
                static_cast<uint64_t>(s.groups)});
  }
  key.insert(key.end(),
             {routed.routing.has_value(), routed.read_slot.has_value(), routed.inputs.size()});
  for (const auto [slot, dim, pattern] : routed.inputs) {
    key.insert(key.end(),
               {static_cast<uint64_t>(slot * kMaxDims + dim), static_cast<uint64_t>(pattern.kind),
                static_cast<uint64_t>(pattern.count)});
  }
  Request request = call.ToRequest();
  std::ranges::for_each(request.args, ForgetIds);
  call_key_.Write(request, mesh_, {});
  key.insert(key.end(), call_key_.words().begin(), call_key_.words().end());
  if (const auto found = by_call_.find(key); found != by_call_.end()) return found->second;

  const Question question = {call, {key.data(), arrivals.size()}, strides, with_rewrites, routed};
  StrategySet set;
  RETURN_IF_ERROR(AddStrategies(question, Features(), set));
  if (features_.any() && !IsLate()) RETURN_IF_ERROR(AddStrategies(question, features_, set));
  return by_call_[std::move(key)] = Store(std::move(set));
}

const StrategySet* StrategySetPool::OfFreeTensor(const Shape& shape) {
  std::vector<Placement> placements = {Placement::Replicate()};
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] > 1) placements.push_back(Placement::Shard(dim));
  }
  const std::vector<int> axes = ActiveAxes(mesh_);
  std::vector<Layout> layouts;
  for (const std::vector<int>& row_of_axis : RowsByAxis(static_cast<int>(placements.size()))) {
    Layout& layout = layouts.emplace_back();
    for (int i = 0; i < axes.size(); ++i) layout = layout.With(axes[i], placements[row_of_axis[i]]);
  }
  return OfLayouts(layouts);
}

const StrategySet* StrategySetPool::OfLayout(Layout layout) { return OfLayouts({layout}); }

const StrategySet* StrategySetPool::OfLayouts(const std::vector<Layout>& layouts) {
  const StrategySet*& known = by_layouts_[layouts];
  if (known != nullptr) return known;
  StrategySet set = {.seconds = std::vector<double>(layouts.size())};
  for (const Layout layout : layouts) set.strategies.push_back({.layouts = {layout}});
  return known = Store(std::move(set));
}

const StrategySet* StrategySetPool::Store(StrategySet set) {
  for (int slot = 0; slot < set.strategies[0].layouts.size(); ++slot) {
    std::vector<Layout> layouts;
    layouts.reserve(set.size());
    for (const Strategy& strategy : set.strategies) layouts.push_back(strategy.layouts[slot]);
    set.columns.push_back(Intern(std::move(layouts)));
  }
  return &sets_.emplace_back(std::move(set));
}

const Column* StrategySetPool::Intern(std::vector<Layout> layouts) {
  const auto [place, is_new] = columns_.try_emplace(layouts);
  Column& column = place->second;
  if (!is_new) return &column;
  column.layouts = std::move(layouts);
  for (const Layout layout : column.layouts) {
    const auto index = std::ranges::find(column.distinct, layout) - column.distinct.begin();
    if (index == column.distinct.size()) column.distinct.push_back(layout);
    column.index.push_back(static_cast<int>(index));
  }
  return &column;
}

}  // namespace shardwise
