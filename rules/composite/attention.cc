// scaled_dot_product_attention, before PyTorch picks a back end for it. It is no adapter, since a
// rewrite of one back end's op would run that op on any device.
//
// Tensors are [..., position, feature], and the leading dims broadcast. With `enable_gqa`, the last
// of those holds heads, and several of the query's may share one of the key's or the value's.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "engine/op/steps.h"
#include "rules/composite/ops.h"
#include "rules/movement/dims.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise {
namespace {

constexpr int kHead = -3;
constexpr int kPosition = -2;
constexpr int kFeature = -1;
constexpr std::array<const char*, 2> kKeyAndValue = {"key", "value"};

absl::Status CheckOperands(const Call& call) {
  const TensorSpec& query = call.Tensor("query");
  if (!IsFloating(query.dtype) || IsComplex(query.dtype)) {
    return BadArgument(call, "query", "a real floating dtype");
  }
  for (const std::string_view name : {"query", "key", "value"}) {
    RETURN_IF_ERROR(ExpectAtLeastDims(call, name, call.Bool("enable_gqa") ? 3 : 2));
    RETURN_IF_ERROR(ExpectDType(call, name, query.dtype));
  }
  if (call.Tensor("key").size(kFeature) != query.size(kFeature)) {
    return BadArgument(call, "key", "as many features as 'query'");
  }
  if (call.Tensor("value").size(kPosition) != call.Tensor("key").size(kPosition)) {
    return BadArgument(call, "value", "as many positions as 'key'");
  }
  const double dropout = call.Float("dropout_p");
  if (dropout >= 0 && dropout <= 1) return absl::OkStatus();
  return BadArgument(call, "dropout_p", "a number from 0 to 1");
}

absl::Status InferAttention(Call& call) {
  RETURN_IF_ERROR(CheckOperands(call));
  const TensorSpec& query = call.Tensor("query");
  Shape shape = query.shape;
  for (const std::string_view name : kKeyAndValue) {
    Shape own = call.Tensor(name).shape;
    own.end()[kPosition] = own.end()[kFeature] = 1;
    if (call.Bool("enable_gqa")) {
      const int64_t heads = std::exchange(own.end()[kHead], 1);
      if (heads == 0 || query.size(kHead) % heads != 0) {
        return BadArgument(call, name,
                           absl::StrCat("heads that divide the query's ", query.size(kHead)));
      }
    }
    ASSIGN_OR_RETURN(shape, Within(absl::StrCat("argument ", Quoted(name)), Broadcast(shape, own)));
  }
  if (call.Has("attn_mask")) {
    shape.back() = call.Tensor("key").size(kPosition);
    RETURN_IF_ERROR(ExpectExpandsTo(call, "attn_mask", shape));
    const DType dtype = call.Tensor("attn_mask").dtype;
    if (dtype != DType::kBool && dtype != DType::kFloat32) {
      RETURN_IF_ERROR(ExpectDType(call, "attn_mask", query.dtype));
    }
  }
  shape.back() = call.Tensor("value").size(kFeature);
  call.AddOutput(std::move(shape), query.dtype);
  return absl::OkStatus();
}

// Cuts the heads that this rank's query heads need out of the whole key and value.
void PickHeads(const Call& call, LocalProgram& p) {
  const Piece piece = p.PieceOf("query");
  const int64_t first = piece.offsets.end()[kHead];
  const int64_t end = first + piece.shape.end()[kHead];
  Keywords changed;
  for (const char* name : kKeyAndValue) {
    const int64_t group = call.Tensor("query").size(kHead) / call.Tensor(name).size(kHead);
    const int64_t needed = CeilDiv(end, group) - first / group;
    Value heads = p.Run("aten.narrow.default", {p.Arg(name), kHead, first / group, needed});
    if (needed > 1) {
      heads = p.Run("aten.repeat_interleave.self_int", {heads, group, kHead});
      heads = p.Run("aten.narrow.default", {heads, kHead, first % group, end - first});
    }
    changed.emplace_back(name, std::move(heads));
  }
  p.Return(p.RunItself(changed));
}

void DrawApart(const Call& call, LocalProgram& p) {
  Shape scores = call.output().shape;
  scores.back() = call.Tensor("key").size(kPosition);
  SetDraws(p, {p.PieceOf("result").offsets, scores});
  p.Return(p.RunItself());
}

DType ScoreDType(const Call& call) { return reduction::Widened(call.output().dtype); }

void StateSoftmax(const Call& call, Collectives& c) {
  const Statistic of_queries = {.of = "key",
                                .along = 1U << (call.output().dims() - 1),
                                .like = "query",
                                .dtype = ScoreDType(call)};
  c.AllReduce(of_queries).AllReduce(of_queries);
}

// The key or the value, with a head for each of the query's where several share one.
Value ByQueryHead(const Call& call, const char* name, LocalProgram& p) {
  Value own = Converted(p, p.Arg(name), ScoreDType(call));
  if (!call.Bool("enable_gqa") || call.Tensor(name).size(kHead) == 1) return own;
  const int64_t group = call.Tensor("query").size(kHead) / call.Tensor(name).size(kHead);
  return p.Run("aten.repeat_interleave.self_int", {own, group, kHead});
}

// The result is this rank's term of a sum over the keys.
void AttendToOwnKeys(const Call& call, LocalProgram& p) {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const auto replaced = [&](const Value& tensor, double old, double with) {
    return p.Run("aten.masked_fill.Scalar", {tensor, p.Run("aten.eq.Scalar", {tensor, old}), with});
  };
  const double scale = call.FloatOr("scale", 1 / std::sqrt(call.Tensor("query").size(kFeature)));
  const Value query =
      p.Run("aten.mul.Scalar", {Converted(p, p.Arg("query"), ScoreDType(call)), scale});
  const Value key = p.Run("aten.transpose.int", {ByQueryHead(call, "key", p), kPosition, kFeature});
  Value scores = p.Run("aten.matmul.default", {query, key});
  if (call.Has("attn_mask") && call.Tensor("attn_mask").dtype == DType::kBool) {
    const Value hides = p.Run("aten.logical_not.default", {p.Arg("attn_mask")});
    scores = p.Run("aten.masked_fill.Scalar", {scores, hides, kHidden});
  } else if (call.Has("attn_mask")) {
    scores = p.Run("aten.add.Tensor", {scores, p.Arg("attn_mask")});
  }
  // One more score gives a rank with no key a largest.
  const Value padded = p.Run("aten.constant_pad_nd.default", {scores, IntList{0, 1}, kHidden});
  const Value largest =
      p.AllReduce(p.Run("aten.amax.default", {padded, IntList{-1}, true}), Reduce::kMax);
  const Value powers = p.Run("aten.exp.default",
                             {p.Run("aten.sub.Tensor", {scores, replaced(largest, kHidden, 0)})});
  const Value total =
      p.AllReduce(p.Run("aten.sum.dim_IntList", {powers, IntList{-1}, true}), Reduce::kSum);
  const Value weights = p.Run("aten.div.Tensor", {powers, replaced(total, 0, 1)});
  const Value term = p.Run("aten.matmul.default", {weights, ByQueryHead(call, "value", p)});
  p.Return({Converted(p, term, call.output().dtype)});
}

constexpr Rewrite kAttendToOwnKeys = {"share_max_and_sum", AttendToOwnKeys, StateSoftmax};
constexpr Rewrite kPickHeads = {"pick_heads", PickHeads};
constexpr Rewrite kDrawApart = {"draw_apart", DrawApart};

bool Drops(const Call& call) { return call.Float("dropout_p") != 0; }

// Starts a row that splits the scores. Their pieces must not all drop the same pattern.
RowBuilder ScoreRow(const Call& call, int dim, Operands operands, Strategies& s) {
  RowBuilder row = s.Row().ShardBroadcast(dim, call.output().shape, operands);
  // ATen gives an empty call the query's shape, without broadcasting.
  const Shape& query = call.Tensor("query").shape;
  const Shape& result = call.output().shape;
  if (!std::equal(query.begin(), query.end() - 1, result.begin(), result.end() - 1)) {
    row.NonEmpty("result");
  }
  return Drops(call) ? row.WithRewrite(kDrawApart) : row;
}

void SplitGroupedHeads(const Call& call, Strategies& s) {
  const auto start = [&] {
    return ScoreRow(call, kHead, {"query", "attn_mask", "result"}, s).NonEmpty("query");
  };
  RowBuilder together = start();
  bool splits_keys = false;
  for (const char* name : kKeyAndValue) {
    const int64_t heads = call.Tensor(name).size(kHead);
    if (heads == 1) continue;
    together.Shard(kHead, {name}).Aligned("query", heads);
    splits_keys = true;
  }
  if (splits_keys && !Drops(call) && call.Tensor("query").size(kHead) > 0)
    start().WithRewrite(kPickHeads);
}

// For decoding: the rewrite holds all its scores, so they must be no more than its keys.
void SplitKeys(const Call& call, Strategies& s) {
  const TensorSpec& query = call.Tensor("query");
  Shape scores = call.output().shape;
  scores.back() = query.size(kFeature);
  if (Drops(call) || call.Bool("is_causal") || scores != query.shape || query.elements() == 0 ||
      query.size(kPosition) > query.size(kFeature)) {
    return;
  }
  scores.back() = call.Tensor("key").size(kPosition);
  s.Row()
      .Shard(kPosition, {"key", "value"})
      .ShardBroadcast(-1, scores, {"attn_mask"})
      .Partial(Reduce::kSum, {"result"})
      .WithRewrite(kAttendToOwnKeys);
}

void Attention(const Call& call, Strategies& s) {
  s.LinearIn({"value"});
  // A caller that asks for no feature does not know of a program's draws.
  if (Drops(call) && !s.features().any()) return;
  for (int dim = -call.output().dims(); dim < kPosition; ++dim) {
    if (dim == kHead && call.Bool("enable_gqa")) {
      SplitGroupedHeads(call, s);
      continue;
    }
    const auto has = [&](std::string_view name) { return call.Tensor(name).size(dim) != 1; };
    // A mask and dropout act on the scores, which only the query and the key give a shape.
    const bool needs_scores = Drops(call) || (call.Has("attn_mask") && has("attn_mask"));
    if (needs_scores && !has("query") && !has("key")) continue;
    ScoreRow(call, dim, {"query", "key", "value", "attn_mask", "result"}, s);
  }
  // A causal mask counts positions from the start of a rank's own piece.
  if (!call.Bool("is_causal")) ScoreRow(call, kPosition, {"query", "attn_mask", "result"}, s);
  if (!Drops(call)) s.Row().Shard(kFeature, {"value", "result"}).NonEmpty("value");
  if (s.features().collectives) SplitKeys(call, s);
}

double Flops(const Call& call) {
  const TensorSpec& key = call.Tensor("key");
  double scores = key.size(kPosition) * (call.Bool("is_causal") ? 0.5 : 1);
  for (int dim = 0; dim + 1 < call.output().dims(); ++dim) scores *= call.output().shape[dim];
  return 2 * scores * (static_cast<double>(key.size(kFeature)) + call.output().size(kFeature));
}

}  // namespace

void AddCompositeAttentionOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
                "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, "
                "float? scale=None, bool enable_gqa=False) -> Tensor",
      .infer = InferAttention,
      .rule = Attention,
      .flops = Flops,
      .samples = {"f32[3,2,3,2], f32[3,2,4,2], f32[3,2,4,3], bool[3,1,3,4]",
                  "f32[2,6,2,2], f32[2,2,3,2], f32[2,2,3,2], is_causal=True, enable_gqa=True",
                  "f32[4,2], f32[3,2,2], f32[1,2,2], f32[2], scale=0.5",
                  "f32[2,4,1,2], f32[2,2,5,2], f32[2,2,5,3], bool[2,1,1,5], enable_gqa=True",
                  "f32[3,2,2], f32[1,4,2], f32[3,4,2], f32[2,4]"},
  });
}

}  // namespace shardwise
