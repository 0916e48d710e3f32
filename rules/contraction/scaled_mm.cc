#include "rules/contraction/scaled_mm.h"

#include <algorithm>
#include <string_view>

#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"

namespace shardwise {
namespace {

using Kind = Scaling::Kind;

constexpr int64_t kBlock = Scaling::kBlock;
// A rank's program has steps for each of its stretches.
constexpr int64_t kMostStretches = 1024;

bool IsFloat8(DType dtype) { return IsFloating(dtype) && ByteSize(dtype) == 1; }

// ---- Inference.

absl::Status ExpectFlatScales(const Call& call, std::string_view name, int64_t lines) {
  RETURN_IF_ERROR(ExpectDType(call, name, DType::kFloat8E8M0));
  const int64_t across =
      CeilDiv(call.Tensor("self").size(1), Scaling::kFlatDepth * Scaling::kTileWidth);
  const int64_t count = ElementCount({CeilDiv(lines, kBlock), across, kBlock, Scaling::kTileWidth});
  if (call.Tensor(name).elements() == count) return absl::OkStatus();
  return BadArgument(call, name, absl::StrCat(count, " scales, in whole tiles"));
}

absl::StatusOr<Scaling> GridScaling(const Call& call, int64_t m, int64_t k, int64_t n) {
  RETURN_IF_ERROR(ExpectDims(call, "scale_a", 2));
  const int64_t steps = call.Tensor("scale_a").size(1);
  const bool has_blocks = steps == CeilDiv(k, kBlock);
  const bool has_stretches = steps > 1 && steps <= std::min(k, kMostStretches) && k % steps == 0;
  if (steps != 1 && !has_blocks && !has_stretches) {
    return BadArgument(call, "scale_a",
                       absl::StrCat("a column of scales, or one for each block of ", kBlock,
                                    " or each rank's equal share of the depth ", k));
  }
  const auto lines_in_block = [&](int64_t lines, int64_t scales) {
    return has_blocks && scales != lines && scales == CeilDiv(lines, kBlock) ? kBlock : 1;
  };
  const int64_t rows = lines_in_block(m, call.Tensor("scale_a").size(0));
  // At most one of the two has square blocks.
  const int64_t columns = rows == 1 ? lines_in_block(n, call.Tensor("scale_b").size(1)) : 1;
  RETURN_IF_ERROR(ExpectShape(call, "scale_a", {CeilDiv(m, rows), steps}));
  RETURN_IF_ERROR(ExpectShape(call, "scale_b", {steps, CeilDiv(n, columns)}));
  if (steps == 1 && rows == columns) return Scaling{.kind = Kind::kLine, .depth = k};
  if (has_blocks) return Scaling{Kind::kBlock, rows, kBlock, columns};
  return Scaling{.kind = Kind::kStretch, .depth = k / steps};
}

absl::Status InferScaledMm(Call& call) {
  for (const std::string_view name : {"self", "mat2"}) {
    if (!IsFloat8(call.Tensor(name).dtype)) return BadArgument(call, name, "a float8 dtype");
  }
  const DType dtype = call.DTypeOr("out_dtype", call.Tensor("self").dtype);
  if (!IsFloating(dtype)) return BadArgument(call, "out_dtype", "a floating dtype");
  RETURN_IF_ERROR(InferFactors(call, "mk,kn->mn", dtype));
  RETURN_IF_ERROR(ScalingOf(call).status());
  RETURN_IF_ERROR(ExpectDType(call, "scale_result", DType::kFloat32));
  if (call.Has("scale_result") && call.Tensor("scale_result").elements() != 1) {
    return BadArgument(call, "scale_result", "one element");
  }
  if (call.Has("bias")) RETURN_IF_ERROR(ExpectFloating(call, "bias"));
  return ExpectShape(call, "bias", {call.output().size(1)});
}

// ---- The rule.

// A device takes one stretch at a time, and would read two of 96 as blocks of 128 and 64.
void MultiplyByStretch(const Call& call, LocalProgram& p) {
  const int64_t stretches = p.PieceOf("scale_a").shape[1];
  if (stretches == 1) return p.Return(p.RunItself());
  const int64_t depth = ScalingOf(call)->depth;
  Value sum;
  for (int64_t i = 0; i < stretches; ++i) {
    const auto part = [&](std::string_view name, int dim, int64_t length) {
      return p.Run("aten.slice.Tensor", {p.Arg(name), dim, i * length, (i + 1) * length});
    };
    const Value term =
        p.RunItself({{"self", part("self", 1, depth)},
                     {"mat2", part("mat2", 0, depth)},
                     {"scale_a", p.Run("aten.contiguous.default", {part("scale_a", 1, 1)})},
                     {"scale_b", part("scale_b", 0, 1)},
                     {"bias", i == 0 ? p.Arg("bias") : Value()}})[0];
    sum = i == 0 ? term : p.Run("aten.add.Tensor", {sum, term});
  }
  p.Return({sum});
}

constexpr Rewrite kByStretch = {"by_stretch", MultiplyByStretch};

// Splits `dim` of the result: the rows with 0, and the columns with 1.
void SplitLines(const Call& call, const Scaling& scaling, int dim, Strategies& s) {
  const char* matrix = dim == 0 ? "self" : "mat2";
  const char* scale = dim == 0 ? "scale_a" : "scale_b";
  const bool is_flat = scaling.kind == Kind::kFlat;
  const int64_t block = is_flat ? kBlock : dim == 0 ? scaling.rows : scaling.columns;
  const int64_t lines = call.output().size(dim);
  const bool is_blocked = scaling.kind != Kind::kMatrix && block > 1;
  // A piece must not start inside a block. Flat scales go by a line's place in a lone tile, too.
  const bool shares_one_block = is_blocked && !is_flat && lines <= block;
  if (is_blocked && !shares_one_block && lines % block != 0) return;
  RowBuilder row = s.Row().Shard(dim, {matrix, "result"});
  if (dim == 1) row.Shard(0, {"bias"});
  if (scaling.kind != Kind::kMatrix && !shares_one_block) row.Shard(is_flat ? 0 : dim, {scale});
  if (is_blocked) row.NonEmpty(matrix);
  if (is_blocked && !shares_one_block) {
    row.Aligned(matrix, lines / block).Aligned(scale, lines / block);
  }
}

void SplitDepth(const Call& call, const Scaling& scaling, Strategies& s) {
  // Terms rounded to eight bits do not add up to the rounded sum, so nothing in float8 is pending.
  // The flat scales of part of the depth are no one piece of their list.
  if (IsFloat8(call.output().dtype) || scaling.kind == Kind::kFlat) return;
  const int64_t depth = call.Tensor("self").size(1);
  const bool has_steps = depth > scaling.depth;
  if (has_steps && depth % scaling.depth != 0) return;
  RowBuilder row =
      s.Row().Shard(1, {"self"}).Shard(0, {"mat2"}).Partial(Reduce::kSum, {"bias", "result"});
  if (has_steps) {
    row.Shard(1, {"scale_a"}).Shard(0, {"scale_b"}).Aligned("self", depth / scaling.depth);
  }
  if (has_steps || scaling.kind == Kind::kBlock) row.NonEmpty("self");
  if (scaling.kind == Kind::kStretch) row.WithRewrite(kByStretch);
}

void ScaledMmRule(const Call& call, Strategies& s) {
  const Scaling scaling = *ScalingOf(call);
  SplitLines(call, scaling, /*dim=*/0, s);
  SplitLines(call, scaling, /*dim=*/1, s);
  SplitDepth(call, scaling, s);
}

}  // namespace

absl::StatusOr<Scaling> ScalingOf(const Call& call) {
  const int64_t m = call.Tensor("self").size(0);
  const int64_t k = call.Tensor("self").size(1);
  const int64_t n = call.Tensor("mat2").size(1);
  if (call.Tensor("scale_a").dtype == DType::kFloat8E8M0) {
    RETURN_IF_ERROR(ExpectFlatScales(call, "scale_a", m));
    RETURN_IF_ERROR(ExpectFlatScales(call, "scale_b", n));
    return Scaling{.kind = Kind::kFlat, .depth = Scaling::kFlatDepth};
  }
  RETURN_IF_ERROR(ExpectDType(call, "scale_a", DType::kFloat32));
  RETURN_IF_ERROR(ExpectDType(call, "scale_b", DType::kFloat32));
  if (call.Tensor("scale_a").elements() == 1 && call.Tensor("scale_b").elements() == 1) {
    return Scaling{Kind::kMatrix, m, k, n};
  }
  return GridScaling(call, m, k, n);
}

void AddScaledMmOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, "
                "Tensor? bias=None, Tensor? scale_result=None, ScalarType? out_dtype=None, "
                "bool use_fast_accum=False) -> Tensor",
      .infer = InferScaledMm,
      .rule = ScaledMmRule,
      .flops =
          [](const Call& call) {
            return 2.0 * call.output().elements() * call.Tensor("self").size(1);
          },
      .forms = {"_scaled_mm.out"},
      .samples = {"float8_e4m3fn[6,4], float8_e4m3fn[4,5], f32[], f32[], out_dtype=float32",
                  ("float8_e4m3fn[4,6], float8_e4m3fn[6,3], f32[4,1], f32[1,3], f32[3], f32[], "
                   "float32"),
                  ("float8_e4m3fn[2,256], float8_e4m3fn[256,2], f32[2,2], f32[2,1], "
                   "out_dtype=float32"),
                  "float8_e4m3fn[256,2], float8_e4m3fn[2,2], f32[2,1], f32[1,2], out_dtype=float32",
                  ("float8_e4m3fn[256,1], float8_e4m3fn[1,2], float8_e8m0fnu[1024], "
                   "float8_e8m0fnu[512], out_dtype=bfloat16")},
  });
}

}  // namespace shardwise
