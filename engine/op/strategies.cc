// Writing rows, and the checks that every row passes. algebra.cc and factors.cc derive rows.
#include "engine/op/strategies.h"

#include <algorithm>
#include <cstring>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/program.h"
#include "engine/op/ragged.h"

namespace shardwise {
namespace {

// Whether a number that every rank has whole can be read as this pending reduction.
bool ConstantPassesFor(double constant, Reduce reduce) {
  if (reduce == Reduce::kSum) return constant == 0;
  return reduce != Reduce::kProduct || constant == 1 || constant == 0;
}

constexpr Rewrite kLocalCounts = {"local_counts", RunOnLocalCounts, nullptr, /*composes=*/true};

absl::Status UnknownOperand(const Call& call, Operand operand) {
  if (operand.index >= 0 && call.Find(Operand(operand.name))) {
    return Invalid(Quoted(operand.name), " has no entry ", operand.index);
  }
  std::vector<std::string_view> names = {"result"};
  for (const Parameter& argument : call.schema().arguments) names.push_back(argument.name);
  for (const Parameter& result : call.schema().results) names.push_back(result.name);
  return Invalid("no operand is named ", Quoted(operand.name), DidYouMean(operand.name, names));
}

}  // namespace

RowBuilder& RowBuilder::SetSlot(int slot, Placement placement) {
  Strategies& s = strategies_;
  if (slot < 0 || slot >= s.call_.slots().size()) {
    s.Fail(Invalid("there is no slot ", slot));
    return *this;
  }
  const Slot& tensor = s.call_.slots()[slot];
  const bool is_input = slot < s.call_.inputs().size();
  s.names_input_ |= is_input;
  if (!tensor) return *this;
  s.places_input_ |= is_input;
  s.Current()[slot] = placement;
  s.is_impossible_ |= placement.is_shard() && placement.dim() >= tensor->dims();
  s.is_impossible_ |= placement == Placement::Partial(Reduce::kAvg) && !IsFloating(tensor->dtype);
  return *this;
}

RowBuilder& RowBuilder::Set(Placement placement, Operands operands) {
  Strategies& s = strategies_;
  for (const Operand operand : operands) {
    const SlotRange slots = s.Resolve(operand);
    for (int slot = slots.first; slot < slots.end(); ++slot) SetSlot(slot, placement);
    if (slots.count != 0 || s.call_.schema().Find(operand.name) < 0) continue;
    s.names_input_ = true;
    if (const std::optional<double> constant = s.call_.Number(operand.name)) {
      s.is_impossible_ |=
          placement.is_partial() && !ConstantPassesFor(*constant, placement.reduce());
    }
  }
  return *this;
}

RowBuilder& RowBuilder::Shard(int dim, Operands operands) {
  Strategies& s = strategies_;
  for (const Operand operand : operands) {
    const SlotRange slots = s.Resolve(operand);
    // A number is a 0-d tensor, with no dim to split.
    s.is_impossible_ |=
        slots.count == 0 && s.call_.Has(operand.name) && s.call_.Number(operand.name);
    for (int slot = slots.first; slot < slots.end(); ++slot) {
      const Slot& tensor = s.call_.slots()[slot];
      const int wrapped = dim < 0 && tensor ? dim + tensor->dims() : dim;
      const bool exists = wrapped >= 0 && wrapped < kMaxDims;
      s.is_impossible_ |= tensor && !exists;
      SetSlot(slot, exists ? Placement::Shard(wrapped) : Placement());
    }
  }
  return *this;
}

RowBuilder& RowBuilder::Partial(Reduce reduce, Operands operands) {
  return Set(Placement::Partial(reduce), operands);
}

RowBuilder& RowBuilder::ShardBroadcast(int dim, const Shape& shape, Operands operands) {
  Strategies& s = strategies_;
  const int dims = static_cast<int>(shape.size());
  const int from_end = dim < 0 ? dim : dim - dims;
  if (from_end < -dims || from_end >= 0) {
    s.is_impossible_ = true;
    return *this;
  }
  for (const Operand operand : operands) {
    const SlotRange slots = s.Resolve(operand);
    for (int slot = slots.first; slot < slots.end(); ++slot) {
      const Slot& tensor = s.call_.slots()[slot];
      if (tensor && tensor->dims() >= -from_end &&
          tensor->size(from_end) == shape[dims + from_end]) {
        SetSlot(slot, Placement::Shard(tensor->dims() + from_end));
      }
    }
  }
  return *this;
}

RowBuilder& RowBuilder::Require(Condition::Kind kind, SlotRange slots, int64_t other) {
  Strategies& s = strategies_;
  s.names_condition_ = true;
  for (int slot = slots.first; slot < slots.end() && !s.is_impossible_; ++slot) {
    const Placement placement = s.Current()[slot];
    if (!placement.is_shard()) continue;
    const int64_t size = s.call_.slots()[slot]->shape[placement.dim()];
    s.rows_.conditions_.push_back({kind, slot, placement.dim(), size, other});
    ++s.rows_.notes_.back().conditions;
  }
  return *this;
}

RowBuilder& RowBuilder::Even(Operand operand) {
  return Require(Condition::Kind::kEven, strategies_.Resolve(operand), 0);
}

RowBuilder& RowBuilder::Aligned(Operand operand, int64_t other_size) {
  return Require(Condition::Kind::kAligned, strategies_.Resolve(operand), other_size);
}

RowBuilder& RowBuilder::AtLeast(Operand operand, int64_t piece) {
  return Require(Condition::Kind::kAtLeast, strategies_.Resolve(operand), piece);
}

RowBuilder& RowBuilder::Local(std::string_view argument, Operand operand) {
  Strategies& s = strategies_;
  const int position = s.call_.schema().Find(argument);
  const SlotRange slots = s.Resolve(operand);
  const std::vector<Parameter>& arguments = s.call_.schema().arguments;
  if (position < 0 || arguments[position].type != Type::kInt || arguments[position].is_list) {
    s.Fail(Invalid("only an integer argument can be made local, found ", Quoted(argument)));
    return *this;
  }
  const int64_t count = s.call_.IntOr(argument, 0);
  if (count < 1 || slots.count == 0 || !s.Current()[slots.first].is_shard()) return *this;
  if (s.is_impossible_) return *this;
  s.rows_.counted_dims_.push_back({position, slots.first, s.Current()[slots.first].dim()});
  return Require(Condition::Kind::kAligned, {slots.first, 1}, count)
      .WithRewrite(kLocalCounts)
      .AlsoStrided();
}

RowBuilder& RowBuilder::Rewriting(const Rewrite& rewrite) {
  const Rewrite* earlier = std::exchange(strategies_.rows_.notes_.back().rewrite, &rewrite);
  if (earlier != nullptr && (earlier == &kLocalCounts) != (&rewrite == &kLocalCounts)) {
    strategies_.Fail(
        Invalid("a row that makes an argument local can have no other rewrite; let "
                "that one pass the local value"));
  }
  return *this;
}

RowBuilder& RowBuilder::ElseRewrite(const Rewrite& rewrite) {
  strategies_.rewrites_only_to_mend_ = true;
  return Rewriting(rewrite);
}

RowBuilder& RowBuilder::WithRewrite(const Rewrite& rewrite) {
  strategies_.rows_.notes_.back().needs_both = true;
  return Rewriting(rewrite);
}

RowBuilder& RowBuilder::AlsoStrided() {
  strategies_.rows_.notes_.back().rewrites_any_piece = true;
  return *this;
}

RowBuilder& RowBuilder::Ragged(Pattern pattern, Operands operands, bool waits) {
  Strategies& s = strategies_;
  Rows::Notes& notes = s.rows_.notes_.back();
  notes.pattern = pattern;
  for (const Operand operand : operands) {
    const SlotRange slots = s.Resolve(operand);
    for (int slot = slots.first; slot < slots.end(); ++slot) {
      if (!s.Current()[slot].is_shard()) continue;
      notes.ragged_slots |= 1U << slot;
      notes.ragged_rows = s.call_.slots()[slot]->size(s.Current()[slot].dim());
    }
  }
  if (const std::optional<RoutedBy> by = RoutedByOf(s.call_)) {
    s.rows_.routing_slot_ = s.Resolve(by->argument).first;
  }
  s.waits_ = waits;
  s.is_impossible_ |= !s.features().ragged || notes.ragged_slots == 0;
  s.rows_.has_patterns_ |= !s.is_impossible_;
  return *this;
}

SlotRange Strategies::Resolve(Operand operand) {
  const std::optional<SlotRange> slots = call_.Find(operand);
  if (!slots) Fail(UnknownOperand(call_, operand));
  return slots.value_or(SlotRange());
}

absl::Span<Placement> Strategies::Current() {
  return absl::MakeSpan(rows_.placements_).last(rows_.width_);
}

RowBuilder Strategies::Row() {
  EndRow();
  rows_.placements_.resize(rows_.placements_.size() + rows_.width_);
  rows_.notes_.push_back({.first_condition = static_cast<int>(rows_.conditions_.size())});
  is_open_ = true;
  is_impossible_ = names_input_ = places_input_ = false;
  names_condition_ = rewrites_only_to_mend_ = waits_ = false;
  return RowBuilder(*this);
}

// Fits the row to a derived form, and says whether the form can take it.
bool Strategies::Completes(absl::Span<Placement> row) const {
  const int inputs = static_cast<int>(call_.inputs().size());
  for (const Write& write : call_.writes()) {
    if (write.output < 0) continue;
    Placement& before = row[write.input];
    const Placement after = row[inputs + write.output];
    if (IsOutArgument(call_, write.input)) before = after;
    if (before == after) continue;
    // A call over lists returns nothing, so it has no way to say that a placement changed.
    if (call_.is_entry()) return false;
    if (call_.op().form == Form::kInPlace && (before.is_shard() || after.is_shard())) return false;
  }
  for (int input = 0; call_.is_entry() && input < inputs; ++input) {
    if (call_.IsShared(input) && !row[input].is_replicate()) return false;
  }
  return true;
}

bool Strategies::RepeatsEarlier(absl::Span<const Placement> row) const {
  if (rows_.notes_.back().ragged_slots != 0) return false;
  for (int earlier = 0; earlier + 1 < rows_.size(); ++earlier) {
    if (rows_.rewrite(earlier) == nullptr && rows_.conditions(earlier).empty() &&
        rows_.notes_[earlier].regroups != Rows::Regroups::kInner &&
        std::equal(row.begin(), row.end(), rows_[earlier].begin())) {
      return true;
    }
  }
  return false;
}

bool Strategies::Allows(const Rewrite& rewrite) const {
  if (rewrite.communicates != nullptr && !features().collectives) return false;
  // Entries share one local call, and only a collective is worth taking that apart for.
  return !call_.is_entry() || (rewrite.communicates != nullptr && call_.writes().empty());
}

void Strategies::EndRow() {
  if (!std::exchange(is_open_, false)) return;
  Rows::Notes& notes = rows_.notes_.back();
  if (rewrites_only_to_mend_) {
    if (!names_condition_ || notes.needs_both) {
      Fail(Invalid("rewrite ", notes.rewrite->name,
                   " is to run where a condition fails, but its row ",
                   notes.needs_both ? "always rewrites" : "has none"));
    }
    // The conditions were all on tensors that this call lacks, or that the row leaves whole.
    if (notes.conditions == 0) notes.rewrite = nullptr;
  }
  if (notes.rewrite != nullptr && !Allows(*notes.rewrite)) {
    is_impossible_ |= rows_.always_rewrites(rows_.size() - 1);
    notes.rewrite = nullptr;
  }
  if (const Rewrite* unfused = call_.op().def().unfused) {
    notes.rewrite = unfused;
    notes.needs_both = true;
  }
  const bool is_void = names_input_ && !places_input_;
  if (!is_impossible_ && !is_void && Completes(Current()) && !RepeatsEarlier(Current())) {
    if (!waits_) return;
    rows_.waiting_.push_back({{Current().begin(), Current().end()}, notes});
  }
  rows_.conditions_.resize(notes.first_condition);
  rows_.placements_.resize(rows_.placements_.size() - rows_.width_);
  rows_.notes_.pop_back();
}

Strategies& Strategies::Pointwise() {
  const absl::Span<const Slot> slots = call_.slots();
  const absl::Span<const Slot> leading = call_.outputs().empty() ? slots : call_.outputs();
  if (leading.empty() || !leading[0]) return *this;
  const Shape& shape = leading[0]->shape;
  for (int from_end = -leading[0]->dims(); from_end < 0; ++from_end) {
    RowBuilder row = Row();
    for (int slot = 0; slot < slots.size(); ++slot) {
      const Slot& tensor = slots[slot];
      if (tensor && tensor->dims() >= -from_end &&
          tensor->size(from_end) == shape.end()[from_end]) {
        row.SetSlot(slot, Placement::Shard(tensor->dims() + from_end));
      }
    }
  }
  return *this;
}

Strategies& Strategies::AlsoPartial(Operand operand, Reduce reduce) {
  EndRow();
  const SlotRange slots = Resolve(operand);
  if (slots.count == 0 || !call_.slots()[slots.first]) return *this;
  for (int row = 0, count = rows_.size(); row < count; ++row) {
    if (!rows_[row][slots.first].is_replicate()) continue;
    RowBuilder again = Row();
    std::ranges::copy(rows_[row], Current().begin());
    rows_.notes_.back() = rows_.notes_[row];
    rows_.notes_.back().first_condition = static_cast<int>(rows_.conditions_.size());
    for (int i = 0; i < rows_.conditions(row).size(); ++i) {
      rows_.conditions_.push_back(Condition(rows_.conditions(row)[i]));
    }
    again.Partial(reduce, {operand});
  }
  return *this;
}

Strategies& Strategies::Fail(const absl::Status& status) {
  status_.Update(status);
  return *this;
}

absl::Status Strategies::Finish() {
  EndRow();
  return status_.ok() ? call_.misuse() : status_;
}

}  // namespace shardwise
