// Making complex numbers and taking them apart, element by element.
#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"
#include "rules/reduction/lanes.h"

namespace shardwise {
namespace {

DType AsComplex(const Call& /*call*/, DType promoted) {
  return Promote(promoted, DType::kComplex64);
}

DType AsPart(const Call& /*call*/, DType promoted) { return reduction::RealPart(promoted); }

absl::Status CheckParts(const Call& call) {
  const DType dtype = reduction::RealPart(call.output().dtype);
  RETURN_IF_ERROR(ExpectDType(call, call.schema().arguments[0].name, dtype));
  return ExpectDType(call, call.schema().arguments[1].name, dtype);
}

void JoinsParts(const Call& /*call*/, Strategies& s) { s.LinearIn({"real", "imag"}); }

// For an op that leaves a real number as it is.
void CopiesOrScales(const Call& call, Strategies& s) {
  (IsComplex(call.Tensor("self").dtype) ? Scales : Copies)(call, s);
}

constexpr Overload kFromParts[] = {{"$(Tensor real, Tensor imag)", "", "#[5,3], #[3]"}};
constexpr Overload kFromPolar[] = {{"$(Tensor abs, Tensor angle)", "", "#[5,1], #[3]"}};
constexpr Overload kComplexView[] = {{"$(Tensor(a) self) -> Tensor(a)", "", "c64[5,4]"}};
constexpr Overload kAnyView[] = {{"$(Tensor(a) self) -> Tensor(a)", "", "c64[5,4]; #[5]"}};

constexpr PointwiseOp kComplexOps[] = {
    {"complex", kFromParts, {kFloats, AsComplex, CheckParts}, JoinsParts},
    {"polar", kFromPolar, {kFloats, AsComplex, CheckParts}, Scales},
    {"real", kAnyView, {kAnyKind, AsPart}, CopiesOrScales},
    {"imag", kComplexView, {kComplexes, AsPart}, Scales},
    {"conj", kAnyView, Keeps(kAnyKind), CopiesOrScales},
    {"_conj", kComplexView, Keeps(kComplexes), Scales},
    {"resolve_conj", kAnyView, Keeps(kAnyKind), Copies},
};

}  // namespace

void AddComplexOps(OpList& ops) { AddPointwise(ops, kComplexOps); }

}  // namespace shardwise
