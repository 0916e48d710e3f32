// Reductions that can be finished from the results of pieces: sums, means, products, any and all.
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {
namespace {

absl::Status InferSum(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, AccumulatorDType(call));
  return InferReduced(call, {dtype});
}

absl::Status InferMean(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, AccumulatorDType(call));
  if (IsFloating(dtype)) return InferReduced(call, {dtype});
  return BadArgument(call, call.Has("dtype") ? "dtype" : "self", "a floating dtype");
}

absl::Status InferTruth(Call& call) {
  const bool is_byte = call.Tensor("self").dtype == DType::kUInt8;
  return InferReduced(call, {is_byte ? DType::kUInt8 : DType::kBool});
}

// A sum or a mean.
template <Reduce Pending>
void Linear(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  SplitReducedDims(call, s, Pending);
  s.LinearIn({"self"});
  if (HasUnitLanes(call)) s.Selects({"self"});
}

// No pending sum passes: a NaN in one term would have to drop the other terms too.
void NanSum(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  SplitReducedDims(call, s, Reduce::kSum);
}

void Prod(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  SplitReducedDims(call, s, Reduce::kProduct);
  if (call.Tensor("self").dtype == call.output().dtype) {
    s.Row().Partial(Reduce::kProduct, {"self", "result"});
  }
  if (HasUnitLanes(call)) s.Selects({"self"});
}

// any is the largest truth value and all is the smallest. Both have an answer for an empty piece.
template <Reduce Pending>
void Truth(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  for (DimSet rest = LaneDims(call); rest != 0; rest &= rest - 1) {
    s.Row().Shard(std::countr_zero(rest), {"self"}).Partial(Pending, kAllResults);
  }
  if (call.Tensor("self").dtype == DType::kBool) s.Row().Partial(Pending, {"self", "result"});
}

void AddSums(OpList& ops) {
  constexpr std::string_view kOverDims =
      ", bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  ops.push_back(
      {.schema = absl::StrCat("aten::sum.dim_IntList(Tensor self, int[1]? dim", kOverDims),
       .infer = InferSum,
       .rule = Linear<Reduce::kSum>,
       .forms = {"sum.IntList_out"},
       .samples = {"f32[6,4,5], [0,-1]", "f32[3,4], [0], True", "bool[5,4], [1]",
                   "f32[5,4], [], dtype=int64", "f32[4,1], [1]", "f32[], [-1]"}});
  ops.push_back({.schema = "aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                 .infer = InferSum,
                 .rule = Linear<Reduce::kSum>,
                 .forms = {"sum.out"},
                 .samples = {"f32[6,3]", "int32[5]"}});
  ops.push_back({.schema = absl::StrCat("aten::nansum(Tensor self, int[1]? dim=None", kOverDims),
                 .infer = InferSum,
                 .rule = NanSum,
                 .forms = {"nansum.out"},
                 .samples = {"f32[6,3]", "f32[5,4], [0]"}});
  ops.push_back({.schema = absl::StrCat("aten::mean.dim(Tensor self, int[1]? dim", kOverDims),
                 .infer = InferMean,
                 .rule = Linear<Reduce::kAvg>,
                 .forms = {"mean.out"},
                 .samples = {"f32[6,4,5], [0,-1]", "f32[3,4], [0], True",
                             "int64[5,4], [0], dtype=float32", "f32[4,1], [1]"}});
  ops.push_back({.schema = "aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                 .infer = InferMean,
                 .rule = Linear<Reduce::kAvg>,
                 .forms = {"mean.dtype_out"},
                 .samples = {"f32[6,3]", "f32[]"}});
  ops.push_back({.schema = "aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                 .infer = InferSum,
                 .rule = Prod,
                 .forms = {"prod.out"},
                 .samples = {"f32[2,3]", "int32[5]"}});
  ops.push_back({.schema = absl::StrCat("aten::prod.dim_int(Tensor self, int dim", kOverDims),
                 .infer = InferSum,
                 .rule = Prod,
                 .forms = {"prod.int_out"},
                 .samples = {"f32[3,6], 0", "f32[5,4], -1, True", "f32[4,1], 1"}});
}

void AddTruth(OpList& ops, std::string_view name, const RuleFn& rule) {
  const auto add = [&](std::string_view signature, std::string_view out,
                       std::vector<std::string> samples) {
    ops.push_back({.schema = absl::StrCat("aten::", name, signature, " -> Tensor"),
                   .infer = InferTruth,
                   .rule = rule,
                   .forms = {absl::StrCat(name, out)},
                   .samples = std::move(samples)});
  };
  add("(Tensor self)", ".all_out", {"bool[2,2]", "uint8[3]"});
  add(".dim(Tensor self, int dim, bool keepdim=False)", ".out",
      {"bool[6,3], 1", "f32[2,5], 0, True"});
  add(".dims(Tensor self, int[]? dim=None, bool keepdim=False)", ".dims_out",
      {"bool[2,6,2], [0,2]", "bool[5,2], []", "bool[3]"});
}

}  // namespace
}  // namespace reduction

void AddSumOps(OpList& ops) {
  reduction::AddSums(ops);
  reduction::AddTruth(ops, "any", reduction::Truth<Reduce::kMax>);
  reduction::AddTruth(ops, "all", reduction::Truth<Reduce::kMin>);
}

}  // namespace shardwise
