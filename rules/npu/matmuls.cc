// torch_npu's matrix products: one that sums to a shape, matmul's gradient, and the two that
// communicate.
#include <string>
#include <string_view>

#include "engine/op/domain.h"
#include "engine/op/program.h"
#include "engine/op/steps.h"
#include "engine/op/strategies.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"

namespace shardwise {
namespace npu {
namespace {

// ---- matmul, in which a vector is a row on the left and a column on the right.

struct MatmulFactors {
  std::string_view operands;
  std::string_view product;
};

MatmulFactors FactorsOf(const TensorSpec& left, const TensorSpec& right) {
  if (right.dims() <= 1) return {"...k,k", "..."};
  return left.dims() <= 1 ? MatmulFactors{"k,...kn", "...n"}
                          : MatmulFactors{"...mk,...kn", "...mn"};
}

absl::StatusOr<Shape> ProductShape(const Call& call, std::string_view left,
                                   std::string_view right) {
  const TensorSpec& a = call.Tensor(left);
  const TensorSpec& b = call.Tensor(right);
  RETURN_IF_ERROR(ExpectFloating(call, left));
  RETURN_IF_ERROR(ExpectDType(call, right, a.dtype));
  if (a.dims() == 0) return BadArgument(call, left, "a tensor of at least 1 dim");
  const auto batch_of = [](const TensorSpec& t) {
    return Shape(t.shape.begin(), t.shape.end() - std::min(t.dims(), 2));
  };
  absl::StatusOr<Shape> shape = Broadcast(batch_of(a), batch_of(b));
  if (!shape.ok() || b.dims() == 0 || b.size(b.dims() == 1 ? 0 : -2) != a.size(-1)) {
    return BadArgument(call, right, absl::StrCat("a shape that multiplies ", ToString(a.shape)));
  }
  if (a.dims() > 1) shape->push_back(a.size(-2));
  if (b.dims() > 1) shape->push_back(b.size(-1));
  return shape;
}

double ProductFlops(const Call& call, std::string_view left, std::string_view right) {
  double flops = 2.0 * call.Tensor(left).size(-1);
  const Shape product = *ProductShape(call, left, right);
  for (const int64_t size : product) flops *= static_cast<double>(size);
  return flops;
}

absl::Status InferBmm(Call& call) {
  ASSIGN_OR_RETURN(const Shape product, ProductShape(call, "input", "mat2"));
  const TensorSpec wanted = {call.Ints("output_sizes")};
  bool fits = wanted.dims() <= product.size() && call.Tensor("input").dims() > 1 &&
              call.Tensor("mat2").dims() > 1;
  for (int dim = -static_cast<int>(product.size()); fits && dim < 0; ++dim) {
    fits = wanted.size(dim) == product.end()[dim] || (dim < -2 && wanted.size(dim) == 1);
  }
  if (!fits && !wanted.shape.empty()) {
    return BadArgument(call, "output_sizes",
                       absl::StrCat("none, or for matrices ", ToString(product),
                                    " with batch dims that are 1 or left out"));
  }
  call.AddOutput(wanted.shape.empty() ? product : wanted.shape, call.Tensor("input").dtype);
  return absl::OkStatus();
}

void Bmm(const Call& call, Strategies& s) {
  const auto [operands, product] = FactorsOf(call.Tensor("input"), call.Tensor("mat2"));
  s.Factors(absl::StrCat(operands, "->", product)).LinearInEach({"input", "mat2"});
}

absl::Status InferMatmulBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape product, ProductShape(call, "self", "other"));
  RETURN_IF_ERROR(ExpectShape(call, "grad", product));
  RETURN_IF_ERROR(ExpectDType(call, "grad", call.Tensor("self").dtype));
  for (int i = 0; i < 2; ++i) {
    const TensorSpec& factor = call.Tensor(i == 0 ? "self" : "other");
    call.Bool("mask", i) ? call.AddOutput(factor.shape, factor.dtype) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

// Each factor bears only on the other's gradient.
void MatmulBackward(const Call& call, Strategies& s) {
  const auto [operands, product] = FactorsOf(call.Tensor("self"), call.Tensor("other"));
  s.Factors(absl::StrCat(product, ",", operands, "->", operands));
  s.LinearIn({"grad"}).LinearIn({"self"}, {Result(1)}).LinearIn({"other"}, {Result(0)});
  for (const Reduce of_self : {Reduce::kSum, Reduce::kAvg}) {
    for (const Reduce of_other : {Reduce::kSum, Reduce::kAvg}) {
      s.Row().Partial(of_self, {"self", Result(1)}).Partial(of_other, {"other", Result(0)});
    }
  }
  if (!call.Bool("mask", 0)) s.IgnoresValuesOf("other");
  if (!call.Bool("mask", 1)) s.IgnoresValuesOf("self");
}

// ---- The two that communicate. On whole tensors each is input @ x2 + bias.
//
// Scales multiply `input` by row and `x2` by column. Where ranks have quantised their own shares of
// the depth, there is one for each share: [M, shares] and [shares, N].

int64_t Shares(const Call& call) {
  if (call.Has("x1_scale")) return call.Tensor("x1_scale").size(1);
  return call.Has("x2_scale") ? call.Tensor("x2_scale").size(0) : 1;
}

bool IsScaled(const Call& call) { return call.Has("x1_scale") || call.Has("x2_scale"); }

absl::Status InferProduct(Call& call, int64_t shares) {
  const TensorSpec& input = call.Tensor("input");
  if (call.Int("world_size") < 1) return BadArgument(call, "world_size", "at least 1");
  if (!IsScaled(call)) RETURN_IF_ERROR(ExpectFloating(call, "input"));
  RETURN_IF_ERROR(ExpectDType(call, "x2", input.dtype));
  const DType dtype = IsScaled(call) ? call.DTypeOr("output_dtype", DType::kBFloat16) : input.dtype;
  if (!IsFloating(dtype)) return BadArgument(call, "output_dtype", "a floating dtype");
  RETURN_IF_ERROR(InferFactors(call, "mk,kn->mn", dtype));
  const int64_t columns = call.Tensor("x2").size(1);
  RETURN_IF_ERROR(ExpectAllFloating(call, {"bias", "x1_scale", "x2_scale"}));
  RETURN_IF_ERROR(ExpectShape(call, "bias", {columns}));
  RETURN_IF_ERROR(ExpectShape(call, "x1_scale", {input.size(0), shares}));
  return ExpectShape(call, "x2_scale", {shares, columns});
}

absl::Status InferGatherMm(Call& call) {
  if (call.Int("gather_index") != 0) {
    return BadArgument(call, "gather_index", "0, as torch_npu supports no other");
  }
  RETURN_IF_ERROR(InferProduct(call, /*shares=*/1));
  const TensorSpec& input = call.Tensor("input");
  call.AddOutput(call.Bool("gather_output") ? input.shape : Shape{0}, input.dtype);
  return absl::OkStatus();
}

absl::Status InferMmScatter(Call& call) {
  if (call.String("reduce_op") != "sum") {
    return BadArgument(call, "reduce_op", "'sum', as torch_npu supports no other");
  }
  const TensorSpec& input = call.Tensor("input");
  if (Shares(call) < 1 || input.size(1) % Shares(call) != 0) {
    return BadArgument(call, call.Has("x1_scale") ? "x1_scale" : "x2_scale",
                       absl::StrCat("scales for equal shares of the depth, ", input.size(1)));
  }
  RETURN_IF_ERROR(InferProduct(call, Shares(call)));
  if (input.size(0) % call.Int("world_size") == 0) return absl::OkStatus();
  return BadArgument(call, "world_size", absl::StrCat("a divisor of the ", input.size(0), " rows"));
}

// `depth` is the dim of `matrix` that the product sums over.
Value Dequantised(LocalProgram& p, const Value& matrix, Value scales, int depth) {
  Value wide = Converted(p, matrix, DType::kFloat32);
  const Shape shape = ShapeOf(matrix);
  const Shape of_scales = ShapeOf(scales);
  if (shape.empty() || of_scales.empty()) return wide;
  if (const int64_t shares = of_scales[depth]; shares > 1) {
    scales = p.Run("aten.repeat_interleave.self_int", {scales, shape[depth] / shares, depth});
  }
  return p.Run("aten.mul.Tensor", {wide, Converted(p, scales, DType::kFloat32)});
}

Value Multiply(const Call& call, LocalProgram& p, const Value& input, const Value& x1_scale) {
  if (!IsScaled(call)) return p.Run("aten.mm.default", {input, p.Arg("x2")});
  const Value product = p.Run(
      "aten.mm.default",
      {Dequantised(p, input, x1_scale, 1), Dequantised(p, p.Arg("x2"), p.Arg("x2_scale"), 0)});
  return Converted(p, product, call.output().dtype);
}

Value Biased(const Call& call, LocalProgram& p, const Value& product) {
  if (!call.Has("bias")) return product;
  return p.Run("aten.add.Tensor", {product, Converted(p, p.Arg("bias"), call.output().dtype)});
}

void StateGathers(const Call& call, Collectives& c) {
  StateGather(c, "input", 0);
  if (call.Has("x1_scale")) StateGather(c, "x1_scale", 0);
}

void GatherThenMm(const Call& call, LocalProgram& p) {
  const auto gathered = [&](std::string_view name) {
    return call.Has(name) ? RunStatedMove(p, Collective::kAllGather, p.Arg(name)) : Value();
  };
  Value input = gathered("input");
  const Value product = Biased(call, p, Multiply(call, p, input, gathered("x1_scale")));
  if (!call.Bool("gather_output")) {
    input = p.Run("aten.new_zeros.default", {input, IntList{0}});
  } else if (p.PieceCount("input", 0) == 1) {
    input = p.Run("aten.clone.default", {input});
  }
  p.Return({product, input});
}

void MmThenScatter(const Call& call, LocalProgram& p) {
  const Value terms = Multiply(call, p, p.Arg("input"), p.Arg("x1_scale"));
  p.Return({Biased(call, p, RunStatedMove(p, Collective::kReduceScatter, terms))});
}

constexpr Rewrite kGatherThenMm = {"gather_then_mm", GatherThenMm, StateGathers};
constexpr Rewrite kMmThenScatter = {
    "mm_then_scatter", MmThenScatter,
    [](const Call& /*call*/, Collectives& c) { StateScatter(c, "result", "x2", 0); }};

// A caller counts on whole rows from the first op and on no pending sum from the second, so the
// other rows of `mm` are left out.
void GatherMm(const Call& /*call*/, Strategies& s) {
  const auto by_column = [&] { return s.Row().Shard(-1, {"x2", "x2_scale", "bias", Result(0)}); };
  s.Row().Shard(0, {"input", "x1_scale"}).Even("input");
  by_column().Shard(0, {"input", "x1_scale"}).Even("input");
  by_column();
}

void MmScatter(const Call& call, Strategies& s) {
  RowBuilder row = s.Row().Shard(1, {"input"}).Shard(0, {"x2", "result"}).Even("result");
  if (Shares(call) > 1) {
    row.Shard(1, {"x1_scale"}).Shard(0, {"x2_scale"}).Aligned("x2", Shares(call));
  }
  s.Row().Shard(0, {"input", "x1_scale", "result"});
  s.Row().Shard(-1, {"x2", "x2_scale", "bias", "result"});
}

OpDef Communicating(std::string_view name, std::string_view options, std::string_view results,
                    OpDef def) {
  def.schema = absl::StrCat(
      "npu::", name, "(Tensor input, Tensor x2, str hcom, int world_size, *, ", options,
      "int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> ", results);
  def.flops = [](const Call& call) {
    return 2.0 * call.output().elements() * call.Tensor("input").size(1);
  };
  return def;
}

}  // namespace
}  // namespace npu

void AddNpuMatmulOps(OpList& ops) {
  ops.push_back({
      .schema = "npu::npu_bmmV2(Tensor input, Tensor mat2, int[] output_sizes) -> Tensor",
      .infer = npu::InferBmm,
      .rule = npu::Bmm,
      .flops = [](const Call& call) { return npu::ProductFlops(call, "input", "mat2"); },
      .size_argument = "output_sizes",
      .samples = {"f32[3,4,2], f32[3,2,3], []", "f32[2,3,2,3], f32[3,3,2], [2,1,2,2]",
                  "f32[3,4,2], f32[3,2,3], [4,3]", "f32[4], f32[3,4,2], []"},
  });
  // ATen declares it for the back ends that run `matmul` as one kernel.
  ops.push_back({
      .schema = "aten::matmul_backward(Tensor grad, Tensor self, Tensor other, bool[2] mask) "
                "-> (Tensor, Tensor)",
      .infer = npu::InferMatmulBackward,
      .rule = npu::MatmulBackward,
      .flops =
          [](const Call& call) {
            return npu::ProductFlops(call, "self", "other") *
                   (int{call.Bool("mask", 0)} + int{call.Bool("mask", 1)});
          },
      .samples = {"f32[2,3,3,2], f32[2,1,3,2], f32[3,2,2], [True, True]",
                  "f32[3,2], f32[5], f32[3,5,2], [True, True]",
                  "f32[4], f32[4,3], f32[3], [False, True]"},
  });
  constexpr std::string_view kScales =
      "Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, ";
  ops.push_back(npu::Communicating(
      "npu_all_gather_base_mm",
      absl::StrCat(kScales, "int gather_index=0, bool gather_output=True, "), "(Tensor, Tensor)",
      {.infer = npu::InferGatherMm,
       .rule = npu::GatherMm,
       .samples = {"bf16[12,3], bf16[3,5], 'tp', 2",
                   "int8[4,2], int8[2,3], 'tp', 2, bias=bf16[3], x1_scale=f32[4,1], "
                   "x2_scale=f32[1,3], gather_output=False"},
       .unfused = &npu::kGatherThenMm}));
  ops.push_back(npu::Communicating(
      "npu_mm_reduce_scatter_base", absl::StrCat("str reduce_op='sum', ", kScales), "Tensor",
      {.infer = npu::InferMmScatter,
       .rule = npu::MmScatter,
       .samples = {"bf16[12,5], bf16[5,2], 'tp', 2, bias=bf16[2]",
                   "int8[4,8], int8[8,3], 'tp', 4, x1_scale=f32[4,4], x2_scale=f32[4,3]",
                   "int8[4,3], int8[3,2], 'tp', 2, x2_scale=f32[1,2], output_dtype=float16"},
       .unfused = &npu::kMmThenScatter}));
}

}  // namespace shardwise
