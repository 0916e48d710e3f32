// Ops that mind the order of a lane that is split over ranks: extremes with their indices, topk,
// and running sums and products.
#include <algorithm>
#include <limits>

#include "absl/strings/match.h"
#include "rules/movement/places.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise::reduction {
namespace {

// Past every index, for a candidate that is none.
constexpr int64_t kNoIndex = int64_t{1} << 62;

int LaneDim(const Call& call) { return std::countr_zero(LaneDims(call)); }

// ---- max.dim, min.dim, argmax and argmin.

void StateExtreme(const Call& call, Collectives& c) {
  c.AllReducePairs({.of = "self", .along = LaneDims(call)});
}

void Extreme(const Call& call, LocalProgram& p) {
  const bool is_max = absl::StrContains(call.op().origin().schema.name, "max");
  const char* op = is_max ? "aten.max.dim" : "aten.min.dim";
  const TensorSpec& self = call.Tensor("self");
  const Piece piece = p.PieceOf("self");
  const Shape result = p.PieceOf(Result(0)).shape;
  std::vector<Value> own;
  if (ElementCount(piece.shape) == 0) {
    own = {p.Run("aten.new_full.default", {p.Arg("self"), result, ExtremeOf(self.dtype, !is_max)}),
           p.Run("aten.new_full.default", {p.Arg("self"), result, kNoIndex},
                 {{"dtype", DType::kInt64}})};
  } else if (call.Has("dim")) {
    own = p.RunAll(op, {p.Arg("self"), LaneDim(call), call.Bool("keepdim")});
    own[1] = Shifted(p, own[1], piece.offsets[LaneDim(call)]);
  } else {
    own = p.RunAll(op, {Reshaped(p, p.Arg("self"), {ElementCount(piece.shape)}), 0});
    own = {Reshaped(p, own[0], result),
           Reshaped(p, PlacesInWhole(p, own[1], piece, self.shape), result)};
  }
  std::vector<Value> best = p.AllReducePairs(own[0], own[1], is_max ? Reduce::kMax : Reduce::kMin);
  if (call.outputs().size() == 1) best.erase(best.begin());
  p.Return(best);
}

// ---- topk. The best k of a lane are among the best k of each of its pieces.

void StateTopK(const Call& call, Collectives& c) {
  Statistic candidates = {.of = "self", .along = LaneDims(call), .count = call.Int("k")};
  c.AllGather(candidates);
  candidates.dtype = DType::kInt64;
  c.AllGather(candidates);
}

// Stable, so that of equal values the one that comes first stays first.
std::vector<Value> Sorted(LocalProgram& p, const Value& keys, const Value& others, int dim,
                          bool descending, int64_t count) {
  const std::vector<Value> sorted = p.RunAll(
      "aten.sort.stable", {keys}, {{"stable", true}, {"dim", dim}, {"descending", descending}});
  const Value order = Narrowed(p, sorted[1], dim, {.size = count});
  return {p.Run("aten.gather.default", {keys, dim, order}),
          p.Run("aten.gather.default", {others, dim, order})};
}

void TopK(const Call& call, LocalProgram& p) {
  const TensorSpec& self = call.Tensor("self");
  const int dim = LaneDim(call);
  const int64_t k = call.Int("k");
  const bool largest = call.Bool("largest");
  const Piece piece = p.PieceOf("self");
  const Piece candidates = {IntList(self.dims(), 0), p.PieceOf(Result(0)).shape};
  // NaN sorts above every number.
  const Value worst = !largest && IsFloating(self.dtype) ? std::numeric_limits<double>::quiet_NaN()
                                                         : ExtremeOf(self.dtype, !largest);
  const std::vector<Value> own = p.RunItself({{"k", std::min(k, piece.shape[dim])}});
  Value values = p.AllGather(Excerpt(p, own[0], candidates, worst), dim);
  Value indices =
      p.AllGather(Excerpt(p, Shifted(p, own[1], piece.offsets[dim]), candidates, kNoIndex), dim);
  // What a short piece is padded with must lose a tie to the elements of later pieces.
  if (PieceSizes(self.shape[dim], p.LayoutOf("self"), dim, p.mesh())->back() < k) {
    const auto by_index = Sorted(p, indices, values, dim, false, k * p.PieceCount("self", dim));
    indices = by_index[0];
    values = by_index[1];
  }
  p.Return(Sorted(p, values, indices, dim, largest, k));
}

// ---- cumsum and cumprod. A piece's running results lack only the total of the pieces before it.

void StateScan(const Call& call, Collectives& c) {
  c.AllGather({.of = "self", .along = LaneDims(call), .dtype = Widened(call.output().dtype)});
}

void Scan(const Call& call, LocalProgram& p) {
  const bool is_sum = call.op().origin().schema.name == "cumsum";
  const int dim = LaneDim(call);
  const DType dtype = call.output().dtype;
  const DType wide = Widened(dtype);
  Value running = p.RunItself({{"self", Converted(p, p.Arg("self"), dtype)}, {"dtype", wide}})[0];
  Piece last = {IntList(call.output().dims(), 0), p.PieceOf("self").shape};
  last.offsets[dim] = std::exchange(last.shape[dim], 1) - 1;
  const Value totals = p.AllGather(Excerpt(p, running, last, is_sum ? 0 : 1), dim);
  if (const int64_t earlier = p.PieceIndex("self", dim); earlier > 0) {
    const Value before = Narrowed(p, totals, dim, {.size = earlier});
    const Value carry =
        is_sum ? p.Run("aten.sum.dim_IntList", {before, IntList{dim}, true}, {{"dtype", wide}})
               : p.Run("aten.prod.dim_int", {before, dim, true}, {{"dtype", wide}});
    running = p.Run(is_sum ? "aten.add.Tensor" : "aten.mul.Tensor", {running, carry});
  }
  p.Return({Converted(p, running, dtype)});
}

}  // namespace

constexpr Rewrite kSplitExtreme = {"share_extremes", Extreme, StateExtreme, /*composes=*/true};
constexpr Rewrite kSplitTopK = {"share_candidates", TopK, StateTopK, true};
constexpr Rewrite kSplitScan = {"carry_totals", Scan, StateScan, true};

}  // namespace shardwise::reduction
