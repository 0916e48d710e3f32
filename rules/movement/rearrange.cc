// Ops that repeat, reorder, pad or blank elements along some dims, and leave the others alone.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/op/program.h"
#include "rules/movement/dims.h"
#include "rules/movement/fetches.h"
#include "rules/movement/ops.h"

namespace shardwise {
namespace {

void CarryAllBut(const Call& call, DimSet changed, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (!Contains(changed, dim)) CarrySplit(s, dim, dim);
  }
}

absl::Status InferRepeat(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  Shape shape = call.Ints("repeats");
  const int dims = static_cast<int>(shape.size());
  if (dims < self.dims()) return BadArgument(call, "repeats", "a count for each dim of 'self'");
  for (int dim = 0; dim < dims; ++dim) {
    if (shape[dim] < 0 || __builtin_mul_overflow(shape[dim], self.size(dim - dims), &shape[dim])) {
      return BadArgument(call, "repeats", "counts from 0 that a tensor has room for");
    }
  }
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void Repeat(const Call& call, Strategies& s) {
  const IntList& repeats = call.Ints("repeats");
  for (int from_end = -call.Tensor("self").dims(); from_end < 0; ++from_end) {
    if (repeats.end()[from_end] == 1) CarrySplit(s, from_end, from_end);
  }
  s.Selects({"self"});
}

absl::Status InferFlip(Call& call) {
  RETURN_IF_ERROR(CheckDims(call, "dims", call.Tensor("self").dims()).status());
  return InferLikeFirst(call);
}

void Flip(const Call& call, Strategies& s) {
  const DimSet flipped = DimsOf(call, "dims", call.Tensor("self").dims());
  CarryAllBut(call, flipped, s);
  s.Selects({"self"});
  SplitAndFetch(call, s, flipped, kFetchFlipped);
}

absl::Status InferRoll(Call& call) {
  const int dims = call.Tensor("self").dims();
  const IntList& rolled = call.Ints("dims");
  const int shifts = std::max(static_cast<int>(rolled.size()), 1);
  if (call.Ints("shifts").size() != shifts) {
    return BadArgument(call, "shifts", Counted(shifts, "shift"));
  }
  // A dim may be named twice.
  for (const int64_t dim : rolled) {
    if (dim < -dims || dim >= dims) return BadArgument(call, "dims", "dims that 'self' has");
  }
  return InferLikeFirst(call);
}

void Roll(const Call& call, Strategies& s) {
  const IntList& shifts = call.Ints("shifts");
  const IntList& rolled = call.Ints("dims");
  DimSet changed = 0;
  for (int i = 0; i < shifts.size(); ++i) {
    if (shifts[i] == 0) continue;
    // With no dims, it rolls the flattened tensor.
    changed |= rolled.empty() ? ~DimSet{0} : 1U << WrapDim(rolled[i], call.Tensor("self").dims());
  }
  CarryAllBut(call, changed, s);
  s.Selects({"self"});
  if (!rolled.empty() || call.Tensor("self").dims() == 1)
    SplitAndFetch(call, s, changed, kFetchRolled);
}

// `pad` has a pair for each dim from the last one back. A negative entry crops.
absl::Status InferPad(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  const IntList& pad = call.Ints("pad");
  if (pad.size() % 2 != 0 || pad.size() / 2 > self.dims()) {
    return BadArgument(call, "pad", absl::StrCat("at most ", Counted(self.dims(), "pair")));
  }
  Shape shape = self.shape;
  for (const bool crops : {true, false}) {
    for (int i = 0; i < pad.size(); ++i) {
      int64_t& size = shape[self.dims() - 1 - i / 2];
      if ((pad[i] < 0) != crops) continue;
      if (__builtin_add_overflow(size, pad[i], &size) || size < 0) {
        return BadArgument(call, "pad", crops ? "no more cropped than there is" : "smaller pads");
      }
    }
  }
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void Pad(const Call& call, Strategies& s) {
  const IntList& pad = call.Ints("pad");
  CarryAllBut(call, PaddedDims(call), s);
  const bool fills = std::any_of(pad.begin(), pad.end(), [](int64_t width) { return width > 0; });
  const double fill = fills ? call.Float("value") : 0;
  s.SelectsOr(fill, {"self"});
  if (std::isinf(fill)) s.LinearIn({"self"});  // Like zero, it is the sum of its copies.
  SplitAndFetch(call, s, PaddedDims(call), kFetchPadded);
}

absl::Status InferTriangle(Call& call) {
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 2));
  return InferLikeFirst(call);
}

// The diagonal as it runs through this rank's block of the matrix.
void ShiftDiagonal(const Call& call, LocalProgram& p) {
  const TensorSpec& self = call.Tensor("self");
  const IntList offsets = p.PieceOf("self").offsets;
  const int64_t diagonal = std::clamp(call.Int("diagonal"), -self.size(-2), self.size(-1));
  p.Return(p.RunItself({{"diagonal", diagonal + offsets.end()[-2] - offsets.end()[-1]}}));
}

constexpr Rewrite kShiftDiagonal = {"shift_diagonal", ShiftDiagonal};

void Triangle(const Call& call, Strategies& s) {
  const int dims = call.Tensor("self").dims();
  for (int dim = 0; dim < dims; ++dim) {
    RowBuilder row = CarrySplit(s, dim, dim);
    if (dim >= dims - 2) row.WithRewrite(kShiftDiagonal);
  }
  s.SelectsOr(0, {"self"});
}

}  // namespace

void AddRearrangeOps(OpList& ops) {
  ops.push_back({.schema = "aten::repeat(Tensor self, SymInt[] repeats) -> Tensor",
                 .infer = InferRepeat,
                 .rule = Repeat,
                 .samples = {"f32[5,3], [2,1,2]", "i64[4,1], [1,0]"}});
  ops.push_back({.schema = "aten::flip(Tensor self, int[] dims) -> Tensor",
                 .infer = InferFlip,
                 .rule = Flip,
                 .samples = {"f32[4,5,3], [0,-1]", "f32[4], []", "f32[], [0]"}});
  ops.push_back({.schema = "aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor",
                 .infer = InferRoll,
                 .rule = Roll,
                 .samples = {"f32[4,5,3], [1,0,-5], [0,1,-1]", "f32[4,3], [5]",
                             "f32[5,4], [1,2], [1,1]", "f32[7], [-3]"}});
  ops.push_back(
      {.schema = "aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
       .infer = InferPad,
       .rule = Pad,
       .samples = {"f32[5,4], [1,2]", "f32[4,3], [0,0,-1,2], 1.5", "f32[3,4], [-1,-1], 2",
                   "i64[4,3], [0,1], -100.0"}});
  for (const char* name : {"tril", "triu"}) {
    ops.push_back(
        {.schema = absl::StrCat("aten::", name, "(Tensor self, SymInt diagonal=0) -> Tensor"),
         .infer = InferTriangle,
         .rule = Triangle,
         .forms = {absl::StrCat(name, "_"), absl::StrCat(name, ".out")},
         .samples = {"f32[2,5,4], -1", "bool[4,6]", "f32[3,4], 9"}});
  }
}

}  // namespace shardwise
