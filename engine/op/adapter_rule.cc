// An adapter's rows and rewrites, from those of its target.
#include <algorithm>
#include <optional>

#include "engine/base/status.h"
#include "engine/op/adapter.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

using Placements = absl::InlinedVector<std::optional<Placement>, 8>;

// The slot that an input which is not passed on is split like, or -1.
int LeaderOf(const Call& call, int input, const Placements& placed) {
  const int count = static_cast<int>(placed.size());
  for (int i = 0; i < count; ++i) {
    const int slot = (static_cast<int>(call.inputs().size()) + i) % count;
    const Slot& tensor = call.slots()[slot];
    if (placed[slot] && tensor && tensor->shape == call.inputs()[input]->shape) return slot;
  }
  return -1;
}

// A row of the target, by the adapter's slots. Nothing if it places one tensor in two ways.
std::optional<Placements> Carried(const Call& call, const TargetCall& mapped,
                                  absl::Span<const Placement> row) {
  Placements passed(call.slots().size());
  for (int slot = 0; slot < row.size(); ++slot) {
    const int own = mapped.slots[slot];
    if (own < 0 || own >= passed.size()) continue;
    if (passed[own].value_or(row[slot]) != row[slot]) return std::nullopt;
    passed[own] = row[slot];
  }
  Placements all = passed;
  for (const Parameter& argument : call.op().origin().schema.arguments) {
    const SlotRange slots = call.Find({argument.name}).value_or(SlotRange());
    for (int input = slots.first; input < slots.end(); ++input) {
      const int leader =
          passed[input] || !call.inputs()[input] ? -1 : LeaderOf(call, input, passed);
      if (leader >= 0 && passed[leader]->is_shard()) all[input] = passed[leader];
    }
  }
  return all;
}

bool SplitsSizeThatIsRead(const TargetCall& mapped, const Placements& placed) {
  for (int input = 0; input < mapped.sizes_read.size(); ++input) {
    const Placement placement = placed[input].value_or(Placement());
    if (placement.is_shard() && (mapped.sizes_read[input] >> placement.dim() & 1) != 0) return true;
  }
  return false;
}

// Gives the results that the adapter leaves out the placements of the target's rows that agree with
// its strategy. They take their turns and groups from a tensor that is passed on.
absl::Status PlaceLeftOut(const Call& call, const TargetCall& mapped, const Strategy& strategy,
                          Strategy& of_target) {
  ASSIGN_OR_RETURN(const Rows rows, Rows::Of(mapped.call, Features::All()));
  std::array<Layout, kMaxAxes> models;  // For each axis, the layout in which its turn is latest.
  absl::InlinedVector<int, kMaxAxes> axes;
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    for (const Layout layout : strategy.layouts) {
      const bool is_first = models[axis][axis].is_replicate();
      if (is_first || (layout[axis].is_shard() && layout.turn(axis) >= models[axis].turn(axis))) {
        models[axis] = layout;
      }
    }
    if (!models[axis][axis].is_replicate()) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](int axis) { return models[axis].turn(axis); });
  for (const int axis : axes) {
    const auto agrees = [&](int row) {
      const std::optional<Placements> placed = Carried(call, mapped, rows[row]);
      for (int slot = 0; placed && slot < placed->size(); ++slot) {
        if ((*placed)[slot] && (*placed)[slot] != strategy.layouts[slot][axis]) return false;
      }
      return placed.has_value();
    };
    int row = 0;
    while (row < rows.size() && !agrees(row)) ++row;
    if (row == rows.size()) return Invalid("its target has no such row on axis ", axis);
    for (int slot = 0; slot < mapped.slots.size(); ++slot) {
      if (mapped.slots[slot] >= 0) continue;
      Layout& layout = of_target.layouts[slot] =
          of_target.layouts[slot].With(axis, rows[row][slot]);
      if (layout[axis].is_shard()) {
        layout = layout.WithPattern(axis, models[axis].pattern(axis)).value_or(layout);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Adapter::Rule(const Call& call, Strategies& s) {
  const Adapter& adapter = *call.op().origin().adapter;
  const absl::StatusOr<TargetCall> mapped = adapter.Map(call);
  const absl::StatusOr<Rows> rows =
      mapped.ok() ? Rows::Of(mapped->call, s.features()) : mapped.status();
  s.Fail(rows.status());
  for (int row = 1; rows.ok() && row < rows->size(); ++row) {
    if (rows->pattern(row).is_plain()) adapter.AddRow(call, *mapped, *rows, row, s);
  }
}

void Adapter::AddRow(const Call& call, const TargetCall& mapped, const Rows& rows, int row,
                     Strategies& s) const {
  const std::optional<Placements> placed = Carried(call, mapped, rows[row]);
  if (!placed) return;
  // On the pieces, the mapping would give the target other arguments than the row was written for.
  const bool sizes_agree = call.op().def().size_argument == size_argument_ &&
                           size_argument_.empty() == target_->def().size_argument.empty();
  const auto is_split = [](Placement placement) { return placement.is_shard(); };
  // An empty result is whole whatever was split, and the op's own sizes may not fit that piece.
  const auto is_empty = [](const Slot& result) { return result && result->elements() == 0; };
  const size_t first =
      std::ranges::any_of(call.outputs(), is_empty) ? 0 : mapped.call.inputs().size();
  const bool changes_sizes = std::ranges::any_of(rows[row].subspan(first), is_split);
  const bool runs_target = SplitsSizeThatIsRead(mapped, *placed) || (changes_sizes && !sizes_agree);
  // Without features, an adapter that leaves results out has no rows that rewrite.
  const bool can_rewrite = s.features().any() || picked_results_.empty() ||
                           picked_results_.size() == mapped.call.outputs().size();
  const bool must_rewrite = runs_target || rows.always_rewrites(row);
  if (must_rewrite && !can_rewrite) return;
  const Rewrite* rewrite = rows.rewrite(row);
  // A rewrite that mends the conditions is right where they hold, too.
  const bool mends = rewrite != nullptr && !rows.always_rewrites(row);
  const auto conditions =
      runs_target && mends ? absl::Span<const Condition>() : rows.conditions(row);
  const auto is_lost = [&](const Condition& condition) { return mapped.slots[condition.slot] < 0; };
  if (std::ranges::any_of(conditions, is_lost)) return;
  const Rows::Regroups regroups = rows.notes_[row].regroups;
  const auto own_slot = [&](int side) { return mapped.slots[rows.reshape_->slots[side]]; };
  if (regroups != Rows::Regroups::kNo && (own_slot(0) < 0 || own_slot(1) < 0)) return;

  RowBuilder builder = s.Row();
  if (regroups != Rows::Regroups::kNo) builder.Regroup({own_slot(0), own_slot(1)}, regroups);
  if (rewrite == nullptr || rows.rewrites_any_piece(row)) builder.AlsoStrided();
  for (int slot = 0; slot < placed->size(); ++slot) {
    const Placement placement = (*placed)[slot].value_or(Placement());
    if (!placement.is_replicate()) builder.SetSlot(slot, placement);
  }
  for (const Condition& condition : conditions) {
    builder.Require(condition.kind, {mapped.slots[condition.slot], 1}, condition.other);
  }
  if (must_rewrite) {
    builder.WithRewrite(Lifted(rewrite));
  } else if (mends && can_rewrite) {
    builder.ElseRewrite(Lifted(rewrite));
  }
}

const Rewrite& Adapter::Lifted(const Rewrite* rewrite) const {
  const auto build = [this](const Call& call, LocalProgram& p) {
    const absl::StatusOr<TargetCall> mapped = Map(call);
    const absl::StatusOr<Strategy> strategy =
        mapped.ok() ? TargetStrategy(call, *mapped, p.strategy_) : mapped.status();
    strategy.ok() ? p.ReturnAs(mapped->call, mapped->slots, *strategy) : p.Fail(strategy.status());
  };
  // CollectivesOf asks the target what it sends.
  OwnedRewrite::State state;
  if (rewrite != nullptr && rewrite->communicates != nullptr) state = [](auto&, auto&) {};
  const std::scoped_lock lock(mutex_);
  return lifted_
      .try_emplace(rewrite, rewrite != nullptr ? rewrite->name : "whole_sizes", build, state,
                   rewrite == nullptr || rewrite->composes)
      .first->second;
}

bool Adapter::HasLifted(const Rewrite& rewrite) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(lifted_, [&](const auto& entry) { return &entry.second == &rewrite; });
}

absl::StatusOr<Strategy> Adapter::TargetStrategy(const Call& call, const TargetCall& mapped,
                                                 const Strategy& strategy) const {
  Strategy of_target;
  for (const int slot : mapped.slots) {
    of_target.layouts.push_back(slot < 0 ? Layout() : strategy.layouts[slot]);
  }
  if (!picked_results_.empty()) RETURN_IF_ERROR(PlaceLeftOut(call, mapped, strategy, of_target));
  const std::scoped_lock lock(mutex_);
  for (const Rewrite* own : RewritesOf(strategy)) {
    for (const auto& [rewrite, lifted] : lifted_) {
      if (&lifted != own || rewrite == nullptr) continue;
      of_target.rewrite == nullptr ? void(of_target.rewrite = rewrite)
                                   : of_target.inner.push_back(rewrite);
    }
  }
  return of_target;
}

}  // namespace shardwise
