// Activations, and their backward ops, which are all linear in the incoming gradient.
#include <cmath>

#include "engine/op/infer.h"
#include "rules/elementwise/algebra.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

// ---- Algebra.

void LeakyRelu(const Call& call, Strategies& s) {
  const double slope = SignOf(call, "negative_slope");
  if (slope == 1) Scales(call, s);
  if (slope >= 0) Rises(call, s);
}

void LeakyReluBackward(const Call& call, Strategies& s) {
  const double slope = SignOf(call, "negative_slope");
  if (!std::isnan(slope)) (slope >= 0 ? ScalesKeepingOrder : Scales)(call, s);
}

// Both halves must slope the same way.
void Elu(const Call& call, Strategies& s) {
  if (SignOf(call, "alpha") * SignOf(call, "input_scale") >= 0) {
    s.MonotoneIn("self", SignOf(call, "scale"));
  }
}

// It drops by exp(-threshold) where it turns into the identity. From PyTorch's default up, that is
// less than float32 resolves.
void Softplus(const Call& call, Strategies& s) {
  if (call.Float("threshold") >= 20 && std::abs(SignOf(call, "beta")) > 0) Rises(call, s);
}

void Threshold(const Call& call, Strategies& s) {
  if (call.Float("value") <= call.Float("threshold")) Rises(call, s);
}

// grad_output * mask * scale.
void DropoutBackward(const Call& call, Strategies& s) {
  const double scale = SignOf(call, "scale");
  if (std::isnan(scale)) return;
  s.LinearInEach({"grad_output", "mask"}).MonotoneIn("grad_output", scale * SignOf(call, "mask"));
}

// ---- Refusals.

absl::Status CheckGelu(const Call& call) {
  const std::string_view approximate = call.String("approximate");
  if (approximate == "none" || approximate == "tanh") return absl::OkStatus();
  return BadArgument(call, "approximate", "'none' or 'tanh'");
}

absl::Status CheckCelu(const Call& call) {
  if (call.Float("alpha") != 0) return absl::OkStatus();
  return BadArgument(call, "alpha", "a number other than zero");
}

absl::Status CheckSoftshrink(const Call& call) {
  if (call.Float("lambd") >= 0 && std::isfinite(call.Float("lambd"))) return absl::OkStatus();
  return BadArgument(call, "lambd", "a finite number of at least 0");
}

absl::Status CheckHardtanh(const Call& call) {
  for (const std::string_view bound : {"min_val", "max_val"}) {
    if (IsUnsigned(call.output().dtype) && call.Float(bound) <= -1) {
      return BadArgument(call, bound, "no negative bound, as the tensor is unsigned");
    }
  }
  return absl::OkStatus();
}

// With a negative slope, a result no longer tells on which side of zero its input was.
absl::Status CheckLeakyReluBackward(const Call& call) {
  if (!call.Bool("self_is_result") || call.Float("negative_slope") >= 0) return absl::OkStatus();
  return BadArgument(call, "negative_slope", "at least 0, as 'self_is_result' is true");
}

absl::Status CheckEluBackward(const Call& call) {
  if (!call.Bool("is_result") || call.Float("alpha") >= 0) return absl::OkStatus();
  return BadArgument(call, "alpha", "at least 0, as 'is_result' is true");
}

// ---- Ops with a second result, or a saved one.

// Only the negative elements are scaled.
void Prelu(const Call& /*call*/, Strategies& s) { s.AffineIn({"weight"}).MonotoneIn("weight", -1); }

// The weight's gradient is not yet summed.
absl::Status InferPreluBackward(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  ASSIGN_OR_RETURN(const Shape shape, Broadcast(call, {"grad_output", "self", "weight"}));
  for (int i = 0; i < 2; ++i) call.AddOutput(shape, call.Tensor("self").dtype);
  return absl::OkStatus();
}

void PreluBackward(const Call& /*call*/, Strategies& s) {
  s.Pointwise().LinearIn({"grad_output"}).AffineIn({"weight"}, {Result(0)});
}

// The CPU saves a buffer like `self`. A GPU saves an empty one, which `outputs` may ask for.
absl::Status InferLogSigmoid(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  RETURN_IF_ERROR(InferLikeFirst(call));
  const absl::Span<const Slot> declared = call.declared_outputs();
  const bool saves_nothing = declared.size() == 2 && declared[1] && declared[1]->shape == Shape{0};
  call.AddOutput(saves_nothing ? Shape{0} : call.Tensor("self").shape, call.Tensor("self").dtype);
  return absl::OkStatus();
}

absl::Status InferLogSigmoidBackward(Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "grad_output"));
  const Shape& shape = call.Tensor("self").shape;
  RETURN_IF_ERROR(ExpectFloating(call, "self"));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", shape));
  if (call.Tensor("buffer").shape != Shape{0}) RETURN_IF_ERROR(ExpectShape(call, "buffer", shape));
  return InferLikeFirst(call);
}

void LogSigmoidBackward(const Call& call, Strategies& s) {
  s.Pointwise();
  Scales(call, s);
}

// ---- Overloads.

constexpr Overload kNoOut[] = {{"$(Tensor self)", "$_", kOneTensor}};
constexpr Overload kGelu[] = {{R"($(Tensor self, *, str approximate="none"))", "$_; $.out",
                               R"(#[5,4]; #[5], approximate="tanh")"}};
constexpr Overload kLeakyRelu[] = {
    {"$(Tensor self, Scalar negative_slope=0.01)", "$_; $.out", "#[5,4]; #[5], -0.5; #[5], 1"}};
constexpr Overload kElu[] = {
    {"$(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", "$_; $.out",
     "#[5,4]; #[5], -2; #[5], 2, -3, 0.5"}};
constexpr Overload kCelu[] = {{"$(Tensor self, Scalar alpha=1.)", "$_; $.out", "#[5,4]; #[5], -2"}};
constexpr Overload kHardtanh[] = {
    {"$(Tensor self, Scalar min_val=-1, Scalar max_val=1)", "$_; $.out", "#[5,4]; #[5], 0.0, 6.0"}};
constexpr Overload kShrink[] = {{"$(Tensor self, Scalar lambd=0.5)", "$.out", "#[5,4]; #[5], 1"}};
constexpr Overload kSoftplus[] = {
    {"$(Tensor self, Scalar beta=1, Scalar threshold=20)", "$.out", "#[5,4]; #[5], 2, 1"}};
constexpr Overload kThreshold[] = {
    {"$(Tensor self, Scalar threshold, Scalar value)", "$_; $.out", "#[5,4], 1, -2; #[5], 0.5, 3"}};

constexpr std::string_view kGradient = "$(Tensor grad_output, Tensor self)";
constexpr std::string_view kGradientSample = "#[5,4], #[5,4]";
constexpr Overload kBackward[] = {{kGradient, "$.grad_input", kGradientSample}};
constexpr Overload kBackwardAlone[] = {{kGradient, "", kGradientSample}};
constexpr Overload kBackwardFromOutput[] = {
    {"$(Tensor grad_output, Tensor output)", "$.grad_input", kGradientSample}};
constexpr Overload kGeluBackward[] = {
    {R"($(Tensor grad_output, Tensor self, *, str approximate="none"))", "$.grad_input",
     R"(#[5,4], #[5,4]; #[5], #[5], approximate="tanh")"}};
constexpr Overload kLeakyReluBackward[] = {
    {"$(Tensor grad_output, Tensor self, Scalar negative_slope, bool self_is_result)",
     "$.grad_input", "#[5,4], #[5,4], 0.1, True; #[5], #[5], -0.5, False"}};
constexpr Overload kEluBackward[] = {
    {"$(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, "
     "Tensor self_or_result)",
     "$.grad_input", "#[5,4], 2, 3, 0.5, False, #[5,4]; #[5], 2, 3, 0.5, True, #[5]"}};
constexpr Overload kHardtanhBackward[] = {
    {"$(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)", "$.grad_input",
     "#[5,4], #[5,4], -1, 2"}};
constexpr Overload kHardshrinkBackward[] = {
    {"$(Tensor grad_out, Tensor self, Scalar lambd)", "$.grad_input", "#[5,4], #[5,4], 1"}};
constexpr Overload kSoftshrinkBackward[] = {
    {"$(Tensor grad_output, Tensor self, Scalar lambd)", "$.grad_input", "#[5,4], #[5,4], 1"}};
constexpr Overload kSoftplusBackward[] = {
    {"$(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)", "$.grad_input",
     "#[5,4], #[5,4], 2, 1"}};
constexpr Overload kThresholdBackward[] = {
    {"$(Tensor grad_output, Tensor self, Scalar threshold)", "$.grad_input", "#[5,4], #[5,4], 0"}};
constexpr Overload kDropoutBackward[] = {{"$(Tensor grad_output, Tensor mask, float scale)", "",
                                          "#[5,4], bool[5,4], 1.25; #[5], #[5], -2.0"}};

constexpr Overload kPrelu[] = {{"$(Tensor self, Tensor weight)", "", "#[3,4,2], #[1,4,1]"}};

constexpr PointwiseOp kActivations[] = {
    {"relu", kUnary, Keeps(kReals), Rises},
    {"relu6", kNoOut, Keeps(kReals), Rises},
    {"sigmoid", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"tanh", kUnaryAndLists, ToFloat(kAnyKind), Rises},
    {"log_sigmoid", kUnaryNotInPlace, Keeps(kFloats), Rises},
    {"hardsigmoid", kUnary, Keeps(kFloats), Rises},
    {"hardtanh", kHardtanh, Keeps(kReals, CheckHardtanh), Rises},
    {"hardshrink", kShrink, Keeps(kFloats), Rises},
    {"softshrink", kShrink, Keeps(kFloats, CheckSoftshrink), Rises},
    {"selu", kNoOut, Keeps(kFloats), Rises},
    {"celu", kCelu, Keeps(kFloats, CheckCelu), Rises},
    {"elu", kElu, Keeps(kFloats), Elu},
    {"leaky_relu", kLeakyRelu, Keeps(kFloats), LeakyRelu},
    {"softplus", kSoftplus, Keeps(kFloats), Softplus},
    {"threshold", kThreshold, Keeps(kReals), Threshold},

    {"_prelu_kernel", kPrelu, Keeps(kFloats), Prelu},

    // These dip below zero before they rise.
    {"gelu", kGelu, Keeps(kFloats, CheckGelu)},
    {"silu", kUnary, Keeps(kInexact)},
    {"mish", kUnary, Keeps(kFloats)},
    {"hardswish", kUnary, Keeps(kFloats)},

    // The derivative is never negative, whatever the saved tensor holds.
    {"threshold_backward", kThresholdBackward, Keeps(kReals), ScalesKeepingOrder},
    {"hardsigmoid_backward", kBackward, Keeps(kFloats), ScalesKeepingOrder},
    {"hardtanh_backward", kHardtanhBackward, Keeps(kFloats), ScalesKeepingOrder},
    {"hardshrink_backward", kHardshrinkBackward, Keeps(kFloats), ScalesKeepingOrder},
    {"softshrink_backward", kSoftshrinkBackward, Keeps(kFloats), ScalesKeepingOrder},
    {"softplus_backward", kSoftplusBackward, Keeps(kFloats), ScalesKeepingOrder},

    {"sigmoid_backward", kBackwardFromOutput, Keeps(kInexact), Scales},
    {"tanh_backward", kBackwardFromOutput, Keeps(kInexact), Scales},
    {"gelu_backward", kGeluBackward, Keeps(kFloats, CheckGelu), Scales},
    {"silu_backward", kBackward, Keeps(kInexact), Scales},
    {"mish_backward", kBackwardAlone, Keeps(kFloats), Scales},
    {"hardswish_backward", kBackwardAlone, Keeps(kFloats), Scales},
    {"elu_backward", kEluBackward, Keeps(kFloats, CheckEluBackward), Scales},
    {"leaky_relu_backward", kLeakyReluBackward, Keeps(kFloats, CheckLeakyReluBackward),
     LeakyReluBackward},
    {"native_dropout_backward", kDropoutBackward, ToFloat(kAnyKind), DropoutBackward},
};

}  // namespace

void AddActivationOps(OpList& ops) {
  AddPointwise(ops, kActivations);
  ops.push_back({.schema = "aten::_prelu_kernel_backward(Tensor grad_output, Tensor self, "
                           "Tensor weight) -> (Tensor, Tensor)",
                 .infer = InferPreluBackward,
                 .rule = PreluBackward,
                 .samples = {"f32[3,4], f32[3,4], f32[1,4]"}});
  ops.push_back(
      {.schema = "aten::log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)",
       .infer = InferLogSigmoid,
       .rule = [](const Call& /*call*/, Strategies& s) { s.Pointwise(); },
       .samples = {"f32[5,4]"}});
  ops.push_back(
      {.schema =
           "aten::log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer) -> Tensor",
       .infer = InferLogSigmoidBackward,
       .rule = LogSigmoidBackward,
       .domain = [](const Call& /*call*/, Domains& domains) { domains.Positive("buffer"); },
       .samples = {"f32[5,4], f32[5,4], f32[5,4]"}});
}

}  // namespace shardwise
