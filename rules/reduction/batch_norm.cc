// Batch norm. In training, a channel's statistics span all other dims, so splitting any of
// those takes a collective.
#include "absl/strings/match.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/norm_collectives.h"
#include "rules/reduction/normalization.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {

bool IsTraining(const Call& call) {
  if (call.Has("training")) return call.Bool("training");
  if (call.Has("train")) return call.Bool("train");
  return absl::StrContains(call.schema().name, "with_update");
}

namespace {

constexpr int kChannels = 1;

// Whether the op gives the new running statistics as its last two results.
bool IsFunctional(const Call& call) { return call.schema().name.ends_with("_functional"); }

absl::Status ExpectPair(const Call& call, Names pair, std::string_view when) {
  for (const std::string_view name : pair) {
    if (!call.Has(name)) return BadArgument(call, name, absl::StrCat("a tensor ", when));
    RETURN_IF_ERROR(ExpectShape(call, name, {call.Tensor("input").size(kChannels)}));
  }
  return absl::OkStatus();
}

// Gives the parameters' dtype.
absl::StatusOr<DType> CheckChannels(const Call& call) {
  const TensorSpec& input = call.Tensor("input");
  if (input.dims() < 2) return BadArgument(call, "input", "a batch dim and a channel dim");
  RETURN_IF_ERROR(ExpectShape(call, "weight", {input.size(kChannels)}));
  RETURN_IF_ERROR(ExpectShape(call, "bias", {input.size(kChannels)}));
  if (!IsTraining(call)) {
    RETURN_IF_ERROR(ExpectPair(call, {"running_mean", "running_var"}, "outside training"));
  } else if (input.elements() == 0) {
    return BadArgument(call, "input", "at least one element in training");
  } else if (call.Has("running_mean") || call.Has("running_var")) {
    RETURN_IF_ERROR(
        ExpectPair(call, {"running_mean", "running_var"}, "beside the other running statistic"));
  }
  // With no parameters, the saved statistics say whether the gradients are float32.
  const bool has_parameters = call.Has("weight") || call.Has("running_mean");
  ASSIGN_OR_RETURN(const DType dtype,
                   has_parameters || !call.Has("save_mean")
                       ? ParameterDType(call, {"weight", "bias", "running_mean", "running_var"})
                       : ParameterDType(call, {"save_mean"}));
  RETURN_IF_ERROR(CheckStatistics(call, {"save_mean", "save_invstd"}, dtype));
  return dtype;
}

absl::Status InferBatchNorm(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, CheckChannels(call));
  const int64_t channels = call.Tensor("input").size(kChannels);
  RETURN_IF_ERROR(InferLikeFirst(call));
  for (int i = 0; i < 2; ++i) AddStatistic(call, {IsTraining(call) ? channels : 0}, dtype);
  // A reserve that only cuDNN fills.
  if (call.schema().name.starts_with("_batch_norm")) call.AddOutput({0}, DType::kUInt8);
  for (const std::string_view running : {"running_mean", "running_var"}) {
    if (IsFunctional(call)) {
      call.AddOutput({channels}, dtype);
    } else if (call.Has(running)) {
      // native_batch_norm's schema hides the write, and others show it outside training too.
      call.SetWritten(running, IsTraining(call));
    }
  }
  return absl::OkStatus();
}

absl::Status InferBatchNormBackward(Call& call) {
  ASSIGN_OR_RETURN(const DType dtype, CheckChannels(call));
  if (IsTraining(call)) {
    RETURN_IF_ERROR(ExpectPair(call, {"save_mean", "save_invstd"}, "in training"));
  }
  return InferGradients(call, {call.Tensor("input").size(kChannels)}, dtype);
}

// Splits every tensor that has the channels. Saved statistics are empty outside training.
RowBuilder ChannelRow(const Call& call, Strategies& s) {
  const TensorSpec& input = call.Tensor("input");
  RowBuilder row = s.Row();
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) continue;
    if (tensor->shape == input.shape) {
      row.SetSlot(slot, Placement::Shard(kChannels));
    } else if (tensor->dims() == 1 && tensor->size(0) == input.size(kChannels)) {
      row.SetSlot(slot, Placement::Shard(0));
    }
  }
  return row;
}

// In training. The statistics, and backward the parameters' gradients, come out whole.
void SplitBatch(const Call& call, Strategies& s, Operands split, const Rewrite& rewrite) {
  for (int dim = 0; s.features().collectives && dim < call.Tensor("input").dims(); ++dim) {
    if (dim != kChannels) s.Row().Shard(dim, split).WithRewrite(rewrite).AlsoStrided();
  }
}

void BatchNorm(const Call& call, Strategies& s) {
  ScaleAndShift(call, s);
  if (IsTraining(call)) {
    ChannelRow(call, s).NonEmpty("input");
    return SplitBatch(call, s, {"input", Result(0)}, kSplitNormLayer);
  }
  // With fixed statistics, the op is (input - running_mean) * scale + bias, element by element.
  ChannelRow(call, s);
  SplitAcross(call, s, 1U << kChannels, {"input", Result(0)});
  s.AffineIn({"input", "bias"}, {Result(0)});
  const bool returns_mean = IsFunctional(call) || call.output(1).elements() > 0;
  if (!returns_mean) s.LinearIn({"input", "running_mean", "bias"}, {Result(0)});
  if (!call.Has("weight")) s.MonotoneIn("input", /*slope=*/1, {Result(0)});
}

// PyTorch's kernel divides by zero on an empty piece.
void BatchNormBackward(const Call& call, Strategies& s) {
  ChannelRow(call, s).NonEmpty("input");
  ScaleAndShiftBackward(s);
  if (IsTraining(call))
    return SplitBatch(call, s, {"grad_out", "input", Result(0)}, kSplitNormLayerBackward);
  for (int dim = 0; dim < call.Tensor("input").dims(); ++dim) {
    if (dim != kChannels) SampleRow(s, dim, /*statistics=*/{}).NonEmpty("input");
  }
  s.LinearIn({"input", "running_mean"}, {Result(1)});
}

struct Variant {
  std::string_view name;
  std::string_view arguments;  // Between the parameters and the momentum.
  std::string_view further_results;
  std::vector<std::string_view> samples;  // Of those arguments.
};

void AddVariant(OpList& ops, const Variant& variant) {
  OpDef op = {.schema = absl::StrCat(
                  "aten::", variant.name, "(Tensor input, Tensor? weight, Tensor? bias, ",
                  variant.arguments, ", float momentum, float eps) -> (Tensor, Tensor, Tensor",
                  variant.further_results, ")"),
              .infer = InferBatchNorm,
              .rule = BatchNorm,
              .domain = PositiveSpreads};
  for (const std::string_view sample : variant.samples) {
    for (const char* first : {"f32[3,4,2], f32[4], f32[4], ", "f32[5,4], None, None, "}) {
      op.samples.push_back(absl::StrCat(first, sample, ", 0.1, 1e-5"));
    }
  }
  ops.push_back(std::move(op));
}

void AddVariants(OpList& ops) {
  constexpr std::string_view kTrain = "f32[4], f32[4], True";
  constexpr std::string_view kEvaluate = "f32[4], f32[4], False";
  constexpr std::string_view kRunning = "f32[4], f32[4]";
  const std::vector<Variant> variants = {
      {"native_batch_norm",
       "Tensor? running_mean, Tensor? running_var, bool training",
       "",
       {kTrain, kEvaluate, "None, None, True"}},
      {"_native_batch_norm_legit",
       "Tensor(a!) running_mean, Tensor(b!) running_var, bool training",
       "",
       {kTrain, kEvaluate}},
      {"_native_batch_norm_legit.no_stats", "bool training", "", {"True"}},
      {"_native_batch_norm_legit_no_training",
       "Tensor running_mean, Tensor running_var",
       "",
       {kRunning}},
      {"_native_batch_norm_legit_functional",
       "Tensor running_mean, Tensor running_var, bool training",
       ", Tensor running_mean_out, Tensor running_var_out",
       {kTrain, kEvaluate}},
      {"_batch_norm_with_update",
       "Tensor(a!) running_mean, Tensor(b!) running_var",
       ", Tensor",
       {kRunning}},
      {"_batch_norm_with_update_functional",
       "Tensor running_mean, Tensor running_var",
       ", Tensor, Tensor running_mean_out, Tensor running_var_out",
       {kRunning}},
      {"_batch_norm_no_update",
       "Tensor? running_mean, Tensor? running_var",
       ", Tensor",
       {kRunning}},
  };
  for (const Variant& variant : variants) AddVariant(ops, variant);
}

}  // namespace
}  // namespace reduction

void AddBatchNormOps(OpList& ops) {
  reduction::AddVariants(ops);
  ops.push_back(
      {.schema = "aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, "
                 "Tensor? running_mean, Tensor? running_var, Tensor? save_mean, "
                 "Tensor? save_invstd, bool train, float eps, bool[3] output_mask) -> "
                 "(Tensor, Tensor, Tensor)",
       .infer = reduction::InferBatchNormBackward,
       .rule = reduction::BatchNormBackward,
       .domain = reduction::PositiveSpreads,
       .samples = {"f32[3,4,2], f32[3,4,2], f32[4], f32[4], f32[4], f32[4], f32[4], True, 1e-5, "
                   "[True,True,True]",
                   "f32[5,3], f32[5,3], None, None, None, f32[3], f32[3], True, 1e-5, "
                   "[True,False,True]",
                   "f32[4,3,2], f32[4,3,2], f32[3], f32[3], f32[3], None, None, False, 1e-5, "
                   "[True,True,True]"}});
}

}  // namespace shardwise
