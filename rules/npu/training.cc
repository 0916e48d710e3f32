// torch_npu's losses and its optimiser step.
#include <string>
#include <string_view>

#include "engine/op/program.h"
#include "engine/op/steps.h"
#include "engine/op/strategies.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"
#include "rules/reduction/loss.h"

namespace shardwise {
namespace npu {
namespace {

// ---- Cross entropy of [samples, classes].

bool Reduces(const Call& call, std::string_view how) { return call.String("reduction") == how; }

// The name of the [samples, classes] that the op reads.
const char* Logits(const Call& call) { return call.Has("log_prob") ? "log_prob" : "input"; }

absl::Status CheckCrossEntropy(const Call& call) {
  const TensorSpec& logits = call.Tensor(Logits(call));
  RETURN_IF_ERROR(ExpectDims(call, Logits(call), 2));
  RETURN_IF_ERROR(ExpectAllFloating(call, {Logits(call), "weight", "grad_loss"}));
  if (logits.size(1) == 0) return BadArgument(call, Logits(call), "a class or more");
  RETURN_IF_ERROR(ExpectShape(call, "target", {logits.size(0)}));
  RETURN_IF_ERROR(ExpectDType(call, "target", DType::kInt64));
  RETURN_IF_ERROR(ExpectShape(call, "weight", {logits.size(1)}));
  if (!Reduces(call, "none") && !Reduces(call, "mean") && !Reduces(call, "sum")) {
    return BadArgument(call, "reduction", "'none', 'mean' or 'sum'");
  }
  if (call.Float("lse_square_scale_for_zloss") != 0 || IsSet(call, "return_zloss")) {
    return Invalid(
        "expected lse_square_scale_for_zloss=0 and no return_zloss, as torch_npu "
        "supports no z-loss");
  }
  const double smoothing = call.Float("label_smoothing");
  if (smoothing >= 0 && smoothing < 1) return absl::OkStatus();
  return BadArgument(call, "label_smoothing", "a number from 0 up to but not 1");
}

absl::Status InferCrossEntropy(Call& call) {
  RETURN_IF_ERROR(CheckCrossEntropy(call));
  const TensorSpec& input = call.Tensor("input");
  for (const Shape& shape :
       {Shape{Reduces(call, "none") ? input.size(0) : 1}, input.shape, Shape{0}, Shape{0}}) {
    call.AddOutput(shape, input.dtype);
  }
  return absl::OkStatus();
}

absl::Status InferCrossEntropyBackward(Call& call) {
  RETURN_IF_ERROR(CheckCrossEntropy(call));
  const TensorSpec& log_prob = call.Tensor("log_prob");
  if (Reduces(call, "none")) {
    RETURN_IF_ERROR(ExpectShape(call, "grad_loss", {log_prob.size(0)}));
  } else if (call.Tensor("grad_loss").elements() != 1) {
    return BadArgument(call, "grad_loss", "a tensor of one element");
  }
  call.AddOutput(log_prob.shape, log_prob.dtype);
  return absl::OkStatus();
}

// Ignored and weighted targets make a mean's divisor differ from piece to piece. So `target`, which
// is small, stays whole, and each rank divides its own samples' terms by the whole divisor.
void MeanOfOwnSamples(const Call& call, LocalProgram& p) {
  const Piece own = p.PieceOf(Logits(call));
  const Value targets = Narrowed(p, p.Arg("target"), 0, {own.offsets[0], own.shape[0]});
  // A 16-bit sum would overflow long before the mean does.
  const DType wide = Promote(call.output().dtype, DType::kFloat32);
  const Value divisor = reduction::TotalWeight(call, p, p.Arg("target"), wide);
  const auto divided = [&](const Value& sum) {
    return Converted(p, p.Run("aten.div.Tensor", {sum, divisor}), call.output().dtype);
  };
  if (call.Has("grad_loss")) {
    const Value summed = p.RunItself({{"target", targets}, {"reduction", "sum"}})[0];
    return p.Return({divided(summed)});
  }
  std::vector<Value> results = p.RunItself({{"target", targets}, {"reduction", "none"}});
  results[0] =
      divided(p.Run("aten.sum.dim_IntList", {results[0], IntList{0}, true}, {{"dtype", wide}}));
  p.Return(results);
}

constexpr Rewrite kMeanOfOwnSamples = {"local_targets", MeanOfOwnSamples};

// How smoothing weighs the classes is not confirmed, only that each sample has a loss of its own.
bool IsSmoothed(const Call& call) { return call.Float("label_smoothing") != 0; }

void CrossEntropy(const Call& call, Strategies& s) {
  const auto by_sample = [&] {
    const Placement loss = Reduces(call, "none") ? Placement::Shard(0) : Placement::Partial();
    return s.Row().Shard(0, {"input", Result(1)}).Set(loss, {Result(0)});
  };
  if (!Reduces(call, "mean")) by_sample().Shard(0, {"target"});
  if (IsSmoothed(call)) return;
  if (Reduces(call, "mean")) return void(by_sample().WithRewrite(kMeanOfOwnSamples));
  s.LinearIn({"weight"}, {Result(0)});
  if (Reduces(call, "none")) s.IncreasingIn({"weight"}, {Result(0)});
}

void CrossEntropyBackward(const Call& call, Strategies& s) {
  const auto by_sample = [&] { return s.Row().Shard(0, {"log_prob", "result"}); };
  if (Reduces(call, "none")) by_sample().Shard(0, {"grad_loss", "target"});
  if (Reduces(call, "sum")) by_sample().Shard(0, {"target"});
  s.LinearIn({"grad_loss"});
  if (IsSmoothed(call)) return;
  if (Reduces(call, "mean")) return void(by_sample().WithRewrite(kMeanOfOwnSamples));
  s.LinearIn({"weight"});
}

void DrawTargets(const Call& call, Domains& d) {
  Domain classes = {.kind = Domain::Kind::kRange,
                    .high = static_cast<double>(call.Tensor(Logits(call)).size(1)),
                    .also = call.Int("ignore_index")};
  // A mean over no targets at all is NaN, so the first is one that counts.
  classes.confine = [ignored = *classes.also, high = classes.high](int64_t position, double drawn) {
    return position == 0 && drawn == ignored ? (ignored == 0 ? high - 1 : 0) : drawn;
  };
  d.Set("target", classes).Positive("weight");
  if (call.Has("log_prob")) d.Range("log_prob", -8, 0);
}

// ---- The gradient of aten.kl_div.

absl::Status InferKlDivBackward(Call& call) {
  RETURN_IF_ERROR(reduction::CheckReduction(call));
  RETURN_IF_ERROR(ExpectAllFloating(call, {"grad_output", "input", "target"}));
  const TensorSpec& input = call.Tensor("input");
  for (const std::string_view name : {"grad_output", "target"}) {
    const absl::StatusOr<Shape> both = Broadcast(input.shape, call.Tensor(name).shape);
    if (both.ok() && *both == input.shape) continue;
    return BadArgument(call, name, "a shape that broadcasts to " + ToString(input.shape));
  }
  call.AddOutput(input.shape, input.dtype);
  return absl::OkStatus();
}

void DivideByWholeCount(const Call& call, LocalProgram& p) {
  const Value summed = p.RunItself({{"reduction", reduction::kSumReduction}})[0];
  p.Return({p.Run("aten.div.Scalar", {summed, call.output().elements()})});
}

constexpr Rewrite kDivideByWholeCount = {"divide_by_whole_count", DivideByWholeCount};

void KlDivBackward(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.output().dims(); ++dim) {
    RowBuilder row = s.Row().ShardBroadcast(dim, call.output().shape,
                                            {"grad_output", "input", "target", "result"});
    if (reduction::TakesMean(call)) row.WithRewrite(kDivideByWholeCount).AlsoStrided();
  }
  s.LinearIn({"grad_output"});
  call.Bool("log_target") ? s.DecreasingIn({"grad_output"}) : s.LinearIn({"target"});
  s.IgnoresValuesOf("input");
}

// ---- AdamW, which reads and writes `out`: the parameter and its two moments.

absl::Status InferAdamW(Call& call) {
  const TensorSpec& grad = call.Tensor("grad");
  RETURN_IF_ERROR(ExpectAllFloating(call, {"grad", "max_grad_norm"}));
  RETURN_IF_ERROR(ExpectShape(call, "max_grad_norm", grad.shape));
  if (IsSet(call, "amsgrad") && !call.Has("max_grad_norm")) {
    return BadArgument(call, "max_grad_norm", "a tensor, since 'amsgrad' is true");
  }
  const auto fits = [&](const Slot& t) { return t->shape == grad.shape && IsFloating(t->dtype); };
  if (call.Tensors("out").size() != 3 || !std::ranges::all_of(call.Tensors("out"), fits)) {
    return BadArgument(call, "out", "[var, m, v], floats of shape " + ToString(grad.shape));
  }
  for (const Slot& state : call.Tensors("out")) call.AddOutput(state->shape, state->dtype);
  // The schema marks no write. Whether the device keeps the running maximum is not confirmed, so a
  // write to that must not be lost either.
  call.SetWritten("out", true);
  call.SetWritten("max_grad_norm", IsSet(call, "amsgrad"));
  return absl::OkStatus();
}

}  // namespace
}  // namespace npu

void AddNpuTrainingOps(OpList& ops) {
  constexpr std::string_view kOptions =
      "str reduction='mean', int ignore_index=-100, float label_smoothing=0.0, "
      "float lse_square_scale_for_zloss=0.0";
  ops.push_back({
      .schema = absl::StrCat(
          "npu::npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None, ",
          kOptions, ", bool return_zloss=False) -> (Tensor, Tensor, Tensor, Tensor)"),
      .infer = npu::InferCrossEntropy,
      .rule = npu::CrossEntropy,
      .domain = npu::DrawTargets,
      .samples = {"bf16[8,3], i64[8]", "f32[5,4], i64[5], f32[4], 'mean', 2",
                  "f32[5,3], i64[5], f32[3], 'none'", "f32[6,3], i64[6], None, 'sum', 1, 0.25"},
  });
  ops.push_back({
      .schema = absl::StrCat(
          "npu::npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target, "
          "Tensor? weight=None, Tensor? grad_zloss=None, Tensor? lse_for_zloss=None, ",
          kOptions, ") -> Tensor"),
      .infer = npu::InferCrossEntropyBackward,
      .rule = npu::CrossEntropyBackward,
      .domain = npu::DrawTargets,
      .samples = {"bf16[1], bf16[8,3], i64[8], None, bf16[0], bf16[0]",
                  "f32[1], f32[5,4], i64[5], f32[4], ignore_index=2",
                  "f32[5], f32[5,3], i64[5], f32[3], reduction='none'",
                  "f32[1], f32[6,3], i64[6], reduction='sum', label_smoothing=0.25"},
  });
  ops.push_back({
      .schema = "npu::kl_div_backward(Tensor grad_output, Tensor input, Tensor target, "
                "int reduction=Mean, *, bool log_target=False) -> Tensor",
      .infer = npu::InferKlDivBackward,
      .rule = npu::KlDivBackward,
      .samples = {"f32[], f32[6,3], f32[6,3]", "f32[5,4], f32[5,4], f32[4], 0, log_target=True",
                  "f32[], f32[5], f32[5], 2"},
  });
  ops.push_back({
      .schema = "npu::npu_apply_adam_w.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, "
                "Scalar weight_decay, Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad, "
                "Tensor? max_grad_norm, bool? amsgrad, bool? maximize, *, Tensor[] out) "
                "-> (Tensor, Tensor, Tensor)",
      .infer = npu::InferAdamW,
      .rule = [](const Call& /*call*/, Strategies& s) { s.Pointwise(); },
      .domain = [](const Call& /*call*/,
                   Domains& d) { d.Positive(Entry("out", 2)).Positive("max_grad_norm"); },
      // That overload has no `out` and always raises. Here it is refused for the want of one.
      .aliases = {"npu.npu_apply_adam_w.default"},
      .samples = {"0.9, 0.99, 0.125, 0.01, 0.9, 0.99, 1e-8, f32[6,3], None, None, None, "
                  "out=[f32[6,3], f32[6,3], f32[6,3]]",
                  "1, 1, 0.5, 0, 0.5, 0.75, 0.001, bf16[5], f32[5], True, True, "
                  "out=[f32[5], f32[5], f32[5]]"},
  });
}

}  // namespace shardwise
