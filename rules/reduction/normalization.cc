// Layer, RMS and group norm: each sample is normalised on its own.
#include "rules/reduction/normalization.h"

#include <algorithm>

#include "rules/reduction/lanes.h"
#include "rules/reduction/norm_collectives.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {

absl::StatusOr<DType> ParameterDType(const Call& call, Names parameters) {
  RETURN_IF_ERROR(ExpectRealFloating(call, "input"));
  const DType input = call.Tensor("input").dtype;
  std::optional<DType> dtype;
  for (const std::string_view name : parameters) {
    if (!call.Has(name)) continue;
    if (!dtype) {
      const bool is_mixed = ByteSize(input) == 2 && call.Tensor(name).dtype == DType::kFloat32;
      dtype = is_mixed ? DType::kFloat32 : input;
    }
    RETURN_IF_ERROR(ExpectDType(call, name, *dtype));
  }
  return dtype.value_or(input);
}

void AddStatistic(Call& call, Shape shape, DType dtype) {
  const TensorSpec& input = call.Tensor("input");
  const size_t index = call.outputs().size();
  if (index < call.declared_outputs().size() && call.declared_outputs()[index]) {
    const TensorSpec& declared = *call.declared_outputs()[index];
    if (ByteSize(input.dtype) == 2 && declared.dtype == DType::kFloat32) dtype = declared.dtype;
    if (shape == Shape{0} && declared.shape == Shape{input.size(1)} &&
        call.schema().Find("momentum") >= 0) {
      shape = declared.shape;
    }
  }
  call.AddOutput(std::move(shape), dtype);
}

absl::Status CheckStatistics(const Call& call, Names statistics, DType parameter_dtype) {
  for (const std::string_view name : statistics) {
    if (!call.Has(name)) continue;
    if (ByteSize(parameter_dtype) == 2 && call.Tensor(name).dtype == DType::kFloat32) continue;
    RETURN_IF_ERROR(ExpectDType(call, name, parameter_dtype));
  }
  return absl::OkStatus();
}

absl::Status InferGradients(Call& call, const Shape& parameter_shape, DType parameter_dtype) {
  const TensorSpec& input = call.Tensor("input");
  RETURN_IF_ERROR(ExpectShape(call, "grad_out", input.shape));
  RETURN_IF_ERROR(ExpectDType(call, "grad_out", input.dtype));
  for (int i = 0; i < call.schema().results.size(); ++i) {
    if (!call.Bool("output_mask", i)) {
      call.AddUndefinedOutput();
    } else {
      call.AddOutput(i == 0 ? input.shape : parameter_shape,
                     i == 0 ? input.dtype : parameter_dtype);
    }
  }
  return absl::OkStatus();
}

void ScaleAndShift(const Call& call, Strategies& s) {
  if (call.Has("weight")) s.LinearIn({"weight", "bias"}, {Result(0)});
  s.AffineIn({"bias"}, {Result(0)}).MonotoneIn("bias", /*slope=*/1, {Result(0)});
}

RowBuilder SampleRow(Strategies& s, int dim, Operands statistics) {
  return s.Row()
      .Partial(Reduce::kSum, kAllResults)
      .Shard(dim, {"grad_out", "input", Result(0)})
      .Shard(dim, statistics);
}

void ScaleAndShiftBackward(Strategies& s) {
  s.LinearIn({"grad_out"}).LinearIn({"weight"}, {Result(0)});
}

void PositiveSpreads(const Call& call, Domains& domains) {
  for (const std::string_view name : {"rstd", "save_invstd", "running_var"}) {
    if (call.Has(name)) domains.Positive(name);
  }
}

namespace {

// ---- Layer and RMS norm, over the last dims.

int LeadingDims(const Call& call) {
  return call.Tensor("input").dims() - static_cast<int>(call.Ints("normalized_shape").size());
}

// Checks `normalized_shape` against the input and the parameters.
absl::StatusOr<Shape> StatisticShape(const Call& call) {
  const TensorSpec& input = call.Tensor("input");
  const Shape& normalized = call.Ints("normalized_shape");
  const int leading = LeadingDims(call);
  if (normalized.empty() || leading < 0 ||
      !std::equal(normalized.begin(), normalized.end(), input.shape.begin() + leading)) {
    return BadArgument(call, "normalized_shape",
                       absl::StrCat("the last sizes of 'input', which is ", ToString(input)));
  }
  RETURN_IF_ERROR(ExpectShape(call, "weight", normalized));
  RETURN_IF_ERROR(ExpectShape(call, "bias", normalized));
  return ReducedShape(input.shape, DimRange(leading, input.dims()), /*keepdim=*/true);
}

absl::Status InferLayerNorm(Call& call) {
  ASSIGN_OR_RETURN(const Shape statistics, StatisticShape(call));
  ASSIGN_OR_RETURN(const DType dtype, ParameterDType(call, {"weight", "bias"}));
  RETURN_IF_ERROR(InferLikeFirst(call));
  AddStatistic(call, statistics, dtype);
  AddStatistic(call, statistics, dtype);
  return absl::OkStatus();
}

absl::Status InferRmsNorm(Call& call) {
  ASSIGN_OR_RETURN(const Shape statistics, StatisticShape(call));
  RETURN_IF_ERROR(ExpectFloating(call, "input"));
  RETURN_IF_ERROR(InferLikeFirst(call));
  if (call.schema().results.size() == 2) {
    call.AddOutput(statistics, Promote(call.Tensor("input").dtype, DType::kFloat32));
  }
  return absl::OkStatus();
}

absl::Status CheckBackward(const Call& call) {
  ASSIGN_OR_RETURN(const Shape statistics, StatisticShape(call));
  const Shape squeezed(statistics.begin(), statistics.begin() + LeadingDims(call));
  for (const std::string_view name : {"mean", "rstd"}) {
    if (!call.Has(name) || call.Tensor(name).shape == squeezed) continue;
    RETURN_IF_ERROR(ExpectShape(call, name, statistics));
  }
  for (int i = 1; i < call.schema().results.size(); ++i) {
    const std::string_view parameter = i == 1 ? "weight" : "bias";
    if (call.Bool("output_mask", i) && !call.Has(parameter)) {
      return BadArgument(call, parameter, "a tensor, as 'output_mask' asks for its gradient");
    }
  }
  return absl::OkStatus();
}

absl::Status InferLayerNormBackward(Call& call) {
  RETURN_IF_ERROR(CheckBackward(call));
  ASSIGN_OR_RETURN(const DType dtype, ParameterDType(call, {"weight", "bias"}));
  return InferGradients(call, call.Ints("normalized_shape"), dtype);
}

void SplitSamples(const Call& call, Strategies& s) {
  SplitAcross(call, s, ~DimRange(0, LeadingDims(call)), {"input", "result"});
}

// The rows that cut each sample. Its statistics stay whole.
void SplitFeatures(const Call& call, Strategies& s) {
  if (!s.features().collectives || IsComplex(call.Tensor("input").dtype) ||
      ElementCount(call.Ints("normalized_shape")) == 0)
    return;
  const int leading = LeadingDims(call);
  for (int dim = leading; dim < call.Tensor("input").dims(); ++dim) {
    RowBuilder row = s.Row().Shard(dim - leading, {"weight"}).AlsoStrided();
    if (call.Has("bias")) row.Shard(dim - leading, {"bias"});
    if (call.Has("grad_out")) {
      row.Shard(dim, {"grad_out"}).WithRewrite(kSplitNormLayerBackward);
      for (int i = 1; i < call.outputs().size(); ++i) row.Shard(dim - leading, {Result(i)});
    } else {
      row.WithRewrite(kSplitNormLayer);
    }
    row.Shard(dim, {"input", Result(0)});
  }
}

void LayerNorm(const Call& call, Strategies& s) {
  SplitSamples(call, s);
  ScaleAndShift(call, s);
  SplitFeatures(call, s);
}

void RmsNorm(const Call& call, Strategies& s) {
  SplitSamples(call, s);
  s.LinearIn({"weight"}, {Result(0)});
  SplitFeatures(call, s);
}

void LayerNormBackward(const Call& call, Strategies& s) {
  for (int dim = 0; dim < LeadingDims(call); ++dim) SampleRow(s, dim, {"mean", "rstd"});
  ScaleAndShiftBackward(s);
  s.AlsoPartial("bias");
  SplitFeatures(call, s);
}

void RmsNormBackward(const Call& call, Strategies& s) {
  for (int dim = 0; dim < LeadingDims(call); ++dim) SampleRow(s, dim, {"rstd"});
  ScaleAndShiftBackward(s);
  SplitFeatures(call, s);
}

void AddLayerNorms(OpList& ops) {
  ops.push_back({.schema = "aten::native_layer_norm(Tensor input, SymInt[] normalized_shape, "
                           "Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor, Tensor)",
                 .infer = InferLayerNorm,
                 .rule = LayerNorm,
                 .forms = {"native_layer_norm.out"},
                 .samples = {"f32[6,3,4], [4], f32[4], f32[4], 1e-5",
                             "f32[5,2,3], [2,3], None, f32[2,3], 1e-5",
                             "f32[4,5], [5], f32[5], None, 1e-5"}});
  ops.push_back(
      {.schema = "aten::native_layer_norm_backward(Tensor grad_out, Tensor input, "
                 "SymInt[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, "
                 "Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
       .infer = InferLayerNormBackward,
       .rule = LayerNormBackward,
       .domain = PositiveSpreads,
       .samples = {
           "f32[2,3,4], f32[2,3,4], [4], f32[2,3,1], f32[2,3,1], f32[4], f32[4], [True,True,True]",
           "f32[5,2,3], f32[5,2,3], [2,3], f32[5,1,1], f32[5,1,1], None, None, [True,False,False]",
           "f32[6,4], f32[6,4], [4], f32[6], f32[6], f32[4], None, [False,True,False]"}});
}

void AddRmsNorms(OpList& ops) {
  const std::vector<std::string> samples = {"f32[6,3,4], [4], f32[4], 1e-6",
                                            "f32[5,2,3], [2,3], None, 1e-5"};
  ops.push_back({.schema =
                     "aten::rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
                     "float? eps=None) -> Tensor",
                 .infer = InferRmsNorm,
                 .rule = RmsNorm,
                 .samples = samples});
  ops.push_back({.schema =
                     "aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, "
                     "float? eps) -> (Tensor, Tensor)",
                 .infer = InferRmsNorm,
                 .rule = RmsNorm,
                 .samples = samples});
  ops.push_back({.schema = "aten::_fused_rms_norm_backward(Tensor grad_out, Tensor input, "
                           "int[] normalized_shape, Tensor rstd, Tensor? weight, "
                           "bool[2] output_mask) -> (Tensor, Tensor)",
                 .infer = InferLayerNormBackward,
                 .rule = RmsNormBackward,
                 .domain = PositiveSpreads,
                 .samples = {"f32[2,3,4], f32[2,3,4], [4], f32[2,3,1], f32[4], [True,True]",
                             "f32[5,4], f32[5,4], [4], f32[5,1], None, [True,False]"}});
}

// ---- Group norm, over each group of channels.

absl::StatusOr<DType> CheckGroups(const Call& call) {
  const TensorSpec& input = call.Tensor("input");
  if (input.dims() < 2 || input.size(1) == 0) {
    return BadArgument(call, "input", "a batch dim, and at least one channel on the next");
  }
  const std::array<std::pair<std::string_view, int64_t>, 3> sizes = {
      {{"N", input.size(0)}, {"C", input.size(1)}, {"HxW", LaneLength(input.shape, ~0b11U)}}};
  for (const auto& [name, size] : sizes) {
    if (call.Int(name) != size) return BadArgument(call, name, absl::StrCat(size, ", as 'input'"));
  }
  if (call.Int("group") <= 0 || input.size(1) % call.Int("group") != 0) {
    return BadArgument(call, "group", absl::StrCat("a divisor of ", input.size(1)));
  }
  RETURN_IF_ERROR(ExpectShape(call, "weight", {input.size(1)}));
  RETURN_IF_ERROR(ExpectShape(call, "bias", {input.size(1)}));
  return ParameterDType(call, {"weight", "bias", "mean", "rstd"});
}

absl::Status InferGroupNorm(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, CheckGroups(call));
  RETURN_IF_ERROR(InferLikeFirst(call));
  call.AddOutput({call.Int("N"), call.Int("group")}, dtype);
  call.AddOutput({call.Int("N"), call.Int("group")}, dtype);
  return absl::OkStatus();
}

absl::Status InferGroupNormBackward(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, CheckGroups(call));
  RETURN_IF_ERROR(ExpectShape(call, "mean", {call.Int("N"), call.Int("group")}));
  RETURN_IF_ERROR(ExpectShape(call, "rstd", {call.Int("N"), call.Int("group")}));
  return InferGradients(call, {call.Int("C")}, dtype);
}

void PassLocalSizes(const Call& call, LocalProgram& p) {
  const Shape local = p.PieceOf("input").shape;
  const int64_t channels_per_group = call.Int("C") / call.Int("group");
  p.Return(
      p.RunItself({{"N", local[0]}, {"C", local[1]}, {"group", local[1] / channels_per_group}}));
}

constexpr Rewrite kLocalSizes = {"local_sizes", PassLocalSizes};

// Starts a row that splits the channels, between groups.
RowBuilder GroupRow(const Call& call, Strategies& s) {
  return s.Row()
      .Shard(1, {"input"})
      .Shard(0, {"weight"})
      .Aligned("input", call.Int("group"))
      .NonEmpty("input")
      .WithRewrite(kLocalSizes);
}

// The dims on which a row can cut the groups themselves, whose statistics then stay whole.
int DimsWithinGroups(const Call& call, const Strategies& s) {
  return s.features().collectives && call.Int("HxW") > 0 ? call.Tensor("input").dims() : 0;
}

void GroupNorm(const Call& call, Strategies& s) {
  s.Row().Shard(0, {"input", "result"}).WithRewrite(kLocalSizes);
  GroupRow(call, s).Shard(1, kAllResults).Shard(0, {"bias"});
  ScaleAndShift(call, s);
  for (int dim = 1; dim < DimsWithinGroups(call, s); ++dim) {
    RowBuilder row = s.Row().Shard(dim, {"input", Result(0)}).WithRewrite(kSplitNormLayer);
    if (dim == 1) row.Shard(0, {"weight", "bias"});
  }
}

void GroupNormBackward(const Call& call, Strategies& s) {
  SampleRow(s, /*dim=*/0, {"mean", "rstd"}).WithRewrite(kLocalSizes);
  GroupRow(call, s).Shard(0, kAllResults).Shard(1, {"grad_out", "mean", "rstd", Result(0)});
  ScaleAndShiftBackward(s);
  for (int dim = 1; dim < DimsWithinGroups(call, s); ++dim) {
    RowBuilder row = SampleRow(s, dim, /*statistics=*/{}).WithRewrite(kSplitNormLayerBackward);
    if (dim == 1) row.Shard(0, {"weight", Result(1), Result(2)});
  }
}

void AddGroupNorms(OpList& ops) {
  ops.push_back(
      {.schema = "aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, "
                 "SymInt C, SymInt HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
       .infer = InferGroupNorm,
       .rule = GroupNorm,
       .forms = {"native_group_norm.out"},
       .samples = {"f32[3,4,2,3], f32[4], f32[4], 3, 4, 6, 2, 1e-5",
                   "f32[4,6], None, None, 4, 6, 1, 2, 1e-5"}});
  ops.push_back(
      {.schema = "aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, "
                 "Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, "
                 "bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
       .infer = InferGroupNormBackward,
       .rule = GroupNormBackward,
       .domain = PositiveSpreads,
       .samples = {
           "f32[3,4,3], f32[3,4,3], f32[3,2], f32[3,2], f32[4], 3, 4, 3, 2, [True,True,True]",
           "f32[4,6], f32[4,6], f32[4,2], f32[4,2], None, 4, 6, 1, 2, [True,False,False]"}});
}

}  // namespace
}  // namespace reduction

void AddNormalizationOps(OpList& ops) {
  reduction::AddLayerNorms(ops);
  reduction::AddRmsNorms(ops);
  reduction::AddGroupNorms(ops);
}

}  // namespace shardwise
