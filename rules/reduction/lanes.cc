#include "rules/reduction/lanes.h"

#include "engine/op/steps.h"

namespace shardwise::reduction {
namespace {

const TensorSpec& FirstArgument(const Call& call) {
  return call.Tensor(call.schema().arguments[0].name);
}

bool KeepsDims(const Call& call) { return call.Has("keepdim") && call.Bool("keepdim"); }

void ReturnFilled(const Call& call, LocalProgram& p, const Value& fill) {
  p.Return({p.Run("aten.new_full.default", {p.Arg("self"), p.PieceOf(Result(0)).shape, fill},
                  {{"dtype", call.output().dtype}})});
}

void FillEmptyPiece(const Call& call, LocalProgram& p) {
  if (LaneLength(p.PieceOf("self").shape, LaneDims(call)) > 0) return p.Return(p.RunItself());
  const bool is_min = p.LayoutOf(Result(0)).AxesWith(Placement::Partial(Reduce::kMin)) != 0;
  ReturnFilled(call, p, ExtremeOf(call.output().dtype, /*highest=*/is_min));
}

void WeighMean(const Call& call, LocalProgram& p) {
  const TensorSpec& self = call.Tensor("self");
  const DimSet along = LaneDims(call);
  int64_t pieces = 1;
  for (int dim = 0; dim < self.dims(); ++dim) {
    if (Contains(along, dim)) pieces *= p.PieceCount("self", dim);
  }
  ReturnWeighedMean(call, p, LaneLength(p.PieceOf("self").shape, along),
                    LaneLength(self.shape, along), pieces);
}

constexpr Rewrite kFillEmptyPiece = {"identity_for_empty_piece", FillEmptyPiece};
constexpr Rewrite kWeighMean = {"weigh_mean", WeighMean};

}  // namespace

DimSet LaneDims(const Call& call) {
  const int dims = FirstArgument(call).dims();
  const DimSet all = DimRange(0, dims);
  if (!call.Has("dim")) return all;
  const DimSet named = DimsOf(call, "dim", dims);
  // any.dims and all.dims alone take an empty list at its word.
  return named != 0 || call.op().origin().schema.overload == "dims" ? named & all : all;
}

int64_t LaneLength(const Shape& shape, DimSet along) {
  return ElementCount(ReducedShape(shape, ~along, /*keepdim=*/false));
}

Shape ReducedShape(const Shape& shape, DimSet along, bool keepdim) {
  Shape reduced;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (!Contains(along, dim)) {
      reduced.push_back(shape[dim]);
    } else if (keepdim) {
      reduced.push_back(1);
    }
  }
  return reduced;
}

absl::Status CheckLaneDims(const Call& call) {
  if (!call.Has("dim")) return absl::OkStatus();
  const int dims = FirstArgument(call).dims();
  return call.Number("dim") ? CheckDim(call, "dim", dims).status()
                            : CheckDims(call, "dim", dims).status();
}

absl::Status ExpectNonEmptyLanes(const Call& call) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  if (LaneLength(call.Tensor("self").shape, LaneDims(call)) > 0) return absl::OkStatus();
  return BadArgument(call, "self", "at least one element along each reduced dim");
}

absl::Status ExpectReal(const Call& call, std::string_view tensor) {
  if (!call.Has(tensor) || !IsComplex(call.Tensor(tensor).dtype)) return absl::OkStatus();
  return BadArgument(call, tensor, "a dtype that is not complex");
}

absl::Status ExpectRealFloating(const Call& call, std::string_view tensor) {
  RETURN_IF_ERROR(ExpectFloating(call, tensor));
  return ExpectReal(call, tensor);
}

DType RealPart(DType dtype) {
  if (!IsComplex(dtype)) return dtype;
  return dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
}

absl::StatusOr<DType> AccumulatorDType(const Call& call) {
  const DType self = call.Tensor("self").dtype;
  if (call.op().form != Form::kInPlace && call.op().form != Form::kOut) {
    return call.DTypeOr("dtype", IsFloating(self) ? self : DType::kInt64);
  }
  const DType receiver = call.Has("out") ? call.Tensor("out").dtype : self;
  if (call.DTypeOr("dtype", receiver) == receiver) return receiver;
  return BadArgument(call, "dtype",
                     absl::StrCat(ToString(receiver), ", as the tensor that is written"));
}

absl::Status InferReduced(Call& call, absl::Span<const DType> dtypes) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  const Shape shape = ReducedShape(call.Tensor("self").shape, LaneDims(call), KeepsDims(call));
  for (const DType dtype : dtypes) call.AddOutput(shape, dtype);
  return absl::OkStatus();
}

void SplitAcross(const Call& call, Strategies& s, DimSet along, Operands operands) {
  for (int dim = 0, dims = FirstArgument(call).dims(); dim < dims; ++dim) {
    if (!Contains(along, dim)) s.Row().Shard(dim, operands);
  }
}

void SplitKeptDims(const Call& call, Strategies& s) {
  const DimSet along = LaneDims(call);
  const bool keepdim = KeepsDims(call);
  for (int dim = 0, kept = 0, dims = call.Tensor("self").dims(); dim < dims; ++dim) {
    if (Contains(along, dim)) continue;
    s.Row().Shard(dim, {"self"}).Shard(keepdim ? dim : kept++, kAllResults);
  }
}

void SplitReducedDims(const Call& call, Strategies& s, Reduce reduce) {
  for (DimSet rest = LaneDims(call); rest != 0; rest &= rest - 1) {
    RowBuilder row = s.Row().Shard(std::countr_zero(rest), {"self"}).Partial(reduce, kAllResults);
    if (reduce == Reduce::kAvg) row.Even("self").ElseRewrite(kWeighMean);
    if (reduce == Reduce::kMax || reduce == Reduce::kMin) {
      row.NonEmpty("self").ElseRewrite(kFillEmptyPiece);
    }
  }
}

bool HasUnitLanes(const Call& call) {
  return LaneLength(call.Tensor("self").shape, LaneDims(call)) == 1;
}

// Scaling the local mean, and not a local sum, keeps a 16-bit result from overflowing.
void ReturnWeighedMean(const Call& call, LocalProgram& p, int64_t local, int64_t whole,
                       int64_t pieces) {
  if (whole == 0) return p.Return(p.RunItself());
  if (local == 0) return ReturnFilled(call, p, 0);
  const double weight = static_cast<double>(local) * pieces / whole;
  p.Return({p.Run("aten.mul.Scalar", {p.RunItself()[0], weight})});
}

}  // namespace shardwise::reduction
