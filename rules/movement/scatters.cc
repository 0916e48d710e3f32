// Ops that write along one dim by a tensor of indices.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "rules/movement/dims.h"
#include "rules/movement/indices.h"
#include "rules/movement/ops.h"

namespace shardwise {
namespace {

using Texts = std::vector<std::string>;

// ---- An index for each element.

absl::Status CheckScatterSource(const Call& call) {
  const TensorSpec& index = call.Tensor("index");
  const TensorSpec& src = call.Tensor("src");
  RETURN_IF_ERROR(ExpectDType(call, "src", call.Tensor("self").dtype));
  if (index.elements() == 0) return absl::OkStatus();
  bool covers = std::max(src.dims(), 1) == std::max(index.dims(), 1);
  for (int dim = 0; dim < std::max(index.dims(), 1); ++dim) {
    covers &= src.size(dim) >= index.size(dim);
  }
  if (covers) return absl::OkStatus();
  return BadArgument(call, "src", absl::StrCat("a shape of at least ", ToString(index.shape)));
}

absl::Status InferScatter(Call& call) {
  RETURN_IF_ERROR(CheckIndexPerElement(call));
  if (call.Has("src")) RETURN_IF_ERROR(CheckScatterSource(call));
  RETURN_IF_ERROR(CheckReduction(call));
  return InferLikeFirst(call);
}

// `index` lies over the start of the other tensors, so only equal sizes are cut alike.
bool MatchesIndex(const Call& call, std::string_view tensor, int dim) {
  return call.Tensor(tensor).size(dim) == call.Tensor("index").size(dim);
}

void Scatter(const Call& call, Strategies& s) {
  const int along = DimOfSelf(call);
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (!MatchesIndex(call, "src", dim)) continue;
    if (dim == along) {
      ShareOutValues(call, s, [&](RowBuilder row) { row.Shard(dim, {"index", "src"}); });
    } else if (MatchesIndex(call, "self", dim)) {
      s.Row().Shard(dim, {"self", "index", "src", "result"});
    }
  }
  PassThroughUpdate(call, "src", call.Tensor("index").size(along) == 1, s);
}

void ScatterValue(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim == DimOfSelf(call) || !MatchesIndex(call, "self", dim)) continue;
    s.Row().Shard(dim, {"self", "index", "result"});
  }
  s.Selects({"self", "value"});
}

// ---- An index for each slice.

absl::Status InferIndexUpdate(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckIndexPerSlice(call));
  const TensorSpec& self = call.Tensor("self");
  const int64_t count = call.Tensor("index").elements();
  if (self.dims() == 0 && count != 1) {
    return BadArgument(call, "index", "one index, for a 0-d 'self'");
  }
  Shape slices = self.shape;
  if (self.dims() > 0) slices[dim] = count;
  RETURN_IF_ERROR(ExpectShape(call, "source", slices));
  RETURN_IF_ERROR(ExpectDType(call, "source", self.dtype));
  return InferLikeFirst(call);
}

absl::Status InferIndexCopy(Call& call) {
  RETURN_IF_ERROR(ExpectDType(call, "index", DType::kInt64));
  return InferIndexUpdate(call);
}

absl::Status InferIndexReduce(Call& call) {
  if (!CheckReduction(call).ok() || CombinationOf(call).kind == Combination::Kind::kSum) {
    return BadArgument(call, "reduce", "prod, mean, amax or amin");
  }
  return InferIndexUpdate(call);
}

void IndexUpdate(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim != DimOfSelf(call)) {
      s.Row().Shard(dim, {"self", "source", "result"});
      continue;
    }
    ShareOutValues(call, s,
                   [&](RowBuilder row) { row.Shard(0, {"index"}).Shard(dim, {"source"}); });
  }
  PassThroughUpdate(call, "source", call.Tensor("index").elements() == 1, s);
}

absl::Status InferIndexFill(Call& call) {
  RETURN_IF_ERROR(ExpectDType(call, "index", DType::kInt64));
  RETURN_IF_ERROR(CheckIndexPerSlice(call).status());
  RETURN_IF_ERROR(ExpectDims(call, "value", 0));
  return InferLikeFirst(call);
}

void IndexFill(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim != DimOfSelf(call)) CarrySplit(s, dim, dim);
  }
  s.Selects({"self", "value"});
}

// Samples of a reducing op: its `tensors`, with each of `reductions`.
Texts WithReductions(std::string_view tensors, std::initializer_list<std::string_view> reductions) {
  Texts samples;
  for (const std::string_view reduction : reductions) {
    samples.push_back(absl::StrCat(tensors, ", \"", reduction, "\""));
    samples.push_back(absl::StrCat(samples.back(), ", include_self=False"));
  }
  return samples;
}

}  // namespace

void AddScatterOps(OpList& ops) {
  const auto add = [&](std::string schema, InferFn infer, RuleFn rule, Texts forms, Texts samples) {
    ops.push_back({.schema = std::move(schema),
                   .infer = std::move(infer),
                   .rule = std::move(rule),
                   .domain = IndexAlongDim,
                   .forms = std::move(forms),
                   .samples = std::move(samples)});
  };
  const Texts by_element = {"f32[3,4], 0, i64[5,4], f32[5,4]", "f32[5,3], -1, i64[4,1], f32[4,2]"};
  add("aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor", InferScatter,
      Scatter, {"scatter_.src", "scatter.src_out"}, by_element);
  add("aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
      InferScatter, ScatterValue, {"scatter_.value", "scatter.value_out"},
      {"f32[5,4], 1, i64[5,2], 1.5", "f32[3,6], 0, i64[2,4], 0"});
  add("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor", InferScatter,
      Scatter, {"scatter_add_", "scatter_add.out"}, by_element);
  Texts reducing = WithReductions(by_element[0], {"sum", "mean", "prod", "amax", "amin"});
  reducing.emplace_back("f32[3,4], 0, i64[1,4], f32[1,4], \"prod\"");
  reducing.emplace_back("i64[3], 0, i64[6], i64[6], \"mean\"");
  add("aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
      "bool include_self=True) -> Tensor",
      InferScatter, Scatter, {"scatter_reduce_.two"}, reducing);

  const std::string by_slice = "f32[3,4], 0, i64[5], f32[5,4]";
  add("aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> "
      "Tensor",
      InferIndexUpdate, IndexUpdate, {"index_add_", "index_add.out"},
      {by_slice, "f32[5,3], -1, i32[1], f32[5,1], alpha=-2"});
  add("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
      InferIndexCopy, IndexUpdate, {"index_copy_", "index_copy.out"},
      {"f32[6,4], 0, i64[3], f32[3,4]", "f32[], 0, i64[], f32[]"});
  add("aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
      "bool include_self=True) -> Tensor",
      InferIndexReduce, IndexUpdate, {"index_reduce_"}, WithReductions(by_slice, {"mean", "amax"}));
  add("aten::index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
      InferIndexFill, IndexFill, {"index_fill_.int_Scalar"},
      {"f32[5,4], 1, i64[2], 1.5", "f32[4,3], 0, i64[], 0"});
  add("aten::index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
      InferIndexFill, IndexFill, {"index_fill_.int_Tensor"}, {"f32[5,4], -1, i64[2], f32[]"});
}

}  // namespace shardwise
