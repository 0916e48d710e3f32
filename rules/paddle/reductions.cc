// Ops along some dims of one tensor: reductions, scans, softmax and sorting.
#include <utility>

#include "engine/base/status.h"
#include "engine/op/adapter.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"
#include "rules/reduction/lanes.h"

namespace shardwise::paddle {
namespace {

using reduction::LaneLength;
using reduction::ReducedShape;

// ---- Reductions.

bool KeepsDims(const Call& call) { return Flag(call, "keepdim") || Flag(call, "keepdims"); }

Shape Reduced(const Call& call) {
  return ReducedShape(call.Tensor("x").shape, ReducedDims(call), KeepsDims(call));
}

void SplitKeptDims(const Call& call, Strategies& s) {
  for (int dim = 0, kept = 0; dim < call.Tensor("x").dims(); ++dim) {
    if (Contains(ReducedDims(call), dim)) continue;
    s.Row().Shard(dim, {"x"}).Shard(KeepsDims(call) ? dim : kept++, kAllResults);
  }
}

template <Reduce Pending>
void SplitAnyDim(const Call& call, Strategies& s) {
  SplitKeptDims(call, s);
  for (int dim = 0; dim < call.Tensor("x").dims(); ++dim) {
    if (Contains(ReducedDims(call), dim)) s.Row().Shard(dim, {"x"}).Partial(Pending, kAllResults);
  }
}

absl::Status InferProd(Call& call) {
  RETURN_IF_ERROR(CheckDims(call, "axis", call.Tensor("x").dims()).status());
  call.AddOutput(Reduced(call), call.Tensor("x").dtype);
  return absl::OkStatus();
}

absl::Status InferSquaredNorm(Call& call) {
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "x"));
  call.AddOutput({1}, call.Tensor("x").dtype);
  return absl::OkStatus();
}

absl::Status InferNumel(Call& call) {
  call.AddOutput({}, DType::kInt64);
  return absl::OkStatus();
}

void Numel(const Call& call, Strategies& s) {
  s.IgnoresValuesOf("x");
  SplitAnyDim<Reduce::kSum>(call, s);
}

absl::StatusOr<DType> IndexDType(const Call& call) {
  const DType dtype = call.DTypeOr("dtype", DType::kInt64);
  if (dtype == DType::kInt32 || dtype == DType::kInt64) return dtype;
  return BadArgument(call, "dtype", "int32 or int64");
}

absl::Status InferArgmax(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, IndexDType(call));
  if (dtype == DType::kInt64) return InferAsTarget(call);
  if (!call.Bool("flatten")) RETURN_IF_ERROR(CheckAxis(call, call.Tensor("x").dims()).status());
  if (LaneLength(call.Tensor("x").shape, ReducedDims(call)) == 0) {
    return BadArgument(call, "x", "at least one element along each reduced dim");
  }
  call.AddOutput(Reduced(call), dtype);
  return absl::OkStatus();
}

// ---- Their gradients. Given the whole result, each element's is its own affair.

void ShareOfMean(const Call& call, LocalProgram& p) {
  const double local = LaneLength(p.PieceOf("x").shape, ReducedDims(call));
  const double whole = LaneLength(call.Tensor("x").shape, ReducedDims(call));
  const Value share = p.Run("aten.mul.Scalar", {p.Arg("out_grad"), local == 0 ? 0 : local / whole});
  p.Return(p.RunItself({{"out_grad", share}}));
}

constexpr Rewrite kShareOfMean = {"share_of_mean", ShareOfMean};

// An extreme has no value for an empty piece, and a mean divides by the size of the piece.
void SplitReducedDims(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("x").dims(); ++dim) {
    if (!Contains(ReducedDims(call), dim)) continue;
    RowBuilder row = s.Row().Shard(dim, {"x", "x_grad"});
    call.Has("out") ? row.NonEmpty("x") : row.WithRewrite(kShareOfMean).AlsoStrided();
  }
}

void PositiveNorm(const Call& /*call*/, Domains& d) { d.Positive("out").NonZero("x"); }
void ModerateLogits(const Call& /*call*/, Domains& d) { d.Range("x", -4, 4).Range("out", 0, 4); }

// ---- Scans and sorting.

absl::Status InferCumSum(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  if (x.dtype == DType::kBool) return BadArgument(call, "x", "a dtype other than bool");
  const Shape shape = call.Bool("flatten") ? Shape{x.elements()} : x.shape;
  if (!call.Bool("flatten")) RETURN_IF_ERROR(CheckAxis(call, x.dims()).status());
  call.AddOutput(shape, x.dtype);
  return absl::OkStatus();
}

void CumSum(const Call& call, Strategies& s) {
  SplitAllBut(ReducedDims(call), call.Tensor("x").dims(), {"x", "out"}, s);
  s.LinearIn({"x"});
}

absl::Status InferRunningExtreme(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, IndexDType(call));
  RETURN_IF_ERROR(call.op().adapter->Map(call).status());
  RETURN_IF_ERROR(InferLikeFirst(call));
  call.AddOutput(call.Tensor("x").shape, dtype);
  return absl::OkStatus();
}

absl::Status CheckIndices(const Call& call) { return ExpectIndices(call, "indices"); }

void IndicesAlongAxis(const Call& call, Domains& d) {
  d.Index("indices", LaneLength(call.Tensor("x").shape, ReducedDims(call)));
}

// The gradient of an op that picks elements along "axis", and says which in "indices".
constexpr GradientLine OfPicks(std::string_view signature, std::string_view samples) {
  return {.signature = signature,
          .samples = samples,
          .reads = Reads::kShapes,
          .more_domains = IndicesAlongAxis,
          .check = CheckIndices};
}

constexpr std::string_view kReductions = "f32[4,3,2], [0,-1]; f32[3,4], [], True";
constexpr std::string_view kTruths = "bool[4,3,2], [0,-1]; bool[2,2], [], True";

constexpr Line kOps[] = {
    {"all(Tensor x, int[] axis=[], bool keepdim=False)", "all.dims(x, axis or None, keepdim)",
     kTruths},
    {"any(Tensor x, int[] axis=[], bool keepdim=False)", "any.dims(x, axis or None, keepdim)",
     kTruths},
    {"amax(Tensor x, int[] axis=[], bool keepdim=False)", "amax", kReductions},
    {"amin(Tensor x, int[] axis=[], bool keepdim=False)", "amin", kReductions},
    {"max(Tensor x, int[] axis=[], bool keepdim=False)", "amax", kReductions},
    {"min(Tensor x, int[] axis=[], bool keepdim=False)", "amin", kReductions},
    {"mean(Tensor x, int[] axis=[], bool keepdim=False)", "mean.dim", kReductions},
    {"mean_all(Tensor x)", "aten.mean.default"},
    {"sum(Tensor x, int[] axis=[], ScalarType? dtype=None, bool keepdim=False)",
     "sum.dim_IntList(x, axis, keepdim, dtype=dtype)",
     "f32[4,3,2], [0,-1]; i32[3,4], [], float32, True"},
    {"logsumexp(Tensor x, int[] axis=[0], bool keepdim=False, bool reduce_all=False)",
     "logsumexp(x, [] if reduce_all else axis, keepdim)", "f32[4,3]; f32[3,4], [1], True, True"},
    {"frobenius_norm(Tensor x, int[] axis, bool keep_dim, bool reduce_all)",
     "linalg_vector_norm(x, 2, [] if reduce_all else axis, keep_dim)",
     "f32[4,3,2], [1,2], False, False; f32[3,4], [0], True, True"},
    {"p_norm(Tensor x, float porder=2.0, int axis=-1, float epsilon=1e-12, bool keepdim=False, "
     "bool asvector=False)",
     "linalg_vector_norm(x, porder, [] if asvector else [axis], keepdim)",
     "f32[4,3]; f32[3,4], 1, asvector=True"},
    {"argmax(Tensor x, int axis, bool keepdims=False, bool flatten=False, ScalarType dtype=long)",
     "argmax(x, None if flatten else axis, keepdims) if dtype == 'int64'",
     "f32[4,5], -1; f32[3,4], 0, True, True; f32[4,3], 0, True, False, int32", InferArgmax,
     SplitKeptDims},
    Own("prod(Tensor x, int[] axis, bool keepdim, bool reduce_all)", InferProd,
        SplitAnyDim<Reduce::kProduct>,
        "f32[2,4,2], [0,-1], False, False; i32[3,2], [0], True, True"),
    Own("squared_l2_norm(Tensor x)", InferSquaredNorm, SplitAnyDim<Reduce::kSum>, "f32[5,4]"),
    Own("numel(Tensor x) -> Tensor size", InferNumel, Numel, "f32[5,4]"),

    {"cumsum(Tensor x, Scalar axis=-1, bool flatten=False, bool exclusive=False, bool "
     "reverse=False)",
     "cumsum(x, axis, dtype=x.dtype) if not (flatten or exclusive or reverse)",
     "f32[4,5]; i32[4,3], 0, False, True, True; f32[2,3], -1, True", InferCumSum, CumSum},
    {"cummax(Tensor x, int axis=-1, ScalarType dtype=long) -> (Tensor out, Tensor indices)",
     "cummax(x, axis)", "f32[4,5], 0, int32", InferRunningExtreme},
    {"cummin(Tensor x, int axis=-1, ScalarType dtype=long) -> (Tensor out, Tensor indices)",
     "cummin(x, axis)", "f32[4,5]", InferRunningExtreme},
    {"argsort(Tensor x, int axis=-1, bool descending=False, bool stable=False) -> (Tensor out, "
     "Tensor indices)",
     "sort(x, axis, descending)", "f32[4,5], 0, True"},
    {"topk(Tensor x, Scalar k=1, int axis=-1, bool largest=True, bool sorted=True) -> (Tensor out, "
     "Tensor indices)",
     "topk", "f32[4,5], 2"},

    {"softmax(Tensor x, int axis)", "_softmax(x, axis, False)"},
    {"log_softmax(Tensor x, int axis=-1)", "_log_softmax(x, axis, False)"},
    {"softmax_grad(Tensor out, Tensor out_grad, int axis)",
     "_softmax_backward_data(out_grad, out, axis, out.dtype)"},
    {"log_softmax_grad(Tensor out, Tensor out_grad, int axis)",
     "_log_softmax_backward_data(out_grad, out, axis, out.dtype)"},
};

constexpr std::string_view kOfSums =
    "f32[4,3,2], f32[3], [0,-1], False; f32[3,4], f32[1,1], [0], True, True";
constexpr std::string_view kOfResults =
    "f32[4,3,2], f32[3], f32[3], [0,-1], False, False; f32[3,4], f32[1,1], f32[1,1], [0], True, "
    "True";

constexpr GradientLine kGradients[] = {
    {"sum_grad(Tensor x, Tensor out_grad, int[] axis, bool keepdim, bool reduce_all=False)",
     kOfSums, Reads::kShapes, "paddle.sum(x, [] if reduce_all else axis, keepdim=keepdim)"},
    {"mean_grad(Tensor x, Tensor out_grad, int[] axis=[], bool keepdim=False, bool "
     "reduce_all=False)",
     kOfSums, Reads::kShapes, "paddle.mean(x, [] if reduce_all else axis, keepdim)",
     SplitReducedDims},
    {"mean_all_grad(Tensor x, Tensor out_grad)", "f32[5,4], f32[]", Reads::kShapes, "",
     SplitReducedDims},
    {"max_grad(Tensor x, Tensor out, Tensor out_grad, int[] axis=[], bool keepdim=False, bool "
     "reduce_all=False)",
     kOfResults, Reads::kValues, "paddle.max(x, [] if reduce_all else axis, keepdim)",
     SplitReducedDims},
    {"min_grad(Tensor x, Tensor out, Tensor out_grad, int[] axis=[], bool keepdim=False, bool "
     "reduce_all=False)",
     kOfResults, Reads::kValues, "paddle.min(x, [] if reduce_all else axis, keepdim)",
     SplitReducedDims},
    {"logsumexp_grad(Tensor x, Tensor out, Tensor out_grad, int[] axis, bool keepdim, bool "
     "reduce_all)",
     kOfResults, Reads::kValues, "", SplitReducedDims, ModerateLogits},
    {"p_norm_grad(Tensor x, Tensor out, Tensor out_grad, float porder, int axis, float epsilon, "
     "bool keepdim, bool asvector)",
     "f32[4,3], f32[4], f32[4], 3, -1, 1e-12, False, False; f32[3,4], f32[1,1], f32[1,1], inf, 0, "
     "1e-12, True, True; f32[4], f32[], f32[], 0, 0, 1e-12, False, False",
     Reads::kValues, "", SplitReducedDims, PositiveNorm},
    OfPicks("argsort_grad(Tensor indices, Tensor x, Tensor out_grad, int axis, bool descending, "
            "bool stable)",
            "i64[4,3], f32[4,3], f32[4,3], -1, True, False"),
    OfPicks("cummax_grad(Tensor x, Tensor indices, Tensor out_grad, int axis, ScalarType dtype)",
            "f32[4,3], i64[4,3], f32[4,3], 0, int64"),
    OfPicks("cummin_grad(Tensor x, Tensor indices, Tensor out_grad, int axis, ScalarType dtype)",
            "f32[4,3], i32[4,3], f32[4,3], -1, int32"),
    OfPicks("topk_grad(Tensor x, Tensor indices, Tensor out_grad, Scalar k, int axis, bool "
            "largest, bool sorted)",
            "f32[4,5], i64[4,2], f32[4,2], 2, -1, True, True"),
};

}  // namespace

DimSet ReducedDims(const Call& call) {
  const int dims = call.Tensor("x").dims();
  const DimSet all = reduction::DimRange(0, dims);
  const bool is_flat = Flag(call, "reduce_all") || Flag(call, "asvector") || Flag(call, "flatten");
  const DimSet named = is_flat || !call.Has("axis") ? 0 : DimsOf(call, "axis", dims);
  return named == 0 ? all : named & all;
}

Family ReductionOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
