// How a pointwise result can depend on its operands, and so which pending reductions pass.
// The terms of a pending reduction are taken to be finite, as linearity itself takes them.
#ifndef SHARDWISE_RULES_ELEMENTWISE_ALGEBRA_H_
#define SHARDWISE_RULES_ELEMENTWISE_ALGEBRA_H_

#include <string_view>

#include "engine/op/call.h"
#include "engine/op/strategies.h"

namespace shardwise {

// ---- In the first argument, while any others are held fixed.

void Rises(const Call& call, Strategies& s);
void Falls(const Call& call, Strategies& s);
// Monotone, but defined only above some bound, as log is. The terms of a P(min) are no less than
// their result and so stay within the domain; those of a P(max) may not.
void RisesAboveBound(const Call& call, Strategies& s);
void FallsAboveBound(const Call& call, Strategies& s);
// Multiplies it by a factor: one of any sign, or one that is never negative.
void Scales(const Call& call, Strategies& s);
void ScalesKeepingOrder(const Call& call, Strategies& s);
// Converts it to the result's dtype, and does nothing else.
void Copies(const Call& call, Strategies& s);

// ---- In named operands.

// A number with the sign of every element of `factor`, or NaN if its value or dtype does not tell.
// An infinite number has no sign here, since it turns a zero into NaN.
double SignOf(const Call& call, std::string_view factor);

// The result is the larger (kMax) or the smaller (kMin) of the two.
void TakesExtreme(Strategies& s, Reduce extreme, Operand a, Operand b);
// Each element of the result is that of one of the two, converted.
void ChoosesBetween(const Call& call, Strategies& s, std::string_view a, std::string_view b);

// The result is `value` throughout, whatever `ignored` holds.
void IsConstant(const Call& call, Strategies& s, double value, Operand ignored);
// The result is `source`, a tensor or a number, converted, whatever `ignored` holds.
void CopiesOnly(const Call& call, Strategies& s, std::string_view source, Operand ignored);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_ALGEBRA_H_
