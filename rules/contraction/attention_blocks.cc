// Attention on a part of the scores. A rank cuts its queries and keys into blocks that the kernel
// can run as they are: with no mask, or square and causal. Each block's log-sum-exp says what share
// of the softmax it has.
#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/match.h"
#include "engine/op/steps.h"
#include "rules/contraction/attention.h"

namespace shardwise::attention {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// In the places of the rank's own pieces.
struct Block {
  Interval queries;
  Interval keys;
  bool is_causal = false;
};

std::vector<Block> BlocksOf(const Call& call, LocalProgram& p) {
  const Piece query = p.PieceOf("query");
  const Piece key = p.PieceOf("key");
  const int64_t queries = query.shape[kPosition];
  const int64_t keys = key.shape[kPosition];
  std::vector<Block> blocks = {{{0, queries}, {0, keys}}};
  if (call.Bool("is_causal")) {
    // Query q sees the keys up to q + ahead. Flash attention aligns the last query with the last
    // key.
    int64_t ahead = query.offsets[kPosition] - key.offsets[kPosition];
    if (BackendOf(call) == Backend::kFlash) {
      ahead += call.Tensor("key").size(kPosition) - call.Tensor("query").size(kPosition);
    }
    const int64_t blind = std::clamp<int64_t>(-ahead, 0, queries);
    const int64_t seen_by_all = std::clamp<int64_t>(ahead, 0, keys);
    const int64_t side = std::min(queries - blind, keys - seen_by_all);
    blocks = {{{blind, queries - blind}, {0, seen_by_all}},
              {{blind, side}, {seen_by_all, side}, /*is_causal=*/true},
              {{blind + side, queries - blind - side}, {seen_by_all, keys - seen_by_all}}};
  }
  std::erase_if(blocks, [](const Block& b) { return b.queries.size == 0 || b.keys.size == 0; });
  return blocks;
}

Keywords ArgumentsOf(const Block& block, LocalProgram& p) {
  return {{"query", Narrowed(p, p.Arg("query"), kPosition, block.queries)},
          {"key", Narrowed(p, p.Arg("key"), kPosition, block.keys)},
          {"value", Narrowed(p, p.Arg("value"), kPosition, block.keys)},
          {"is_causal", block.is_causal}};
}

// `part` at `start` along `dim`, among `fill` up to `size`.
Value Placed(LocalProgram& p, const Value& part, int dim, int64_t start, int64_t size,
             const Value& fill = 0) {
  Piece box = {IntList(ShapeOf(part).size(), 0), ShapeOf(part)};
  if (dim >= box.shape.size()) return {};
  box.offsets[dim] = -start;
  box.shape[dim] = size;
  return Excerpt(p, part, box, fill);
}

Value SumOf(LocalProgram& p, const Value& so_far, const Value& term) {
  return so_far.is_none() ? term : p.Run("aten.add.Tensor", {so_far, term});
}

Value ZerosFor(const Call& call, LocalProgram& p, int result) {
  return p.Run("aten.new_zeros.default", {p.Arg("query"), p.PieceOf(Result(result)).shape},
               {{"dtype", call.output(result).dtype}});
}

// ---- Forward.

void StateMerge(const Call& call, Collectives& c) {
  const Statistic of_queries = {
      .of = "key", .along = 1U << kFeature, .like = "query", .dtype = call.output(1).dtype};
  c.AllReduce(of_queries).AllReduce(of_queries);
}

// A block's result, for all of the rank's queries. The log-sum-exp has a last dim of size 1.
struct Share {
  Value output;
  Value log_sum_exp;
};

Share RunBlock(const Call& call, const Block& block, LocalProgram& p) {
  Keywords arguments = ArgumentsOf(block, p);
  if (call.Has("compute_log_sumexp")) arguments.emplace_back("compute_log_sumexp", true);
  const std::vector<Value> results = p.RunItself(arguments);
  const Shape own = p.PieceOf("query").shape;
  Share share = {Converted(p, results[0], call.output(1).dtype),
                 Reshaped(p, Narrowed(p, results[1], kQuery, {.size = block.queries.size}),
                          {own[kBatch], own[kHead], block.queries.size, 1})};
  if (const std::string_view mask = MaskName(BackendOf(call)); call.Has(mask)) {
    // Kernels differ on what they give a query that sees no key.
    const Value is_blind = p.Run(
        "aten.eq.Scalar", {p.Run("aten.amax.default", {p.Arg(mask), IntList{-1}, true}), kHidden});
    share = {p.Run("aten.masked_fill.Scalar", {share.output, is_blind, 0}),
             p.Run("aten.masked_fill.Scalar", {share.log_sum_exp, is_blind, kHidden})};
  }
  return {Placed(p, share.output, kQuery, block.queries.start, own[kPosition]),
          Placed(p, share.log_sum_exp, kQuery, block.queries.start, own[kPosition], kHidden)};
}

// Of all ranks' blocks; zero for a query that sees no key.
Value WholeLogSumExp(const Call& call, absl::Span<const Share> shares, LocalProgram& p) {
  Shape shape = p.PieceOf("query").shape;
  shape[kFeature] = 1;
  const auto filled = [&](double value) {
    return p.Run("aten.new_full.default", {p.Arg("query"), shape, value},
                 {{"dtype", call.output(1).dtype}});
  };
  const auto zero_if_hidden = [&](const Value& tensor) {
    return p.Run("aten.masked_fill.Scalar",
                 {tensor, p.Run("aten.eq.Scalar", {tensor, kHidden}), 0});
  };
  Value largest = shares.empty() ? filled(kHidden) : shares[0].log_sum_exp;
  for (size_t i = 1; i < shares.size(); ++i) {
    largest = p.Run("aten.maximum.default", {largest, shares[i].log_sum_exp});
  }
  largest = zero_if_hidden(p.AllReduce(largest, Reduce::kMax));
  Value total = shares.empty() ? filled(0) : Value();
  for (const Share& share : shares) {
    const Value shifted = p.Run("aten.sub.Tensor", {share.log_sum_exp, largest});
    total = SumOf(p, total, p.Run("aten.exp.default", {shifted}));
  }
  total = p.Run("aten.log.default", {p.AllReduce(total, Reduce::kSum)});
  return zero_if_hidden(p.Run("aten.add.Tensor", {total, largest}));
}

// The output is this rank's term of a sum over the keys.
void MergeBlocks(const Call& call, LocalProgram& p) {
  std::vector<Share> shares;
  for (const Block& block : BlocksOf(call, p)) shares.push_back(RunBlock(call, block, p));
  const Value whole = WholeLogSumExp(call, shares, p);
  Value output;
  for (const Share& share : shares) {
    const Value weight =
        p.Run("aten.exp.default", {p.Run("aten.sub.Tensor", {share.log_sum_exp, whole})});
    output = SumOf(p, output, p.Run("aten.mul.Tensor", {share.output, weight}));
  }
  const Shape saved = p.PieceOf(Result(1)).shape;
  std::vector<Value> results = {
      shares.empty() ? ZerosFor(call, p, 0) : Converted(p, output, call.output().dtype),
      Reshaped(p, Placed(p, whole, kQuery, 0, saved[kQuery]), saved)};
  // The rest is the state of a dropout that there is not.
  for (int i = 2; i < call.outputs().size(); ++i) {
    results.push_back(call.outputs()[i] ? ZerosFor(call, p, i) : Value());
  }
  p.Return(results);
}

// ---- Backward. The whole log-sum-exp is an argument, so the blocks' gradients just add up.

void AddBlockGradients(const Call& call, LocalProgram& p) {
  std::vector<Value> sums(call.outputs().size());
  for (const Block& block : BlocksOf(call, p)) {
    Keywords arguments = ArgumentsOf(block, p);
    for (const std::string_view name : {GradName(call), std::string_view("out")}) {
      arguments.emplace_back(name, Narrowed(p, p.Arg(name), kPosition, block.queries));
    }
    const int64_t multiple = BackendOf(call) == Backend::kEfficient ? kPaddedPositions : 1;
    const Value saved = Placed(p, p.Arg("logsumexp"), kQuery, -block.queries.start,
                               CeilDiv(block.queries.size, multiple) * multiple);
    arguments.emplace_back("logsumexp", saved);
    if (call.Has("max_q")) {
      arguments.insert(arguments.end(),
                       {{"max_q", block.queries.size}, {"max_k", block.keys.size}});
    }
    const std::vector<Value> gradients = p.RunItself(arguments);
    for (int i = 0; i < 3; ++i) {
      const int64_t start = (i == 0 ? block.queries : block.keys).start;
      const int64_t size = p.PieceOf(Result(i)).shape[kPosition];
      sums[i] = SumOf(p, sums[i], Placed(p, gradients[i], kPosition, start, size));
    }
  }
  for (int i = 0; i < 3; ++i) {
    if (sums[i].is_none()) sums[i] = ZerosFor(call, p, i);
  }
  p.Return(sums);
}

// ---- Heads.

// Runs on the key heads that the rank's query heads share. Where it has unlike numbers of query
// heads for them, it repeats each key head for each of its query heads.
void OwnKeyHeads(const Call& call, LocalProgram& p) {
  const int64_t key_heads = call.Tensor("key").size(kHead);
  const int64_t per_key = call.Tensor("query").size(kHead) / key_heads;
  const Piece query = p.PieceOf("query");
  const Interval own = {query.offsets[kHead], query.shape[kHead]};
  const Interval shared =
      Footprint{.offset = 1 - per_key, .span = per_key, .divisor = per_key}.Of(own);
  const bool repeats = shared.size > 1 && shared.size * per_key != own.size;
  const int64_t skipped = own.start - shared.start * per_key;
  const auto by_query_head = [&](Shape shape) {
    shape[kHead] = shared.size;
    shape.insert(shape.begin() + kHead + 1, per_key);
    return shape;
  };
  Keywords changed;
  for (const char* name : {"key", "value"}) {
    Value heads = Narrowed(p, p.Arg(name), kHead, shared);
    if (Shape shape = ShapeOf(heads); repeats && !shape.empty()) {
      heads = p.Run("aten.unsqueeze.default", {heads, kHead + 1});
      heads = p.Run("aten.expand.default", {heads, by_query_head(shape)});
      shape[kHead] *= per_key;
      heads = Narrowed(p, Reshaped(p, heads, shape), kHead, {skipped, own.size});
    }
    changed.emplace_back(name, heads);
  }
  std::vector<Value> results = p.RunItself(changed);
  results.resize(call.outputs().size());
  for (int i = 1; IsBackward(call) && i < 3; ++i) {
    if (const Shape shape = ShapeOf(results[i]); repeats && !shape.empty()) {
      const Value all = Placed(p, results[i], kHead, skipped, shared.size * per_key);
      results[i] = p.Run("aten.sum.dim_IntList",
                         {Reshaped(p, all, by_query_head(shape)), IntList{kHead + 1}});
    }
    results[i] = Placed(p, results[i], kHead, shared.start, key_heads);
  }
  p.Return(results);
}

// With no collective to state, this still keeps other rows off the heads.
void StateNothing(const Call& /*call*/, Collectives& /*c*/) {}

void DrawApart(const Call& call, LocalProgram& p) {
  Shape scores = call.Tensor("query").shape;
  scores[kKey] = call.Tensor("key").size(kPosition);
  SetDraws(p, {p.PieceOf("query").offsets, scores});
  p.Return(p.RunItself());
}

}  // namespace

Backend BackendOf(const Call& call) {
  const std::string& name = call.op().origin().schema.name;
  if (absl::StrContains(name, "for_cpu")) return Backend::kCpu;
  if (absl::StrContains(name, "flash")) return Backend::kFlash;
  return absl::StrContains(name, "cudnn") ? Backend::kCudnn : Backend::kEfficient;
}

constexpr Rewrite kMergeBlocks = {"merge_blocks", MergeBlocks, StateMerge, /*composes=*/true};
constexpr Rewrite kAddBlockGradients = {"causal_blocks", AddBlockGradients, nullptr, true};
constexpr Rewrite kOwnKeyHeads = {"own_key_heads", OwnKeyHeads, StateNothing, true};
constexpr Rewrite kDrawApart = {"draw_apart", DrawApart};

}  // namespace shardwise::attention
