// The gradient of unpermute, as torch_npu's device kernel (Atlas A2 and A3) runs it. It means what
// the portable op means, but a rank's call must keep clear of three things:
//
//   - A row that no slot names is left uninitialised.
//   - The kernel fails on no tokens, no experts, no columns or no rows.
//   - It skips a slot whose row is at or past a bound, which is the count of permuted rows in older
//     releases and the count of slots in newer ones.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "moe/ops.h"
#include "moe/tokens.h"

namespace shardwise {
namespace {

absl::Status InferOnDevice(Call& call) {
  RETURN_IF_ERROR(InferAsTarget(call));
  RETURN_IF_ERROR(ExpectDType(call, "sorted_indices", DType::kInt32));
  const char* rows = call.Has("permuted_tokens") ? "permuted_tokens" : "permuted_tokens_size_0";
  for (const auto& [name, count] :
       {std::pair("grad_unpermuted_tokens", call.Tensor("grad_unpermuted_tokens").elements()),
        std::pair("sorted_indices", call.Tensor("sorted_indices").elements()),
        std::pair(rows, call.output().size(0))}) {
    if (count == 0) return BadArgument(call, name, "no size of 0, which the device refuses");
  }
  return absl::OkStatus();
}

// The op on `rows` permuted rows, which `permuted` holds if the call has them.
std::vector<Value> RunOnRows(const Call& call, LocalProgram& p, const Value& indices, int64_t rows,
                             const Value& permuted) {
  Keywords changed = {{"sorted_indices", indices}, {"permuted_tokens", permuted}};
  if (call.Has("permuted_tokens_size_0")) changed.emplace_back("permuted_tokens_size_0", rows);
  return p.RunItself(changed);
}

// The rank's slots name only some of its rows. So each slot gets a row to itself, which makes both
// bounds one and leaves no row unwritten, and those rows are then added into zeros.
std::vector<Value> RunOnRowPerSlot(const Call& call, LocalProgram& p, const Value& nearest,
                                   const Value& is_foreign) {
  const int64_t slots = p.PieceOf("sorted_indices").shape[0];
  const Shape held = p.PieceOf("grad_permuted_tokens").shape;
  const Value own_rows = p.Run("aten.arange.default", {slots}, {{"dtype", DType::kInt32}});
  const Value gathered = call.Has("permuted_tokens") ? p.Run("aten.index_select.default",
                                                             {p.Arg("permuted_tokens"), 0, nearest})
                                                     : Value();
  std::vector<Value> results = RunOnRows(call, p, own_rows, slots, gathered);
  const Value zeros = p.Run("aten.new_zeros.default", {results[0], held});
  const Value kept = p.Run("aten.masked_fill.Scalar",
                           {results[0], p.Run("aten.unsqueeze.default", {is_foreign, 1}), 0});
  results[0] = p.Run("aten.index_add.default", {zeros, 0, nearest, kept});
  return results;
}

// The rank has every slot, so each of its rows is named. The others move past both bounds.
std::vector<Value> RunSkippingForeign(const Call& call, LocalProgram& p, const Value& nearest,
                                      const Value& is_foreign) {
  const int64_t rows = p.PieceOf("grad_permuted_tokens").shape[0];
  const int64_t past_bounds = std::max(rows, call.Tensor("sorted_indices").size(0));
  const Value indices = p.Run("aten.masked_fill.Scalar", {nearest, is_foreign, past_bounds});
  return RunOnRows(call, p, indices, rows, p.Arg("permuted_tokens"));
}

void WriteEveryRow(const Call& call, LocalProgram& p) {
  const Piece held = p.PieceOf("grad_permuted_tokens");
  const Value shifted = p.Run("aten.sub.Scalar", {p.Arg("sorted_indices"), held.offsets[0]});
  const Value nearest = p.Run("aten.clamp.default", {shifted, 0, held.shape[0] - 1});
  const Value is_foreign = p.Run("aten.ne.Tensor", {shifted, nearest});
  const bool has_every_slot = p.PieceCount("sorted_indices", 0) == 1;
  std::vector<Value> results =
      (has_every_slot ? RunSkippingForeign : RunOnRowPerSlot)(call, p, nearest, is_foreign);
  if (call.Has("probs")) {
    const Value by_token = p.Run("aten.reshape.default", {is_foreign, p.PieceOf("probs").shape});
    results[1] = p.Run("aten.masked_fill.Scalar", {results[1], by_token, 0});
  }
  p.Return(results);
}

constexpr Rewrite kWriteEveryRow = {"write_every_row", WriteEveryRow};

void OnDevice(const Call& call, Strategies& s) {
  s.Row()
      .Shard(1, {"grad_unpermuted_tokens", "permuted_tokens", "grad_permuted_tokens"})
      .Partial(Reduce::kSum, {"grad_probs"})
      .NonEmpty("grad_permuted_tokens");
  // With more rows than slots the whole call leaves rows unwritten, and no split can match that.
  const int64_t slots = call.Tensor("sorted_indices").size(0);
  const bool splits_rows =
      call.output().size(0) <= slots && slots <= std::numeric_limits<int32_t>::max();
  if (splits_rows) {
    s.Row()
        .Shard(0, {"grad_unpermuted_tokens", "sorted_indices", "probs", "grad_probs"})
        .Partial(Reduce::kSum, {"grad_permuted_tokens"})
        .Aligned("sorted_indices", call.Tensor("grad_unpermuted_tokens").size(0))
        .NonEmpty("grad_unpermuted_tokens")
        .WithRewrite(kWriteEveryRow);
  }
  UnpermuteGradAlgebra(call, s);
  if (splits_rows) {
    s.Row()
        .Shard(0, {"permuted_tokens", "grad_permuted_tokens"})
        .Partial(Reduce::kSum, {"grad_probs"})
        .NonEmpty("grad_permuted_tokens")
        .WithRewrite(kWriteEveryRow);
  }
  // The rank's visits name each of its rows, and with none it does not call the kernel.
  AddOwnTokensRow(call, s, {"grad_unpermuted_tokens", "probs", "grad_probs"},
                  {"permuted_tokens", "grad_permuted_tokens"});
}

OpDef OnDeviceOp(const std::string& name, std::string_view arguments,
                 std::vector<std::string> samples) {
  OpDef op = Adapted(absl::StrCat("npu::npu_", name, "(", arguments,
                                  ") -> (Tensor grad_permuted_tokens, Tensor grad_probs)"),
                     name, std::move(samples));
  op.infer = InferOnDevice;
  op.rule = OnDevice;
  op.routed_by = RoutedByTokens;
  return op;
}

}  // namespace

void AddNpuUnpermuteGradOps(OpList& ops) {
  ops.push_back(
      OnDeviceOp("moe_token_unpermute_grad",
                 "Tensor permuted_tokens, Tensor grad_unpermuted_tokens, Tensor sorted_indices, "
                 "Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None",
                 {"f32[12,5], f32[6,5], i32[12], f32[6,2]", "f32[7,4], f32[7,4], i32[7]",
                  "bf16[7,3], bf16[5,3], i32[10], f32[5,2]"}));
  ops.push_back(OnDeviceOp(
      "moe_token_unpermute_grad_v2",
      "Tensor grad_unpermuted_tokens, Tensor sorted_indices, int permuted_tokens_size_0, "
      "ScalarType permuted_tokens_dtype, Tensor? probs=None, bool padded_mode=False, "
      "int[]? restore_shape=None, Tensor? permuted_tokens=None",
      {"f32[6,5], i32[12], 9, float32, f32[6,2], permuted_tokens=f32[9,5]",
       "bf16[6,4], i32[6], 6, bfloat16",
       "f32[5,3], i32[5], 5, float32, permuted_tokens=f32[5,3]"}));
}

}  // namespace shardwise
