// Ops that sort elements into bins. Counts over pieces add up, if every rank has the same bins.
#include <cmath>

#include "engine/op/domain.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {
namespace {

absl::Status InferHistc(Call& call) {
  RETURN_IF_ERROR(ExpectReal(call, "self"));
  if (call.Int("bins") <= 0) return BadArgument(call, "bins", "a positive number");
  for (const std::string_view bound : {"min", "max"}) {
    if (!std::isfinite(call.Float(bound))) return BadArgument(call, bound, "a finite number");
  }
  if (call.Float("max") < call.Float("min")) return BadArgument(call, "max", "at least 'min'");
  call.AddOutput({call.Int("bins")}, call.Tensor("self").dtype);
  return absl::OkStatus();
}

// With equal bounds, the bins span the data, and so differ from piece to piece.
void Histc(const Call& call, Strategies& s) {
  if (call.Float("min") != call.Float("max")) SplitReducedDims(call, s, Reduce::kSum);
}

// The length depends on the data, so it is the declared one, or else `minlength`.
absl::Status InferBincount(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(ExpectDims(call, "self", 1));
  if (!IsInteger(self.dtype)) return BadArgument(call, "self", "an integer dtype");
  RETURN_IF_ERROR(ExpectShape(call, "weights", self.shape));
  Shape shape = {call.Int("minlength")};
  if (shape[0] < 0) return BadArgument(call, "minlength", "a number that is not negative");
  if (const auto declared = call.declared_outputs(); !declared.empty() && declared[0]) {
    if (declared[0]->dims() != 1 || declared[0]->size(0) < shape[0]) {
      return Invalid("'outputs': expected one dim of at least 'minlength', which is ", shape[0],
                     ", found ", ToString(*declared[0]));
    }
    shape = declared[0]->shape;
  }
  DType dtype = DType::kInt64;
  if (call.Has("weights") && self.elements() > 0) {
    dtype = call.Tensor("weights").dtype == DType::kFloat32 ? DType::kFloat32 : DType::kFloat64;
  }
  call.AddOutput(shape, dtype);
  return absl::OkStatus();
}

// On its own, bincount would give each rank as many bins as its largest value needs.
void CountIntoFixedBins(const Call& call, LocalProgram& p) {
  const Keywords as_result = {{"dtype", call.output().dtype}};
  const Value self = p.Arg("self");
  const Value terms = call.Has("weights")
                          ? p.Run("aten._to_copy.default", {p.Arg("weights")}, as_result)
                          : p.Run("aten.ones_like.default", {self}, as_result);
  const Value bins = p.Run("aten.new_zeros.default", {self, call.output().shape}, as_result);
  const Value indices = p.Run("aten._to_copy.default", {self}, {{"dtype", DType::kInt64}});
  p.Return({p.Run("aten.index_add.default", {bins, 0, indices, terms})});
}

constexpr Rewrite kFixedBins = {"count_into_fixed_bins", CountIntoFixedBins};

void Bincount(const Call& call, Strategies& s) {
  if (call.output().elements() > 0) {
    s.Row()
        .Shard(0, {"self", "weights"})
        .Partial(Reduce::kSum, kAllResults)
        .WithRewrite(kFixedBins);
  }
  s.LinearIn({"weights"});
}

void BincountDomain(const Call& call, Domains& d) { d.Index("self", call.output().size(0)); }

absl::Status InferBucketize(Call& call) {
  RETURN_IF_ERROR(ExpectReal(call, "self"));
  RETURN_IF_ERROR(ExpectReal(call, "boundaries"));
  RETURN_IF_ERROR(ExpectDims(call, "boundaries", 1));
  call.AddOutput(call.Tensor("self").shape, call.Bool("out_int32") ? DType::kInt32 : DType::kInt64);
  return absl::OkStatus();
}

// An element's bucket is the count of boundaries below it.
void Bucketize(const Call& call, Strategies& s) {
  SplitAcross(call, s, /*along=*/0, {"self", "result"});
  s.Row().Shard(0, {"boundaries"}).Partial(Reduce::kSum, kAllResults);
  s.MonotoneIn("self");
}

void BucketizeDomain(const Call& /*call*/, Domains& d) {
  d.Set("boundaries", {.kind = Domain::Kind::kSorted, .low = -3, .high = 4});
}

}  // namespace
}  // namespace reduction

void AddHistogramOps(OpList& ops) {
  ops.push_back(
      {.schema = "aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
       .infer = reduction::InferHistc,
       .rule = reduction::Histc,
       .forms = {"histc.out"},
       .samples = {"f32[6,3], 4, -2, 2", "f32[12], 4"}});
  ops.push_back(
      {.schema = "aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
       .infer = reduction::InferBincount,
       .rule = reduction::Bincount,
       .domain = reduction::BincountDomain,
       .samples = {"int64[12], None, 5", "int32[3], f32[3], 4"}});
  ops.push_back(
      {.schema = "aten::bucketize.Tensor(Tensor self, Tensor boundaries, *, "
                 "bool out_int32=False, bool right=False) -> Tensor",
       .infer = reduction::InferBucketize,
       .rule = reduction::Bucketize,
       .domain = reduction::BucketizeDomain,
       .forms = {"bucketize.Tensor_out"},
       .samples = {"f32[6,3], f32[5]", "int64[8], int64[3], out_int32=True, right=True"}});
}

}  // namespace shardwise
