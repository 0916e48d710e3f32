// Variances, vector norms and logsumexp. Most end in a root or a logarithm, so a split
// lane needs a collective first.
#include <cmath>
#include <limits>

#include "engine/op/domain.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise {
namespace reduction {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr std::string_view kOverLists =
    ".Scalar(Tensor[] self, Scalar ord=2, ScalarType? dtype=None) -> Tensor[]";

absl::Status InferLogSumExp(Call& call) {
  const DType dtype = call.Tensor("self").dtype;
  return InferReduced(call, {IsFloating(dtype) ? dtype : DType::kFloat32});
}

void LogSumExp(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  if (HasUnitLanes(call)) s.Selects({"self"});
  if (!IsComplex(call.output().dtype)) SplitLanes(call, s, Results::kWhole, kSplitLogSumExp);
}

void Spread(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  if (!IsComplex(call.Tensor("self").dtype)) SplitLanes(call, s, Results::kWhole, kSplitVariance);
}

// The variance or deviation, and the mean if the op has a second result.
absl::Status InferSpread(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  const DType dtype = call.Tensor("self").dtype;
  const std::array<DType, 2> dtypes = {RealPart(dtype), dtype};
  return InferReduced(call, absl::MakeSpan(dtypes).first(call.schema().results.size()));
}

absl::Status InferPowerSum(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  const DType dtype = call.DTypeOr("dtype", call.Tensor("self").dtype);
  if (!IsFloating(dtype)) return BadArgument(call, "dtype", "a floating dtype");
  return InferReduced(call, {RealPart(dtype)});
}

absl::Status InferNorm(Call& call) {
  RETURN_IF_ERROR(InferPowerSum(call));
  const DType self = call.Tensor("self").dtype;
  const DType dtype = call.DTypeOr("dtype", self);
  if (Promote(self, dtype) != dtype || IsComplex(self) != IsComplex(dtype)) {
    return BadArgument(call, "dtype", absl::StrCat(ToString(self), " or a wider one of its kind"));
  }
  const double order = NormOrder(call);
  return order < 0 || order == kInfinity ? ExpectNonEmptyLanes(call) : absl::OkStatus();
}

// Four orders take no root: the largest and smallest magnitudes, their sum, and the non-zero count.
void Norm(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  const double order = NormOrder(call);
  if (std::isinf(order)) SplitReducedDims(call, s, order > 0 ? Reduce::kMax : Reduce::kMin);
  if (order == 0 || order == 1) SplitReducedDims(call, s, Reduce::kSum);
  if (std::isfinite(order) && order != 0 && order != 1)
    SplitLanes(call, s, Results::kWhole, kSplitNorm);
}

void PowerSum(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  SplitReducedDims(call, s, Reduce::kSum);
}

void NormDomain(const Call& call, Domains& domains) {
  if (NormOrder(call) < 0) domains.NonZero("self");
}

void AddSpread(OpList& ops, std::string_view name, bool with_mean) {
  const auto add = [&](std::string_view signature, std::string_view out,
                       std::vector<std::string> samples) {
    ops.push_back({.schema = absl::StrCat("aten::", name, signature, " -> ",
                                          with_mean ? "(Tensor, Tensor)" : "Tensor"),
                   .infer = InferSpread,
                   .rule = Spread,
                   .samples = std::move(samples)});
    if (!out.empty()) ops.back().forms = {absl::StrCat(name, out)};
  };
  add(".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)",
      ".correction_out", {"f32[6,4,3], [1]", "f32[5,4], [-1], correction=0, keepdim=True"});
  add(".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)",
      with_mean ? "" : ".out", {"f32[4,3], [0], False"});
  add("(Tensor self, bool unbiased=True)", "", {"f32[4,3]"});
}

void AddNorms(OpList& ops) {
  const auto add = [&](const char* schema, std::vector<std::string> forms,
                       std::vector<std::string> samples) {
    ops.push_back({.schema = absl::StrCat("aten::", schema),
                   .infer = InferNorm,
                   .rule = Norm,
                   .domain = NormDomain,
                   .forms = std::move(forms),
                   .samples = std::move(samples)});
  };
  add("linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None) -> Tensor",
      {"linalg_vector_norm.out", absl::StrCat("_foreach_norm", kOverLists)},
      {"f32[6,4], 2, [1], True", "f32[5,3], 1", "f32[3,4], inf, [0]", "f32[3,4], -inf, [0]",
       "f32[5,4], 0, [0]", "f32[3,4], -1.5, [1], dtype=float64"});
  add("norm.Scalar(Tensor self, Scalar p=2) -> Tensor", {"norm.Scalar_out"},
      {"f32[4,3]", "f32[4,3], 1"});
  add("norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
      {"norm.out"}, {"f32[4,3], None, [0]", "f32[4,3], inf, [1], True"});
  add("norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype) -> Tensor",
      {"norm.ScalarOpt_dtype_out"},
      {"f32[4,3], 2, dtype=float32", "f32[4,3], 1, dtype=float64", "f32[3], inf, dtype=float32"});
  add("norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, "
      "ScalarType dtype) -> Tensor",
      {"norm.dtype_out"}, {"f32[4,3], 3, [0], False, dtype=float64"});
}

}  // namespace
}  // namespace reduction

void AddStatisticOps(OpList& ops) {
  ops.push_back({.schema = "aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
                 .infer = reduction::InferLogSumExp,
                 .rule = reduction::LogSumExp,
                 .forms = {"logsumexp.out"},
                 .samples = {"f32[6,4,3], [1]", "int64[5,3], [-1], True", "f32[4,1], [1]"}});
  ops.push_back({.schema = "aten::linalg__powsum(Tensor self, Scalar ord=2, int[1]? dim=None, "
                           "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
                 .infer = reduction::InferPowerSum,
                 .rule = reduction::PowerSum,
                 .domain = reduction::NormDomain,
                 .forms = {absl::StrCat("_foreach_powsum", reduction::kOverLists)},
                 .samples = {"f32[6,3]", "f32[5,4], 3, [0], True"}});
  for (const char* name : {"var", "std"}) reduction::AddSpread(ops, name, /*with_mean=*/false);
  for (const char* name : {"var_mean", "std_mean"}) reduction::AddSpread(ops, name, true);
  reduction::AddNorms(ops);
}

}  // namespace shardwise
