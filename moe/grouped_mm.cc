// Grouped matmul: one product for each expert.
//
//   self       mat2       result     `offs` ends each group along
//   [M, K]     [G, K, N]  [M, N]     M
//   [G, M, K]  [K, N]     [M, N]     N
//   [M, K]     [K, N]     [G, M, N]  K
//   [G, M, K]  [G, K, N]  [G, M, N]  nothing: there is no `offs`
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/op/call.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/ragged.h"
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

int FromFirst(const Call& call, OperandDim at) { return call.Tensor(at.operand).dims() + at.dim; }

// Whether the dim of a matrix of 2 dims is split by token or by expert.
bool IsRouted(const Call& call, LocalProgram& p, OperandDim at) {
  const Layout layout = p.LayoutOf(at.operand);
  return !IsStacked(call, at.operand) &&
         (layout.ragged_axes() & layout.AxesSplitting(FromFirst(call, at))) != 0;
}

// This rank's piece of `matrix`, as a view into padded rows if the split has spoilt its strides.
Value WithLegalStrides(const Call& call, LocalProgram& p, std::string_view matrix, Value piece) {
  const int64_t unit = StrideUnit(call);
  const Shape shape = p.PieceOf(matrix).shape;
  const auto is_spoilt = [&](int dim) {
    const int64_t size = shape.end()[dim];
    return (call.Tensor(matrix).size(dim) % unit == 0 || IsRouted(call, p, {matrix, dim})) &&
           (size == 0 || size % unit != 0);
  };
  // Routed rows mostly lie one after another already, and these steps then copy nothing.
  for (const int routed : {-2, -1}) {
    const int64_t width = shape.end()[-3 - routed];
    if (!IsRouted(call, p, {matrix, routed}) || shape.end()[routed] < 2) continue;
    if (width == 0 || width % unit != 0) continue;
    if (routed == -2) return p.Run("aten.contiguous.default", {std::move(piece)});
    const Value rows = p.Run("aten.contiguous.default", {p.Run("aten.t.default", {piece})});
    return p.Run("aten.t.default", {rows});
  }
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

// The tensor with a matrix for each group.
std::string_view Stacked(const Call& call) {
  const OperandDim ragged = RaggedDim(call);
  return ragged == kM ? "mat2" : (ragged == kN ? "self" : "result");
}

// Where each of `groups` ends among the rows that the routing gives this rank.
Value RoutedEnds(const Call& call, LocalProgram& p, Interval groups) {
  const OperandDim ragged = RaggedDim(call);
  const Intervals held = IntervalsAt(SizeOf(call, ragged), p.LayoutOf(ragged.operand),
                                     FromFirst(call, ragged), p.mesh(), p.coordinate());
  const Value ends = p.Run("aten.slice.Tensor", {p.Arg("offs"), 0, groups.start, groups.end()});
  if (held.size() == 1) {
    const Value shifted = p.Run("aten.sub.Scalar", {ends, held[0].start});
    return p.Run("aten.clamp.default", {shifted, 0, held[0].size});
  }
  const auto constant = [&](int64_t value) {
    return p.Run("aten.new_full.default", {ends, IntList{1}, value});
  };
  Value::List starts;
  Value::List sizes;
  for (const Interval stretch : held) {
    starts.push_back(constant(stretch.start));
    sizes.push_back(constant(stretch.size));
  }
  // Of each stretch, the rows before an end count.
  const Value past_start = p.Run("aten.sub.Tensor", {p.Run("aten.unsqueeze.default", {ends, 1}),
                                                     p.Run("aten.cat.default", {starts})});
  const Value counted = p.Run("aten.minimum.default", {p.Run("aten.clamp.default", {past_start, 0}),
                                                       p.Run("aten.cat.default", {sizes})});
  return p.Run("aten.sum.dim_IntList", {counted, IntList{1}}, {{"dtype", DType::kInt32}});
}

Value MultiplyRouted(const Call& call, LocalProgram& p) {
  const OperandDim ragged = RaggedDim(call);
  const Interval all = {.size = call.Tensor("offs").size(0)};
  const Interval groups = Along(p.PieceOf(Stacked(call)), 0);
  if (groups.size == 0 || Along(p.PieceOf(ragged.operand), ragged.dim).size == 0) {
    return p.Run("aten.new_zeros.default", {p.Arg("self"), p.PieceOf("result").shape});
  }
  const Interval routed = ShareAt(all.size, Pattern::Kind::kByExpert, p.LayoutOf(ragged.operand),
                                  FromFirst(call, ragged), p.mesh(), p.coordinate());
  if (routed != groups) return MultiplyOwnGroups(call, p, RoutedEnds(call, p, all), groups);
  return Multiply(call, p, p.Arg("self"), p.Arg("mat2"), RoutedEnds(call, p, groups));
}

Value MultiplyRagged(const Call& call, LocalProgram& p) {
  const OperandDim ragged = RaggedDim(call);
  if (IsRouted(call, p, ragged)) return MultiplyRouted(call, p);
  const Interval own = Along(p.PieceOf(ragged.operand), ragged.dim);
  Value ends = p.Arg("offs");
  if (own.size != SizeOf(call, ragged)) {
    ends = p.Run("aten.clamp.default", {p.Run("aten.sub.Scalar", {ends, own.start}), 0, own.size});
  }
  const Interval groups = Along(p.PieceOf(Stacked(call)), 0);
  if (groups.size != call.Tensor("offs").size(0)) return MultiplyOwnGroups(call, p, ends, groups);
  return Multiply(call, p, p.Arg("self"), p.Arg("mat2"), ends);
}

void LocalGroups(const Call& call, LocalProgram& p) {
  p.Return({call.Has("offs") ? MultiplyRagged(call, p)
                             : Multiply(call, p, p.Arg("self"), p.Arg("mat2"), Value())});
}

constexpr Rewrite kLocalGroups = {
    .name = "local_groups", .build = LocalGroups, .takes_ragged = true};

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

std::optional<RoutedBy> RoutedByOffsets(const Call& call) {
  const int64_t groups = call.Has("offs") ? call.Tensor("offs").size(0) : 0;
  if (groups == 0 || groups > kMaxGroups) return std::nullopt;
  return RoutedBy{.argument = "offs", .rows = SizeOf(call, RaggedDim(call))};
}

// Expert parallelism: a rank has all the rows of its own experts. Data parallelism: it has those of
// its own tokens, for every expert.
void SplitByRouting(const Call& call, Strategies& s) {
  if (!s.features().ragged || !RoutedByOffsets(call)) return;
  const OperandDim ragged = RaggedDim(call);
  const std::string_view other = ragged == kK ? "mat2" : "result";
  const auto routed_row = [&] {
    return s.Row()
        .Shard(ragged.dim, {ragged.operand})
        .Shard(ragged == kN ? -1 : -2, {other})
        .WithRewrite(kLocalGroups);
  };
  const int experts = static_cast<int>(call.Tensor("offs").size(0));
  MakeRagged(routed_row().Shard(0, {Stacked(call)}), Pattern::ByExpert(experts),
             {ragged.operand, other});
  RowBuilder by_token = routed_row();
  if (ragged == kK) by_token.Partial(Reduce::kSum, {"result"});
  MakeRagged(by_token, Pattern::ByToken(), {ragged.operand, other}, RaggedOffer::kOnArrival);
}

void GroupedMm(const Call& call, Strategies& s) {
  Localise(call, kM, s.Row().Shard(-2, {"self", "result"}));
  Localise(call, kN, s.Row().Shard(-1, {"mat2", "result"}));
  Localise(call, kK,
           s.Row().Shard(-1, {"self"}).Shard(-2, {"mat2"}).Partial(Reduce::kSum, {"result"}));
  SplitByExpert(call, s);
  s.LinearInEach({"self", "mat2"});
  SplitByRouting(call, s);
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
      .routed_by = RoutedByOffsets,
  });
}

}  // namespace shardwise
