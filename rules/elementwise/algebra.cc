#include "rules/elementwise/algebra.h"

#include <cmath>
#include <limits>
#include <optional>

namespace shardwise {
namespace {

std::string_view First(const Call& call) { return call.schema().arguments[0].name; }

bool IsNonNegative(DType dtype) { return dtype == DType::kBool || IsUnsigned(dtype); }

// A conversion to bool sends values on both sides of zero to true.
void KeepsOrderOf(const Call& call, Strategies& s, std::string_view source) {
  if (call.output().dtype != DType::kBool || IsNonNegative(call.Tensor(source).dtype)) {
    s.MonotoneIn(source);
  }
}

void Converts(const Call& call, Strategies& s, std::string_view source) {
  s.Selects({Operand(source)});
  if (call.Tensor(source).dtype == call.output().dtype) return;
  KeepsOrderOf(call, s, source);
  // A narrower integer wraps around, which loses the order but keeps a sum.
  if (call.output().dtype == DType::kInt32) s.LinearIn({Operand(source)});
}

void TurnsMinimumInto(const Call& call, Strategies& s, Reduce reduce) {
  if (IsComplex(call.output().dtype)) return;
  s.Row().Partial(Reduce::kMin, {Operand(First(call))}).Partial(reduce, kAllResults);
}

}  // namespace

void Rises(const Call& call, Strategies& s) { s.MonotoneIn(First(call)); }

void Falls(const Call& call, Strategies& s) { s.MonotoneIn(First(call), -1); }

void RisesAboveBound(const Call& call, Strategies& s) { TurnsMinimumInto(call, s, Reduce::kMin); }

void FallsAboveBound(const Call& call, Strategies& s) { TurnsMinimumInto(call, s, Reduce::kMax); }

void Scales(const Call& call, Strategies& s) { s.LinearIn({Operand(First(call))}); }

void ScalesKeepingOrder(const Call& call, Strategies& s) {
  Scales(call, s);
  Rises(call, s);
}

void Copies(const Call& call, Strategies& s) { Converts(call, s, First(call)); }

double SignOf(const Call& call, std::string_view factor) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  if (const std::optional<double> number = call.Number(factor)) {
    return std::isfinite(*number) ? *number : kUnknown;
  }
  return IsNonNegative(call.Tensor(factor).dtype) ? 1 : kUnknown;
}

void TakesExtreme(Strategies& s, Reduce extreme, Operand a, Operand b) {
  s.MonotoneIn(a).MonotoneIn(b);
  s.Row().Partial(extreme, {a, b, "result"});
}

void ChoosesBetween(const Call& call, Strategies& s, std::string_view a, std::string_view b) {
  s.Selects({Operand(a), Operand(b)});
  if (call.Tensor(a).dtype == call.Tensor(b).dtype) return;
  // A dtype that stops a reduction in one of them does not stop it in the other.
  for (const std::string_view source : {a, b}) {
    s.AffineIn({Operand(source)});
    KeepsOrderOf(call, s, source);
  }
}

void IsConstant(const Call& call, Strategies& s, double value, Operand ignored) {
  const bool is_zero = value == 0 && call.output().dtype != DType::kBool;
  if (is_zero) s.Row().Partial(Reduce::kSum, kAllResults);
  s.IgnoresValuesOf(ignored);
  if (call.writes().empty()) return;
  // Equal terms are their own average and extremes, so a tensor can stay placed as it is.
  for (const Reduce reduce : {Reduce::kAvg, Reduce::kMax, Reduce::kMin}) {
    s.Row().Partial(reduce, {ignored, "result"});
  }
  if (is_zero) s.Row().Partial(Reduce::kSum, {ignored, "result"});
}

void CopiesOnly(const Call& call, Strategies& s, std::string_view source, Operand ignored) {
  if (const std::optional<double> value = call.Number(source)) {
    return IsConstant(call, s, *value, ignored);
  }
  Converts(call, s, source);
  s.IgnoresValuesOf(ignored);
  // An entry of a list that is overwritten has only the rows that leave it placed as it was.
  if (call.is_entry()) s.Selects({Operand(source), ignored});
}

}  // namespace shardwise
