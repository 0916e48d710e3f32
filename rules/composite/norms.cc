// Softmax and the norm layers as people call them, and the batch norms of cuDNN and MIOpen.
#include <string>
#include <vector>

#include "engine/op/adapter.h"
#include "rules/composite/ops.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/norm_collectives.h"
#include "rules/reduction/normalization.h"

namespace shardwise {
namespace reduction {
namespace {

constexpr int kChannels = 1;

// ---- Softmax.

absl::Status InferSoftmax(Call& call) {
  RETURN_IF_ERROR(CheckLaneDims(call));
  const DType dtype = call.DTypeOr("dtype", call.Tensor("self").dtype);
  if (!IsFloating(dtype) || IsComplex(dtype)) {
    return BadArgument(call, call.Has("dtype") ? "dtype" : "self", "a real floating dtype");
  }
  call.AddOutput(call.Tensor("self").shape, dtype);
  return absl::OkStatus();
}

void SoftmaxOfConverted(const Call& call, Strategies& s) {
  SplitAcross(call, s, LaneDims(call), {"self", "result"});
}

// ---- Group norm. Its target restates the input's sizes, and so needs a rewrite for any split.

void CountLocalGroups(const Call& call, LocalProgram& p) {
  const int64_t per_group = call.Tensor("input").size(kChannels) / call.Int("num_groups");
  p.Return(p.RunItself({{"num_groups", p.PieceOf("input").shape[kChannels] / per_group}}));
}

constexpr Rewrite kLocalGroups = {"local_groups", CountLocalGroups};

void GroupNorm(const Call& call, Strategies& s) {
  s.Row().Shard(0, {"input", "result"});
  s.Row()
      .Shard(kChannels, {"input", "result"})
      .Shard(0, {"weight", "bias"})
      .Aligned("input", call.Int("num_groups"))
      .NonEmpty("input")
      .WithRewrite(kLocalGroups);
  ScaleAndShift(call, s);
  const TensorSpec& input = call.Tensor("input");
  for (int dim = 1; s.features().collectives && input.elements() > 0 && dim < input.dims(); ++dim) {
    RowBuilder row = s.Row().Shard(dim, {"input", "result"}).WithRewrite(kSplitNormLayer);
    if (dim == kChannels) row.Shard(0, {"weight", "bias"});
  }
}

// ---- Batch norm. These schemas hide the write to the running statistics.

void StateUpdates(Call& call) {
  for (const std::string_view running : {"running_mean", "running_var"}) {
    if (call.Has(running)) call.SetWritten(running, call.Bool("training"));
  }
}

absl::Status InferBatchNorm(Call& call) {
  StateUpdates(call);
  return InferAsTarget(call);
}

absl::Status InferCudnnBatchNorm(Call& call) {
  const bool is_training = call.Bool("training");
  if (is_training && call.Has("running_mean")) return InferBatchNorm(call);
  const TensorSpec& input = call.Tensor("input");
  if (input.dims() < 2 || input.elements() == 0) {
    return BadArgument(call, "input", "a batch dim, a channel dim and at least one element");
  }
  for (const std::string_view running : {"running_mean", "running_var"}) {
    if (call.Has(running) != is_training) continue;
    return BadArgument(call, running, "a tensor beside the other one, and outside training");
  }
  const std::vector<std::string_view> vectors = {"weight", "bias", "running_mean", "running_var"};
  for (const std::string_view name : vectors) {
    RETURN_IF_ERROR(ExpectShape(call, name, {input.size(kChannels)}));
  }
  ASSIGN_OR_RETURN(const DType dtype, ParameterDType(call, vectors));
  RETURN_IF_ERROR(InferLikeFirst(call));
  for (int i = 0; i < 2; ++i) AddStatistic(call, {is_training ? input.size(kChannels) : 0}, dtype);
  call.AddOutput({0}, DType::kUInt8);
  return absl::OkStatus();
}

// For the calls that update nothing. cuDNN takes no empty tensor.
void CudnnBatchNorm(const Call& call, Strategies& s) {
  const bool is_training = call.Bool("training");
  RowBuilder channels = s.Row()
                            .Shard(kChannels, {"input", Result(0)})
                            .Shard(0, {"weight", "bias", "running_mean", "running_var"})
                            .NonEmpty("input");
  if (is_training) channels.Shard(0, {Result(1), Result(2)});
  ScaleAndShift(call, s);
  if (is_training) return;
  for (int dim = 0; dim < call.Tensor("input").dims(); ++dim) {
    if (dim != kChannels) s.Row().Shard(dim, {"input", Result(0)}).NonEmpty("input");
  }
  s.AffineIn({"input", "bias"}, {Result(0)});
  s.LinearIn({"input", "running_mean", "bias"}, {Result(0)});
}

void AddLayers(OpList& ops) {
  for (const std::string_view name : {"softmax", "log_softmax"}) {
    ops.push_back(
        Composite(absl::StrCat("aten::", name,
                               ".int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor"),
                  absl::StrCat("_", name, "(self, dim, False) if dtype in [None, self.dtype]"),
                  InferSoftmax, {"f32[3,2,4], -1", "bf16[4,5], 0, float32"}, SoftmaxOfConverted));
  }
  ops.push_back(
      Adapted("aten::layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, "
              "Tensor? bias=None, float eps=1e-05, bool cudnn_enable=True) -> Tensor",
              "native_layer_norm(input, normalized_shape, weight, bias, eps)[0]",
              {"f32[3,2,4], [4], f32[4], f32[4]", "f32[5,2,3], [2,3]"}));
  ops.push_back(Composite(
      "aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enabled=True) -> Tensor",
      "native_group_norm(input, weight, bias, input.shape[0], input.shape[1], "
      "prod(input.shape[2:]), num_groups, eps)[0]",
      InferAsTarget, {"f32[3,4,3], 2, f32[4], f32[4]", "f32[4,6], 2"}, GroupNorm));
  ops.push_back(Composite(
      "aten::batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
      "Tensor? running_var, bool training, float momentum, float eps, bool cudnn_enabled) "
      "-> Tensor",
      "native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, "
      "eps)[0]",
      InferBatchNorm,
      {"f32[3,4,2], f32[4], f32[4], f32[4], f32[4], True, 0.1, 1e-5, False",
       "f32[5,3], None, None, f32[3], f32[3], False, 0.1, 1e-5, False"}));
}

void AddGpuBatchNorms(OpList& ops) {
  constexpr std::string_view kForward =
      "_batch_norm(Tensor input, Tensor weight, Tensor? bias, Tensor? running_mean, "
      "Tensor? running_var, bool training, float exponential_average_factor, float epsilon) -> "
      "(Tensor, Tensor, Tensor";
  const std::vector<std::string> samples = {
      "f16[3,4,2], f32[4], f32[4], f32[4], f32[4], True, 0.1, 1e-5",
      "f32[5,3], f32[3], f32[3], None, None, True, 0.1, 1e-5",
      "f32[4,3,2], f32[3], f32[3], f32[3], f32[3], False, 0.1, 1e-5"};
  ops.push_back(Composite(absl::StrCat("aten::cudnn", kForward, ", Tensor)"),
                          "_batch_norm_with_update(input, weight, bias, running_mean, running_var, "
                          "exponential_average_factor, epsilon) if training and running_mean",
                          InferCudnnBatchNorm, samples, CudnnBatchNorm));
  ops.back().domain = PositiveSpreads;
  ops.push_back(Composite(absl::StrCat("aten::miopen", kForward, ")"), "native_batch_norm",
                          InferBatchNorm, {samples[0], samples[2]}));

  // Despite its name, `save_var` holds the reciprocal of the deviation.
  constexpr std::string_view kBackward =
      "_batch_norm_backward(Tensor input, Tensor grad_output, Tensor weight, Tensor? running_mean, "
      "Tensor? running_var, Tensor? save_mean, Tensor? save_var, float epsilon";
  constexpr const char* kAsNative =
      "native_batch_norm_backward(grad_output, input, weight, running_mean, running_var, "
      "save_mean, save_var, True, epsilon, [True, True, True])";
  constexpr std::string_view kGradients = ") -> (Tensor, Tensor, Tensor)";
  const std::string sample = "f16[3,4,2], f16[3,4,2], f32[4], f32[4], f32[4], f32[4], f32[4], 1e-5";
  ops.push_back(Adapted(absl::StrCat("aten::cudnn", kBackward, ", Tensor reserveSpace", kGradients),
                        kAsNative, {sample + ", uint8[0]"}));
  ops.push_back(Adapted(absl::StrCat("aten::miopen", kBackward, kGradients), kAsNative, {sample}));
}

}  // namespace
}  // namespace reduction

void AddCompositeNormOps(OpList& ops) {
  reduction::AddLayers(ops);
  reduction::AddGpuBatchNorms(ops);
}

}  // namespace shardwise
