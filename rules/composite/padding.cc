// `pad` in all its modes, and the ops behind those that copy elements from near the edges.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/op/adapter.h"
#include "engine/op/steps.h"
#include "rules/composite/ops.h"
#include "rules/movement/dims.h"
#include "rules/movement/fetches.h"

namespace shardwise {
namespace {

constexpr int kMostPaddedDims = 3;

// `pad` has a pair for each dim from the last one back. A negative entry crops.
absl::StatusOr<Shape> PaddedShape(const Call& call, std::string_view name, std::string_view mode) {
  const TensorSpec& self = call.Tensor("self");
  const IntList& pad = call.Ints(name);
  const int pairs = static_cast<int>(pad.size() / 2);
  const int leading = self.dims() - pairs;
  if (pad.size() % 2 != 0 || pairs < 1 || pairs > kMostPaddedDims || leading < 1 || leading > 2) {
    return BadArgument(call, name, "1 to 3 pairs, for all dims but the first one or two");
  }
  if (std::count(self.shape.begin() + leading - 1, self.shape.end(), 0) > 0) {
    return BadArgument(call, "self", "no empty dim but the batch");
  }
  Shape shape = self.shape;
  for (int i = 0; i < pad.size(); ++i) {
    const int dim = self.dims() - 1 - i / 2;
    const int64_t size = self.shape[dim];
    const int64_t most = mode == "replicate" ? kMaxTensorBytes : size - (mode == "reflect" ? 1 : 0);
    if (pad[i] > most)
      return BadArgument(call, name, absl::StrCat("at most ", most, " on dim ", dim));
    if (pad[i] <= -size ||
        std::min<int64_t>(pad[i ^ 1], 0) <= -size - std::min<int64_t>(pad[i], 0)) {
      return BadArgument(call, name, "less cropped than there is");
    }
    shape[dim] += pad[i];
  }
  return shape;
}

absl::Status InferPad(Call& call) {
  const std::string_view mode = call.String("mode");
  if (mode == "constant") return InferAsTarget(call);
  if (mode != "reflect" && mode != "replicate" && mode != "circular") {
    return BadArgument(call, "mode", "'constant', 'reflect', 'replicate' or 'circular'");
  }
  if (call.FloatOr("value", 0) != 0) return BadArgument(call, "value", "None in this mode");
  ASSIGN_OR_RETURN(Shape shape, PaddedShape(call, "pad", mode));
  call.AddOutput(std::move(shape), call.Tensor("self").dtype);
  return absl::OkStatus();
}

// ---- A padded dim that is split. Each rank fetches a stretch, and pads that where it has an edge.

struct PaddedDim {
  int dim;
  int pair;  // The place of `before` in the argument.
  int64_t before;
  int64_t after;
  int64_t size;  // Without them.
};

bool IsBackward(const Call& call) { return call.Has("grad_output"); }
const char* PadName(const Call& call) { return IsBackward(call) ? "padding" : "pad"; }
bool Wraps(const Call& call) { return !IsBackward(call) && call.String("mode") == "circular"; }

std::vector<PaddedDim> PaddedDimsOf(const Call& call) {
  const IntList& pad = call.Ints(PadName(call));
  const TensorSpec& self = call.Tensor("self");
  std::vector<PaddedDim> dims;
  for (int pair = 0; pair < pad.size(); pair += 2) {
    const int dim = self.dims() - 1 - pair / 2;
    if (pad[pair] == 0 && pad[pair + 1] == 0) continue;
    dims.push_back({dim, pair, pad[pair], pad[pair + 1], self.shape[dim]});
  }
  return dims;
}

// A mirror image lies up to twice the padding from its source, and a repeat up to once.
Footprint FootprintOf(const Call& call, const PaddedDim& d) {
  if (Wraps(call)) return {.dim = d.dim, .offset = -d.before, .wraps = true};
  const bool mirrors = IsBackward(call) ? call.schema().name.starts_with("reflection")
                                        : call.String("mode") == "reflect";
  const int64_t reach = mirrors ? 2 : 1;
  return {.dim = d.dim,
          .offset = IsBackward(call) ? d.before - reach * d.before : -d.before - reach * d.after,
          .span = reach * (d.before + d.after) + 1};
}

void StateEdges(const Call& call, Collectives& c) {
  std::vector<Footprint> footprints;
  for (const PaddedDim& d : PaddedDimsOf(call)) footprints.push_back(FootprintOf(call, d));
  c.Fetch(IsBackward(call) ? "grad_output" : "self", "result", footprints);
}

// Pads a stretch that is long enough for any mirror image, and keeps the rank's piece of that.
void FetchEdges(const Call& call, LocalProgram& p) {
  const Value fetched = p.Fetch();
  const Piece own = p.PieceOf("result");
  if (Wraps(call) || ShapeOf(fetched).empty()) return p.Return({fetched});
  if (ElementCount(own.shape) == 0) {
    return p.Return({p.Run("aten.new_zeros.default", {p.Arg("self"), own.shape})});
  }
  const bool is_backward = IsBackward(call);
  IntList pad = call.Ints(PadName(call));
  Piece taken = {IntList(own.shape.size(), 0), ShapeOf(fetched)};
  Piece kept = {taken.offsets, own.shape};
  Shape unpadded = own.shape;
  for (const PaddedDim& d : PaddedDimsOf(call)) {
    // Both stretches count from the first element that is not padding.
    const int64_t first_fetched =
        FootprintOf(call, d).Of({own.offsets[d.dim], own.shape[d.dim]}).start -
        (is_backward ? d.before : 0);
    const int64_t first_own = own.offsets[d.dim] - (is_backward ? 0 : d.before);
    const int64_t margin = 2 * (d.before + d.after) + 1;
    const int64_t start = std::max(first_own - margin, -d.before);
    const int64_t end = std::min(first_own + own.shape[d.dim] + margin, d.size + d.after);
    const Interval inner = {std::max<int64_t>(start, 0),
                            std::min(end, d.size) - std::max<int64_t>(start, 0)};
    const Interval outer = {start, end - start};
    pad[d.pair] = inner.start - start;
    pad[d.pair + 1] = end - inner.end();
    unpadded[d.dim] = inner.size;
    taken.offsets[d.dim] = (is_backward ? outer : inner).start - first_fetched;
    taken.shape[d.dim] = (is_backward ? outer : inner).size;
    kept.offsets[d.dim] = first_own - (is_backward ? inner : outer).start;
  }
  const Value source = Excerpt(p, fetched, taken);
  Keywords changed = {{PadName(call), pad}, {is_backward ? "grad_output" : "self", source}};
  if (is_backward) {
    changed.emplace_back("self", p.Run("aten.new_zeros.default", {p.Arg("self"), unpadded}));
  }
  p.Return({Excerpt(p, p.RunItself(changed)[0], kept)});
}

constexpr Rewrite kFetchEdges = {"fetch", FetchEdges, StateEdges, /*composes=*/true};

// A crop would move the edge.
void SplitPadded(const Call& call, Strategies& s) {
  DimSet dims = 0;
  for (const PaddedDim& d : PaddedDimsOf(call)) {
    if (d.before < 0 || d.after < 0) return;
    dims |= 1U << d.dim;
  }
  SplitAndFetch(call, s, dims, kFetchEdges);
}

// ---- Rules.

// ATen takes an empty batch, and no other empty dim.
void SplitUnpadded(const Call& call, const IntList& pad, Operands operands, Strategies& s) {
  const int dims = call.Tensor("self").dims();
  for (int dim = 0; dim < dims; ++dim) {
    const size_t pair = 2 * static_cast<size_t>(dims - 1 - dim);
    if (pair < pad.size() && (pad[pair] != 0 || pad[pair + 1] != 0)) continue;
    RowBuilder row = s.Row().Shard(dim, operands);
    if (pair <= pad.size()) row.NonEmpty("self");
  }
}

void PadFromEdges(const Call& call, Strategies& s) {
  SplitUnpadded(call, call.Ints("pad"), {"self", "result"}, s);
  s.Selects({"self"});
  SplitPadded(call, s);
}

void PadBackward(const Call& call, Strategies& s) {
  SplitUnpadded(call, call.Ints("padding"), {"grad_output", "self", "result"}, s);
  s.LinearIn({"grad_output"}).IgnoresValuesOf("self");
  SplitPadded(call, s);
}

absl::Status ExpectPairs(const Call& call, int pairs) {
  if (call.Ints("padding").size() == 2 * static_cast<size_t>(pairs)) return absl::OkStatus();
  return BadArgument(call, "padding", Counted(pairs, "pair"));
}

struct Sample {
  int pairs;
  std::string_view padded;
  std::string_view arguments;
};

void AddEdgePads(OpList& ops, std::string_view stem, std::string_view mode, const Sample& sample) {
  const int pairs = sample.pairs;
  const std::string name = absl::StrCat("aten::", stem, "_pad", pairs, "d");
  const std::string rest = absl::StrCat("Tensor self, SymInt[", 2 * pairs, "] padding) -> Tensor");
  const auto forward = [pairs](Call& call) -> absl::Status {
    RETURN_IF_ERROR(ExpectPairs(call, pairs));
    return InferAsTarget(call);
  };
  const auto backward = [pairs, mode](Call& call) -> absl::Status {
    RETURN_IF_ERROR(ExpectPairs(call, pairs));
    ASSIGN_OR_RETURN(const Shape shape, PaddedShape(call, "padding", mode));
    RETURN_IF_ERROR(ExpectShape(call, "grad_output", shape));
    call.AddOutput(call.Tensor("self").shape, call.Tensor("self").dtype);
    return absl::OkStatus();
  };
  ops.push_back(Composite(absl::StrCat(name, "(", rest),
                          absl::StrCat("pad(self, padding, '", mode, "')"), forward,
                          {std::string(sample.arguments)}));
  ops.push_back({.schema = absl::StrCat(name, "_backward(Tensor grad_output, ", rest),
                 .infer = backward,
                 .rule = PadBackward,
                 .samples = {absl::StrCat(sample.padded, ", ", sample.arguments)}});
}

}  // namespace

void AddPaddingOps(OpList& ops) {
  ops.push_back(Composite(
      R"(aten::pad(Tensor self, SymInt[] pad, str mode="constant", float? value=None) -> Tensor)",
      "constant_pad_nd(self, pad, value or 0) if mode == 'constant'", InferPad,
      {"f32[5,4], [1,2]", "f32[4,3], [0,0,-1,2], value=1.5", "f32[3,4,2], [0,0,2,1], 'circular'",
       "f32[3,4], [-1,2], 'circular'", "f32[1,9,4], [3,1,1,2], 'reflect'"},
      PadFromEdges));
  for (const Sample& sample : {Sample{1, "f32[3,2,5]", "f32[3,2,4], [2,-1]"},
                               Sample{2, "f32[2,12,4]", "f32[2,9,2], [1,1,2,1]"},
                               Sample{3, "f32[2,2,3,1,3]", "f32[2,2,2,1,2], [1,0,0,0,0,1]"}}) {
    AddEdgePads(ops, "reflection", "reflect", sample);
    AddEdgePads(ops, "replication", "replicate", sample);
  }
}

}  // namespace shardwise
