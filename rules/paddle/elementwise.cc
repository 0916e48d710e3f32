// Ops that work element by element, dropout among them, and their gradients.
#include <algorithm>
#include <cmath>

#include "engine/base/status.h"
#include "engine/op/infer.h"
#include "engine/op/steps.h"
#include "rules/elementwise/algebra.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"

namespace shardwise::paddle {
namespace {

// ---- Ops whose tensors all have one shape.

absl::Status InferAlike(Call& call) {
  const std::string_view model =
      call.Has("out_grad") ? "out_grad" : std::string_view(call.schema().arguments[0].name);
  const TensorSpec& like = call.Tensor(model);
  RETURN_IF_ERROR(ExpectFloating(call, model));
  for (const std::string_view name : {"x", "y", "out", "mask"}) {
    if (!call.Has(name) || call.Number(name)) continue;
    RETURN_IF_ERROR(ExpectShape(call, name, like.shape));
  }
  call.AddOutput(like.shape, like.dtype);
  return absl::OkStatus();
}

void Splits(const Call& /*call*/, Strategies& s) { s.Pointwise(); }
void Rising(const Call& /*call*/, Strategies& s) { s.Pointwise().MonotoneIn("x"); }
void ScalesGradient(const Call& /*call*/, Strategies& s) { s.Pointwise().LinearIn({"out_grad"}); }

void HardSigmoid(const Call& call, Strategies& s) {
  s.Pointwise().MonotoneIn("x", SignOf(call, "slope"));
}

void ScaledTanh(const Call& call, Strategies& s) {
  s.Pointwise().MonotoneIn("x", SignOf(call, "scale_a") * SignOf(call, "scale_b"));
}

void Scale(const Call& call, Strategies& s) {
  s.Pointwise();
  const double slope = SignOf(call, "scale");
  if (std::isnan(slope) || !std::isfinite(call.Float("bias"))) return;
  call.Float("bias") == 0 ? s.LinearIn({"x"}) : s.AffineIn({"x"});
  s.MonotoneIn("x", slope);
}

absl::Status InferScale(Call& call) {
  if (call.Tensor("x").dtype != DType::kBool) return InferLikeFirst(call);
  return BadArgument(call, "x", "a dtype other than bool");
}

absl::Status InferAddN(Call& call) {
  const absl::Span<const Slot> inputs = call.inputs();
  const auto differs = [&](const Slot& input) {
    return input->shape != inputs[0]->shape || input->dtype != inputs[0]->dtype;
  };
  if (inputs.empty() || std::ranges::any_of(inputs, differs)) {
    return BadArgument(call, "inputs", "one or more tensors of one shape and dtype");
  }
  call.AddOutput(inputs[0]->shape, inputs[0]->dtype);
  return absl::OkStatus();
}

void AddN(const Call& /*call*/, Strategies& s) { s.Pointwise().LinearIn({"inputs"}); }

std::string_view Saved(const Call& call) { return call.Has("out") ? "out" : "x"; }
void Positive(const Call& call, Domains& d) { d.Positive(Saved(call)); }
void WithinOne(const Call& call, Domains& d) { d.Range(Saved(call), -0.95, 0.95); }
void AboveOne(const Call& /*call*/, Domains& d) { d.Range("x", 1.125, 5); }

constexpr std::string_view kOne = "f32[5,4]";
constexpr std::string_view kTwo = "f32[5,4], f32[5,4]";
constexpr std::string_view kBroadcast = "f32[4,2,3], f32[2,1]";

// The gradient of a function of one tensor. Its kernel is a line of elementwise_kernels.cc.
constexpr Line Slope(std::string_view signature, DomainStep domain = nullptr,
                     std::string_view samples = kTwo) {
  return Own(signature, InferAlike, ScalesGradient, samples, domain);
}

// ---- Dropout.

absl::Status CheckDropout(const Call& call) {
  RETURN_IF_ERROR(
      ExpectOneOf(call, "mode", {"upscale_in_train", "downgrade_in_infer", "downscale_in_infer"}));
  if (call.Float("p") >= 0 && call.Float("p") <= 1) return absl::OkStatus();
  return BadArgument(call, "p", "a number from 0 to 1");
}

absl::Status InferDropout(Call& call) {
  RETURN_IF_ERROR(CheckDropout(call));
  RETURN_IF_ERROR(InferAlike(call));
  if (call.schema().results.size() == 1) return absl::OkStatus();
  if (call.Has("out_grad")) {
    call.AddOutput(call.output().shape, call.output().dtype);
  } else {
    call.Has("y") ? call.AddOutput({2}, DType::kInt64)
                  : call.AddOutput(call.output().shape, DType::kUInt8);
  }
  return absl::OkStatus();
}

absl::Status InferDropoutAddGradient(Call& call) {
  RETURN_IF_ERROR(ExpectShape(call, "seed_offset", {2}));
  return InferDropout(call);
}

bool IsRandom(const Call& call) { return DropChance(call) > 0 && DropChance(call) < 1; }

void DrawOwnMask(const Call& call, LocalProgram& p) {
  const Piece piece = p.PieceOf("x");
  const Value mask = p.Run(
      "shardwise.draw.default",
      {"bernoulli", 1 - DropChance(call), 0.0, piece.shape, piece.offsets, call.output().shape},
      {{"dtype", DType::kUInt8}});
  const Value kept = p.Run("aten.mul.Tensor", {p.Arg("x"), mask});
  p.Return({p.Run("aten.mul.Scalar", {kept, KeptFactor(call)}), mask});
}

void DrawApart(const Call& call, LocalProgram& p) {
  SetDraws(p, {p.PieceOf(Result(0)).offsets, call.output().shape});
  p.Return(p.RunItself());
}

constexpr Rewrite kDrawOwnMask = {"global_position", DrawOwnMask};
constexpr Rewrite kDrawApart = {"draw_apart", DrawApart};

void SplitDraws(const Call& call, Operands operands, const Rewrite& rewrite, Strategies& s) {
  for (int dim = 0; dim < call.output().dims(); ++dim) {
    RowBuilder row = s.Row().Shard(dim, operands);
    if (IsRandom(call)) row.WithRewrite(rewrite);
  }
}

void Dropout(const Call& call, Strategies& s) {
  SplitDraws(call, {"x", "out", "mask"}, kDrawOwnMask, s);
  s.LinearIn({"x"}, {"out"}).MonotoneIn("x", 1, {"out"});
}

// Its mask is drawn again for the gradient, so only the kernel can draw it. A caller that asks for
// no feature does not know of a program's draws.
void DropoutAdd(const Call& call, Strategies& s) {
  const bool may_split = !IsRandom(call) || s.features().any();
  if (call.Has("out_grad")) {
    if (may_split) SplitDraws(call, {"out_grad", "result"}, kDrawApart, s);
    s.LinearIn({"out_grad"});
  } else {
    if (may_split) SplitDraws(call, {"x", "y", "out"}, kDrawApart, s);
    s.LinearIn({"x", "y"}, {"out"});
  }
}

void DropoutDomain(const Call& call, Domains& d) {
  if (call.Has("mask")) d.Index("mask", 2);
  if (call.Has("seed_offset")) d.Index("seed_offset", 1000);
}

// ---- Gradients of two tensors that broadcast.

// Old programs could line `y` up with other dims than the last.
absl::Status CheckTrailingAxis(const Call& call) {
  const int surplus = std::abs(call.Tensor("x").dims() - call.Tensor("y").dims());
  if (call.Int("axis") == -1 || call.Int("axis") == surplus) return absl::OkStatus();
  return BadArgument(call, "axis", "-1, which broadcasts from the last dim");
}

void NonZeroSecond(const Call& /*call*/, Domains& d) { d.NonZero("y"); }

constexpr std::string_view kBinaryGradient = "f32[4,1,3], f32[2,3], f32[4,2,3]";

constexpr GradientLine kGradients[] = {
    {.signature = "add_grad(Tensor x, Tensor y, Tensor out_grad, int axis=-1) -> (Tensor x_grad, "
                  "Tensor y_grad)",
     .samples = kBinaryGradient,
     .reads = Reads::kShapes,
     .check = CheckTrailingAxis},
    {.signature = "subtract_grad(Tensor x, Tensor y, Tensor out_grad, int axis=-1) -> (Tensor "
                  "x_grad, Tensor y_grad)",
     .samples = kBinaryGradient,
     .reads = Reads::kShapes,
     .check = CheckTrailingAxis},
    {.signature = "multiply_grad(Tensor x, Tensor y, Tensor out_grad, int axis=-1) -> (Tensor "
                  "x_grad, Tensor y_grad)",
     .samples = kBinaryGradient,
     .reads = Reads::kFactors,
     .check = CheckTrailingAxis},
    {.signature = "divide_grad(Tensor x, Tensor y, Tensor out, Tensor out_grad, int axis=-1) -> "
                  "(Tensor x_grad, Tensor y_grad)",
     .samples = "f32[4,1], f32[3], f32[4,3], f32[4,3]",
     .check = CheckTrailingAxis},
    {"elementwise_pow_grad(Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     kBinaryGradient},
    {.signature =
         "atan2_grad(Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     .samples = kBinaryGradient,
     .more_domains = NonZeroSecond},
    {"maximum_grad(Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     kBinaryGradient},
    {"fmax_grad(Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     kBinaryGradient},
    {"fmin_grad(Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor y_grad)",
     kBinaryGradient},
    {"where_grad(Tensor condition, Tensor x, Tensor y, Tensor out_grad) -> (Tensor x_grad, Tensor "
     "y_grad)",
     "bool[4,3], f32[4,1], f32[4,3], f32[4,3]", Reads::kShapes},
};

constexpr Line kOps[] = {
    // ---- Functions of one tensor.
    {"abs(Tensor x)"},
    {"acos(Tensor x)"},
    {"acosh(Tensor x)"},
    {"asin(Tensor x)"},
    {"asinh(Tensor x)"},
    {"atan(Tensor x)"},
    {"atanh(Tensor x)"},
    {"bitwise_not(Tensor x)"},
    {"ceil(Tensor x)"},
    {"conj(Tensor x)", "conj_physical"},
    {"cos(Tensor x)"},
    {"cosh(Tensor x)"},
    {"digamma(Tensor x)"},
    {"erf(Tensor x)"},
    {"erfinv(Tensor x)"},
    {"exp(Tensor x)"},
    {"expm1(Tensor x)"},
    {"floor(Tensor x)"},
    {"lgamma(Tensor x)"},
    {"log(Tensor x)"},
    {"log10(Tensor x)"},
    {"log1p(Tensor x)"},
    {"log2(Tensor x)"},
    {"logical_not(Tensor x)"},
    {"logit(Tensor x, float eps=1e-06)", "logit(x, eps or None)", "f32[5,4]; f32[5], 0"},
    {"reciprocal(Tensor x)"},
    {"round(Tensor x, int decimals=0)", "round.decimals(x, decimals=decimals)",
     "f32[5,4]; f32[5], 1"},
    {"rsqrt(Tensor x)"},
    {"sign(Tensor x)"},
    {"sin(Tensor x)"},
    {"sinh(Tensor x)"},
    {"sqrt(Tensor x)"},
    {"square(Tensor x)"},
    {"tan(Tensor x)"},
    {"trunc(Tensor input)"},
    // Paddle converts a number to the tensor's dtype, where ATen would promote the tensor.
    {"pow(Tensor x, Scalar y=1.0)",
     "pow.Tensor_Scalar(x, int(y) if x.dtype in ['int32', 'int64'] else y)",
     "f32[5,4], 2.5; i64[5], 2.0"},
    {"clip(Tensor x, Scalar min, Scalar max)",
     "clamp(x, int(min) if x.dtype in ['int32', 'int64'] else min, int(max) if x.dtype in "
     "['int32', 'int64'] else max)",
     "f32[5,4], -1, 0.5; i32[5], -1.0, 2.0"},
    Own("scale(Tensor x, Scalar scale=1.0, Scalar bias=0.0, bool bias_after_scale=True)",
        InferScale, Scale, "f32[5,4], -2; f32[5], 2, 1, False; i64[5], 2.5, 1"),

    // ---- Activations.
    {"celu(Tensor x, float alpha=1.0)"},
    {"elu(Tensor x, float alpha=1.0)"},
    {"gelu(Tensor x, bool approximate=False)",
     "gelu(x, approximate='tanh' if approximate else 'none')", "f32[5,4]; f32[5], True"},
    {"hardshrink(Tensor x, float threshold=0.5)"},
    {"hardswish(Tensor x)"},
    {"hardtanh(Tensor x, float t_min=0.0, float t_max=24.0)", "hardtanh", kOne},
    {"leaky_relu(Tensor x, float negative_slope=0.02)"},
    {"logsigmoid(Tensor x)", "log_sigmoid"},
    {"relu(Tensor x)"},
    {"relu6(Tensor x)"},
    {"selu(Tensor x, float scale=1.0507009873554805, float alpha=1.6732632423543772)",
     "elu(x, alpha, scale)", kOne},
    {"sigmoid(Tensor x)"},
    {"silu(Tensor x)"},
    {"softplus(Tensor x, float beta=1.0, float threshold=20.0)"},
    {"softshrink(Tensor x, float threshold=0.5)"},
    {"swish(Tensor x)", "silu"},
    {"tanh(Tensor x)"},
    {"thresholded_relu(Tensor x, float threshold=1.0, float value=0.0)", "threshold"},
    Own("hardsigmoid(Tensor x, float slope=0.2, float offset=0.5)", InferAlike, HardSigmoid,
        "f32[5,4]; f32[5], -0.5"),
    Own("mish(Tensor x, float lambda)", InferAlike, Splits, "f32[5,4], 20"),
    Own("softsign(Tensor x)", InferAlike, Rising, kOne),
    Own("stanh(Tensor x, float scale_a=0.67, float scale_b=1.7159)", InferAlike, ScaledTanh,
        "f32[5,4]; f32[5], -1"),
    Own("tanh_shrink(Tensor x)", InferAlike, Rising, kOne),

    // ---- Functions of several tensors.
    {"add(Tensor x, Tensor y)", "add", kBroadcast},
    {"subtract(Tensor x, Tensor y)", "sub", kBroadcast},
    {"multiply(Tensor x, Tensor y)", "mul", kBroadcast},
    {"divide(Tensor x, Tensor y)",
     "div.Tensor_mode(x, y, rounding_mode='trunc' if x.dtype == y.dtype and x.dtype in ['int32', "
     "'int64'] else None)",
     "f32[4,2,3], f32[2,1]; i64[5], i64[5]"},
    {"floor_divide(Tensor x, Tensor y)"},
    {"remainder(Tensor x, Tensor y)"},
    {"elementwise_pow(Tensor x, Tensor y)", "pow.Tensor_Tensor", kBroadcast},
    {"atan2(Tensor x, Tensor y)"},
    {"heaviside(Tensor x, Tensor y)"},
    {"maximum(Tensor x, Tensor y)", "maximum", kBroadcast},
    {"minimum(Tensor x, Tensor y)", "minimum", kBroadcast},
    {"fmax(Tensor x, Tensor y)", "fmax", kBroadcast},
    {"fmin(Tensor x, Tensor y)", "fmin", kBroadcast},
    {"equal(Tensor x, Tensor y)", "eq.Tensor", kBroadcast},
    {"not_equal(Tensor x, Tensor y)", "ne.Tensor", kBroadcast},
    {"greater_than(Tensor x, Tensor y)", "gt.Tensor", kBroadcast},
    {"less_than(Tensor x, Tensor y)", "lt.Tensor", kBroadcast},
    {"bitwise_and(Tensor x, Tensor y)", "bitwise_and.Tensor"},
    {"bitwise_or(Tensor x, Tensor y)", "bitwise_or.Tensor"},
    {"bitwise_xor(Tensor x, Tensor y)", "bitwise_xor.Tensor"},
    {"logical_and(Tensor x, Tensor y)"},
    {"logical_or(Tensor x, Tensor y)"},
    {"logical_xor(Tensor x, Tensor y)"},
    {"where(Tensor condition, Tensor x, Tensor y)", "where.self", "bool[4,3], f32[4,1], f32[3]"},
    Own("add_n(Tensor[] inputs)", InferAddN, AddN, "[f32[5,2], f32[5,2], f32[5,2]]"),

    // ---- Copies and constants.
    {"assign(Tensor x)", "clone", kOne},
    {"share_data(Tensor x)", "alias", kOne},
    {"share_data_(Tensor(a!) x) -> Tensor(a!) out", "alias", kOne},
    {"cast(Tensor x, ScalarType dtype)", "_to_copy(x, dtype=dtype)",
     "f32[5,4], float64; f32[5], int32"},
    {"cast_(Tensor(a!) x, ScalarType dtype) -> Tensor(a!) out", "cast_", "f32[5], int32"},
    {"fill(Tensor x, Scalar value=0)", "fill.Scalar", "f32[5,4]; f32[5], 2"},
    {"full_like(Tensor x, Scalar value, ScalarType? dtype=None, Device? place=None)",
     "full_like(x, value, dtype=dtype)", "f32[5,4], 0; f32[5], 2, int32"},

    // ---- Random numbers.
    {"bernoulli(Tensor x)"},
    {.signature = "poisson(Tensor x)",
     .same_as =
         "shardwise.draw('poisson', x, 0, x.shape, [0 for n in x.shape], x.shape, dtype=x.dtype)",
     .samples = kOne,
     .domain = Positive},
    // The kernel takes its mask from the target.
    {"dropout(Tensor x, Tensor? seed_tensor, Scalar p, bool is_test, str mode, int seed, bool "
     "fix_seed) -> (Tensor out, Tensor mask)",
     "native_dropout(x, float(p), not is_test)",
     "f32[5,4], None, 0.25, False, upscale_in_train, 0, False; f32[5], i32[1], 0.5, False, "
     "downgrade_in_infer, 7, True; f32[5], None, 0.25, True, downgrade_in_infer, 0, False",
     InferDropout, Dropout},
    Own("dropout_grad(Tensor mask, Tensor out_grad, Scalar p, bool is_test, str mode)",
        InferDropout, ScalesGradient,
        "uint8[5,4], f32[5,4], 0.25, False, upscale_in_train; uint8[5], f32[5], 0.25, False, "
        "downgrade_in_infer; uint8[5], f32[5], 0.25, True, downgrade_in_infer",
        DropoutDomain),
    Own("fused_dropout_add(Tensor x, Tensor y, Tensor? seed_tensor, Scalar p, bool is_test, str "
        "mode, int seed=0, bool fix_seed=False) -> (Tensor out, Tensor seed_offset)",
        InferDropout, DropoutAdd,
        "f32[5,4], f32[5,4], None, 0.25, False, upscale_in_train; f32[5], f32[5], i32[1], 0.25, "
        "True, downgrade_in_infer"),
    Own("fused_dropout_add_grad(Tensor seed_offset, Tensor out_grad, Scalar p, bool is_test, str "
        "mode, bool fix_seed) -> (Tensor x_grad, Tensor y_grad)",
        InferDropoutAddGradient, DropoutAdd,
        "i64[2], f32[5,4], 0.25, False, upscale_in_train, False; i64[2], f32[5], 0.25, True, "
        "downgrade_in_infer, False",
        DropoutDomain),

    // ---- Gradients that are zero.
    {"ceil_grad(Tensor out_grad)", "zeros_like", kOne},
    {"floor_grad(Tensor out_grad)", "zeros_like", kOne},
    {"poisson_grad(Tensor out_grad)", "zeros_like", kOne},
    {"round_grad(Tensor out_grad)", "zeros_like", kOne},
    {"trunc_grad(Tensor out_grad) -> Tensor input_grad", "zeros_like", kOne},

    // ---- Gradients that ATen has.
    {"celu_grad(Tensor x, Tensor out_grad, float alpha)",
     "elu_backward(out_grad, alpha, 1, 1 / alpha, False, x)", "f32[5,4], f32[5,4], 2"},
    {"elu_grad(Tensor x, Tensor out, Tensor out_grad, float alpha)",
     "elu_backward(out_grad, alpha, 1, 1, False, x)", "f32[5,4], f32[5,4], f32[5,4], 2",
     InferAlike},
    {"exp_grad(Tensor out, Tensor out_grad)", "mul", kTwo, InferAlike},
    {"gelu_grad(Tensor x, Tensor out_grad, bool approximate)",
     "gelu_backward(out_grad, x, approximate='tanh' if approximate else 'none')",
     "f32[5,4], f32[5,4], False; f32[5], f32[5], True"},
    {"logit_grad(Tensor x, Tensor out_grad, float eps)", "logit_backward(out_grad, x, eps or None)",
     "f32[5,4], f32[5,4], 0.25"},
    {"relu_grad(Tensor out, Tensor out_grad)", "threshold_backward(out_grad, out, 0)", kTwo},
    {"selu_grad(Tensor out, Tensor out_grad, float scale, float alpha)",
     "elu_backward(out_grad, alpha, scale, 1, True, out)", "f32[5,4], f32[5,4], 1.25, 1.5"},
    {"sigmoid_grad(Tensor out, Tensor out_grad)", "sigmoid_backward(out_grad, out)"},
    {"silu_grad(Tensor x, Tensor out, Tensor out_grad)", "silu_backward(out_grad, x)",
     "f32[5,4], f32[5,4], f32[5,4]", InferAlike},
    {"softplus_grad(Tensor x, Tensor out_grad, float beta, float threshold)",
     "softplus_backward(out_grad, x, beta, threshold)"},
    {"softshrink_grad(Tensor x, Tensor out_grad, float threshold)",
     "softshrink_backward(out_grad, x, threshold)"},
    {"swish_grad(Tensor x, Tensor out_grad)", "silu_backward(out_grad, x)"},
    {"tanh_grad(Tensor out, Tensor out_grad)", "tanh_backward(out_grad, out)"},
    {"thresholded_relu_grad(Tensor x, Tensor out_grad, float threshold, float value)",
     "threshold_backward(out_grad, x, threshold)", "f32[5,4], f32[5,4], 1, -2"},

    // ---- The other gradients of one tensor.
    Slope("abs_grad(Tensor x, Tensor out_grad)"),
    Slope("acos_grad(Tensor x, Tensor out_grad)", WithinOne),
    Slope("acosh_grad(Tensor x, Tensor out_grad)", AboveOne),
    Slope("asin_grad(Tensor x, Tensor out_grad)", WithinOne),
    Slope("asinh_grad(Tensor x, Tensor out_grad)"),
    Slope("atan_grad(Tensor x, Tensor out_grad)"),
    Slope("atanh_grad(Tensor x, Tensor out_grad)", WithinOne),
    Slope("clip_grad(Tensor x, Tensor out_grad, Scalar min=0.0, Scalar max=0.0)", nullptr,
          "f32[5,4], f32[5,4], -1, 0.5"),
    Slope("cos_grad(Tensor x, Tensor out_grad)"),
    Slope("cosh_grad(Tensor x, Tensor out_grad)"),
    Slope("erf_grad(Tensor x, Tensor out_grad)"),
    Slope("erfinv_grad(Tensor out, Tensor out_grad)", WithinOne),
    Slope("expm1_grad(Tensor out, Tensor out_grad)"),
    Slope("log_grad(Tensor x, Tensor out_grad)", Positive),
    Slope("log10_grad(Tensor x, Tensor out_grad)", Positive),
    Slope("log1p_grad(Tensor x, Tensor out_grad)", Positive),
    Slope("log2_grad(Tensor x, Tensor out_grad)", Positive),
    Slope("logsigmoid_grad(Tensor x, Tensor out_grad)"),
    Slope("mish_grad(Tensor x, Tensor out_grad, float lambda)", nullptr, "f32[5,4], f32[5,4], 1"),
    Slope("pow_grad(Tensor x, Tensor out_grad, Scalar y=-1)", Positive,
          "f32[5,4], f32[5,4], 2.5; f32[5], f32[5], 0"),
    Slope("reciprocal_grad(Tensor out, Tensor out_grad)"),
    Slope("rsqrt_grad(Tensor out, Tensor out_grad)"),
    Slope("sin_grad(Tensor x, Tensor out_grad)"),
    Slope("sinh_grad(Tensor x, Tensor out_grad)"),
    Slope("softsign_grad(Tensor x, Tensor out_grad)"),
    Slope("sqrt_grad(Tensor out, Tensor out_grad)", Positive),
    Slope("square_grad(Tensor x, Tensor out_grad)"),
    Slope("stanh_grad(Tensor x, Tensor out_grad, float scale_a, float scale_b)", nullptr,
          "f32[5,4], f32[5,4], 0.5, 1.5"),
    Slope("tan_grad(Tensor x, Tensor out_grad)"),
    Slope("tanh_shrink_grad(Tensor x, Tensor out_grad)"),
    // The kernel scales its target's result.
    {"lgamma_grad(Tensor x, Tensor out_grad)", "digamma(x)", kTwo, InferAlike, ScalesGradient},
};

}  // namespace

double KeptFactor(const Call& call) {
  const double kept = 1 - call.Float("p");
  const bool upscales = call.String("mode") == "upscale_in_train";
  if (call.Bool("is_test")) return upscales ? 1 : kept;
  return upscales && kept > 0 ? 1 / kept : 1;
}

double DropChance(const Call& call) {
  return Flag(call, "is_test") ? 0 : call.Float(call.Has("p") ? "p" : "dropout");
}

Family ElementwiseOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
