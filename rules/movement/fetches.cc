#include "rules/movement/fetches.h"

#include <algorithm>
#include <vector>

#include "engine/op/steps.h"
#include "rules/movement/dims.h"
#include "rules/movement/window.h"

namespace shardwise {
namespace {

using Footprints = absl::InlinedVector<Footprint, 2>;

// ---- Padding, rolling and flipping.

void StatePadded(const Call& call, Collectives& c) {
  const IntList& pad = call.Ints("pad");
  Footprints footprints;
  for (int i = 0; i < pad.size(); i += 2) {
    const int dim = call.Tensor("self").dims() - 1 - i / 2;
    if (Contains(PaddedDims(call), dim)) footprints.push_back({.dim = dim, .offset = -pad[i]});
  }
  c.Fetch("self", "result", footprints);
}

void Padded(const Call& call, LocalProgram& p) { p.Return({p.Fetch(call.Get("value"))}); }

void StateRolled(const Call& call, Collectives& c) {
  const TensorSpec& self = call.Tensor("self");
  std::array<int64_t, kMaxDims> shifts = {};
  DimSet rolled = 0;
  for (size_t i = 0; i < call.Ints("shifts").size(); ++i) {
    const int dim = call.Ints("dims").empty() ? 0 : WrapDim(call.Ints("dims")[i], self.dims());
    const int64_t size = std::max<int64_t>(self.shape[dim], 1);
    shifts[dim] = (shifts[dim] + call.Ints("shifts")[i] % size + size) % size;
    rolled |= DimSet{call.Ints("shifts")[i] != 0} << dim;
  }
  Footprints footprints;
  for (int dim = 0; dim < self.dims(); ++dim) {
    // The shorter way round.
    const int64_t offset = (2 * shifts[dim] > self.shape[dim] ? self.shape[dim] : 0) - shifts[dim];
    if (Contains(rolled, dim)) footprints.push_back({.dim = dim, .offset = offset, .wraps = true});
  }
  c.Fetch("self", "result", footprints);
}

void AsFetched(const Call& call, LocalProgram& p) {
  p.Return({Converted(p, p.Fetch(), call.output().dtype)});
}

void StateFlipped(const Call& call, Collectives& c) {
  const TensorSpec& self = call.Tensor("self");
  Footprints footprints;
  for (const int64_t named : call.Ints("dims")) {
    const int dim = WrapDim(named, self.dims());
    footprints.push_back({.dim = dim, .stride = -1, .offset = self.shape[dim] - 1});
  }
  c.Fetch("self", "result", footprints);
}

void Flipped(const Call& /*call*/, LocalProgram& p) {
  p.Return(p.RunItself({{"self", p.Fetch()}}));
}

// ---- Joining and cutting, in one exchange for the whole list.

void StateJoined(const Call& call, Collectives& c) {
  c.Fetch("tensors", "result", {{.dim = WrapDim(call.Int("dim"), call.output().dims())}});
}

void StateParts(const Call& call, Collectives& c) {
  c.Fetch("self", "result", {{.dim = DimOfSelf(call)}});
}

void Parts(const Call& call, LocalProgram& p) {
  const int dim = DimOfSelf(call);
  IntList sizes;
  for (int i = 0; i < call.outputs().size(); ++i) sizes.push_back(p.PieceOf(Result(i)).shape[dim]);
  p.Return(p.RunAll("aten.split_with_sizes_copy.default", {p.Fetch(), sizes, dim}));
}

// ---- Slices.

// Element i of a slice is element `first` + i * `step` of its whole.
struct Slice {
  int dim = 0;
  int64_t first = 0;
  int64_t step = 1;
};

Slice SliceOf(const Call& call, const Shape& whole) {
  const ViewWindow window = *(call.Has("length") ? NarrowWindow : SliceWindow)(call, whole);
  const int dim = WrapDim(call.Int("dim"), static_cast<int>(whole.size()));
  // A step past the dim's end takes as little as one of that size does.
  return {dim, window.origin[dim], std::min(window.runs[dim].step, whole[dim] + 1)};
}

void StateSlice(const Call& call, Collectives& c) {
  const Slice slice = SliceOf(call, call.Tensor("self").shape);
  c.Fetch("self", "result", {{slice.dim, slice.step, slice.first}});
}

void Sliced(const Call& call, LocalProgram& p) {
  const Slice slice = SliceOf(call, call.Tensor("self").shape);
  const Value box = p.Fetch();
  p.Return({slice.step == 1
                ? box
                : p.Run("aten.slice.Tensor", {box, slice.dim, 0, Value(), slice.step})});
}

// The elements of a slice that fall on a piece of its whole.
Footprint Within(const Slice& slice) {
  return {.dim = slice.dim, .offset = -slice.first, .divisor = slice.step};
}

const char* SliceOperand(const Call& call) { return call.Has("src") ? "src" : "grad_output"; }

void StateScattered(const Call& call, Collectives& c) {
  c.Fetch(SliceOperand(call), "result", {Within(SliceOf(call, call.output().shape))});
}

void Scattered(const Call& call, LocalProgram& p) {
  const Slice slice = SliceOf(call, call.output().shape);
  const Piece piece = p.PieceOf("result");
  const Interval box = Within(slice).Of({piece.offsets[slice.dim], piece.shape[slice.dim]});
  const int64_t first = std::clamp<int64_t>(0, box.start, box.end());
  const int64_t end =
      std::clamp(call.Tensor(SliceOperand(call)).shape[slice.dim], first, box.end());
  const Value part = Narrowed(p, p.Fetch(), slice.dim, {first - box.start, end - first});
  const int64_t start =
      first == end ? 0 : slice.first + first * slice.step - piece.offsets[slice.dim];
  p.Return(p.RunItself({{SliceOperand(call), part},
                        {"start", start},
                        {"end", first == end ? 0 : start + (end - first - 1) * slice.step + 1},
                        {"step", slice.step}}));
}

}  // namespace

DimSet PaddedDims(const Call& call) {
  const IntList& pad = call.Ints("pad");
  DimSet padded = 0;
  for (int i = 0; i < pad.size(); ++i) {
    if (pad[i] != 0) padded |= 1U << (call.Tensor("self").dims() - 1 - i / 2);
  }
  return padded;
}

void SplitAndFetch(const Call& call, Strategies& s, DimSet dims, const Rewrite& rewrite) {
  if (!s.features().collectives || call.outputs().empty()) return;
  for (int dim = 0; dim < call.output().dims(); ++dim) {
    if (!Contains(dims, dim)) continue;
    RowBuilder row = s.Row().WithRewrite(rewrite);
    for (int slot = 0; slot < call.slots().size(); ++slot) {
      // cat passes over a tensor of shape [0] among larger ones.
      if (call.slots()[slot]->dims() == call.output().dims())
        row.SetSlot(slot, Placement::Shard(dim));
    }
  }
}

constexpr Rewrite kFetchPadded = {"fetch", Padded, StatePadded, /*composes=*/true};
constexpr Rewrite kFetchRolled = {"fetch", AsFetched, StateRolled, true};
constexpr Rewrite kFetchFlipped = {"fetch", Flipped, StateFlipped, true};
constexpr Rewrite kFetchJoined = {"fetch", AsFetched, StateJoined, true};
constexpr Rewrite kFetchParts = {"fetch", Parts, StateParts, true};
constexpr Rewrite kFetchSlice = {"fetch", Sliced, StateSlice, true};
constexpr Rewrite kFetchIntoSlice = {"fetch", Scattered, StateScattered, true};

}  // namespace shardwise
