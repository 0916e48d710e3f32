// torch_npu's fused RMS norm, activations and rotary embedding, and their gradients.
#include <algorithm>
#include <string_view>

#include "engine/base/status.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"
#include "rules/reduction/norm_collectives.h"

namespace shardwise {
namespace {

using npu::ExpectAllFloating;

// ---- RMS norm, over the trailing dims that `gamma` has.

const TensorSpec& Normalised(const Call& call) {
  return call.Tensor(call.Has("x1") ? "x1" : "input");
}

int LeadingDims(const Call& call) { return Normalised(call).dims() - call.Tensor("gamma").dims(); }

// The shape of `rstd`.
absl::StatusOr<Shape> CheckRmsNorm(const Call& call) {
  RETURN_IF_ERROR(ExpectAllFloating(call, {"input", "x1", "x2", "gamma"}));
  const Shape& gamma = call.Tensor("gamma").shape;
  Shape shape = Normalised(call).shape;
  if (gamma.empty() || LeadingDims(call) < 0 ||
      !std::equal(gamma.rbegin(), gamma.rend(), shape.rbegin())) {
    return BadArgument(call, "gamma", absl::StrCat("the last dims of ", ToString(shape)));
  }
  std::fill(shape.begin() + LeadingDims(call), shape.end(), 1);
  return shape;
}

// Sums are kept in at least float32.
DType Accumulated(const Call& call) { return Promote(Normalised(call).dtype, DType::kFloat32); }

absl::Status InferRmsNorm(Call& call) {
  ASSIGN_OR_RETURN(const Shape statistics, CheckRmsNorm(call));
  RETURN_IF_ERROR(InferLikeFirst(call));
  call.AddOutput(statistics, Accumulated(call));
  return absl::OkStatus();
}

absl::Status InferAddRmsNorm(Call& call) {
  RETURN_IF_ERROR(InferRmsNorm(call));
  RETURN_IF_ERROR(ExpectShape(call, "x2", call.Tensor("x1").shape));
  RETURN_IF_ERROR(ExpectDType(call, "x2", call.Tensor("x1").dtype));
  return InferLikeFirst(call);
}

absl::Status InferRmsNormBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape statistics, CheckRmsNorm(call));
  const TensorSpec& input = call.Tensor("input");
  RETURN_IF_ERROR(ExpectAllFloating(call, {"dy", "rstd"}));
  RETURN_IF_ERROR(ExpectShape(call, "dy", input.shape));
  RETURN_IF_ERROR(ExpectShape(call, "rstd", statistics));
  call.AddOutput(input.shape, input.dtype);
  call.AddOutput(call.Tensor("gamma").shape, Accumulated(call));
  return absl::OkStatus();
}

void SplitNormalised(const Call& call, Strategies& s, Operands like_input, Operands like_gamma,
                     const Rewrite& rewrite) {
  if (!s.features().collectives || call.Tensor("gamma").elements() == 0) return;
  for (int dim = -call.Tensor("gamma").dims(); dim < 0; ++dim) {
    s.Row().Shard(dim, like_input).Shard(dim, like_gamma).WithRewrite(rewrite);
  }
}

void RmsNorm(const Call& call, Strategies& s) {
  for (int dim = 0; dim < LeadingDims(call); ++dim) s.Row().Shard(dim, {"input", "result"});
  s.LinearIn({"gamma"}, {"y"});
  SplitNormalised(call, s, {"input", "y"}, {"gamma"}, reduction::kSplitNormLayer);
}

void AddRmsNorm(const Call& call, Strategies& s) {
  for (int dim = 0; dim < LeadingDims(call); ++dim) s.Row().Shard(dim, {"x1", "x2", "result"});
  s.LinearIn({"gamma"}, {Result(0)});
}

void RmsNormBackward(const Call& call, Strategies& s) {
  for (int dim = 0; dim < LeadingDims(call); ++dim) {
    s.Row().Shard(dim, {"dy", "input", "rstd", "dx"}).Partial(Reduce::kSum, {"dgamma"});
  }
  s.LinearIn({"dy"}).LinearIn({"gamma"}, {"dx"});
  SplitNormalised(call, s, {"dy", "input", "dx"}, {"gamma", "dgamma"},
                  reduction::kSplitNormLayerBackward);
}

// ---- Fast GELU: input * sigmoid(1.702 * input).

absl::Status InferFastGelu(Call& call) {
  RETURN_IF_ERROR(ExpectAllFloating(call, {"grad", "input"}));
  RETURN_IF_ERROR(ExpectShape(call, "grad", call.Tensor("input").shape));
  call.AddOutput(call.Tensor("input").shape, call.Tensor("input").dtype);
  return absl::OkStatus();
}

void FastGelu(const Call& call, Strategies& s) {
  s.Pointwise();
  if (call.Has("grad")) s.LinearIn({"grad"});
}

// ---- SwiGLU: silu(first half) * second half, along `dim`.

// The shape of one half.
absl::StatusOr<Shape> CheckSwiglu(const Call& call) {
  RETURN_IF_ERROR(ExpectFloating(call, "input"));
  const TensorSpec& input = call.Tensor("input");
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", input.dims()));
  if (input.size(dim) % 2 != 0) {
    return BadArgument(call, "input", absl::StrCat("an even size on dim ", dim));
  }
  Shape half = input.shape;
  half[dim] /= 2;
  return half;
}

absl::Status InferSwiglu(Call& call) {
  ASSIGN_OR_RETURN(const Shape half, CheckSwiglu(call));
  call.AddOutput(half, call.Tensor("input").dtype);
  return absl::OkStatus();
}

absl::Status InferSwigluBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape half, CheckSwiglu(call));
  RETURN_IF_ERROR(ExpectFloating(call, "grad_output"));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", half));
  call.AddOutput(call.Tensor("input").shape, call.Tensor("input").dtype);
  return absl::OkStatus();
}

// A split of `dim` would part each gate from the value that it multiplies.
void SplitOtherDims(const Call& call, Strategies& s, Operands operands) {
  const int dims = call.output().dims();
  for (int dim = 0; dim < dims; ++dim) {
    if (dim != WrapDim(call.Int("dim"), dims)) s.Row().Shard(dim, operands);
  }
}

void Swiglu(const Call& call, Strategies& s) { SplitOtherDims(call, s, {"input", "result"}); }

void SwigluBackward(const Call& call, Strategies& s) {
  SplitOtherDims(call, s, {"grad_output", "input", "result"});
  s.LinearIn({"grad_output"});
}

// ---- Rotary embedding: input * r1 + rotate(input) * r2, where the last dim holds the pairs.
// With the matrix `rotate`, rotating is a product with it.

bool IsInterleaved(const Call& call) { return call.String("rotary_mode") == "interleave"; }

absl::Status CheckRotary(const Call& call) {
  RETURN_IF_ERROR(ExpectAllFloating(call, {"input", "r1", "r2", "rotate"}));
  if (!IsInterleaved(call) && call.String("rotary_mode") != "half") {
    return BadArgument(call, "rotary_mode", "'half' or 'interleave'");
  }
  const TensorSpec& input = call.Tensor("input");
  const TensorSpec& r1 = call.Tensor("r1");
  if (input.size(-1) % 2 != 0) return BadArgument(call, "input", "an even size on the last dim");
  const absl::StatusOr<Shape> both = Broadcast(input.shape, r1.shape);
  if (!both.ok() || *both != input.shape || r1.size(-1) != input.size(-1)) {
    return BadArgument(
        call, "r1",
        absl::StrCat("a shape that broadcasts to ", ToString(input.shape), " and ends like it"));
  }
  RETURN_IF_ERROR(ExpectShape(call, "rotate", {input.size(-1), input.size(-1)}));
  return ExpectShape(call, "r2", r1.shape);
}

absl::Status InferRotary(Call& call) {
  RETURN_IF_ERROR(CheckRotary(call));
  return InferLikeFirst(call);
}

absl::Status InferRotaryBackward(Call& call) {
  RETURN_IF_ERROR(CheckRotary(call));
  RETURN_IF_ERROR(ExpectFloating(call, "grad"));
  RETURN_IF_ERROR(ExpectShape(call, "grad", call.Tensor("input").shape));
  for (const std::string_view name : {"input", "r1", "r2"}) {
    call.AddOutput(call.Tensor(name).shape, call.Tensor(name).dtype);
  }
  return absl::OkStatus();
}

// The last dim splits only between pairs, so only where partners are neighbours. A result that
// lacks the split dim is summed over it.
void SplitBetweenPairs(const Call& call, Strategies& s, Operands operands) {
  const Shape& shape = call.Tensor("input").shape;
  const int last = static_cast<int>(shape.size()) - 1;
  for (int dim = 0; dim < last; ++dim) {
    s.Row().Partial(Reduce::kSum, {"result"}).ShardBroadcast(dim, shape, operands);
  }
  if (!IsInterleaved(call) || call.Has("rotate")) return;
  s.Row().Shard(-1, operands).Aligned("input", shape[last] / 2);
}

void Rotary(const Call& call, Strategies& s) {
  SplitBetweenPairs(call, s, {"input", "r1", "r2", "result"});
  s.LinearIn({"input"}).LinearIn({"r1", "r2"});
  if (call.Has("rotate")) s.LinearIn({"r1", "rotate"});
}

void RotaryBackward(const Call& call, Strategies& s) {
  SplitBetweenPairs(call, s, {"grad", "input", "r1", "r2", "result"});
  s.LinearIn({"grad"})
      .LinearIn({"input"}, {"dr1", "dr2"})
      .LinearIn({"r1", "r2"}, {"dx"})
      .LinearIn({"input", "r1", "r2"});
}

}  // namespace

void AddNpuFusedOps(OpList& ops) {
  ops.push_back({
      .schema = "npu::npu_rms_norm(Tensor input, Tensor gamma, float epsilon=1e-06) "
                "-> (Tensor y, Tensor rstd)",
      .infer = InferRmsNorm,
      .rule = RmsNorm,
      .samples = {"bf16[6,5,4], bf16[4]", "f32[5,3,2], f32[3,2], 0.01"},
  });
  ops.push_back({
      .schema = "npu::npu_rms_norm_backward(Tensor dy, Tensor input, Tensor gamma, Tensor rstd) "
                "-> (Tensor dx, Tensor dgamma)",
      .infer = InferRmsNormBackward,
      .rule = RmsNormBackward,
      .domain = [](const Call& /*call*/, Domains& d) { d.Positive("rstd"); },
      .samples = {"bf16[6,5,4], bf16[6,5,4], bf16[4], f32[6,5,1]",
                  "f32[5,3,2], f32[5,3,2], f32[3,2], f32[5,1,1]"},
  });
  ops.push_back({
      .schema = "npu::npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) "
                "-> (Tensor, Tensor, Tensor)",
      .infer = InferAddRmsNorm,
      .rule = AddRmsNorm,
      .samples = {"bf16[3,5,4], bf16[3,5,4], bf16[4]", "f32[5,3,2], f32[5,3,2], f32[3,2], 0.01"},
  });
  for (const auto& [signature, sample] :
       {std::pair("fast_gelu(Tensor input)", "f32[5,4]"),
        std::pair("npu_fast_gelu(Tensor input)", "bf16[6,3]"),
        std::pair("npu_fast_gelu_backward(Tensor grad, Tensor input)", "f32[5,4], f32[5,4]")}) {
    ops.push_back({.schema = absl::StrCat("npu::", signature, " -> Tensor"),
                   .infer = InferFastGelu,
                   .rule = FastGelu,
                   .samples = {sample}});
  }
  ops.push_back({
      .schema = "npu::npu_swiglu(Tensor input, int dim=-1) -> Tensor",
      .infer = InferSwiglu,
      .rule = Swiglu,
      .samples = {"f32[5,3,4]", "bf16[6,5], 0"},
  });
  ops.push_back({
      .schema = "npu::npu_swiglu_backward(Tensor grad_output, Tensor input, int dim=-1) -> Tensor",
      .infer = InferSwigluBackward,
      .rule = SwigluBackward,
      .samples = {"f32[5,3,2], f32[5,3,4]", "bf16[3,5], bf16[6,5], 0"},
  });
  ops.push_back({
      .schema = "npu::npu_rotary_mul(Tensor input, Tensor r1, Tensor r2, "
                "str rotary_mode='half', Tensor? rotate=None) -> Tensor",
      .infer = InferRotary,
      .rule = Rotary,
      .samples = {"f32[2,5,3,4], f32[1,5,1,4], f32[1,5,1,4]",
                  "bf16[3,2,8], bf16[2,8], bf16[2,8], 'interleave'",
                  "f32[3,2,4], f32[2,4], f32[2,4], 'interleave', f32[4,4]"},
  });
  ops.push_back({
      .schema = "npu::npu_rotary_mul_backward(Tensor grad, Tensor input, Tensor r1, Tensor r2, "
                "str rotary_mode='half') -> (Tensor dx, Tensor dr1, Tensor dr2)",
      .infer = InferRotaryBackward,
      .rule = RotaryBackward,
      .samples = {"f32[2,5,3,4], f32[2,5,3,4], f32[1,5,1,4], f32[1,5,1,4]",
                  "bf16[3,2,8], bf16[3,2,8], bf16[2,8], bf16[2,8], 'interleave'"},
  });
}

}  // namespace shardwise
