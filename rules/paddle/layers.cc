// Norms, losses, swiglu and roi_align, and their gradients.
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "rules/movement/dims.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"
#include "rules/reduction/lanes.h"

namespace shardwise::paddle {
namespace {

// ---- Norms. Each gives its result, and then `count` statistics of one shape.

absl::Status InferNorm(Call& call, int64_t parameters, const Shape& statistics, int count) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "x"));
  for (const std::string_view name : {"scale", "bias", "mean", "variance"}) {
    RETURN_IF_ERROR(ExpectFloating(call, name));
    RETURN_IF_ERROR(ExpectShape(call, name, {parameters}));
  }
  call.AddOutput(x.shape, x.dtype);
  for (int i = 0; i < count; ++i) call.AddOutput(statistics, Promote(x.dtype, DType::kFloat32));
  return absl::OkStatus();
}

void ScaleAndShift(const Call& call, Strategies& s) {
  if (call.Has("scale")) s.LinearIn({"scale", "bias"}, {Result(0)});
  s.AffineIn({"bias"}, {Result(0)});
}

absl::Status InferLayerNorm(Call& call) {
  const absl::Span<const int64_t> shape = call.Tensor("x").shape;
  const int64_t leading = call.Int("begin_norm_axis");
  if (leading < 0 || leading >= shape.size()) {
    return BadArgument(call, "begin_norm_axis", "a dim of 'x', counted from 0");
  }
  return InferNorm(call, ElementCount(shape.subspan(leading)),
                   Shape(shape.begin(), shape.begin() + leading), 2);
}

void LayerNorm(const Call& call, Strategies& s) {
  SplitAllBut(0, static_cast<int>(call.Int("begin_norm_axis")), {"x", "result"}, s);
  ScaleAndShift(call, s);
}

absl::StatusOr<int64_t> CheckChannels(const Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "x", 2));
  ASSIGN_OR_RETURN(const int dim, call.Has("data_format") ? ChannelDim(call, x) : 1);
  return x.shape[dim];
}

absl::Status InferBatchNorm(Call& call) {
  ASSIGN_OR_RETURN(const int64_t channels, CheckChannels(call));
  RETURN_IF_ERROR(InferNorm(call, channels, {channels}, 4));
  call.AddUndefinedOutput();  // Only cuDNN fills the reserve.
  return absl::OkStatus();
}

void BatchNorm(const Call& call, Strategies& s) {
  const TensorSpec& x = call.Tensor("x");
  const int channels = *ChannelDim(call, x);
  s.Row().Shard(0, {"mean", "variance", "scale", "bias", "result"}).Shard(channels, {"x", "out"});
  if (UsesRunningStatistics(call)) SplitAllBut(1U << channels, x.dims(), {"x", "out"}, s);
  ScaleAndShift(call, s);
}

absl::Status CheckRunningStatistics(const Call& call) {
  for (const std::string_view name : {"mean_out", "variance_out"}) {
    if (call.Has(name) || !UsesRunningStatistics(call)) continue;
    return BadArgument(call, name, "a tensor, as the running statistics are used");
  }
  return absl::OkStatus();
}

absl::Status InferGroupNorm(Call& call) {
  ASSIGN_OR_RETURN(const int64_t channels, CheckChannels(call));
  const int64_t groups = call.Int("groups");
  if (groups < 1 || groups > channels || channels % groups != 0) {
    return BadArgument(call, "groups", absl::StrCat("a divisor of ", channels));
  }
  return InferNorm(call, channels, {call.Tensor("x").shape[0], groups}, 2);
}

void CountLocalGroups(const Call& call, LocalProgram& p) {
  const TensorSpec& x = call.Tensor("x");
  const int channels = *ChannelDim(call, x);
  const int64_t per_group = x.shape[channels] / call.Int("groups");
  p.Return(p.RunItself({{"groups", p.PieceOf("x").shape[channels] / per_group}}));
}

constexpr Rewrite kLocalGroups = {"local_groups", CountLocalGroups};

void GroupNorm(const Call& call, Strategies& s) {
  s.Row().Shard(0, {"x", "result"});
  s.Row()
      .Shard(*ChannelDim(call, call.Tensor("x")), {"x", "y"})
      .Shard(0, {"scale", "bias"})
      .Shard(1, {"mean", "variance"})
      .Aligned("x", call.Int("groups"))
      .NonEmpty("x")
      .WithRewrite(kLocalGroups);
  ScaleAndShift(call, s);
}

// Its statistics are flat, sample after sample.
absl::Status InferInstanceNorm(Call& call) {
  ASSIGN_OR_RETURN(const int64_t channels, CheckChannels(call));
  return InferNorm(call, channels, {ElementCount(Shape{call.Tensor("x").shape[0], channels})}, 2);
}

void InstanceNorm(const Call& call, Strategies& s) {
  const int64_t statistics = call.output(1).shape[0];
  if (statistics > 0) s.Row().Shard(0, {"x", "result"}).Aligned("x", statistics);
  if (call.Tensor("x").shape[0] == 1) {
    s.Row().Shard(0, {"scale", "bias", "result"}).Shard(1, {"x", "y"});
  }
  ScaleAndShift(call, s);
}

void PositiveSpreads(const Call& call, Domains& d) {
  for (const std::string_view name : {"variance", "variance_out", "saved_variance"}) {
    if (call.Has(name)) d.Positive(name);
  }
}

// ---- Cross entropy.

int ClassDim(const Call& call) { return WrapDim(call.Int("axis"), call.Tensor("input").dims()); }

absl::Status InferCrossEntropy(Call& call) {
  const TensorSpec& input = call.Tensor("input");
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "input"));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "input", 1));
  ASSIGN_OR_RETURN(const int dim, CheckAxis(call, input.dims()));
  if (input.shape[dim] == 0) return BadArgument(call, "input", "at least one class");
  Shape loss = input.shape;
  loss[dim] = 1;
  const bool is_soft = call.Bool("soft_label");
  RETURN_IF_ERROR(is_soft ? ExpectDType(call, "label", input.dtype) : ExpectIndices(call, "label"));
  RETURN_IF_ERROR(ExpectShape(call, "label", is_soft ? input.shape : loss));
  call.AddOutput(input.shape, input.dtype);
  call.AddOutput(std::move(loss), input.dtype);
  return absl::OkStatus();
}

void CrossEntropy(const Call& call, Strategies& s) {
  SplitAllBut(1U << ClassDim(call), call.Tensor("input").dims(), {"input", "label", "result"}, s);
  if (call.Bool("soft_label")) s.LinearIn({"label"}, {"loss"});
}

void Labels(const Call& call, Domains& d) {
  if (!call.Bool("use_softmax")) d.Range("input", 0.125, 1);
  if (call.Bool("soft_label")) return void(d.Range("label", 0, 1));
  d.Set("label", {.kind = Domain::Kind::kRange,
                  .high = static_cast<double>(call.Tensor("input").shape[ClassDim(call)]),
                  .also = call.Float("ignore_index")});
}

// With soft labels, each class has its own gradient.
void SplitSoftClasses(const Call& call, Strategies& s) {
  if (!call.Bool("soft_label")) return;
  s.Row()
      .Shard(static_cast<int>(call.Int("axis")), {"label", "softmax", "result"})
      .NonEmpty("softmax");
}

// The kernel takes its classes for piece number `rank` of equal ones.
void PassOwnRank(const Call& call, LocalProgram& p) {
  const int64_t pieces = p.PieceCount("softmax", -1);
  p.Return(p.RunItself({{"rank", call.Int("rank") * pieces + p.PieceIndex("softmax", -1)},
                        {"nranks", std::max<int64_t>(call.Int("nranks"), 1) * pieces}}));
}

constexpr Rewrite kOwnRank = {"own_rank", PassOwnRank};

void SplitClassesByRank(const Call& /*call*/, Strategies& s) {
  s.Row().Shard(-1, {"softmax", "result"}).Even("softmax").WithRewrite(kOwnRank);
}

absl::Status CheckRank(const Call& call) {
  for (const std::string_view name : {"rank", "nranks"}) {
    if (call.Int(name) >= 0 && call.Int(name) <= int64_t{kMaxRanks} * kMaxRanks) continue;
    return BadArgument(call, name, "a count of ranks, from 0");
  }
  return absl::OkStatus();
}

// ---- label_smooth.

absl::Status InferLabelSmooth(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "label"));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "label", 1));
  const int64_t classes = call.Tensor("label").size(-1);
  if (call.Has("prior_dist") && call.Tensor("prior_dist").shape != Shape{classes}) {
    RETURN_IF_ERROR(ExpectShape(call, "prior_dist", {1, classes}));
  }
  return InferLikeFirst(call);
}

// Without a prior, the kernel counts the classes.
void LabelSmooth(const Call& call, Strategies& s) {
  SplitAllBut(0, call.Tensor("label").dims() - 1, {"label", "out"}, s);
  s.AffineIn({"label"});
  if (!call.Has("prior_dist")) return;
  s.Row().Shard(-1, {"label", "prior_dist", "out"});
  s.LinearIn({"label", "prior_dist"});
}

// ---- swiglu. Without `y`, its two operands are the halves of the last dim of `x`.

absl::Status InferSwiglu(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "x"));
  RETURN_IF_ERROR(ExpectShape(call, "y", x.shape));
  RETURN_IF_ERROR(ExpectDType(call, "y", x.dtype));
  Shape shape = x.shape;
  if (!call.Has("y")) {
    if (x.size(-1) % 2 != 0) return BadArgument(call, "x", "an even last size, as 'y' is None");
    shape.back() /= 2;
  }
  call.AddOutput(std::move(shape), x.dtype);
  return absl::OkStatus();
}

void Swiglu(const Call& call, Strategies& s) {
  SplitAllBut(0, call.Tensor("x").dims() - (call.Has("y") ? 0 : 1), {"x", "y", "out"}, s);
  s.LinearIn({"y"});
}

// ---- roi_align. "boxes_num" says how many of the boxes belong to each image.

absl::Status InferRoiAlign(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectDims(call, "x", 4));
  RETURN_IF_ERROR(ExpectFilledFrom(call, "x", 2));
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "x"));
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "boxes"));
  const int64_t boxes = call.Tensor("boxes").size(0);
  RETURN_IF_ERROR(ExpectShape(call, "boxes", {boxes, 4}));
  RETURN_IF_ERROR(ExpectIndices(call, "boxes_num"));
  RETURN_IF_ERROR(ExpectShape(call, "boxes_num", {x.shape[0]}));
  if (x.shape[0] == 0) return BadArgument(call, "x", "at least one image");
  for (const std::string_view name : {"pooled_height", "pooled_width"}) {
    if (call.Int(name) < 1) return BadArgument(call, name, "at least 1");
  }
  call.AddOutput({boxes, x.shape[1], call.Int("pooled_height"), call.Int("pooled_width")}, x.dtype);
  return absl::OkStatus();
}

void RoiAlign(const Call& call, Strategies& s) {
  s.Row().Shard(1, {"x", "out"});
  if (!call.Has("boxes_num") && call.Tensor("x").shape[0] == 1) s.Row().Shard(0, {"boxes", "out"});
  s.LinearIn({"x"});
}

void Boxes(const Call& call, Domains& d) {
  constexpr int64_t kMostImages = int64_t{1} << 24;  // More than any simulation holds.
  d.Range("boxes", -1, 6);
  const int64_t images = call.Tensor("x").shape[0];
  if (!call.Has("boxes_num") || images > kMostImages) return;
  const int64_t boxes = call.Tensor("boxes").shape[0];
  const int64_t each = boxes / images;
  std::vector<double> counts(images, static_cast<double>(each));
  counts.back() += static_cast<double>(boxes % images);
  d.Set("boxes_num", {.kind = Domain::Kind::kValues, .values = std::move(counts)});
}

constexpr Line kOps[] = {
    Own("layer_norm(Tensor x, Tensor? scale, Tensor? bias, float epsilon=1e-05, int "
        "begin_norm_axis=1) -> (Tensor out, Tensor mean, Tensor variance)",
        InferLayerNorm, LayerNorm, "f32[4,3,2], f32[2], f32[2], 1e-5, 2; f32[5,2,3], None, f32[6]"),
    Own("batch_norm(Tensor x, Tensor mean, Tensor variance, Tensor? scale, Tensor? bias, bool "
        "is_test, float momentum, float epsilon, str data_format, bool use_global_stats, bool "
        "trainable_statistics) -> (Tensor out, Tensor mean_out, Tensor variance_out, Tensor "
        "saved_mean, Tensor saved_variance, Tensor reserve_space)",
        InferBatchNorm, BatchNorm,
        "f32[3,4,2], f32[4], f32[4], f32[4], f32[4], False, 0.9, 1e-5, NCHW, False, False; "
        "f32[4,2,3], f32[3], f32[3], None, None, True, 0.9, 1e-5, NHWC, False, False",
        PositiveSpreads),
    Own("group_norm(Tensor x, Tensor? scale, Tensor? bias, float epsilon=1e-05, int groups=-1, str "
        "data_format=\"NCHW\") -> (Tensor y, Tensor mean, Tensor variance)",
        InferGroupNorm, GroupNorm,
        "f32[3,4,2], f32[4], f32[4], groups=2; f32[2,2,6], None, None, 1e-5, 3, NHWC"),
    Own("instance_norm(Tensor x, Tensor? scale, Tensor? bias, float epsilon=1e-05) -> (Tensor y, "
        "Tensor saved_mean, Tensor saved_variance)",
        InferInstanceNorm, InstanceNorm, "f32[4,2,3], f32[2], f32[2]; f32[1,4,3], None, None"),
    Own("cross_entropy_with_softmax(Tensor input, Tensor label, bool soft_label=False, bool "
        "use_softmax=True, bool numeric_stable_mode=True, int ignore_index=-100, int axis=-1) -> "
        "(Tensor softmax, Tensor loss)",
        InferCrossEntropy, CrossEntropy,
        "f32[3,2,4], i64[3,2,1]; f32[3,4], f32[3,4], True, False, axis=0", Labels),
    Own("label_smooth(Tensor label, Tensor? prior_dist, float epsilon=0.0)", InferLabelSmooth,
        LabelSmooth, "f32[5,4], None, 0.25; f32[3,4], f32[1,4], 0.25"),
    {"label_smooth_grad(Tensor out_grad, float epsilon) -> Tensor label_grad",
     "mul.Scalar(out_grad, 1 - epsilon)", "f32[5,4], 0.25"},
    Own("swiglu(Tensor x, Tensor? y)", InferSwiglu, Swiglu, "f32[5,4], f32[5,4]; f32[3,2,4], None"),
    Own("roi_align(Tensor x, Tensor boxes, Tensor? boxes_num, int pooled_height=1, int "
        "pooled_width=1, float spatial_scale=1.0, int sampling_ratio=-1, bool aligned=False)",
        InferRoiAlign, RoiAlign,
        "f32[2,3,3,2], f32[3,4], i32[2], 2, 1, 0.5, 1; f32[1,2,2,2], f32[3,4], None, 1, 1, 0.5",
        Boxes),
};

constexpr GradientLine OfNorm(std::string_view signature, std::string_view samples) {
  return {.signature = signature, .samples = samples, .more_domains = PositiveSpreads};
}

constexpr GradientLine kGradients[] = {
    OfNorm("layer_norm_grad(Tensor x, Tensor? scale, Tensor? bias, Tensor mean, Tensor variance, "
           "Tensor out_grad, float epsilon=1e-05, int begin_norm_axis=1) -> (Tensor x_grad, Tensor "
           "scale_grad, Tensor bias_grad)",
           "f32[3,2,4], f32[4], f32[4], f32[3,2], f32[3,2], f32[3,2,4], 1e-5, 2; f32[4,2,3], None, "
           "None, f32[8], f32[8], f32[4,2,3], 1e-5, 2"),
    OfNorm("group_norm_grad(Tensor x, Tensor? scale, Tensor? bias, Tensor y, Tensor mean, Tensor "
           "variance, Tensor y_grad, float epsilon, int groups, str data_format) -> (Tensor "
           "x_grad, Tensor scale_grad, Tensor bias_grad)",
           "f32[3,4,2], f32[4], f32[4], f32[3,4,2], f32[3,2], f32[3,2], f32[3,4,2], 1e-5, 2, NCHW; "
           "f32[2,2,6], None, None, f32[2,2,6], f32[2,3], f32[2,3], f32[2,2,6], 1e-5, 3, NHWC"),
    OfNorm("instance_norm_grad(Tensor x, Tensor? scale, Tensor? bias, Tensor saved_mean, Tensor "
           "saved_variance, Tensor y_grad, float epsilon=1e-05) -> (Tensor x_grad, Tensor "
           "scale_grad, Tensor bias_grad)",
           "f32[4,2,3], f32[2], f32[2], f32[8], f32[8], f32[4,2,3]; f32[1,4,3], None, None, "
           "f32[4], f32[4], f32[1,4,3]"),
    {.signature = "batch_norm_grad(Tensor x, Tensor? scale, Tensor? bias, Tensor? mean_out, "
                  "Tensor? variance_out, Tensor saved_mean, Tensor saved_variance, Tensor? "
                  "reserve_space, Tensor out_grad, float momentum, float epsilon, str data_format, "
                  "bool is_test, bool use_global_stats, bool trainable_statistics) -> (Tensor "
                  "x_grad, Tensor scale_grad, Tensor bias_grad)",
     .samples = "f32[3,4,2], f32[4], f32[4], f32[4], f32[4], f32[4], f32[4], uint8[0], f32[3,4,2], "
                "0.9, 1e-5, NCHW, False, False, False; f32[4,2,3], f32[3], None, f32[3], f32[3], "
                "f32[3], f32[3], None, f32[4,2,3], 0.9, 1e-5, NHWC, False, True, False",
     .forward = "paddle.batch_norm(x, mean_out or saved_mean, variance_out or saved_variance, "
                "scale, bias, is_test, momentum, epsilon, data_format, use_global_stats, False)",
     .more_domains = PositiveSpreads,
     .check = CheckRunningStatistics},
    {"cross_entropy_with_softmax_grad(Tensor label, Tensor softmax, Tensor loss_grad, bool "
     "soft_label, bool use_softmax, bool numeric_stable_mode, int ignore_index, int axis) -> "
     "Tensor input_grad",
     "i64[3,2,1], f32[3,2,4], f32[3,2,1], False, True, True, 1, -1; f32[3,4], f32[3,4], f32[1,4], "
     "True, True, True, -100, 0; i32[4,1], f32[4,3], f32[4,1], False, False, True, -100, 1",
     Reads::kValues,
     "paddle.cross_entropy_with_softmax(softmax, label, soft_label, use_softmax, "
     "numeric_stable_mode, ignore_index, axis)",
     SplitSoftClasses},
    {.signature =
         "c_softmax_with_cross_entropy_grad(Tensor softmax, Tensor label, Tensor loss_grad, int "
         "ignore_index=-100, int ring_id=0, int rank=0, int nranks=0) -> Tensor logits_grad",
     .samples = "f32[3,12], i64[3,1], f32[3,1]",
     .forward = "paddle.cross_entropy_with_softmax(softmax, label, ignore_index=ignore_index)",
     .more_rows = SplitClassesByRank,
     .check = CheckRank},
    {"swiglu_grad(Tensor x, Tensor? y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     "f32[5,4], f32[5,4], f32[5,4]; f32[3,2,4], None, f32[3,2,2]"},
    {"roi_align_grad(Tensor x, Tensor boxes, Tensor? boxes_num, Tensor out_grad, int "
     "pooled_height, int pooled_width, float spatial_scale, int sampling_ratio, bool aligned)",
     "f32[2,3,3,2], f32[3,4], i32[2], f32[3,3,2,1], 2, 1, 0.5, 1, True; f32[1,2,2,2], f32[3,4], "
     "None, f32[3,2,1,1], 1, 1, 0.5, -1, False",
     Reads::kShapes},
};

}  // namespace

bool UsesRunningStatistics(const Call& call) {
  const bool is_backward = call.Has("out_grad");
  return call.Bool("use_global_stats") ||
         (call.Bool("is_test") && (is_backward || !call.Bool("trainable_statistics")));
}

Family LayerOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
