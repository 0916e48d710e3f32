// Ops that show the same bytes as another dtype.
#include <utility>

#include "engine/op/domain.h"
#include "rules/movement/dims.h"
#include "rules/movement/ops.h"
#include "rules/reduction/lanes.h"

namespace shardwise {
namespace {

using reduction::RealPart;

// The last dim takes up the difference in width.
absl::Status InferViewAsDType(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  const DType dtype = call.DTypeOr("dtype", self.dtype);
  Shape shape = self.shape;
  if (ByteSize(dtype) != ByteSize(self.dtype)) {
    RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 1));
    int64_t bytes = 0;
    if (__builtin_mul_overflow(shape.back(), ByteSize(self.dtype), &bytes) ||
        bytes % ByteSize(dtype) != 0) {
      return BadArgument(call, "self",
                         absl::StrCat("a last dim that holds whole elements of ", ToString(dtype)));
    }
    shape.back() = bytes / ByteSize(dtype);
  }
  call.AddOutput(std::move(shape), dtype);
  return absl::OkStatus();
}

void ViewAsDType(const Call& call, Strategies& s) {
  const TensorSpec& self = call.Tensor("self");
  const TensorSpec& result = call.output();
  const int widening = ByteSize(result.dtype) - ByteSize(self.dtype);
  for (int dim = 0; dim < self.dims(); ++dim) {
    RowBuilder row = CarrySplit(s, dim, dim);
    if (dim + 1 < self.dims() || widening == 0) continue;
    row.Aligned("self", result.shape[dim]);
    // ATen wants strides that divide into wider elements, and gives an empty piece strides of 1.
    if (widening > 0) row.NonEmpty("self");
  }
  // Bits add up only where they stay the same numbers, or integers that wrap around alike.
  if (self.dtype == result.dtype) s.Selects({"self"});
  if (RealPart(self.dtype) == RealPart(result.dtype)) s.LinearIn({"self"});
  if (widening == 0 && IsInteger(self.dtype) && IsInteger(result.dtype) &&
      ByteSize(self.dtype) <= 2) {
    s.Row().Partial(Reduce::kSum, {"self", "result"});
  }
}

// Unsigned data is otherwise drawn below the top bit, which another dtype reads as its sign.
void AnyBits(const Call& call, Domains& domains) {
  const DType dtype = call.Tensor("self").dtype;
  if (IsUnsigned(dtype) && dtype != DType::kUInt64) {
    domains.Index("self", int64_t{1} << 8 * ByteSize(dtype));
  }
}

absl::Status InferViewAsComplex(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  if (self.dtype != DType::kFloat32 && self.dtype != DType::kFloat64) {
    return BadArgument(call, "self", "float32 or float64");
  }
  if (self.size(-1) != 2) return BadArgument(call, "self", "a last dim of size 2");
  call.AddOutput({self.shape.begin(), self.shape.end() - 1},
                 Promote(self.dtype, DType::kComplex64));
  return absl::OkStatus();
}

absl::Status InferViewAsReal(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  if (!IsComplex(self.dtype)) return BadArgument(call, "self", "a complex dtype");
  Shape shape = self.shape;
  shape.push_back(2);
  call.AddOutput(std::move(shape), RealPart(self.dtype));
  return absl::OkStatus();
}

// The dim of the pairs, which one of the two tensors lacks, stays whole.
void ViewAsPairs(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) CarrySplit(s, dim, dim);
  s.LinearIn({"self"});
}

}  // namespace

void AddBitViewOps(OpList& ops) {
  ops.push_back(
      {.schema = "aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
       .infer = InferViewAsDType,
       .rule = ViewAsDType,
       .domain = AnyBits,
       .samples = {"f32[5,3], int32", "f32[3,4], bfloat16", "uint8[2,24], float32", "f16[5], int16",
                   "i64[3,2], int32", "int8[5], uint8", "uint8[7], float8_e4m3fn", "f32[], float32",
                   "c64[3,4], float32", "f64[2,6], complex128"}});
  ops.push_back({.schema = "aten::view_as_complex(Tensor(a) self) -> Tensor(a)",
                 .infer = InferViewAsComplex,
                 .rule = ViewAsPairs,
                 .samples = {"f32[5,3,2]", "f64[2]"}});
  ops.push_back({.schema = "aten::view_as_real(Tensor(a) self) -> Tensor(a)",
                 .infer = InferViewAsReal,
                 .rule = ViewAsPairs,
                 .samples = {"c64[5,3]", "c128[]"}});
}

}  // namespace shardwise
