// torch_npu's casts, its gradients of gather and repeat_interleave, and its names for ATen's ops.
#include <string_view>
#include <utility>

#include "engine/op/adapter.h"
#include "engine/op/strategies.h"
#include "rules/elementwise/algebra.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"

namespace shardwise {
namespace npu {
namespace {

// ---- Casts.

constexpr int64_t kInt4 = 285;

constexpr NumberFormat kDevicesByte = {.is_devices = true};
constexpr NumberFormat kDevicesNibble = {.is_devices = true, .per_element = 2};

constexpr std::pair<int64_t, NumberFormat> kFormats[] = {
    {0, {DType::kUInt8}},         {1, {DType::kInt8}},        {2, {DType::kInt16}},
    {3, {DType::kInt32}},         {4, {DType::kInt64}},       {5, {DType::kFloat16}},
    {6, {DType::kFloat32}},       {7, {DType::kFloat64}},     {9, {DType::kComplex64}},
    {10, {DType::kComplex128}},   {11, {DType::kBool}},       {15, {DType::kBFloat16}},
    {23, {DType::kFloat8E5M2}},   {24, {DType::kFloat8E4M3}}, {25, {DType::kFloat8E5M2Uz}},
    {26, {DType::kFloat8E4M3Uz}}, {27, {DType::kUInt16}},     {28, {DType::kUInt32}},
    {29, {DType::kUInt64}},       {44, {DType::kFloat8E8M0}}, {kInt4, kDevicesNibble},
    {290, kDevicesByte},          {296, kDevicesNibble},      {297, kDevicesNibble}};

// Refuses an argument that names another format than `dtype`.
absl::Status ExpectNames(const Call& call, std::string_view argument, DType dtype) {
  if (!call.Has(argument)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const NumberFormat format, FormatNamedBy(call, argument));
  if (format.stored == dtype && !format.is_devices) return absl::OkStatus();
  return BadArgument(call, argument, absl::StrCat("None or the number of ", ToString(dtype)));
}

absl::Status InferCast(Call& call) {
  const TensorSpec& input = call.Tensor("input");
  ASSIGN_OR_RETURN(const NumberFormat to, FormatNamedBy(call, "dtype"));
  ASSIGN_OR_RETURN(const NumberFormat from, FormatNamedBy(call, "input_dtype"));
  if (!from.is_devices) RETURN_IF_ERROR(ExpectNames(call, "input_dtype", input.dtype));
  if (from.is_devices) RETURN_IF_ERROR(ExpectDType(call, "input", DType::kUInt8));
  if (call.IntOr("input_dtype", 0) == kInt4) {
    return BadArgument(call, "input_dtype", "no int4, whose shape is not confirmed");
  }
  Shape shape = input.shape;
  if (from.per_element != to.per_element) {
    if (shape.empty() || shape.back() % to.per_element != 0) {
      return BadArgument(call, "input", "a last dim that holds whole pairs of 4-bit numbers");
    }
    shape.back() = shape.back() * from.per_element / to.per_element;
  }
  call.AddOutput(std::move(shape), to.stored);
  return absl::OkStatus();
}

absl::Status InferCastBackward(Call& call) {
  RETURN_IF_ERROR(InferAsTarget(call));
  RETURN_IF_ERROR(ExpectNames(call, "grad_dtype", call.Tensor("grad").dtype));
  return ExpectNames(call, "input_dtype", call.DTypeOr("dtype", DType::kFloat32));
}

// No reduction passes to or from a format of the device's, whose bytes are not its numbers.
void Cast(const Call& call, Strategies& s) {
  const int dims = call.output().dims();
  for (int dim = 0; dim < dims; ++dim) {
    RowBuilder row = s.Row().Shard(dim, {"input", "result"});
    if (call.Tensor("input").size(dim) == call.output().size(dim)) continue;
    row.Aligned("input", call.output().size(dim));
  }
  if (FormatNamedBy(call, "dtype")->is_devices || FormatNamedBy(call, "input_dtype")->is_devices) {
    return;
  }
  Copies(call, s);
}

// ---- zeros(self_size).scatter_add(dim, index, grad).

absl::Status InferGatherBackward(Call& call) {
  if (call.Bool("sparse_grad")) return BadArgument(call, "sparse_grad", "False, for dense results");
  const TensorSpec result = {call.Ints("self_size"), call.Tensor("grad").dtype};
  const TensorSpec& index = call.Tensor("index");
  RETURN_IF_ERROR(ExpectDims(call, "index", result.dims()));
  RETURN_IF_ERROR(ExpectIndices(call, "index"));
  RETURN_IF_ERROR(ExpectFloating(call, "grad"));
  RETURN_IF_ERROR(ExpectShape(call, "grad", index.shape));
  ASSIGN_OR_RETURN(const int along, CheckDim(call, "dim", result.dims()));
  for (int dim = 0; dim < result.dims(); ++dim) {
    if (dim == along ? result.size(dim) > 0 || index.elements() == 0
                     : result.size(dim) >= index.size(dim)) {
      continue;
    }
    return BadArgument(call, "self_size", absl::StrCat("room for 'index' on dim ", dim));
  }
  call.AddOutput(result.shape, result.dtype);
  return absl::OkStatus();
}

void GatherBackward(const Call& call, Strategies& s) {
  const TensorSpec& result = call.output();
  for (int dim = 0; dim < result.dims(); ++dim) {
    if (dim == WrapDim(call.Int("dim"), result.dims())) {
      s.Row().Shard(dim, {"grad", "index"}).Partial(Reduce::kSum, {"result"});
    } else if (result.size(dim) == call.Tensor("index").size(dim)) {
      s.Row().Shard(dim, {"grad", "index", "result"});
    }
  }
  s.LinearIn({"grad"});
}

// ---- The sum of each run of `repeats`, along `dim` or through the flattened tensor.

absl::Status InferRepeatBackward(Call& call) {
  const TensorSpec& input = call.Tensor("input");
  RETURN_IF_ERROR(ExpectFloating(call, "grad"));
  ASSIGN_OR_RETURN(const int dim, call.Has("dim") ? CheckDim(call, "dim", input.dims()) : 0);
  Shape repeated = call.Has("dim") && input.dims() > 0 ? input.shape : Shape{input.elements()};
  if (call.Int("repeats") < 0) return BadArgument(call, "repeats", "at least 0");
  repeated[dim] = ElementCount({repeated[dim], call.Int("repeats")});
  RETURN_IF_ERROR(ExpectShape(call, "grad", repeated));
  call.AddOutput(input.shape, call.Tensor("grad").dtype);
  return absl::OkStatus();
}

void RepeatBackward(const Call& call, Strategies& s) {
  const TensorSpec& grad = call.Tensor("grad");
  for (int dim = 0; dim < grad.dims(); ++dim) {
    RowBuilder row = s.Row().Shard(dim, {"grad", "input", "result"});
    if (grad.size(dim) != call.output().size(dim)) row.Aligned("input", grad.size(dim));
  }
  s.LinearIn({"grad"}).IgnoresValuesOf("input");
}

// ---- ATen's ops under other names.

absl::Status InferConv2d(Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, "input", 4));
  return InferAsTarget(call);
}

void AddAdapters(OpList& ops) {
  const auto add = [&](std::string_view signature, std::string same_as,
                       std::vector<std::string> samples, InferFn infer = nullptr) {
    ops.push_back(
        Adapted(absl::StrCat("npu::", signature), std::move(same_as), std::move(samples)));
    ops.back().infer = std::move(infer);
  };
  add("_npu_dtype_cast(Tensor input, ScalarType dtype) -> Tensor", "_to_copy(input, dtype=dtype)",
      {"f32[5,4], bfloat16", "f32[5], int32"});
  add("_npu_dtype_cast_backward(Tensor grad, ScalarType dtype) -> Tensor",
      "_to_copy(grad, dtype=dtype)", {"bf16[5,4], float32"});
  add("npu_dtype_cast_backward(Tensor grad, ScalarType dtype, int? grad_dtype=None, "
      "int? input_dtype=None) -> Tensor",
      "_to_copy(grad, dtype=dtype)", {"bf16[5,4], float32", "f16[5], float32, 5, 6"},
      InferCastBackward);
  add("npu_transpose(Tensor input, int[] perm, bool require_contiguous=True) -> Tensor",
      "permute(input, perm)", {"f32[3,4,2], [2,0,1]"});
  add("npu_layer_norm_eval(Tensor input, int[] normalized_shape, Tensor? weight=None, "
      "Tensor? bias=None, float eps=1e-05) -> Tensor",
      "native_layer_norm[0]", {"f32[3,2,4], [4], f32[4], f32[4]", "f32[5,2,3], [2,3]"});
  add("npu_conv2d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
      "int[] dilation, int groups) -> Tensor",
      "convolution(input, weight, bias, stride, padding, dilation, False, [0], groups)",
      {"f32[3,2,4,2], f32[3,2,3,1], f32[3], [1,1], [1,0], [1,1], 1",
       "f32[2,4,2,2], f32[2,2,1,2], None, [1,1], [0,0], [1,1], 2"},
      InferConv2d);
  add("npu_conv2d_backward(Tensor input, Tensor grad_output, Tensor weight, int[] stride, "
      "int[] padding, int[] dilation, int groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      "convolution_backward(grad_output, input, weight, None, stride, padding, dilation, False, "
      "[0], groups, output_mask)",
      {"f32[3,2,4,2], f32[3,3,4,2], f32[3,2,3,1], [1,1], [1,0], [1,1], 1, [True, True, True]",
       "f32[2,4,2,2], f32[2,2,2,1], f32[2,2,1,2], [1,1], [0,0], [1,1], 2, [False, True, False]"},
      InferConv2d);
}

}  // namespace

absl::StatusOr<NumberFormat> FormatNamedBy(const Call& call, std::string_view argument) {
  if (!call.Has(argument)) return NumberFormat();
  for (const auto& [number, format] : kFormats) {
    if (number == call.Int(argument)) return format;
  }
  return BadArgument(
      call, argument,
      "PyTorch's number for a dtype, such as 6 for float32, or 285, 290, 296 or 297");
}

}  // namespace npu

void AddNpuTensorOps(OpList& ops) {
  npu::AddAdapters(ops);
  ops.push_back({
      .schema = "npu::npu_dtype_cast(Tensor input, int dtype, int? input_dtype=None) -> Tensor",
      .infer = npu::InferCast,
      .rule = npu::Cast,
      .samples = {"f32[5,4], 15", "f32[5], 3, 6", "bf16[3,8], 285", "f32[5], 290",
                  "uint8[3,4], 15, 296"},
  });
  ops.push_back({
      .schema = "npu::npu_gather_backward(Tensor grad, SymInt[] self_size, int dim, Tensor index, "
                "bool sparse_grad) -> Tensor",
      .infer = npu::InferGatherBackward,
      .rule = npu::GatherBackward,
      .domain = [](const Call& call,
                   Domains& d) { d.Index("index", call.output().size(call.Int("dim"))); },
      .size_argument = "self_size",
      .samples = {"f32[5,3,2], [5,4,3], 1, i64[5,3,2], False"},
  });
  ops.push_back({
      .schema = "npu::repeat_interleave_backward_int(Tensor grad, Tensor input, SymInt repeats, "
                "int? dim=None) -> Tensor",
      .infer = npu::InferRepeatBackward,
      .rule = npu::RepeatBackward,
      .samples = {"f32[3,12], f32[3,6], 2, -1", "f32[24], f32[4,2], 3"},
  });
}

}  // namespace shardwise
