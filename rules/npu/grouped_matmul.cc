// torch_npu's grouped matmul: activation(x_i @ weight_i + bias_i) for each group i.
//
//   x                weight               results                `group_list` cuts
//   one [M, K]       [G, K, N], or G      [M, N], or G [m_i, N]  M
//   G [..., K_i]     G [K_i, N_i]         G [..., N_i]           nothing
//   G [m_i, K_i]     G [K_i, N]           [sum of m_i, N]        nothing
//   one [M, K]       [K, N]               [G, M, N]              K
#include "rules/npu/grouped_matmul.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <string_view>

#include "engine/base/text.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "rules/npu/arguments.h"
#include "rules/npu/ops.h"

namespace shardwise {
namespace npu {
namespace {

bool IsQuantised(const Call& call) {
  constexpr std::array<std::string_view, 5> kLists = {"scale", "offset", "antiquant_scale",
                                                      "antiquant_offset", "per_token_scale"};
  return std::ranges::any_of(kLists, [&](auto list) { return !call.Tensors(list).empty(); });
}

const TensorSpec& First(const Call& call, std::string_view list) { return *call.Tensors(list)[0]; }

int64_t ListType(const Call& call) { return call.IntOr("group_list_type", kEnds); }

int64_t ListedGroups(const Call& call) {
  const IntList* ends = ListedEnds(call);
  return ends != nullptr ? static_cast<int64_t>(ends->size()) : call.Tensor("group_list").size(0);
}

bool CutsRows(const Call& call) {
  return HasGroupList(call) && !CutsDepth(call) && call.Tensors("x").size() == 1;
}

// ---- Shapes.

absl::Status CheckGroupList(const Call& call, int64_t groups, int64_t total) {
  const int64_t type = ListType(call);
  if (const IntList* ends = ListedEnds(call)) {
    if (type != kEnds) return BadArgument(call, "group_list_type", "0 beside a list of integers");
    const bool fits = ends->size() == groups && std::ranges::is_sorted(*ends) &&
                      ends->front() >= 0 && ends->back() <= total;
    if (fits) return absl::OkStatus();
    return BadArgument(call, "group_list",
                       absl::StrCat(Counted(groups, "end"), ", rising to at most ", total));
  }
  if (type < kEnds || type > kNumbersAndSizes) {
    return BadArgument(call, "group_list_type", "0 (ends), 1 (sizes) or 2 (groups and sizes)");
  }
  RETURN_IF_ERROR(ExpectDType(call, "group_list", DType::kInt64));
  return ExpectShape(call, "group_list",
                     type == kNumbersAndSizes ? Shape{groups, 2} : Shape{groups});
}

absl::Status CheckOptions(const Call& call) {
  for (const std::string_view list : {"x", "weight"}) {
    if (call.Tensors(list).empty()) return BadArgument(call, list, "a tensor or more");
  }
  if (const int64_t split = call.IntOr("split_item", 0); split < 0 || split > 3) {
    return BadArgument(call, "split_item", "a number from 0 to 3");
  }
  const int64_t type = call.IntOr("group_type", kGroupsOfRows);
  if (type != kGroupsOfRows && type != (HasGroupList(call) ? kGroupsOfDepth : -1)) {
    return BadArgument(call, "group_type", "0, or 2 with a 'group_list', or -1 without one");
  }
  if (const int64_t act = call.IntOr("act_type", 0); act < 0 || act > 5 || act == 3) {
    return BadArgument(call, "act_type", "0, 1 (relu), 2 (gelu), 4 (fast gelu) or 5 (silu)");
  }
  for (const std::string_view list :
       {"activation_input", "activation_quant_scale", "activation_quant_offset"}) {
    if (call.Tensors(list).empty()) continue;
    return BadArgument(call, list, "None, as torch_npu supports no other");
  }
  for (const std::string_view format : {"x_dtype", "weight_dtype"}) {
    if (call.Has(format)) return BadArgument(call, format, "None, as packed formats are not known");
  }
  return absl::OkStatus();
}

absl::StatusOr<DType> ResultDType(const Call& call) {
  if (!call.Get("output_dtype").If<int64_t>()) {
    return call.DTypeOr("output_dtype", First(call, "x").dtype);
  }
  ASSIGN_OR_RETURN(const NumberFormat format, FormatNamedBy(call, "output_dtype"));
  if (!format.is_devices) return format.stored;
  return BadArgument(call, "output_dtype", "the number of one of PyTorch's dtypes");
}

// Each weight against its `x` and its bias.
absl::Status CheckProducts(const Call& call) {
  const absl::Span<const Slot> xs = call.Tensors("x");
  const absl::Span<const Slot> weights = call.Tensors("weight");
  const absl::Span<const Slot> biases = call.Tensors("bias");
  const bool takes_matrices = HasGroupList(call) || HasOneResult(call);
  if (xs.size() != (CutsDepth(call) || CutsRows(call) ? 1 : weights.size())) {
    return BadArgument(call, "x", "a tensor for each weight, or one that 'group_list' cuts");
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    const TensorSpec& x = *xs[xs.size() == 1 ? 0 : i];
    const TensorSpec& weight = *weights[i];
    if (x.dims() < 2 || (takes_matrices && x.dims() > 2)) {
      return BadArgument(call, "x", takes_matrices ? "tensors of 2 dims" : "2 dims or more");
    }
    const bool is_stack = weight.dims() == 3 && weights.size() == 1 && CutsRows(call);
    if ((weight.dims() != 2 && !is_stack) || weight.size(-2) != x.size(-1) ||
        (HasOneResult(call) && weight.size(-1) != weights[0]->size(-1))) {
      return BadArgument(call, "weight",
                         "[K, N] for each [..., K] of 'x', with one N for one result, or beside a "
                         "'group_list' one [G, K, N]");
    }
    // An int32 holds eight int4s.
    if (IsQuantised(call) ? weight.dtype == DType::kInt32 : weight.dtype != x.dtype) {
      return BadArgument(call, "weight", IsQuantised(call) ? "no packed int4" : "the dtype of 'x'");
    }
    const Shape bias = is_stack ? Shape{weight.size(0), weight.size(2)} : Shape{weight.size(1)};
    if (!biases.empty() && (biases.size() != weights.size() || biases[i]->shape != bias)) {
      return BadArgument(call, "bias", "[N] for each [K, N] of 'weight', or [G, N] for [G, K, N]");
    }
  }
  return absl::OkStatus();
}

// The rows of each group, where the call's shapes settle them.
std::optional<IntList> FixedSizes(const Call& call) {
  IntList sizes;
  if (const IntList* ends = ListedEnds(call); ends != nullptr && call.Tensors("x").size() == 1) {
    std::adjacent_difference(ends->begin(), ends->end(), std::back_inserter(sizes));
    return sizes;
  }
  if (CutsDepth(call) || (CutsRows(call) && HasOneResult(call))) return std::nullopt;
  for (const Slot& group : CutsRows(call) ? call.declared_outputs() : call.Tensors("x")) {
    sizes.push_back(group ? group->size(0) : -1);
  }
  return sizes;
}

absl::Status InferGroupsOfDepth(Call& call, DType dtype) {
  if (call.Tensors("weight").size() != 1 || !HasOneResult(call) || IsQuantised(call) ||
      !call.Tensors("bias").empty()) {
    return Invalid(
        "with group_type 2, expected one weight, split_item 2 or 3, and no bias or scale");
  }
  const TensorSpec& x = First(call, "x");
  RETURN_IF_ERROR(CheckGroupList(call, ListedGroups(call), x.size(1)));
  call.AddOutput({ListedGroups(call), x.size(0), First(call, "weight").size(1)}, dtype);
  return absl::OkStatus();
}

absl::Status InferGroupedMatmul(Call& call) {
  RETURN_IF_ERROR(CheckOptions(call));
  RETURN_IF_ERROR(CheckProducts(call));
  ASSIGN_OR_RETURN(const DType dtype, ResultDType(call));
  if (CutsDepth(call)) return InferGroupsOfDepth(call, dtype);
  const absl::Span<const Slot> weights = call.Tensors("weight");
  const bool is_stack = weights[0]->dims() == 3;
  const int64_t groups = is_stack ? weights[0]->size(0) : static_cast<int64_t>(weights.size());
  int64_t rows = 0;
  for (const Slot& x : call.Tensors("x")) rows = std::min(rows + x->size(0), kMaxTensorBytes + 1);
  if (HasGroupList(call)) RETURN_IF_ERROR(CheckGroupList(call, groups, rows));
  if (HasOneResult(call)) {
    call.AddOutput({rows, weights[0]->size(-1)}, dtype);
    return absl::OkStatus();
  }
  const IntList sizes = *FixedSizes(call);
  if (sizes.size() != groups) {
    return Invalid("the rows of its ", Counted(groups, "result"),
                   " depend on what 'group_list' holds: give 'outputs'");
  }
  for (int64_t i = 0; i < groups; ++i) {
    Shape shape = CutsRows(call) ? Shape{sizes[i], 0} : call.Tensors("x")[i]->shape;
    shape.back() = weights[is_stack ? 0 : i]->size(-1);
    call.AddOutput(std::move(shape), dtype);
  }
  return absl::OkStatus();
}

absl::Status InferGroupedAdd(Call& call) {
  if (!call.Bool("transpose_x") || call.Bool("transpose_weight") || !CutsDepth(call)) {
    return Invalid(
        "expected transpose_x=True, transpose_weight=False and group_type=2, as "
        "torch_npu supports no others");
  }
  RETURN_IF_ERROR(ExpectAllFloating(call, {"input", "x", "weight"}));
  RETURN_IF_ERROR(ExpectDims(call, "x", 2));
  const TensorSpec& x = call.Tensor("x");
  const int64_t columns = call.Tensor("weight").size(1);
  RETURN_IF_ERROR(ExpectShape(call, "weight", {x.size(0), columns}));
  const int64_t groups = ListedGroups(call);
  RETURN_IF_ERROR(CheckGroupList(call, groups, x.size(0)));
  const Shape blocks = {groups, x.size(1), columns};
  const bool is_flat = call.Tensor("input").dims() != 3;
  RETURN_IF_ERROR(ExpectShape(
      call, "input", is_flat ? Shape{ElementCount({groups, x.size(1)}), columns} : blocks));
  return InferLikeFirst(call);
}

// ---- Rules.

// The groups' ends within this rank's rows.
void LocalGroupList(const Call& call, LocalProgram& p) {
  const Piece piece = p.PieceOf("x");
  const Interval rows = {piece.offsets[0], piece.shape[0]};
  Value ends = p.Arg("group_list");
  if (auto* listed = ends.If<IntList>()) {
    for (int64_t& end : *listed) end = std::clamp<int64_t>(end - rows.start, 0, rows.size);
  } else {
    if (ListType(call) == kSizes) ends = p.Run("aten.cumsum.default", {ends, 0});
    ends =
        p.Run("aten.clamp.default", {p.Run("aten.sub.Scalar", {ends, rows.start}), 0, rows.size});
  }
  p.Return(p.RunItself({{"group_list", ends}, {"group_list_type", kEnds}}));
}

constexpr Rewrite kLocalGroupList = {"local_groups", LocalGroupList, nullptr, /*composes=*/true};

void SplitRows(const Call& call, Strategies& s) {
  if (CutsDepth(call)) {
    s.Row().Shard(-2, {"x", "result"});
  } else if (CutsRows(call)) {
    if (!HasOneResult(call) || ListType(call) == kNumbersAndSizes) return;
    s.Row().Shard(0, {"x", "result"}).NonEmpty("x").WithRewrite(kLocalGroupList);
  } else if (!HasGroupList(call) && call.outputs().size() == call.Tensors("x").size()) {
    int leading = kMaxDims;
    for (const Slot& x : call.Tensors("x")) leading = std::min(leading, x->dims() - 1);
    for (int dim = 0; dim < leading; ++dim) s.Row().Shard(dim, {"x", "result"});
  }
}

void GroupedMatmul(const Call& call, Strategies& s) {
  if (IsQuantised(call)) return;
  s.Row().Shard(-1, {"weight", "bias", "result"});
  SplitRows(call, s);
  // An activation, or rounding to an integer, needs the whole sum.
  const auto is_floating = [](const Slot& tensor) { return IsFloating(tensor->dtype); };
  if (call.IntOr("act_type", 0) != 0 || !std::ranges::all_of(call.outputs(), is_floating)) return;
  if (!CutsDepth(call) && std::ranges::all_of(call.Tensors("bias"), is_floating)) {
    s.Row().Shard(-1, {"x"}).Shard(-2, {"weight"}).Partial(Reduce::kSum, {"bias", "result"});
  }
  s.LinearIn({"x", "bias"}).LinearIn({"weight", "bias"}).MonotoneIn("bias");
}

void GroupedAdd(const Call& call, Strategies& s) {
  s.Row().Shard(-1, {"input", "weight", "result"});
  if (call.Tensor("input").dims() == 3) s.Row().Shard(1, {"input", "x", "result"});
  s.LinearIn({"input", "x"}).LinearIn({"input", "weight"}).MonotoneIn("input");
}

// Groups that cover `total` rows, of `sizes` if those are given.
Domain GroupListDomain(const Call& call, int64_t total, const std::optional<IntList>& sizes) {
  const int64_t groups = ListedGroups(call);
  const int64_t type = ListType(call);
  if (type == kEnds && !sizes) return EndsUpTo(total, groups);
  // It is told of the elements in their order, and so knows how many rows are taken.
  auto confine = [=, taken = int64_t{0}](int64_t position, double drawn) mutable -> double {
    if (position == 0) taken = 0;
    const int64_t group = type == kNumbersAndSizes ? position / 2 : position;
    if (type == kNumbersAndSizes && position % 2 == 0) return sizes ? group : groups - 1 - group;
    const int64_t left = total - taken;
    const int64_t size = sizes                 ? (*sizes)[group]
                         : group + 1 == groups ? left
                                               : std::min(static_cast<int64_t>(drawn) / 2, left);
    taken += size;
    return type == kEnds ? taken : size;
  };
  return {.kind = Domain::Kind::kRange, .high = total + 1.0, .confine = confine};
}

void DrawGroups(const Call& call, Domains& d) {
  if (!HasGroupList(call) || ListedEnds(call) != nullptr) return;
  d.Set("group_list",
        GroupListDomain(call, First(call, "x").size(CutsDepth(call) ? 1 : 0), FixedSizes(call)));
}

// Each row of `x` meets one group's weight.
double GroupedFlops(const Call& call) {
  double flops = 0;
  for (size_t i = 0; i < call.Tensors("x").size(); ++i) {
    flops += 2.0 * call.Tensors("x")[i]->elements() * call.Tensors("weight")[i]->size(-1);
  }
  return flops;
}

OpDef GroupedMatmulOp(std::string_view overload, std::string_view list_type, std::string_view last,
                      std::vector<std::string> samples) {
  return {.schema = absl::StrCat(
              "npu::npu_grouped_matmul", overload,
              "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
              "Tensor[]? offset=None, Tensor[]? antiquant_scale=None, "
              "Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, ",
              list_type,
              "? group_list=None, Tensor[]? activation_input=None, "
              "Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None, "
              "int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0, ",
              last, ") -> Tensor[]"),
          .infer = InferGroupedMatmul,
          .rule = GroupedMatmul,
          .domain = DrawGroups,
          .flops = GroupedFlops,
          .samples = std::move(samples)};
}

}  // namespace
}  // namespace npu

void AddNpuGroupedMatmulOps(OpList& ops) {
  ops.push_back(npu::GroupedMatmulOp(
      "", "Tensor",
      "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, "
      "int? weight_dtype=None, int? scale_dtype=None, int? per_token_scale_dtype=None",
      {"[f32[7,3]], [f32[3,3,4]], bias=[f32[3,4]], group_list=i64[3], split_item=2, group_type=0",
       // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): a sample is longer than a line.
       "[bf16[6,2]], [bf16[2,3], bf16[2,3]], group_list=i64[2], split_item=3, group_list_type=1, "
       "act_type=2, output_dtype=6",
       "[f32[5,2]], [f32[3,2,2]], group_list=i64[3,2], split_item=2, group_list_type=2, act_type=1",
       "[f32[2,3,2], f32[4,2,3]], [f32[2,3], f32[3,2]], group_type=-1",
       "[f32[2,3], f32[3,2]], [f32[3,4], f32[2,4]], group_list=i64[2], split_item=2, act_type=4",
       "[f32[3,5]], [f32[5,4]], group_list=i64[2], split_item=2, group_type=2",
       "[int8[3,2]], [int8[2,2,3]], bias=[i32[2,3]], scale=[f32[2,3]], per_token_scale=[f32[3]], "
       "group_list=i64[2], split_item=2, output_dtype=5",
       "[f16[3,2]], [int8[2,3]], antiquant_scale=[f16[3]], antiquant_offset=[f16[3]]"}));
  ops.push_back(npu::GroupedMatmulOp(
      ".List", "int[]", "ScalarType? output_dtype=None",
      {"[f32[7,3]], [f32[3,2], f32[3,2]], bias=[f32[2], f32[2]], group_list=[3,7], split_item=3, "
       "act_type=5",
       "[bf16[5,4]], [bf16[4,3], bf16[4,2]], group_list=[2,5], output_dtype=float32"}));
  ops.push_back({
      .schema = "npu::npu_grouped_matmul_add_(Tensor(a!) input, Tensor x, Tensor weight, "
                "Tensor group_list, *, bool transpose_x=True, bool transpose_weight=False, "
                "int group_type=2, int? group_list_type=0) -> Tensor(a!)",
      .infer = npu::InferGroupedAdd,
      .rule = npu::GroupedAdd,
      .domain =
          [](const Call& call, Domains& d) {
            d.Set("group_list", npu::GroupListDomain(call, call.Tensor("x").size(0), std::nullopt));
          },
      .flops = npu::GroupedFlops,
      .samples = {"f32[6,4], bf16[5,2], bf16[5,4], i64[3]",
                  "f32[2,3,2], f32[4,3], f32[4,2], i64[2], group_list_type=1"},
  });
}

}  // namespace shardwise
