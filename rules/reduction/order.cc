// Ops that pick elements by their order: extremes, medians, modes, sort and topk.
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise {
namespace reduction {
namespace {

constexpr std::string_view kValuesAndIndices = " -> (Tensor values, Tensor indices)";

absl::Status ExpectNumbers(const Call& call) {
  if (call.Tensor("self").dtype != DType::kBool) return ExpectReal(call, "self");
  return BadArgument(call, "self", "a dtype other than bool");
}

// One element of each lane, and its index if the op has a second result.
absl::Status InferPicked(Call& call) {
  RETURN_IF_ERROR(ExpectReal(call, "self"));
  RETURN_IF_ERROR(ExpectNonEmptyLanes(call));
  const std::array<DType, 2> dtypes = {call.Tensor("self").dtype, DType::kInt64};
  return InferReduced(call, absl::MakeSpan(dtypes).first(call.schema().results.size()));
}

absl::Status InferIndex(Call& call) {
  RETURN_IF_ERROR(ExpectNumbers(call));
  RETURN_IF_ERROR(ExpectNonEmptyLanes(call));
  return InferReduced(call, {DType::kInt64});
}

absl::Status InferMedian(Call& call) {
  RETURN_IF_ERROR(ExpectNumbers(call));
  // The median of a whole tensor without elements is NaN, and no error.
  return call.Has("dim") ? InferPicked(call) : InferReduced(call, {call.Tensor("self").dtype});
}

absl::Status CheckK(const Call& call, int64_t least) {
  RETURN_IF_ERROR(ExpectNumbers(call));
  RETURN_IF_ERROR(CheckLaneDims(call));
  const int64_t length = LaneLength(call.Tensor("self").shape, LaneDims(call));
  if (call.Int("k") >= least && call.Int("k") <= length) return absl::OkStatus();
  return BadArgument(call, "k", absl::StrCat("a number from ", least, " to ", length));
}

absl::Status InferKthValue(Call& call) {
  RETURN_IF_ERROR(CheckK(call, /*least=*/1));
  return InferPicked(call);
}

absl::Status InferTopK(Call& call) {
  RETURN_IF_ERROR(CheckK(call, /*least=*/0));
  const TensorSpec& self = call.Tensor("self");
  Shape shape = self.shape;
  if (!shape.empty()) shape[WrapDim(call.Int("dim"), self.dims())] = call.Int("k");
  call.AddOutput(shape, self.dtype);
  call.AddOutput(shape, DType::kInt64);
  return absl::OkStatus();
}

// The indices, after the values if the op has two results.
absl::Status InferRanked(Call& call) {
  RETURN_IF_ERROR(ExpectReal(call, "self"));
  RETURN_IF_ERROR(CheckLaneDims(call));
  const TensorSpec& self = call.Tensor("self");
  if (call.schema().results.size() == 2) call.AddOutput(self.shape, self.dtype);
  call.AddOutput(self.shape, DType::kInt64);
  return absl::OkStatus();
}

// An extreme of extremes is the extreme.
template <Reduce Pending>
void Extreme(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  SplitReducedDims(call, s, Pending);
  if (call.Tensor("self").dtype == call.output().dtype)
    s.Row().Partial(Pending, {"self", "result"});
  if (HasUnitLanes(call)) s.Selects({"self"});
}

// An index means nothing outside its lane, so lanes stay whole, and their values must be final.
void Picked(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  if (HasUnitLanes(call)) s.Selects({"self"}, {Result(0)});
}

void PickedExtreme(const Call& call, Strategies& s) {
  call.outputs().size() == 2 ? Picked(call, s) : SplitKeptDims(call, s);
  SplitLanes(call, s, Results::kWhole, kSplitExtreme, /*unordered=*/false);
}

void Ranked(const Call& call, Strategies& s) {
  SplitAcross(call, s, LaneDims(call), {"self", "result"});
  if (HasUnitLanes(call) && call.outputs().size() == 2) s.Selects({"self"}, {Result(0)});
}

void TopK(const Call& call, Strategies& s) {
  Ranked(call, s);
  if (call.Int("k") > 0) SplitLanes(call, s, Results::kWhole, kSplitTopK, /*unordered=*/false);
}

void AddExtremes(OpList& ops, std::string_view name, const RuleFn& rule,
                 std::vector<std::string> whole_forms, std::string dim_form) {
  ops.push_back({.schema = absl::StrCat(
                     "aten::a", name, "(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor"),
                 .infer = InferPicked,
                 .rule = rule,
                 .forms = {absl::StrCat("a", name, ".out")},
                 .samples = {"f32[6,4,3], [0,-1]", "int64[3,4], [0], True", "int8[3,2]",
                             "bool[3,4], [0]", "f32[4,1], [1]"}});
  ops.push_back({.schema = absl::StrCat("aten::", name, "(Tensor self) -> Tensor"),
                 .infer = InferPicked,
                 .rule = rule,
                 .forms = std::move(whole_forms),
                 .samples = {"f32[6,3]", "int32[5]"}});
  ops.push_back(
      {.schema = absl::StrCat("aten::", name, ".dim(Tensor self, int dim, bool keepdim=False)",
                              kValuesAndIndices),
       .infer = InferPicked,
       .rule = PickedExtreme,
       .forms = {std::move(dim_form)},
       .samples = {"f32[6,4,3], 1", "int64[5,4], -1, True", "f32[4,1], 1"}});
  ops.push_back(
      {.schema = absl::StrCat("aten::arg", name,
                              "(Tensor self, int? dim=None, bool keepdim=False) -> Tensor"),
       .infer = InferIndex,
       .rule = PickedExtreme,
       .forms = {absl::StrCat("arg", name, ".out")},
       .samples = {"f32[6,4,3], 1", "int64[5,4], 0, True", "f32[3,4], None, True"}});
}

void AddQuantiles(OpList& ops) {
  for (const std::string_view name : {"median", "nanmedian"}) {
    ops.push_back({.schema = absl::StrCat("aten::", name, "(Tensor self) -> Tensor"),
                   .infer = InferMedian,
                   .rule = Picked,
                   .forms = {absl::StrCat(name, ".out")},
                   .samples = {"f32[4,3]"}});
    ops.push_back(
        {.schema = absl::StrCat("aten::", name, ".dim(Tensor self, int dim, bool keepdim=False)",
                                kValuesAndIndices),
         .infer = InferMedian,
         .rule = Picked,
         .forms = {absl::StrCat(name, ".dim_values")},
         .samples = {"f32[6,4,3], 1", "f32[5,3], -1, True"}});
  }
  ops.push_back({.schema = absl::StrCat("aten::mode(Tensor self, int dim=-1, bool keepdim=False)",
                                        kValuesAndIndices),
                 .infer = InferPicked,
                 .rule = Picked,
                 .forms = {"mode.values"},
                 .samples = {"int64[6,8]", "f32[4,5], 0, True"}});
  ops.push_back({.schema = absl::StrCat(
                     "aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)",
                     kValuesAndIndices),
                 .infer = InferKthValue,
                 .rule = Picked,
                 .forms = {"kthvalue.values"},
                 .samples = {"f32[6,4], 2", "f32[4,5], 4, 0, True"}});
}

void AddRankings(OpList& ops) {
  ops.push_back(
      {.schema = absl::StrCat("aten::sort(Tensor self, int dim=-1, bool descending=False)",
                              kValuesAndIndices),
       .infer = InferRanked,
       .rule = Ranked,
       .forms = {"sort.values"},
       .samples = {"f32[6,3,4]", "int64[4,5], 0, True", "f32[4,1]"}});
  ops.push_back(
      {.schema = absl::StrCat("aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, "
                              "bool descending=False)",
                              kValuesAndIndices),
       .infer = InferRanked,
       .rule = Ranked,
       .forms = {"sort.values_stable"},
       .samples = {"int64[6,5], stable=True, dim=0, descending=True"}});
  ops.push_back(
      {.schema = "aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
       .infer = InferRanked,
       .rule = Ranked,
       .samples = {"f32[6,4]"}});
  ops.push_back({.schema = "aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, "
                           "bool descending=False) -> Tensor",
                 .infer = InferRanked,
                 .rule = Ranked,
                 .samples = {"int64[6,5], stable=True, dim=0"}});
  ops.push_back(
      {.schema = absl::StrCat("aten::topk(Tensor self, SymInt k, int dim=-1, "
                              "bool largest=True, bool sorted=True)",
                              kValuesAndIndices),
       .infer = InferTopK,
       .rule = TopK,
       .forms = {"topk.values"},
       .samples = {"f32[6,3,4], 2", "f32[4,5], 3, 0, False", "f32[3,4], 0", "int64[2,14], 2"}});
  for (const std::string_view name : {"cummax", "cummin"}) {
    ops.push_back(
        {.schema = absl::StrCat("aten::", name, "(Tensor self, int dim)", kValuesAndIndices),
         .infer = InferRanked,
         .rule = Ranked,
         .forms = {absl::StrCat(name, ".out")},
         .samples = {"f32[6,4,3], 1", "int64[5,6], -1"}});
  }
}

}  // namespace
}  // namespace reduction

void AddOrderOps(OpList& ops) {
  reduction::AddExtremes(ops, "max", reduction::Extreme<Reduce::kMax>,
                         {"max.unary_out", "_foreach_max"},
                         "max.dim_max(Tensor self, int dim, bool keepdim=False, *, Tensor(a!) max, "
                         "Tensor(b!) max_values) -> (Tensor(a!) values, Tensor(b!) indices)");
  reduction::AddExtremes(ops, "min", reduction::Extreme<Reduce::kMin>, {"min.unary_out"},
                         "min.dim_min(Tensor self, int dim, bool keepdim=False, *, Tensor(a!) min, "
                         "Tensor(b!) min_indices) -> (Tensor(a!) values, Tensor(b!) indices)");
  reduction::AddQuantiles(ops);
  reduction::AddRankings(ops);
}

}  // namespace shardwise
