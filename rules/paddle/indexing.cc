// Ops that read or write by tensors of indices, and their gradients.
#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/adapter.h"
#include "rules/movement/dims.h"
#include "rules/movement/indices.h"
#include "rules/paddle/table.h"

namespace shardwise::paddle {
namespace {

// Paddle takes a list of rows as a vector, as a column, or as one 0-d index.
absl::Status CheckRowIndices(const Call& call, int64_t rows) {
  const TensorSpec& index = call.Tensor("index");
  RETURN_IF_ERROR(ExpectIndices(call, "index"));
  if (index.dims() > 2 || (index.dims() == 2 && index.size(1) != 1)) {
    return BadArgument(call, "index", "a shape of [], [n] or [n, 1]");
  }
  return ExpectSomewhereToPoint(call, "index", rows);
}

// The shape of the slices of `x` that "index" names along `dim`.
Shape PickedShape(const Call& call, int dim) {
  Shape shape = call.Tensor("x").shape;
  shape[dim] = call.Tensor("index").elements();
  if (call.Tensor("index").dims() == 0) shape.erase(shape.begin() + dim);
  return shape;
}

// ---- gather.

int AxisOfX(const Call& call) { return WrapDim(call.IntOr("axis", 0), call.Tensor("x").dims()); }

absl::Status InferGather(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "x", 1));
  ASSIGN_OR_RETURN(const int dim, CheckAxis(call, x.dims()));
  RETURN_IF_ERROR(CheckRowIndices(call, x.shape[dim]));
  call.AddOutput(PickedShape(call, dim), x.dtype);
  return absl::OkStatus();
}

void Gather(const Call& call, Strategies& s) {
  const int along = AxisOfX(call);
  const bool drops_dim = call.Tensor("index").dims() == 0;
  s.Row().Shard(0, {"index"}).Shard(along, kAllResults);
  for (int dim = 0; dim < call.Tensor("x").dims(); ++dim) {
    if (dim == along) continue;
    s.Row().Shard(dim, {"x"}).Shard(drops_dim && dim > along ? dim - 1 : dim, kAllResults);
  }
  s.Selects({"x"});
}

void RowIndices(const Call& call, Domains& d) {
  d.Index("index", call.Tensor("x").shape[AxisOfX(call)]);
}

// ---- gather_nd. The last dim of "index" holds places in the first dims of "x".

absl::Status InferGatherNd(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectIndices(call, "index"));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "index", 1));
  Shape shape = call.Tensor("index").shape;
  const int64_t indexed = shape.back();
  if (indexed > x.dims()) {
    return BadArgument(call, "index", absl::StrCat("a last size of at most ", x.dims()));
  }
  RETURN_IF_ERROR(
      ExpectSomewhereToPoint(call, "index", ElementCount(absl::MakeSpan(x.shape).first(indexed))));
  shape.pop_back();
  shape.insert(shape.end(), x.shape.begin() + indexed, x.shape.end());
  call.AddOutput(std::move(shape), x.dtype);
  return absl::OkStatus();
}

void GatherNd(const Call& call, Strategies& s) {
  const TensorSpec& index = call.Tensor("index");
  SplitAllBut(0, index.dims() - 1, {"index", "out"}, s);
  for (int dim = static_cast<int>(index.size(-1)) - call.Tensor("x").dims(); dim < 0; ++dim) {
    s.Row().Shard(dim, {"x", "out"});
  }
  s.Selects({"x"});
}

void PlacesInX(const Call& call, Domains& d) {
  Shape sizes = call.Tensor("x").shape;
  sizes.resize(call.Tensor("index").size(-1));
  if (call.Tensor("index").elements() == 0) return;
  const auto confine = [sizes](int64_t position, double drawn) {
    return std::fmod(drawn, sizes[position % sizes.size()]);
  };
  d.Set("index", {.kind = Domain::Kind::kRange,
                  .high = static_cast<double>(std::ranges::max(sizes)),
                  .confine = confine});
}

// ---- scatter. It replaces whole rows: by the last update, or by the sum of the updates.

absl::Status InferScatter(Call& call) {
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "x", 1));
  RETURN_IF_ERROR(CheckRowIndices(call, call.Tensor("x").shape[0]));
  RETURN_IF_ERROR(ExpectShape(call, "updates", PickedShape(call, 0)));
  RETURN_IF_ERROR(ExpectDType(call, "updates", call.Tensor("x").dtype));
  return InferLikeFirst(call);
}

void Scatter(const Call& call, Strategies& s) {
  for (int dim = 1 - call.Tensor("x").dims(); dim < 0; ++dim) {
    s.Row().Shard(dim, {"x", "updates", "out"});
  }
  call.Bool("overwrite") ? s.Selects({"x", "updates"}) : s.LinearIn({"x", "updates"});
}

// ---- put_along_axis.

absl::Status InferPut(Call& call) {
  RETURN_IF_ERROR(
      ExpectOneOf(call, "reduce", {"assign", "add", "mean", "mul", "multiply", "amax", "amin"}));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "arr", 1));
  RETURN_IF_ERROR(ExpectDims(call, "indices", call.Tensor("arr").dims()));
  RETURN_IF_ERROR(ExpectShape(call, "values", call.Tensor("indices").shape));
  return InferAsTarget(call);
}

void Put(const Call& call, Strategies& s) {
  const TensorSpec& arr = call.Tensor("arr");
  for (int dim = 0; dim < arr.dims(); ++dim) {
    if (dim == WrapDim(call.Int("axis"), arr.dims())) continue;
    if (call.Tensor("indices").shape[dim] != arr.shape[dim]) continue;
    s.Row().Shard(dim, {"arr", "indices", "values", "out"});
  }
  if (call.String("reduce") == "assign") s.Selects({"arr", "values"});
  if (call.String("reduce") == "add") s.LinearIn({"arr", "values"});
}

// ---- embedding. Unlike ATen's, it gives zeros for the padding index.

absl::Status InferEmbedding(Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, "weight", 2));
  RETURN_IF_ERROR(ExpectIndices(call, "x"));
  const TensorSpec& weight = call.Tensor("weight");
  RETURN_IF_ERROR(ExpectSomewhereToPoint(call, "x", weight.shape[0]));
  if (call.Int("padding_idx") < -1 || call.Int("padding_idx") >= weight.shape[0]) {
    return BadArgument(call, "padding_idx", "a row of 'weight', or -1 for none");
  }
  Shape shape = call.Tensor("x").shape;
  shape.push_back(weight.shape[1]);
  call.AddOutput(std::move(shape), weight.dtype);
  return absl::OkStatus();
}

// Other ranks' tokens are sent to a spare row, and so is the padding.
void PadForeignTokens(const Call& call, LocalProgram& p) {
  const Piece held = p.PieceOf("weight");
  const int64_t spare = held.shape[0];
  const Value shifted = p.Run("aten.sub.Scalar", {p.Arg("x"), held.offsets[0]});
  const Value gives_zero = p.Run("aten.logical_or.default",
                                 {p.Run("aten.lt.Scalar", {shifted, 0}),
                                  p.Run("aten.eq.Scalar", {p.Arg("x"), call.Int("padding_idx")})});
  const Value local = p.Run("aten.masked_fill.Scalar", {shifted, gives_zero, spare});
  p.Return(p.RunItself(
      {{"x", p.Run("aten.clamp_max.default", {local, spare})},
       {"weight", p.Run("aten.constant_pad_nd.default", {p.Arg("weight"), IntList{0, 0, 0, 1}})},
       {"padding_idx", spare}}));
}

constexpr Rewrite kPadForeignTokens = {"mask_vocabulary", PadForeignTokens};

void PaddedEmbedding(const Call& call, Strategies& s) {
  SplitAllBut(0, call.Tensor("x").dims(), {"x", "out"}, s);
  s.Row().Shard(-1, {"weight", "out"});
  s.Row().Shard(0, {"weight"}).Partial(Reduce::kSum, {"out"}).WithRewrite(kPadForeignTokens);
  s.SelectsOr(0, {"weight"});
}

void Tokens(const Call& call, Domains& d) { d.Index("x", call.Tensor("weight").shape[0]); }

// ---- one_hot.

absl::Status InferOneHot(Call& call) {
  RETURN_IF_ERROR(ExpectIndices(call, "x"));
  if (call.Int("num_classes") < 1) return BadArgument(call, "num_classes", "at least 1");
  Shape shape = call.Tensor("x").shape;
  shape.push_back(call.Int("num_classes"));
  call.AddOutput(std::move(shape), DType::kFloat32);
  return absl::OkStatus();
}

void OneHot(const Call& call, Strategies& s) {
  SplitAllBut(0, call.Tensor("x").dims(), {"x", "out"}, s);
}

void Classes(const Call& call, Domains& d) { d.Index("x", call.Int("num_classes")); }

constexpr Line kOps[] = {
    {"gather(Tensor x, Tensor index, Scalar axis=0)",
     "index_select(x, axis, index) if index.ndim == 1",
     "f32[2,5,3], i64[4], 1; f32[4,3], i32[]; f32[4,3], i64[5,1], -1", InferGather, Gather,
     RowIndices},
    Own("gather_nd(Tensor x, Tensor index)", InferGatherNd, GatherNd, "f32[2,5,4], i64[3,2,2]",
        PlacesInX),
    {"index_select(Tensor x, Tensor index, int axis=0)", "index_select(x, axis, index)",
     "f32[2,5,3], i64[4], 1"},
    {"take_along_axis(Tensor arr, Tensor indices, int axis)", "gather(arr, axis, indices)",
     "f32[4,5], i64[4,3], 1"},
    {"embedding(Tensor x, Tensor weight, int padding_idx=-1, bool sparse=False)",
     "embedding(weight, x) if padding_idx == -1", "i64[4,3], f32[6,4]; i32[6], f32[5,3], 3",
     InferEmbedding, PaddedEmbedding, Tokens},
    Own("one_hot(Tensor x, int num_classes)", InferOneHot, OneHot, "i64[4,3], 5", Classes),
    Own("scatter(Tensor x, Tensor index, Tensor updates, bool overwrite=True)", InferScatter,
        Scatter,
        "f32[5,4], i64[2], f32[2,4]; f32[3,4], i32[4,1], f32[4,4], False; f32[3,4], i64[], f32[4]",
        RowIndices),
    {"index_put(Tensor x, Tensor[] indices, Tensor value, bool accumulate=False)", "index_put",
     "f32[5,4], [i64[3]], f32[4], True"},
    // The target gives it only its checks and its domains.
    {"put_along_axis(Tensor arr, Tensor indices, Tensor values, int axis, str reduce=\"assign\", "
     "bool include_self=True)",
     "scatter_add(arr, axis, indices, values)",
     "f32[3,4], i64[2,4], f32[2,4], 0; f32[4,3], i64[4,4], f32[4,4], -1, add, False; f32[4,2], "
     "i64[4,2], f32[4,2], 1, mul",
     InferPut, Put},
};

constexpr GradientLine kGradients[] = {
    {"index_select_grad(Tensor x, Tensor index, Tensor out_grad, int axis)",
     "f32[2,3,3], i64[4], f32[2,4,3], 1", Reads::kShapes},
    {"take_along_axis_grad(Tensor arr, Tensor indices, Tensor out_grad, int axis) -> Tensor "
     "arr_grad",
     "f32[4,3], i64[4,5], f32[4,5], 1", Reads::kShapes},
    {"scatter_grad(Tensor index, Tensor updates, Tensor out_grad, bool overwrite) -> (Tensor "
     "x_grad, Tensor updates_grad)",
     "i64[1], f32[1,4], f32[3,4], True; i32[4], f32[4,3], f32[5,3], False", Reads::kShapes,
     "paddle.scatter(out_grad, index, updates, overwrite)"},
    {"index_put_grad(Tensor x, Tensor[] indices, Tensor value, Tensor out_grad, bool "
     "accumulate=False) -> (Tensor x_grad, Tensor value_grad)",
     "f32[3,2,4], [i64[3,1], i64[2]], f32[2,4], f32[3,2,4], True; f32[5,3], [bool[5]], f32[3], "
     "f32[5,3]; f32[3,4], [bool[3,4]], f32[5], f32[3,4]",
     Reads::kShapes},
    {"put_along_axis_grad(Tensor arr, Tensor indices, Tensor values, Tensor out, Tensor out_grad, "
     "int axis, str reduce, bool include_self) -> (Tensor arr_grad, Tensor values_grad)",
     "f32[3,2], i64[4,2], f32[4,2], f32[3,2], f32[3,2], 0, assign, True; f32[3,2], i64[4,2], "
     "f32[4,2], f32[3,2], f32[3,2], 0, add, False; f32[3,2], i64[4,2], f32[4,2], f32[3,2], "
     "f32[3,2], 0, mean, True; f32[3,2], i64[4,2], f32[4,2], f32[3,2], f32[3,2], 0, mul, True; "
     "f32[3,2], i64[4,2], f32[4,2], f32[3,2], f32[3,2], 0, amax, False"},
};

}  // namespace

Family IndexingOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
