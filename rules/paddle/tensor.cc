// Paddle's ops that change a tensor's shape or dtype in place.
#include <utility>

#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/movement/reshape.h"
#include "rules/paddle/ops.h"

namespace shardwise {
namespace {

absl::Status InferReshape(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  Shape shape = call.Ints("shape");
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 0) continue;
    if (dim >= x.dims()) return BadArgument(call, "shape", "a 0 only where 'x' has a dim to copy");
    shape[dim] = x.shape[dim];
  }
  return AddReshaped(call, x, "shape", std::move(shape));
}

void Reshape(const Call& call, Strategies& s) {
  const TensorSpec& x = call.Tensor("x");
  const Shape& shape = call.output().shape;
  if (x.elements() > 0) {
    ForEachLeadingPair(x.shape, shape, [&](int from, int to) {
      RowBuilder row = s.Row().Shard(from, {"x"}).Shard(to, kAllResults).Aligned("x", shape[to]);
      // The 0 in an empty piece's shape copies a dim of `x`, which must then be the empty one.
      if (from != to) row.NonEmpty("x");
    });
  }
  s.Selects({"x"});
}

}  // namespace

void AddPaddleTensorOps(OpList& ops) {
  ops.push_back(Adapted("cast_(Tensor(a!) x, ScalarType dtype) -> Tensor(a!)",
                        "_to_copy(x, dtype=dtype)",
                        {"f32[6,5], float64", "f32[5], int32", "f32[5], bool", "i64[5], float32"}));
  // No adapter of `view`: it reads the 0 in an empty piece's local shape otherwise.
  ops.push_back({.schema = "reshape_(Tensor(a!) x, int[] shape) -> Tensor(a!)",
                 .infer = InferReshape,
                 .rule = Reshape,
                 .size_argument = "shape",
                 .samples = {"f32[6,4,2], [0,-1]", "f32[2,3,4], [6,4]", "f32[5,12], [0,4,3]",
                             "f32[0,4], [0,2,2]"}});
}

}  // namespace shardwise
