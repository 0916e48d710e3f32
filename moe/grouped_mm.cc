// Grouped matmul: one product for each expert.
//
//   self       mat2       result     `offs` ends each group along
//   [M, K]     [G, K, N]  [M, N]     M
//   [G, M, K]  [K, N]     [M, N]     N
//   [M, K]     [K, N]     [G, M, N]  K
//   [G, M, K]  [G, K, N]  [G, M, N]  nothing: there is no `offs`
#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "moe/ops.h"

namespace shardwise {
namespace {

// PyTorch refuses a matrix whose rows or columns do not start at multiples of this.
constexpr int kStrideBytes = 16;

bool IsStacked(const Call& call, std::string_view matrix) {
  return call.Tensor(matrix).dims() == 3;
}

// A dim of an operand, counted from the end.
struct OperandDim {
  std::string_view operand;
  int dim;

  friend bool operator==(const OperandDim&, const OperandDim&) = default;
};

constexpr OperandDim kM = {"self", -2};
constexpr OperandDim kK = {"self", -1};
constexpr OperandDim kN = {"mat2", -1};

int64_t SizeOf(const Call& call, OperandDim at) { return call.Tensor(at.operand).size(at.dim); }

// The dim that `offs` cuts into groups, in a call that has `offs`.
OperandDim RaggedDim(const Call& call) {
  if (IsStacked(call, "mat2")) return kM;
  return IsStacked(call, "self") ? kN : kK;
}

absl::Status CheckMatrices(const Call& call) {
  for (const std::string_view name : {"self", "mat2"}) {
    const int dims = call.Tensor(name).dims();
    if (dims != 2 && dims != 3) return BadArgument(call, name, "a tensor of 2 or 3 dims");
  }
  const DType dtype = call.Tensor("self").dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kBFloat16 && dtype != DType::kFloat16) {
    return BadArgument(call, "self", "dtype float32, bfloat16 or float16");
  }
  RETURN_IF_ERROR(ExpectDType(call, "mat2", dtype));
  if (call.DTypeOr("out_dtype", dtype) != dtype) {
    return BadArgument(call, "out_dtype", "the dtype of 'self'");
  }
  if (call.Has("bias")) return BadArgument(call, "bias", "None, as PyTorch supports no bias yet");
  return absl::OkStatus();
}

absl::Status InferGroupedMm(Call& call) {
  RETURN_IF_ERROR(CheckMatrices(call));
  const DType dtype = call.Tensor("self").dtype;
  if (IsStacked(call, "self") && IsStacked(call, "mat2")) {
    if (call.Has("offs")) return BadArgument(call, "offs", "None beside two tensors of 3 dims");
    return InferFactors(call, "gmk,gkn->gmn", dtype);
  }
  if (!call.Has("offs")) return BadArgument(call, "offs", "a tensor beside a matrix of 2 dims");
  RETURN_IF_ERROR(ExpectDType(call, "offs", DType::kInt32));
  if (RaggedDim(call) == kM) return InferFactors(call, "mk,gkn,g->mn", dtype);
  return InferFactors(call, RaggedDim(call) == kN ? "gmk,kn,g->mn" : "mk,kn,g->gmn", dtype);
}

// ---- The local call.

int64_t StrideUnit(const Call& call) { return kStrideBytes / ByteSize(call.output().dtype); }

// This rank's piece of `matrix`, as a view into padded rows if the split has spoilt its strides.
Value WithLegalStrides(const Call& call, LocalProgram& p, std::string_view matrix, Value piece) {
  const int64_t unit = StrideUnit(call);
  const Shape shape = p.PieceOf(matrix).shape;
  const auto is_spoilt = [&](int dim) {
    const int64_t size = shape.end()[dim];
    return call.Tensor(matrix).size(dim) % unit == 0 && (size == 0 || size % unit != 0);
  };
  if (!is_spoilt(-1) && !is_spoilt(-2)) return piece;
  const Value padded = p.Run("aten.constant_pad_nd.default",
                             {std::move(piece), IntList{0, unit - shape.back() % unit}});
  return p.Run("aten.slice.Tensor", {padded, -1, 0, shape.back()});
}

Value Multiply(const Call& call, LocalProgram& p, Value self, Value mat2, Value offs) {
  return p.RunItself({{"self", WithLegalStrides(call, p, "self", std::move(self))},
                      {"mat2", WithLegalStrides(call, p, "mat2", std::move(mat2))},
                      {"offs", std::move(offs)}})[0];
}

Interval Along(const Piece& piece, int dim) {
  const int wrapped = WrapDim(dim, static_cast<int>(piece.shape.size()));
  return {piece.offsets[wrapped], piece.shape[wrapped]};
}

// The op's first group starts at 0. So a rank with later `groups` rotates the ragged dim until they
// come first, multiplies them alone, and rotates back with zeros for the other ranks' groups.
Value MultiplyOwnGroups(const Call& call, LocalProgram& p, const Value& ends, Interval groups) {
  const OperandDim ragged = RaggedDim(call);
  const int64_t size = Along(p.PieceOf(ragged.operand), ragged.dim).size;
  const Value bounds = p.Run("aten.constant_pad_nd.default", {ends, IntList{1, 0}});
  const Value start = p.Run("aten.select.int", {bounds, 0, groups.start});
  const Value own_ends =
      p.Run("aten.slice.Tensor", {ends, 0, groups.start, groups.start + groups.size});
  const Value offs = p.Run("aten.sub.Tensor", {own_ends, start});
  const Value positions = p.Run("aten.arange.default", {size});
  const auto wrapped = [&](std::string_view shift) {
    return p.Run("aten.remainder.Scalar",
                 {p.Run(shift, {positions, start}), std::max<int64_t>(size, 1)});
  };
  const auto pick = [&](Value tensor, int dim, Value index) {
    return p.Run("aten.index_select.default", {std::move(tensor), dim, std::move(index)});
  };
  const Value forth = wrapped("aten.add.Tensor");
  Value self = ragged == kN ? p.Arg("self") : pick(p.Arg("self"), ragged.dim, forth);
  Value mat2 = ragged == kM ? p.Arg("mat2") : pick(p.Arg("mat2"), ragged == kN ? -1 : -2, forth);
  Value product = Multiply(call, p, std::move(self), std::move(mat2), offs);
  if (ragged == kK) return product;

  // PyTorch leaves whatever lies past the last group uninitialised.
  const Value end = p.Run("aten.select.int", {bounds, 0, groups.start + groups.size});
  Value is_past = p.Run("aten.ge.Tensor", {positions, p.Run("aten.sub.Tensor", {end, start})});
  if (ragged == kM) is_past = p.Run("aten.unsqueeze.default", {is_past, 1});
  product = p.Run("aten.masked_fill.Scalar", {product, is_past, 0});
  return pick(product, ragged.dim, wrapped("aten.sub.Tensor"));
}

Value MultiplyRagged(const Call& call, LocalProgram& p) {
  const OperandDim ragged = RaggedDim(call);
  const Interval own = Along(p.PieceOf(ragged.operand), ragged.dim);
  Value ends = p.Arg("offs");
  if (own.size != SizeOf(call, ragged)) {
    ends = p.Run("aten.clamp.default", {p.Run("aten.sub.Scalar", {ends, own.start}), 0, own.size});
  }
  const char* stacked = ragged == kM ? "mat2" : (ragged == kN ? "self" : "result");
  const Interval groups = Along(p.PieceOf(stacked), 0);
  if (groups.size != call.Tensor("offs").size(0)) return MultiplyOwnGroups(call, p, ends, groups);
  return Multiply(call, p, p.Arg("self"), p.Arg("mat2"), ends);
}

void LocalGroups(const Call& call, LocalProgram& p) {
  p.Return({call.Has("offs") ? MultiplyRagged(call, p)
                             : Multiply(call, p, p.Arg("self"), p.Arg("mat2"), Value())});
}

constexpr Rewrite kLocalGroups = {"local_groups", LocalGroups};

// ---- The rule.

// Finishes a row that splits `at`. The op runs unchanged unless that is the ragged dim, or a
// piece's strides could be illegal where the whole's are not.
void Localise(const Call& call, OperandDim at, RowBuilder row) {
  if (call.Has("offs") && at == RaggedDim(call)) {
    row.WithRewrite(kLocalGroups);
  } else if (const int64_t size = SizeOf(call, at); size % StrideUnit(call) == 0) {
    row.Aligned(at.operand, size / StrideUnit(call)).NonEmpty(at.operand).ElseRewrite(kLocalGroups);
  }
}

void SplitByExpert(const Call& call, Strategies& s) {
  RowBuilder row = s.Row();
  if (IsStacked(call, "self")) row.Shard(0, {"self"});
  if (IsStacked(call, "mat2")) row.Shard(0, {"mat2"});
  row.Set(call.output().dims() == 3 ? Placement::Shard(0) : Placement::Partial(), {"result"});
  if (call.Has("offs")) row.WithRewrite(kLocalGroups);
}

void GroupedMm(const Call& call, Strategies& s) {
  Localise(call, kM, s.Row().Shard(-2, {"self", "result"}));
  Localise(call, kN, s.Row().Shard(-1, {"mat2", "result"}));
  Localise(call, kK,
           s.Row().Shard(-1, {"self"}).Shard(-2, {"mat2"}).Partial(Reduce::kSum, {"result"}));
  SplitByExpert(call, s);
  s.LinearInEach({"self", "mat2"});
}

void OffsetsDomain(const Call& call, Domains& d) {
  if (!call.Has("offs")) return;
  const auto size = static_cast<double>(SizeOf(call, RaggedDim(call)));
  d.Set("offs", {.kind = Domain::Kind::kSorted, .high = size + 1});
}

// Each position of the ragged dim belongs to one group.
double GroupedMmFlops(const Call& call) {
  double flops = call.Has("offs") ? 2 : 2 * static_cast<double>(call.output().size(0));
  for (const OperandDim dim : {kM, kK, kN}) flops *= static_cast<double>(SizeOf(call, dim));
  return flops;
}

}  // namespace

void AddGroupedMmOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, "
                "Tensor? bias=None, ScalarType? out_dtype=None) -> Tensor",
      .infer = InferGroupedMm,
      .rule = GroupedMm,
      .domain = OffsetsDomain,
      .flops = GroupedMmFlops,
      .samples = {"f32[7,8], f32[3,8,4], i32[3]", "f32[4,3,4], f32[4,8], i32[4]",
                  "f32[5,8], f32[8,4], i32[3]", "bf16[2,3,8], bf16[2,8,8]"},
  });
}

}  // namespace shardwise
