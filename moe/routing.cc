// torch_npu's routing for inference: taking tokens to their experts' rows, and back.
//
// Unlike in tokens.cc, token t's k-th visit is slot k * T + t, unless a mode says otherwise.
#include <algorithm>
#include <cstdint>
#include <string_view>

#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "moe/ops.h"
#include "moe/tokens.h"

namespace shardwise {
namespace {

absl::Status InferInitRouting(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectDims(call, "x", 2));
  const Shape slots = {x.size(0), call.Tensor("row_idx").size(1)};
  for (const std::string_view name : {"row_idx", "expert_idx"}) {
    RETURN_IF_ERROR(ExpectShape(call, name, slots));
    RETURN_IF_ERROR(ExpectDType(call, name, DType::kInt32));
  }
  if (call.Int("active_num") < 0) return BadArgument(call, "active_num", "at least 0");
  call.AddOutput({std::min(slots[0], call.Int("active_num")) * slots[1], x.size(1)}, x.dtype);
  call.AddOutput({ElementCount(slots)}, DType::kInt32);
  call.AddOutput({ElementCount(slots)}, DType::kInt32);
  return absl::OkStatus();
}

// Sorting needs every token's experts, so only the hidden dim splits.
void InitRouting(const Call& /*call*/, Strategies& s) {
  s.Row().Shard(1, {"x", Result(0)});
  s.Selects({"x"}, {Result(0)});
}

void DrawSlots(const Call& call, Domains& d) {
  d.Distinct("row_idx", call.Tensor("row_idx").elements()).Index("expert_idx", kSimulatedExperts);
}

constexpr const char* kRows = "expanded_permuted_rows";
constexpr const char* kRowOfSlot = "expanded_src_to_dst_row";
constexpr const char* kExperts = "export_for_source_row";

int64_t Mode(const Call& call) { return call.IntOr("drop_pad_mode", 0); }
// The rows are then [experts, capacity, H], and a slot may name row -1.
bool MayDrop(const Call& call) { return Mode(call) % 2 == 1; }

int64_t VisitsPerToken(const Call& call) {
  return call.Has("scales") ? call.Tensor("scales").size(1) : call.IntOr("k", 1);
}

absl::Status InferFinalizeRouting(Call& call) {
  if (Mode(call) < 0 || Mode(call) > 3) return BadArgument(call, "drop_pad_mode", "0, 1, 2 or 3");
  RETURN_IF_ERROR(ExpectDims(call, kRows, MayDrop(call) ? 3 : 2));
  for (const std::string_view name : {kRows, "skip1", "skip2", "bias", "scales"}) {
    RETURN_IF_ERROR(ExpectFloating(call, name));
  }
  RETURN_IF_ERROR(ExpectDims(call, kRowOfSlot, 1));
  RETURN_IF_ERROR(ExpectDType(call, kRowOfSlot, DType::kInt32));
  RETURN_IF_ERROR(ExpectDType(call, kExperts, DType::kInt32));
  const int64_t slots = call.Tensor(kRowOfSlot).size(0);
  const int64_t visits = VisitsPerToken(call);
  if (visits < 1 || slots % visits != 0) {
    return BadArgument(call, call.Has("scales") ? "scales" : "k",
                       absl::StrCat("experts a token that divide the ", slots, " slots"));
  }
  const Shape result = {slots / visits, call.Tensor(kRows).size(-1)};
  for (const char* name : {"scales", kExperts}) {
    RETURN_IF_ERROR(ExpectShape(call, name, {result[0], visits}));
  }
  for (const char* name : {"skip1", "skip2"}) RETURN_IF_ERROR(ExpectShape(call, name, result));
  if (call.Has("skip2") && !call.Has("skip1")) {
    return BadArgument(call, "skip1", "a tensor beside 'skip2'");
  }
  if (call.Has("bias")) {
    RETURN_IF_ERROR(ExpectShape(call, "bias", {call.Tensor("bias").size(0), result[1]}));
    if (!call.Has(kExperts)) return BadArgument(call, kExperts, "a tensor beside 'bias'");
  }
  call.AddOutput(result, call.Tensor(kRows).dtype);
  return absl::OkStatus();
}

// Any slot may name any row, so the rows stay whole but for their hidden dim.
void FinalizeRouting(const Call& call, Strategies& s) {
  s.Row().Shard(-1, {kRows, "skip1", "skip2", "bias", "result"});
  if (Mode(call) >= 2 || VisitsPerToken(call) == 1) {
    s.Row()
        .Shard(0, {"skip1", "skip2", "scales", kRowOfSlot, kExperts, "result"})
        .Aligned(kRowOfSlot, call.output().size(0));
  } else {
    // A piece of the slots is then some of every token's visits.
    RowBuilder row = s.Row().Shard(0, {kRowOfSlot}).Shard(1, {"scales", kExperts});
    row.Partial(Reduce::kSum, {"skip1", "skip2", "result"}).NonEmpty(kRowOfSlot);
    call.Has("scales") ? row.Aligned(kRowOfSlot, VisitsPerToken(call)) : row.Local("k", kRowOfSlot);
  }
  s.LinearIn({kRows, "skip1", "skip2", "bias"}).IncreasingIn({"skip1", "skip2"});
  if (call.Has("scales")) s.LinearIn({"scales", "skip1", "skip2"});
}

void DrawRows(const Call& call, Domains& d) {
  const TensorSpec& rows = call.Tensor(kRows);
  d.Range(kRowOfSlot, MayDrop(call) ? -1 : 0, ElementCount({rows.size(-3), rows.size(-2)}));
  d.Index(kExperts, call.Has("bias") ? call.Tensor("bias").size(0) : kSimulatedExperts);
}

}  // namespace

void AddRoutingOps(OpList& ops) {
  ops.push_back({
      .schema = "npu::npu_moe_init_routing(Tensor x, Tensor row_idx, Tensor expert_idx, "
                "int active_num) -> (Tensor, Tensor, Tensor)",
      .infer = InferInitRouting,
      .rule = InitRouting,
      .domain = DrawSlots,
      .samples = {"f32[4,5], i32[4,2], i32[4,2], 9", "bf16[5,4], i32[5,3], i32[5,3], 3"},
  });
  ops.push_back({
      .schema = "npu::npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, "
                "Tensor? skip2, Tensor? bias, Tensor? scales, Tensor expanded_src_to_dst_row, "
                "Tensor? export_for_source_row, int? drop_pad_mode=0, int? k=1) -> Tensor",
      .infer = InferFinalizeRouting,
      .rule = FinalizeRouting,
      .domain = DrawRows,
      .samples = {"f32[6,3], f32[3,3], None, f32[4,3], f32[3,2], i32[6], i32[3,2]",
                  "bf16[2,3,4], None, None, None, None, i32[12], None, 1, 4",
                  "f32[12,2], f32[6,2], f32[6,2], None, f32[6,2], i32[12], None, 2",
                  "f32[3,2,3], None, None, f32[3,3], None, i32[8], i32[4,2], 3, 2"},
  });
}

}  // namespace shardwise
