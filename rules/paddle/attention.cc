// Flash attention and the rotary embedding, forward and backward.
//
// Tensors are [batch, position, head, feature]. Several query heads may share one key head. Scores,
// and what is shaped like them, are [batch, head, query, key].
#include <algorithm>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "rules/movement/dims.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"
#include "rules/reduction/lanes.h"

namespace shardwise::paddle {
namespace {

constexpr int kBatch = 0;
constexpr int kPosition = 1;
constexpr int kHead = 2;
constexpr int kFeature = 3;
constexpr int kHeadOfScores = 1;
constexpr int kQueryOfScores = 2;

// What the kernel saves for each query is padded to whole blocks of this many.
constexpr int64_t kBlock = 128;

constexpr std::string_view kRowRanges = "startend_row_indices";

bool IsBackward(const Call& call) { return call.schema().name.ends_with("_grad"); }

// ---- Attention: shapes.

int64_t Padded(int64_t positions) {
  return CeilDiv(std::min(positions, kMaxTensorBytes), kBlock) * kBlock;
}

Shape ScoresShape(const Call& call) {
  const Shape& q = call.Tensor("q").shape;
  return {q[kBatch], q[kHead], q[kPosition], call.Tensor("k").shape[kPosition]};
}

// For each key, the ends of the one or two ranges of queries that do not see it.
absl::Status CheckRowRanges(const Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, kRowRanges, 4));
  RETURN_IF_ERROR(ExpectDType(call, kRowRanges, DType::kInt32));
  const Shape& ranges = call.Tensor(kRowRanges).shape;
  const Shape& k = call.Tensor("k").shape;
  const int64_t fewest = call.Bool("causal") ? 1 : 2;
  const int64_t heads = ranges[kHeadOfScores] == 1 ? 1 : k[kHead];
  const int64_t ends = ranges.back() == fewest ? fewest : 2 * fewest;
  return ExpectShape(call, kRowRanges, {k[kBatch], heads, k[kPosition], ends});
}

absl::Status CheckOperands(const Call& call) {
  const TensorSpec& q = call.Tensor("q");
  RETURN_IF_ERROR(reduction::ExpectRealFloating(call, "q"));
  for (const std::string_view name : {"q", "k", "v"}) {
    RETURN_IF_ERROR(ExpectDims(call, name, 4));
    RETURN_IF_ERROR(ExpectDType(call, name, q.dtype));
  }
  Shape shape = call.Tensor("k").shape;
  if (shape[kHead] == 0 || q.shape[kHead] % shape[kHead] != 0) {
    return BadArgument(call, "k", absl::StrCat("heads that divide those of 'q', ", q.shape[kHead]));
  }
  RETURN_IF_ERROR(
      ExpectShape(call, "k", {q.shape[kBatch], shape[kPosition], shape[kHead], q.shape[kFeature]}));
  shape[kFeature] = call.Tensor("v").shape[kFeature];
  RETURN_IF_ERROR(ExpectShape(call, "v", shape));
  if (call.Has("attn_mask")) {
    RETURN_IF_ERROR(ExpectFloating(call, "attn_mask"));
    RETURN_IF_ERROR(ExpectExpandsTo(call, "attn_mask", ScoresShape(call)));
  }
  if (call.Has(kRowRanges)) RETURN_IF_ERROR(CheckRowRanges(call));
  if (call.Float("dropout") >= 0 && call.Float("dropout") < 1) return absl::OkStatus();
  return BadArgument(call, "dropout", "a number from 0 up to but not 1");
}

absl::Status InferAttention(Call& call) {
  RETURN_IF_ERROR(CheckOperands(call));
  const DType dtype = call.Tensor("q").dtype;
  Shape out = call.Tensor("q").shape;
  out[kFeature] = call.Tensor("v").shape[kFeature];
  const Shape scores = ScoresShape(call);
  const Shape saved = {scores[0], scores[1], Padded(scores[2])};
  if (!IsBackward(call)) {
    call.AddOutput(out, dtype);
    call.Bool("return_softmax")
        ? call.AddOutput({saved[0], saved[1], saved[2], Padded(scores[3])}, dtype)
        : call.AddUndefinedOutput();
    call.AddOutput(saved, DType::kFloat32);
    call.AddOutput({2}, DType::kInt64);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ExpectShape(call, "out", out));
  RETURN_IF_ERROR(ExpectShape(call, "out_grad", out));
  if (call.Tensor("softmax_lse").shape != Shape(scores.begin(), scores.end() - 1)) {
    RETURN_IF_ERROR(ExpectShape(call, "softmax_lse", saved));
  }
  if (DropChance(call) > 0) RETURN_IF_ERROR(ExpectShape(call, "seed_offset", {2}));
  for (const std::string_view name : {"q", "k", "v"})
    call.AddOutput(call.Tensor(name).shape, dtype);
  return absl::OkStatus();
}

// Each score meets the key's features and the value's: once forward, and 3 and 2 times backward.
double AttentionFlops(const Call& call) {
  const double key = call.Tensor("k").shape[kFeature];
  const double value = call.Tensor("v").shape[kFeature];
  const double each = IsBackward(call) ? 3 * key + 2 * value : key + value;
  return (call.Bool("causal") ? 1 : 2) * each * ElementCount(ScoresShape(call));
}

// ---- Attention: rows.

void DrawApart(const Call& call, LocalProgram& p) {
  const IntList first = p.PieceOf("q").offsets;
  SetDraws(p, {{first[kBatch], first[kHead], first[kPosition], 0}, ScoresShape(call)});
  p.Return(p.RunItself());
}

constexpr Rewrite kDrawApart = {"draw_apart", DrawApart};

// Starts a row that splits `dim` of the queries, which is dim `of_scores` of the scores. The keys'
// gradients sum over it, unless the keys are split too.
RowBuilder SplitQueries(const Call& call, int dim, int of_scores, Strategies& s) {
  RowBuilder row = s.Row().Shard(dim, {"q", "out"}).Shard(of_scores, {"softmax_lse"}).NonEmpty("q");
  if (IsBackward(call)) {
    row.Partial(Reduce::kSum, kAllResults).Shard(dim, {"out_grad", "q_grad"});
  } else {
    row.Shard(of_scores, {"softmax"});
  }
  if (call.Has("attn_mask")) row.ShardBroadcast(of_scores, ScoresShape(call), {"attn_mask"});
  return DropChance(call) > 0 ? row.WithRewrite(kDrawApart) : row;
}

RowBuilder SplitKeys(const Call& call, int dim, int of_scores, RowBuilder row) {
  row.Shard(dim, {"k", "v"});
  if (IsBackward(call)) row.Shard(dim, {"k_grad", "v_grad"});
  if (call.Has(kRowRanges) &&
      call.Tensor(kRowRanges).shape[of_scores] == call.Tensor("k").shape[dim]) {
    row.Shard(of_scores, {kRowRanges});
  }
  return row;
}

void Attention(const Call& call, Strategies& s) {
  IsBackward(call) ? s.LinearIn({"out_grad"}) : s.LinearIn({"v"}, {"out"});
  // A caller that asks for no feature does not know of a program's draws.
  if (DropChance(call) > 0 && !s.features().any()) return;
  SplitKeys(call, kBatch, kBatch, SplitQueries(call, kBatch, kBatch, s));
  const RowBuilder by_head = SplitQueries(call, kHead, kHeadOfScores, s);
  if (const int64_t key_heads = call.Tensor("k").shape[kHead]; key_heads > 1) {
    SplitKeys(call, kHead, kHeadOfScores, by_head).Aligned("q", key_heads).NonEmpty("k");
  }
  // Both kinds of mask count queries from the start of a rank's own piece.
  const int64_t queries = call.Tensor("q").shape[kPosition];
  if (call.Bool("causal") || call.Has(kRowRanges) || queries == 0 || queries % kBlock != 0) return;
  SplitQueries(call, kPosition, kQueryOfScores, s).Aligned("q", queries / kBlock);
}

void AttentionDomain(const Call& call, Domains& d) {
  d.Range("q", -2, 2).Range("k", -2, 2);
  if (call.Has("attn_mask")) d.Range("attn_mask", -4, 4);
  if (call.Has(kRowRanges)) d.Index(kRowRanges, call.Tensor("q").shape[kPosition] + 1);
  if (IsBackward(call)) d.Range("softmax_lse", 0, 4).Index("seed_offset", 1000);
}

constexpr Line Attending(std::string_view signature, std::string_view samples) {
  return {signature, "", samples, InferAttention, Attention, AttentionDomain, "", AttentionFlops};
}

// ---- The rotary embedding. With "time_major", positions come before the batch.

int PositionDim(const Call& call) { return call.Bool("time_major") ? 0 : 1; }

// A table is [positions, features] or [1, positions, 1, features].
int PositionDimOfTable(const Call& call) { return call.Tensor("sin").dims() == 4 ? 1 : 0; }
int64_t TableLength(const Call& call) { return call.Tensor("sin").size(PositionDimOfTable(call)); }

absl::Status CheckTables(const Call& call, const Shape& q) {
  const int64_t positions = q[PositionDim(call)];
  RETURN_IF_ERROR(ExpectIndices(call, "position_ids"));
  RETURN_IF_ERROR(ExpectShape(call, "position_ids", {q[1 - PositionDim(call)], positions}));
  if (call.Has("sin") != call.Has("cos")) {
    return BadArgument(call, call.Has("sin") ? "cos" : "sin", "a tensor, beside the other table");
  }
  if (!call.Has("sin")) return absl::OkStatus();
  const int64_t length =
      std::max<int64_t>(TableLength(call), call.Has("position_ids") ? 1 : positions);
  const Shape table =
      PositionDimOfTable(call) == 1 ? Shape{1, length, 1, q[kFeature]} : Shape{length, q[kFeature]};
  RETURN_IF_ERROR(ExpectShape(call, "sin", table));
  return ExpectShape(call, "cos", table);
}

absl::Status InferRotary(Call& call) {
  const std::array<std::string_view, 3> names = RotatedTensors(call);
  const TensorSpec& q = call.Tensor(names[0]);
  RETURN_IF_ERROR(ExpectDims(call, names[0], 4));
  if (q.shape[kFeature] % 2 != 0) return BadArgument(call, names[0], "an even last size");
  RETURN_IF_ERROR(CheckTables(call, q.shape));
  for (const std::string_view name : names) {
    if (!call.Has(name)) {
      call.AddUndefinedOutput();
      continue;
    }
    const TensorSpec& tensor = call.Tensor(name);
    RETURN_IF_ERROR(reduction::ExpectRealFloating(call, name));
    RETURN_IF_ERROR(ExpectDims(call, name, 4));
    RETURN_IF_ERROR(
        ExpectShape(call, name, {q.shape[0], q.shape[1], tensor.shape[kHead], q.shape[kFeature]}));
    call.AddOutput(tensor.shape, tensor.dtype);
  }
  return absl::OkStatus();
}

void Rotary(const Call& call, Strategies& s) {
  const auto [q, k, v] = RotatedTensors(call);
  const auto split = [&](int dim) { return s.Row().Shard(dim, {q, k, v, "result"}); };
  const int positions = PositionDim(call);
  split(1 - positions).Shard(0, {"position_ids"});
  split(kHead);
  // A lone key head stays whole under the queries' split.
  s.Row().Shard(kHead, {q, Result(0)});
  if (call.Has("position_ids")) {
    split(positions).Shard(1, {"position_ids"});
  } else if (call.Has("sin") && TableLength(call) == call.Tensor(q).shape[positions]) {
    split(positions).Shard(PositionDimOfTable(call), {"sin", "cos"});
  }
  s.LinearIn({q, k, v});
}

void Positions(const Call& call, Domains& d) {
  d.Index("position_ids", call.Has("sin") ? TableLength(call) : 16);
}

constexpr Line kOps[] = {
    Attending(
        "flash_attn(Tensor q, Tensor k, Tensor v, Tensor? fixed_seed_offset, Tensor? attn_mask, "
        "float dropout=0.0, bool causal=False, bool return_softmax=False, bool is_test=False, str "
        "rng_name=\"\") -> (Tensor out, Tensor softmax, Tensor softmax_lse, Tensor seed_offset)",
        "f32[2,2,4,2], f32[2,3,2,2], f32[2,3,2,1], None, None, 0, True; f32[2,2,2,1], "
        "f32[2,2,1,1], f32[2,2,1,1], i64[2], f32[2,1,2,2], 0.25; f32[1,256,1,1], f32[1,2,1,1], "
        "f32[1,2,1,1], None, None"),
    Attending(
        "flash_attn_grad(Tensor q, Tensor k, Tensor v, Tensor out, Tensor softmax_lse, Tensor "
        "seed_offset, Tensor? attn_mask, Tensor out_grad, float dropout=0.0, bool causal=False) -> "
        "(Tensor q_grad, Tensor k_grad, Tensor v_grad)",
        "f32[2,2,4,2], f32[2,3,2,2], f32[2,3,2,1], f32[2,2,4,1], f32[2,4,2], i64[2], None, "
        "f32[2,2,4,1], 0, True; f32[2,2,2,1], f32[2,2,1,1], f32[2,2,1,1], f32[2,2,2,1], "
        "f32[2,2,128], i64[2], f32[2,1,2,2], f32[2,2,2,1], 0.25; f32[1,256,1,1], f32[1,2,1,1], "
        "f32[1,2,1,1], f32[1,256,1,1], f32[1,1,256], i64[2], None, f32[1,256,1,1]"),
    Attending("flashmask_attention(Tensor q, Tensor k, Tensor v, Tensor startend_row_indices, "
              "Tensor? fixed_seed_offset, float dropout=0.0, bool causal=False, bool "
              "return_softmax=False, bool is_test=False, str rng_name=\"\") -> (Tensor out, Tensor "
              "softmax, Tensor softmax_lse, Tensor seed_offset)",
              "f32[2,3,2,1], f32[2,3,2,1], f32[2,3,2,1], i32[2,2,3,1], None, 0, True"),
    Attending("flashmask_attention_grad(Tensor q, Tensor k, Tensor v, Tensor startend_row_indices, "
              "Tensor out, Tensor softmax_lse, Tensor seed_offset, Tensor out_grad, float "
              "dropout=0.0, bool causal=False) -> (Tensor q_grad, Tensor k_grad, Tensor v_grad)",
              "f32[2,3,2,1], f32[2,3,2,1], f32[2,3,2,1], i32[2,2,3,2], f32[2,3,2,1], f32[2,2,3], "
              "i64[2], f32[2,3,2,1], 0, True; f32[2,3,2,1], f32[2,3,2,1], f32[2,3,2,1], "
              "i32[2,1,3,4], f32[2,3,2,1], f32[2,2,3], i64[2], f32[2,3,2,1]"),
    Own("fused_rotary_position_embedding(Tensor q, Tensor? k, Tensor? v, Tensor? sin, Tensor? cos, "
        "Tensor? position_ids, bool use_neox_rotary_style=True, bool time_major=False, float "
        "rotary_emb_base=10000.0) -> (Tensor out_q, Tensor? out_k, Tensor? out_v)",
        InferRotary, Rotary,
        "f32[2,3,2,2], f32[2,3,1,2], None, f32[1,3,1,2], f32[1,3,1,2], None; f32[3,2,2,4], None, "
        "f32[3,2,2,4], None, None, i64[2,3], False, True",
        Positions),
    Own("fused_rotary_position_embedding_grad(Tensor? sin, Tensor? cos, Tensor? position_ids, "
        "Tensor out_q_grad, Tensor? out_k_grad, Tensor? out_v_grad, bool use_neox_rotary_style, "
        "bool time_major, float rotary_emb_base) -> (Tensor q_grad, Tensor? k_grad, Tensor? "
        "v_grad)",
        InferRotary, Rotary,
        "f32[4,4], f32[4,4], i64[2,3], f32[2,3,2,4], f32[2,3,1,4], None, True, False, 10000; None, "
        "None, None, f32[3,2,2,4], None, f32[3,2,2,4], False, True, 100",
        Positions),
};

}  // namespace

std::array<std::string_view, 3> RotatedTensors(const Call& call) {
  if (IsBackward(call)) return {"out_q_grad", "out_k_grad", "out_v_grad"};
  return {"q", "k", "v"};
}

Family AttentionOps() { return {kOps}; }

}  // namespace shardwise::paddle
