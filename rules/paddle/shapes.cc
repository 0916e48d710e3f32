// Ops that reshape, repeat, join, cut or pad a tensor, and their gradients.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/reshapes.h"
#include "rules/movement/reshape.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"

namespace shardwise::paddle {
namespace {

// ---- reshape. It is no adapter of `view`, since a 0 in its shape copies a dim of `x`.

int64_t ProductOfPositive(const Shape& shape) {
  Shape positive;
  std::ranges::copy_if(shape, std::back_inserter(positive), [](int64_t size) { return size > 0; });
  return ElementCount(positive);
}

// An empty tensor needs a 0 in its new shape. Where copying gives none, a 0 stands for itself.
Shape ShapeForEmpty(const Call& call, Shape copied) {
  const Shape& given = call.Ints("shape");
  // A rank's local shape is exact, whatever its piece of `x` has on those dims.
  const absl::Span<const Slot> declared = call.declared_outputs();
  if (declared.size() == 1 && declared[0] && declared[0]->elements() == 0) {
    const auto fits = [](int64_t size, int64_t wanted) { return size <= 0 || size == wanted; };
    if (std::ranges::equal(given, declared[0]->shape, fits)) return declared[0]->shape;
  }
  auto* const open = std::ranges::find(copied, -1);
  if (std::ranges::count(copied, 0) == 0) return open == copied.end() ? given : copied;
  // Beside a 0, the -1 takes what is left of the other sizes.
  const int64_t elements = ProductOfPositive(call.Tensor("x").shape);
  const int64_t known = ProductOfPositive(copied);
  if (open != copied.end() && elements % known == 0) *open = elements / known;
  return copied;
}

absl::Status InferReshape(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  Shape shape = call.Ints("shape");
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 0) continue;
    if (dim < x.dims()) {
      shape[dim] = x.shape[dim];
    } else if (x.elements() > 0) {
      return BadArgument(call, "shape", "a 0 only where 'x' has a dim to copy");
    }
  }
  return AddReshaped(call, x, "shape", x.elements() > 0 ? shape : ShapeForEmpty(call, shape));
}

// A -1 for the one empty dim means the same to every release of Paddle.
void InferEmptyDim(const Call& /*call*/, LocalProgram& p) {
  Shape shape = p.PieceOf("result").shape;
  if (std::ranges::count(shape, 0) == 1) std::ranges::replace(shape, 0, -1);
  p.Return(p.RunItself({{"shape", std::move(shape)}}));
}

constexpr Rewrite kInferEmptyDim = {"infer_empty_dim", InferEmptyDim};

void Reshape(const Call& call, Strategies& s) {
  const TensorSpec& x = call.Tensor("x");
  const Shape& shape = call.output().shape;
  s.Selects({"x"});
  if (s.features().any() || x.elements() == 0) return void(s.Reshapes("x"));
  // A caller that asks for no feature may read the 0 in an empty piece's shape as a copy.
  ForEachLeadingPair(x.shape, shape, [&](int from, int to) {
    RowBuilder row = s.Row().Shard(from, {"x"}).Shard(to, kAllResults).Aligned("x", shape[to]);
    if (from != to) row.NonEmpty("x").ElseRewrite(kInferEmptyDim);
  });
}

// ---- flatten and unsqueeze, whose arguments mean the same on a piece.

struct Merged {
  int first = 0;
  int last = 0;
};

Merged MergedDims(const Call& call) {
  const int dims = call.Tensor("x").dims();
  return {WrapDim(call.Int("start_axis"), dims), WrapDim(call.Int("stop_axis"), dims)};
}

absl::Status InferFlatten(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(CheckDim(call, "start_axis", x.dims()).status());
  RETURN_IF_ERROR(CheckDim(call, "stop_axis", x.dims()).status());
  const auto [first, last] = MergedDims(call);
  if (last < first) return BadArgument(call, "stop_axis", "a dim that is not before 'start_axis'");
  Shape shape = x.dims() == 0 ? Shape{1} : x.shape;
  shape[first] = ElementCount(absl::MakeSpan(shape).subspan(first, last + 1 - first));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  call.AddOutput(std::move(shape), x.dtype);
  return absl::OkStatus();
}

void Flatten(const Call& call, Strategies& s) {
  const TensorSpec& x = call.Tensor("x");
  s.Selects({"x"});
  // Without a dim of size 0 or 1, a view pairs no dims that flatten keeps apart.
  if (std::ranges::all_of(x.shape, [](int64_t size) { return size > 1; })) {
    return void(s.Reshapes("x"));
  }
  const auto [first, last] = MergedDims(call);
  int leading = first;
  while (leading < last && x.shape[leading] == 1) ++leading;
  for (int dim = 0; dim < x.dims(); ++dim) {
    if (dim < first || dim > last) {
      s.Row().Shard(dim, {"x"}).Shard(dim < first ? dim : dim - (last - first), kAllResults);
    } else if (dim == leading && x.elements() > 0) {
      s.Row().Shard(dim, {"x"}).Shard(first, kAllResults).Aligned("x", call.output().shape[first]);
    }
  }
}

// For each dim of the result, the dim of `x` that it is, or -1. Each axis counts those before it.
absl::StatusOr<IntList> DimsAfterUnsqueeze(const Call& call) {
  IntList sources;
  for (int dim = 0; dim < call.Tensor("x").dims(); ++dim) sources.push_back(dim);
  for (const int64_t axis : call.Ints("axis")) {
    const int dims = static_cast<int>(sources.size()) + 1;
    if (axis < -dims || axis >= dims) {
      return BadArgument(call, "axis", "places among the dims so far");
    }
    sources.insert(sources.begin() + WrapDim(axis, dims), -1);
  }
  return sources;
}

absl::Status InferUnsqueeze(Call& call) {
  ASSIGN_OR_RETURN(Shape shape, DimsAfterUnsqueeze(call));
  for (int64_t& size : shape) size = size < 0 ? 1 : call.Tensor("x").shape[size];
  call.AddOutput(std::move(shape), call.Tensor("x").dtype);
  return absl::OkStatus();
}

void Unsqueeze(const Call& call, Strategies& s) {
  const IntList sources = *DimsAfterUnsqueeze(call);
  for (int dim = 0; dim < sources.size(); ++dim) {
    if (sources[dim] >= 0) s.Row().Shard(static_cast<int>(sources[dim]), {"x"}).Shard(dim, {"out"});
  }
  s.Selects({"x"});
}

// ---- Expanding.

void ExpandAs(const Call& /*call*/, Strategies& s) {
  s.Selects({"x"}).AlsoPartial("y").Pointwise();
}

void PassLocalShape(const Call& call, LocalProgram& p) {
  p.Return(p.RunItself({{call.schema().arguments[2].name, p.PieceOf("out_grad").shape}}));
}

constexpr Rewrite kLocalShape = {"local_shape", PassLocalShape};

const Rewrite* LocalShape(const Call& /*call*/) { return &kLocalShape; }

// ---- Slices. Their bounds are read as Python reads them.

Cut CutOf(int64_t size, int64_t start, int64_t end, int64_t step) {
  const auto bound = [&](int64_t place) {
    return std::clamp<int64_t>(place < 0 ? place + size : place, step < 0 ? -1 : 0,
                               step < 0 ? size - 1 : size);
  };
  const int64_t span = step < 0 ? bound(start) - bound(end) : bound(end) - bound(start);
  return {bound(start), step, span > 0 ? std::abs((span - 1) / step) + 1 : 0};
}

DimSet DroppedDims(const Call& call) {
  return call.Has("decrease_axis") ? DimsOf(call, "decrease_axis", First(call).dims()) : 0;
}

absl::Status InferSlice(Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Cut> cuts, CutsOf(call));
  if (call.Has("decrease_axis")) {
    RETURN_IF_ERROR(CheckDims(call, "decrease_axis", First(call).dims()).status());
  }
  Shape shape;
  for (int dim = 0; dim < cuts.size(); ++dim) {
    if (!Contains(DroppedDims(call), dim)) {
      shape.push_back(cuts[dim].count);
    } else if (cuts[dim].count != 1) {
      return BadArgument(call, "decrease_axis", "dims of which the slice takes one element");
    }
  }
  call.AddOutput(std::move(shape), First(call).dtype);
  return absl::OkStatus();
}

// Bounds that take all of a dim take all of each piece too.
void Slice(const Call& call, Strategies& s) {
  const Operand input(call.schema().arguments[0].name);
  const std::vector<Cut> cuts = *CutsOf(call);
  for (int dim = 0, kept = 0; dim < cuts.size(); ++dim) {
    if (Contains(DroppedDims(call), dim)) continue;
    if (cuts[dim].step == 1 && cuts[dim].count == First(call).shape[dim]) {
      s.Row().Shard(dim, {input}).Shard(kept, kAllResults);
    }
    ++kept;
  }
  s.Selects({input});
}

absl::Status InferPad(Call& call) {
  const IntList& paddings = call.Ints("paddings");
  if (paddings.size() != 2 * call.Tensor("x").shape.size() ||
      std::ranges::any_of(paddings, [](int64_t width) { return width < 0; })) {
    return BadArgument(call, "paddings", "two widths from 0 for each dim of 'x'");
  }
  return InferAsTarget(call);
}

absl::Status InferSplitEvenly(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckAxis(call, call.Tensor("x").dims()));
  const int64_t size = call.Tensor("x").size(dim);
  if (call.Int("num") > 0 && size % call.Int("num") == 0) return InferAsTarget(call);
  return BadArgument(call, "num", absl::StrCat("a divisor of ", size));
}

absl::Status InferRollGradient(Call& call) {
  RETURN_IF_ERROR(ExpectShape(call, "out_grad", call.Tensor("x").shape));
  return InferAsTarget(call);
}

constexpr std::string_view kReshapes = "f32[6,4,2], [0,-1]; f32[2,3,4], [6,4]";

constexpr Line kOps[] = {
    {.signature = "reshape(Tensor x, int[] shape)",
     .samples = kReshapes,
     .infer = InferReshape,
     .rule = Reshape,
     .size_argument = "shape"},
    {"reshape_(Tensor(a!) x, int[] shape) -> Tensor(a!) out", "reshape_", kReshapes},
    Own("flatten(Tensor x, int start_axis=1, int stop_axis=1)", InferFlatten, Flatten,
        "f32[3,4,2], 1, -1; f32[2,1,4,2,1], 1, 3; f32[], 0, -1"),
    {"squeeze(Tensor x, int[] axis=[])", "squeeze.dims(x, axis or range(x.ndim))",
     "f32[1,4,1,3], [0,-1]; f32[5,1]"},
    Own("unsqueeze(Tensor x, int[] axis=[])", InferUnsqueeze, Unsqueeze, "f32[5,4], [0,2,-1]"),
    {"transpose(Tensor x, int[] perm)", "permute"},
    {"transpose_grad(Tensor out_grad, int[] perm)",
     "permute(out_grad, [sum([i for i in range(len(perm)) if d in [perm[i], perm[i] + len(perm)]]) "
     "for d in range(len(perm))])",
     "f32[4,3,2], [1,-1,0]"},
    {"expand(Tensor x, int[] shape=[])"},
    {.signature = "expand_as(Tensor x, Tensor? y, int[] target_shape=[])",
     .same_as = "expand(x, target_shape or (y.shape if y else []))",
     .samples = "f32[4,1], f32[2,4,3]; f32[3], None, [4,3]; f32[1], f32[5], [5]",
     .rule = ExpandAs,
     .size_argument = "target_shape"},
    {"tile(Tensor x, int[] repeat_times=[])", "tile", "f32[5,3], [2]; f32[4], [2,1]"},
    {"roll(Tensor x, int[] shifts=[], int[] axis=[])", "roll", "f32[4,5], [2], [1]"},
    {"roll_grad(Tensor x, Tensor out_grad, int[] shifts, int[] axis)",
     "roll(out_grad, [-n for n in shifts], axis)",
     "f32[4,5], f32[4,5], [2], [-1]; f32[2,3], f32[2,3], [-1], []", InferRollGradient},
    {"triu(Tensor x, int diagonal)", "triu", "f32[2,5,4], -1"},
    {"triu_grad(Tensor out_grad, int diagonal)", "triu", "f32[2,3,4], 1"},
    // ATen lists the pairs from the last dim back.
    {"pad(Tensor x, int[] paddings, Scalar pad_value)",
     "constant_pad_nd(x, [paddings[i % 2 * 2 - 2 - i] for i in range(len(paddings))], pad_value)",
     "f32[4,3], [0,0,1,2], 1.5", InferPad},
    {"concat(Tensor[] x, Scalar axis=0)", "cat", "[f32[5,2], f32[5,4]], -1"},
    {"stack(Tensor[] x, int axis=0)"},
    {"split(Tensor x, int[] sections, int axis) -> Tensor[] out",
     "split_with_sizes(x, [x.shape[axis] - sum(sections) - 1 if n == -1 else n for n in sections], "
     "axis)",
     "f32[5,6], [1,-1,2], 1; f32[4,3], [1,3], 0"},
    {"split_with_num(Tensor x, int num, int axis) -> Tensor[] out",
     "split_with_sizes(x, [x.shape[axis] // num for i in range(num)], axis)", "f32[5,6], 2, -1",
     InferSplitEvenly},
    {"unbind(Tensor input, int axis=0) -> Tensor[] out"},
    Own("slice(Tensor input, int[] axes, int[] starts, int[] ends, int[] infer_flags, int[] "
        "decrease_axis)",
        InferSlice, Slice,
        "f32[3,5,4], [0,-1], [-2,1], [-1,99], [1,1], [0]; f32[5,4], [0], [-9], [5], [], []"),
    Own("strided_slice(Tensor x, int[] axes, int[] starts, int[] ends, int[] strides)", InferSlice,
        Slice, "f32[6,4,5], [0,2], [1,-1], [6,-9], [2,-2]"),
};

constexpr std::string_view kAsReshape = "aten.reshape(x, out_grad.shape)";

constexpr GradientLine kGradients[] = {
    {"reshape_grad(Tensor x, Tensor out_grad)", "f32[6,4,2], f32[24,2]", Reads::kShapes,
     kAsReshape},
    {"flatten_grad(Tensor x, Tensor out_grad)", "f32[3,4,2], f32[3,8]", Reads::kShapes, kAsReshape},
    {"squeeze_grad(Tensor x, Tensor out_grad, int[] axis)", "f32[4,1,3], f32[4,3], [1]",
     Reads::kShapes, kAsReshape},
    {"unsqueeze_grad(Tensor x, Tensor out_grad, int[] axis)", "f32[4,3], f32[4,1,3], [1]",
     Reads::kShapes},
    {.signature = "expand_grad(Tensor x, Tensor out_grad, int[] shape)",
     .samples = "f32[4,1], f32[2,4,3], [2,-1,3]",
     .reads = Reads::kShapes,
     .rewrite = LocalShape},
    {.signature = "expand_as_grad(Tensor x, Tensor out_grad, int[] target_shape)",
     .samples = "f32[4,1], f32[2,4,3], [2,4,3]",
     .reads = Reads::kShapes,
     .forward = "paddle.expand(x, target_shape or out_grad.shape)",
     .rewrite = LocalShape},
    {"tile_grad(Tensor x, Tensor out_grad, int[] repeat_times)", "f32[5,2], f32[2,5,6], [2,1,3]",
     Reads::kShapes},
    {"pad_grad(Tensor x, Tensor out_grad, int[] paddings, Scalar pad_value)",
     "f32[4,3], f32[4,6], [0,0,1,2], 1.5", Reads::kShapes, "paddle.pad(x, paddings, 0)"},
    {"concat_grad(Tensor[] x, Tensor out_grad, Scalar axis=0) -> Tensor[] x_grad",
     "[f32[5,2], f32[5,1]], f32[5,3], -1", Reads::kShapes},
    {"stack_grad(Tensor[] x, Tensor out_grad, int axis) -> Tensor[] x_grad",
     "[f32[4,3], f32[4,3]], f32[4,2,3], 1", Reads::kShapes},
    {"slice_grad(Tensor input, Tensor out_grad, int[] axes, int[] starts, int[] ends, int[] "
     "infer_flags, int[] decrease_axis) -> Tensor input_grad",
     "f32[3,5,4], f32[5,3], [0,-1], [-2,1], [-1,99], [1,1], [0]", Reads::kShapes},
    {"strided_slice_grad(Tensor x, Tensor out_grad, int[] axes, int[] starts, int[] ends, int[] "
     "strides)",
     "f32[4,5], f32[4,3], [1], [-1], [-9], [-2]", Reads::kShapes},
};

}  // namespace

absl::StatusOr<std::vector<Cut>> CutsOf(const Call& call) {
  const TensorSpec& input = First(call);
  const IntList& axes = call.Ints("axes");
  RETURN_IF_ERROR(CheckDims(call, "axes", input.dims()).status());
  if (input.dims() == 0 && !axes.empty())
    return BadArgument(call, "axes", "none, for a 0-d tensor");
  for (const std::string_view name : {"starts", "ends", "strides"}) {
    if (!call.Has(name) || call.Ints(name).size() == axes.size()) continue;
    return BadArgument(call, name,
                       absl::StrCat(Counted(axes.size(), "entry", "entries"), ", as 'axes'"));
  }
  std::vector<Cut> cuts;
  for (const int64_t size : input.shape) cuts.push_back({.count = size});
  for (int i = 0; i < axes.size(); ++i) {
    const int dim = WrapDim(axes[i], input.dims());
    const int64_t step = call.Has("strides") ? call.Ints("strides")[i] : 1;
    if (step == 0) return BadArgument(call, "strides", "no stride of 0");
    cuts[dim] = CutOf(input.shape[dim], call.Ints("starts")[i], call.Ints("ends")[i], step);
  }
  return cuts;
}

void AddReshapeAndCast(OpList& ops) {
  ops.push_back(Adapted("cast_(Tensor(a!) x, ScalarType dtype) -> Tensor(a!)",
                        "_to_copy(x, dtype=dtype)",
                        {"f32[6,5], float64", "f32[5], int32", "f32[5], bool", "i64[5], float32"}));
  ops.push_back({.schema = "reshape_(Tensor(a!) x, int[] shape) -> Tensor(a!)",
                 .infer = InferReshape,
                 .rule = Reshape,
                 .size_argument = "shape",
                 .samples = {"f32[6,4,2], [0,-1]", "f32[2,3,4], [6,4]", "f32[5,12], [0,4,3]",
                             "f32[0,4], [0,2,2]", "f32[3,0,2], [0,-1]", "f32[4,0], [0,4]",
                             "f32[0,4,2], [0,-1]"}});
}

Family ShapeOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
