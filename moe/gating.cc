// torch_npu's top-k routing: a softmax over the experts, and the k likeliest for each token.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "engine/base/status.h"
#include "engine/op/call.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "moe/ops.h"

namespace shardwise {
namespace {

constexpr int64_t kLargestK = 1024;

absl::Status InferGating(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  if (x.dims() < 2 || x.dims() > 3) return BadArgument(call, "x", "a tensor of 2 or 3 dims");
  RETURN_IF_ERROR(ExpectFloating(call, "x"));
  Shape shape(x.shape.begin(), x.shape.end() - 1);
  RETURN_IF_ERROR(ExpectShape(call, "finished", shape));
  RETURN_IF_ERROR(ExpectDType(call, "finished", DType::kBool));
  const int64_t k = call.Int("k");
  const int64_t most = std::min(x.size(-1), kLargestK);
  if (k < 1 || k > most) return BadArgument(call, "k", absl::StrCat("a number from 1 to ", most));
  shape.push_back(k);
  if (ElementCount(shape) > std::numeric_limits<int32_t>::max()) {
    return BadArgument(call, "x", "few enough tokens for int32 to number their slots");
  }
  call.AddOutput(shape, x.dtype);
  call.AddOutput(shape, DType::kInt32);
  call.AddOutput(shape, DType::kInt32);
  return absl::OkStatus();
}

// `row_idx` is k * tokens + token, and the op on a piece would count that piece's tokens alone.
void NumberRowsGlobally(const Call& call, LocalProgram& p) {
  std::vector<Value> results = p.RunItself();
  if (call.output().elements() == 0) return p.Return(results);
  const Piece piece = p.PieceOf("row_idx");
  const int last = call.output().dims() - 1;
  int64_t stride = 1;
  const auto positions_along = [&](int dim) {
    const int64_t first = piece.offsets[dim];
    const Value steps = p.Run("aten.arange.start_step",
                              {first * stride, (first + piece.shape[dim]) * stride, stride},
                              {{"dtype", DType::kInt32}});
    Shape shape(piece.shape.size(), 1);
    shape[dim] = piece.shape[dim];
    return p.Run("aten.view.default", {steps, shape});
  };
  Value rows = 0;
  for (int dim = last - 1; dim >= 0; --dim) {
    rows = p.Run("aten.add.Tensor", {positions_along(dim), rows});
    stride *= call.output().size(dim);
  }
  results[2] = p.Run("aten.add.Tensor", {positions_along(last), rows});
  p.Return(results);
}

constexpr Rewrite kNumberRowsGlobally = {"number_rows_globally", NumberRowsGlobally};

void Gating(const Call& call, Strategies& s) {
  for (int dim = 0; dim + 1 < call.Tensor("x").dims(); ++dim) {
    s.Row().Shard(dim, {"x", "finished", "result"}).WithRewrite(kNumberRowsGlobally);
  }
}

}  // namespace

void AddGatingOps(OpList& ops) {
  ops.push_back({
      .schema = "moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) "
                "-> (Tensor y, Tensor expert_idx, Tensor row_idx)",
      .infer = InferGating,
      .rule = Gating,
      .aliases = {"npu.npu_moe_gating_top_k_softmax.default"},
      .samples = {"f32[6,4], None, 2", "bf16[3,5,4], bool[3,5], 3", "f32[5,3]"},
  });
}

}  // namespace shardwise
