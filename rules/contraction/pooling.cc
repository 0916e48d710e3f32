// Average and max pooling over one to three spatial dims, by a sliding window or adaptive.
#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/steps.h"
#include "engine/op/strategies.h"
#include "rules/contraction/halo.h"
#include "rules/contraction/ops.h"
#include "rules/contraction/window.h"
#include "rules/movement/fetches.h"

namespace shardwise {
namespace {

struct Pool {
  int spatial = 2;
  bool is_max = false;
  bool is_adaptive = false;
  bool takes_no_channels = false;

  // The first dim of `self` that ATen wants not to be empty.
  int FirstFilled(const TensorSpec& self) const {
    if (takes_no_channels) return self.dims() - spatial;
    return is_adaptive ? 1 : self.dims() - spatial - 1;
  }
};

// ---- Shapes.

absl::Status CheckSelf(const Call& call, Pool pool) {
  const TensorSpec& self = call.Tensor("self");
  if (self.dims() != pool.spatial + 1 && self.dims() != pool.spatial + 2) {
    return BadArgument(call, "self",
                       absl::StrCat(pool.spatial + 1, " or ", pool.spatial + 2, " dims"));
  }
  if (self.dtype == DType::kBool || IsComplex(self.dtype)) {
    return BadArgument(call, "self", "a real dtype");
  }
  if (pool.is_adaptive || call.Has("grad_output") ||
      !(pool.is_max || self.dtype == DType::kInt64)) {
    RETURN_IF_ERROR(ExpectFloating(call, "self"));
  }
  return ExpectFilledFrom(call, "self", pool.FirstFilled(self));
}

absl::Status CheckWindows(const Call& call, int spatial) {
  RETURN_IF_ERROR(CheckPerDim(call, "kernel_size", spatial, 1));
  if (!call.Ints("stride").empty()) RETURN_IF_ERROR(CheckPerDim(call, "stride", spatial, 1));
  RETURN_IF_ERROR(CheckPerDim(call, "padding", spatial, 0));
  if (call.Has("dilation")) RETURN_IF_ERROR(CheckPerDim(call, "dilation", spatial, 1));
  if (call.IntOr("divisor_override", 1) == 0) {
    return BadArgument(call, "divisor_override", "a number other than 0");
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> SlidingShape(const Call& call, Pool pool) {
  RETURN_IF_ERROR(CheckWindows(call, pool.spatial));
  Shape shape = call.Tensor("self").shape;
  for (int dim = 0; dim < pool.spatial; ++dim) {
    const Window window = PoolWindow(call, dim);
    if (window.padding > window.size / 2) {
      return BadArgument(call, "padding", "at most half of the kernel size");
    }
    int64_t& size = shape.end()[dim - pool.spatial];
    // ATen's 3-d average does not count the padding here.
    const bool is_short = pool.spatial == 3 && !pool.is_max && size < window.size;
    size = window.Steps(size, call.Bool("ceil_mode"));
    if (size == 0 || is_short) return BadArgument(call, "self", "room for one window");
  }
  return shape;
}

// A backward op has no `output_size`, and goes by the gradient.
absl::StatusOr<Shape> AdaptiveShape(const Call& call, Pool pool) {
  const bool is_backward = call.Has("grad_output");
  if (!is_backward && call.Ints("output_size").size() != pool.spatial) {
    return BadArgument(call, "output_size", absl::StrCat("a list of ", pool.spatial));
  }
  RETURN_IF_ERROR(is_backward ? ExpectFilledFrom(call, "grad_output", 1)
                              : CheckPerDim(call, "output_size", pool.spatial, 0));
  Shape shape = call.Tensor("self").shape;
  for (int dim = -pool.spatial; dim < 0; ++dim) {
    shape.end()[dim] =
        is_backward ? call.Tensor("grad_output").size(dim) : call.Ints("output_size").end()[dim];
  }
  return shape;
}

absl::StatusOr<Shape> PooledShape(const Call& call, Pool pool) {
  RETURN_IF_ERROR(CheckSelf(call, pool));
  return pool.is_adaptive ? AdaptiveShape(call, pool) : SlidingShape(call, pool);
}

absl::Status InferForward(Call& call, Pool pool) {
  ASSIGN_OR_RETURN(const Shape shape, PooledShape(call, pool));
  call.AddOutput(shape, call.Tensor("self").dtype);
  if (call.schema().results.size() == 2) call.AddOutput(shape, DType::kInt64);
  return absl::OkStatus();
}

absl::Status InferBackward(Call& call, Pool pool) {
  ASSIGN_OR_RETURN(const Shape shape, PooledShape(call, pool));
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", shape));
  RETURN_IF_ERROR(ExpectDType(call, "grad_output", self.dtype));
  RETURN_IF_ERROR(ExpectShape(call, "indices", shape));
  RETURN_IF_ERROR(ExpectDType(call, "indices", DType::kInt64));
  call.AddOutput(self.shape, self.dtype);
  return absl::OkStatus();
}

// ---- Rules. Indices count within a whole plane, so an op that has them splits a spatial dim
// only by a rewrite.

// Windows that do not overlap can be cut apart. `pooled` has one element for each.
void SplitTiles(const Call& call, int spatial, Operand pooled, const Shape& steps, Strategies& s) {
  for (int dim = -spatial; dim < 0; ++dim) {
    const int64_t count = steps.end()[dim];
    if (!PoolWindow(call, dim + spatial).Tiles(call.Tensor("self").size(dim), count)) continue;
    s.Row().Shard(dim, {"self", pooled, "result"}).Aligned("self", count).NonEmpty("self");
  }
}

void SplitWithHalo(const Call& call, Strategies& s) {
  if (s.features().collectives) SplitAndFetch(call, s, HaloDims(call), kHalo);
}

// Scales each piece's mean by how its size compares with the average piece's.
void WeighMeans(const Call& call, LocalProgram& p) {
  const Value self = p.Arg("self");
  const Piece own = p.PieceOf("self");
  Piece filled = {IntList(own.shape.size(), 0), ShapeOf(self)};
  double weight = 1;
  const int dims = static_cast<int>(filled.shape.size());
  for (int dim = dims - static_cast<int>(call.Ints("output_size").size()); dim >= 0 && dim < dims;
       ++dim) {
    if (call.output().shape[dim] != 1) continue;
    weight *= static_cast<double>(own.shape[dim]) * p.PieceCount("self", dim) /
              call.Tensor("self").shape[dim];
    filled.shape[dim] = std::max<int64_t>(own.shape[dim], 1);
  }
  const Value mean = p.RunItself({{"self", Excerpt(p, self, filled)}})[0];
  p.Return({p.Run("aten.mul.Scalar", {mean, weight})});
}

constexpr Rewrite kWeighMeans = {"weigh_means", WeighMeans};

// The mean of a whole dim is the mean of the means of equal pieces.
void SplitMeans(const Call& call, int spatial, Strategies& s) {
  for (int dim = -spatial; dim < 0; ++dim) {
    if (call.output().size(dim) != 1) continue;
    RowBuilder row = s.Row().Shard(dim, {"self"}).Partial(Reduce::kAvg, {"result"}).Even("self");
    if (s.features().collectives) row.ElseRewrite(kWeighMeans);
  }
}

void ForwardRule(const Call& call, Pool pool, Strategies& s) {
  SplitPlanes(call, pool.spatial, pool.FirstFilled(call.Tensor("self")), s);
  if (call.outputs().size() == 2) return SplitWithHalo(call, s);
  if (pool.is_adaptive) {
    SplitMeans(call, pool.spatial, s);
  } else {
    SplitTiles(call, pool.spatial, "result", call.output().shape, s);
  }
  if (pool.is_max) {
    s.Row().Partial(Reduce::kMax, {"self", "result"});
  } else if (IsFloating(call.output().dtype)) {  // An average of integers is truncated.
    s.LinearIn({"self"});
  }
  SplitWithHalo(call, s);
}

void BackwardRule(const Call& call, Pool pool, Strategies& s) {
  SplitPlanes(call, pool.spatial, pool.FirstFilled(call.Tensor("self")), s);
  if (!pool.is_max && !pool.is_adaptive) {
    SplitTiles(call, pool.spatial, "grad_output", call.Tensor("grad_output").shape, s);
  }
  s.LinearIn({"grad_output"}).IgnoresValuesOf("self");
  SplitWithHalo(call, s);
}

// An index of a max pool lies within its own window, as the forward op gave it. A halo, and the GPU
// kernels of sliding pools, look nowhere else.
Domain IndicesInWindows(const Call& call, Pool pool) {
  const absl::Span<const int64_t> plane =
      absl::MakeConstSpan(call.Tensor("self").shape).last(pool.spatial);
  const absl::Span<const int64_t> steps =
      absl::MakeConstSpan(call.Tensor("indices").shape).last(pool.spatial);
  std::vector<Window> windows(pool.is_adaptive ? 0 : pool.spatial);
  for (int dim = 0; dim < windows.size(); ++dim) windows[dim] = PoolWindow(call, dim);
  const auto confine = [windows, plane = Shape(plane.begin(), plane.end()),
                        steps = Shape(steps.begin(), steps.end())](int64_t position, double drawn) {
    auto choice = static_cast<int64_t>(drawn);
    int64_t index = 0;
    int64_t stride = 1;
    for (size_t dim = plane.size(); dim-- > 0; position /= steps[dim], stride *= plane[dim]) {
      const int64_t step = position % steps[dim];
      const int64_t first = step * plane[dim] / steps[dim];
      const int64_t size = windows.empty() ? CeilDiv((step + 1) * plane[dim], steps[dim]) - first
                                           : windows[dim].size;
      const int64_t place =
          windows.empty() ? first + choice % size : windows[dim].Position(step, choice % size);
      index += std::clamp<int64_t>(place, 0, plane[dim] - 1) * stride;
      choice /= size;
    }
    return static_cast<double>(index);
  };
  return {.kind = Domain::Kind::kRange,
          .high = static_cast<double>(ElementCount(plane)),
          .confine = confine};
}

// ---- Definitions, as patterns for ForDims.

OpDef Forward(Pool pool, OpDef def) {
  def.infer = [pool](Call& call) { return InferForward(call, pool); };
  def.rule = [pool](const Call& call, Strategies& s) { ForwardRule(call, pool, s); };
  return def;
}

OpDef Backward(Pool pool, OpDef def) {
  def.infer = [pool](Call& call) { return InferBackward(call, pool); };
  def.rule = [pool](const Call& call, Strategies& s) { BackwardRule(call, pool, s); };
  if (!pool.is_max) return def;
  def.domain = [pool](const Call& call, Domains& domains) {
    domains.Set("indices", IndicesInWindows(call, pool));
  };
  return def;
}

void AddAveragePools(int spatial, OpList& ops) {
  const Pool pool = {.spatial = spatial};
  ops.push_back(Forward(
      pool,
      {.schema = spatial == 1
                     ? "aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], "
                       "int[1] padding=[0], bool ceil_mode=False, "
                       "bool count_include_pad=True) -> Tensor"
                     : "aten::avg_pool#d(Tensor self, int[#] kernel_size, int[#] stride=[], "
                       "int[#] padding=0, bool ceil_mode=False, bool count_include_pad=True, "
                       "int? divisor_override=None) -> Tensor",
       .forms = {"avg_pool#d.out"},
       .samples = {"f32[3,2,{3,3,6}], [3], [2], [1], True", "f32[4,{2,2,8}], [2]",
                   "f32[1,3,{3,3,4}], [{2,2,3}], [1], [1], False, False", "i64[2,{2,2,4}], [2]"}}));
  if (spatial == 1) return;
  ops.back().samples.emplace_back("f32[2,{2,3,4}], [2], divisor_override=3");
  ops.push_back(Backward(
      pool, {.schema = "aten::avg_pool#d_backward(Tensor grad_output, Tensor self, "
                       "int[#] kernel_size, int[#] stride, int[#] padding, bool ceil_mode, "
                       "bool count_include_pad, int? divisor_override) -> Tensor",
             .samples = {"f32[3,2,{2,2,4}], f32[3,2,{3,3,6}], [3], [2], [1], True, False",
                         "f32[4,{1,1,4}], f32[4,{2,2,8}], [2], [], [0], False, True, 3"}}));
}

void AddMaxPools(int spatial, OpList& ops) {
  const Pool pool = {.spatial = spatial, .is_max = true};
  const std::string arguments =
      absl::StrCat("(Tensor self, int[#] kernel_size, int[#] stride=[], ",
                   spatial == 1 ? "int[1] padding=[0], int[1] dilation=[1]"
                                : "int[#] padding=0, int[#] dilation=1",
                   ", bool ceil_mode=False) -> ");
  for (const bool with_indices : {true, false}) {
    ops.push_back(Forward(
        pool, {.schema = absl::StrCat("aten::max_pool#d", with_indices ? "_with_indices" : "",
                                      arguments, with_indices ? "(Tensor, Tensor)" : "Tensor"),
               .samples = {"f32[3,2,{2,3,6}], [3], [2], [1], [1], True", "f32[4,{2,2,8}], [2]",
                           "f32[2,{3,3,5}], [2], [1], [0], [2]"}}));
  }
  if (spatial == 1) return;
  ops.push_back(
      Backward(pool, {.schema = "aten::max_pool#d_with_indices_backward(Tensor grad_output, "
                                "Tensor self, int[#] kernel_size, int[#] stride, int[#] padding, "
                                "int[#] dilation, bool ceil_mode, Tensor indices) -> Tensor",
                      .samples = {"f32[3,4,{1,2,2}], f32[3,4,{2,3,4}], [3], [2], [1], [1], False, "
                                  "i64[3,4,{1,2,2}]"}}));
}

void AddAdaptivePools(int spatial, OpList& ops) {
  const Pool average = {.spatial = spatial, .is_adaptive = true};
  const Pool max = {.spatial = spatial, .is_max = true, .is_adaptive = true};
  const std::vector<std::string> samples = {"f32[3,2,{2,3,5}], [{3,2,3}]", "f32[4,{2,2,6}], 1",
                                            "f32[2,{2,3,15}], [{1,1,6}]"};
  ops.push_back(Forward(average, {.schema = spatial == 1 ? "aten::adaptive_avg_pool1d(Tensor self, "
                                                           "int[1] output_size) -> Tensor"
                                                         : "aten::adaptive_avg_pool#d(Tensor self, "
                                                           "SymInt[#] output_size) -> Tensor",
                                  .samples = samples}));
  ops.push_back(
      Forward(max, {.schema = "aten::adaptive_max_pool#d(Tensor self, int[#] output_size) "
                              "-> (Tensor, Tensor)",
                    .samples = samples}));
  if (spatial == 1) return;
  ops.push_back(
      Forward({.spatial = spatial, .is_adaptive = true, .takes_no_channels = spatial == 2},
              {.schema = "aten::_adaptive_avg_pool#d(Tensor self, SymInt[#] output_size) -> Tensor",
               .forms = {"_adaptive_avg_pool#d.out"},
               .samples = samples}));
  ops.push_back(Backward(
      average,
      {.schema = "aten::_adaptive_avg_pool#d_backward(Tensor grad_output, "
                 "Tensor self) -> Tensor",
       .samples = {"f32[3,2,{3,2,3}], f32[3,2,{2,3,5}]", "f32[1,{1,1,6}], f32[1,{2,3,15}]"}}));
  ops.push_back(
      Backward(max, {.schema = "aten::adaptive_max_pool#d_backward(Tensor grad_output, "
                               "Tensor self, Tensor indices) -> Tensor",
                     .samples = {"f32[3,2,{1,2,3}], f32[3,2,{2,3,5}], i64[3,2,{1,2,3}]"}}));
}

}  // namespace

void AddPoolingOps(OpList& ops) {
  for (int spatial = 1; spatial <= 3; ++spatial) {
    OpList patterns;
    AddAveragePools(spatial, patterns);
    AddMaxPools(spatial, patterns);
    AddAdaptivePools(spatial, patterns);
    for (OpDef& pattern : patterns) ops.push_back(ForDims(spatial, std::move(pattern)));
  }
}

}  // namespace shardwise
