// The rows that follow from an op's declared algebra: the only way that a pending reduction passes.
#include <cmath>

#include "engine/op/strategies.h"

namespace shardwise {
namespace {

// Up to this many inputs, a reduction is offered through every subset of them; past it, through
// all at once, and up to kMostSingles through each alone.
constexpr int kMostSubsets = 4;
constexpr int kMostSingles = 16;

// Small integers wrap around at values that real data reaches.
bool IsRoomy(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// Whether adding terms of dtype `from` and then converting equals converting and then adding.
bool KeepsSums(DType from, DType to) {
  if (from == DType::kBool || to == DType::kBool) return false;
  if (IsFloating(from)) return IsFloating(to);
  return IsRoomy(from) || from == to;
}

// An integer wraps around in a narrower one. A float is taken to fit a roomy one, since converting
// it is undefined otherwise.
bool KeepsOrder(DType from, DType to) {
  if (IsComplex(from) || IsComplex(to)) return false;
  if (to == DType::kInt32 && IsInteger(from)) return from == to || ByteSize(from) < 4;
  return !IsInteger(to) || IsRoomy(to);
}

bool KeepsValues(DType from, DType to) {
  return from == to || (KeepsSums(from, to) && KeepsOrder(from, to));
}

Reduce Opposite(Reduce reduce) { return reduce == Reduce::kMax ? Reduce::kMin : Reduce::kMax; }

}  // namespace

bool Strategies::DTypesAllow(Needs needs, Operands inputs, Operands results) {
  const auto keeps = needs == Needs::kSums    ? KeepsSums
                     : needs == Needs::kOrder ? KeepsOrder
                                              : KeepsValues;
  // Lists may be long, but hold few dtypes.
  const auto dtypes_of = [this](Operands operands) {
    unsigned dtypes = 0;
    for (const Operand operand : operands) {
      const SlotRange range = Resolve(operand);
      for (const Slot& slot : call_.slots().subspan(range.first, range.count)) {
        if (slot) dtypes |= 1U << static_cast<int>(slot->dtype);
      }
    }
    return dtypes;
  };
  const unsigned result_dtypes = dtypes_of(results);
  for (unsigned from = dtypes_of(inputs); from != 0; from &= from - 1) {
    for (unsigned to = result_dtypes; to != 0; to &= to - 1) {
      if (!keeps(static_cast<DType>(std::countr_zero(from)),
                 static_cast<DType>(std::countr_zero(to)))) {
        return false;
      }
    }
  }
  return true;
}

void Strategies::Pass(Reduce from, Reduce to, Operands inputs, Operands results) {
  Row().Partial(from, inputs).Partial(to, results);
}

void Strategies::PassThroughAny(Reduce reduce, Operands inputs, Operands results) {
  absl::InlinedVector<int, kMostSingles> slots;
  for (const Operand operand : inputs) {
    const SlotRange range = Resolve(operand);
    for (int slot = range.first; slot < range.end(); ++slot) {
      if (call_.slots()[slot]) slots.push_back(slot);
    }
  }
  Pass(reduce, reduce, inputs, results);
  const auto pass_through = [&](unsigned subset) {
    RowBuilder row = Row().Partial(reduce, results);
    for (; subset != 0; subset &= subset - 1) {
      row.SetSlot(slots[std::countr_zero(subset)], Placement::Partial(reduce));
    }
  };
  if (slots.size() <= kMostSubsets) {
    for (unsigned subset = 1; subset + 1 < 1U << slots.size(); ++subset) pass_through(subset);
  } else if (slots.size() <= kMostSingles) {
    for (int i = 0; i < slots.size(); ++i) pass_through(1U << i);
  }
}

Strategies& Strategies::LinearIn(Operands inputs, Operands results) {
  if (!DTypesAllow(Needs::kSums, inputs, results)) return *this;
  Pass(Reduce::kSum, Reduce::kSum, inputs, results);
  PassThroughAny(Reduce::kAvg, inputs, results);
  return *this;
}

Strategies& Strategies::LinearInEach(Operands inputs, Operands results) {
  for (const Operand& input : inputs) LinearIn({&input, 1}, results);
  return *this;
}

Strategies& Strategies::AffineIn(Operands inputs, Operands results) {
  if (DTypesAllow(Needs::kSums, inputs, results)) PassThroughAny(Reduce::kAvg, inputs, results);
  return *this;
}

Strategies& Strategies::MonotoneIn(Operand input, double slope, Operands results) {
  if (std::isnan(slope) || !DTypesAllow(Needs::kOrder, {input}, results)) return *this;
  for (const Reduce reduce : {Reduce::kMax, Reduce::kMin}) {
    Pass(reduce, slope < 0 ? Opposite(reduce) : reduce, {input}, results);
  }
  return *this;
}

Strategies& Strategies::IncreasingIn(Operands inputs, Operands results) {
  for (const Operand input : inputs) MonotoneIn(input, 1, results);
  return *this;
}

Strategies& Strategies::DecreasingIn(Operands inputs, Operands results) {
  for (const Operand input : inputs) MonotoneIn(input, -1, results);
  return *this;
}

void Strategies::PassCopies(bool sums, bool products, Operands inputs, Operands results) {
  if (!DTypesAllow(Needs::kSameValues, inputs, results)) return;
  if (sums) Pass(Reduce::kSum, Reduce::kSum, inputs, results);
  for (const Reduce reduce : {Reduce::kAvg, Reduce::kMax, Reduce::kMin}) {
    PassThroughAny(reduce, inputs, results);
  }
  if (products) Pass(Reduce::kProduct, Reduce::kProduct, inputs, results);
}

Strategies& Strategies::Selects(Operands inputs, Operands results) {
  PassCopies(/*sums=*/true, /*products=*/true, inputs, results);
  return *this;
}

Strategies& Strategies::SelectsOr(double fill, Operands inputs, Operands results) {
  PassCopies(/*sums=*/fill == 0, /*products=*/fill == 0 || fill == 1, inputs, results);
  return *this;
}

Strategies& Strategies::IgnoresValuesOf(Operand input) {
  for (const Reduce reduce : {Reduce::kSum, Reduce::kAvg, Reduce::kMax, Reduce::kMin}) {
    AlsoPartial(input, reduce);
  }
  return *this;
}

}  // namespace shardwise
