// Ops that read along one dim by a tensor of indices, and the embedding's gradient.
#include <utility>

#include "engine/op/domain.h"
#include "engine/op/program.h"
#include "rules/movement/dims.h"
#include "rules/movement/indices.h"
#include "rules/movement/ops.h"

namespace shardwise {
namespace {

// ---- A table that is split on the dim that the indices name.

Interval HeldRows(LocalProgram& p, Operand table, int dim) {
  const Piece piece = p.PieceOf(table);
  return {.start = piece.offsets[dim], .size = piece.shape[dim]};
}

struct LocalIndices {
  Value nearest;     // The nearest row of the rank's piece, counted from its start.
  Value is_foreign;  // True where the row is another rank's.
};

LocalIndices Localise(LocalProgram& p, std::string_view indices, Interval held) {
  const Value shifted = p.Run("sub.Scalar", {p.Arg(indices), held.start});
  const Value nearest = p.Run("clamp", {shifted, 0, held.size - 1});
  return {.nearest = nearest, .is_foreign = p.Run("ne.Tensor", {shifted, nearest})};
}

// Each rank looks up the rows that it holds and gives zero for the rest, so the results add up.
// The op must put `trailing_dims` dims of the table after those of the indices.
void LookUpHeldRows(LocalProgram& p, std::string_view table, int dim, std::string_view indices,
                    int trailing_dims, Keywords changed = {}) {
  const Interval held = HeldRows(p, table, dim);
  if (held.size == 0) {
    p.Return({p.Run("new_zeros", {p.Arg(table), p.PieceOf("result").shape})});
    return;
  }
  auto [nearest, is_foreign] = Localise(p, indices, held);
  for (int i = 0; i < trailing_dims; ++i) is_foreign = p.Run("unsqueeze", {is_foreign, -1});
  changed.emplace_back(indices, std::move(nearest));
  p.Return({p.Run("masked_fill.Scalar", {p.RunItself(changed)[0], is_foreign, 0})});
}

// ---- Embeddings.

int64_t LocalPaddingIndex(const Call& call, Interval held) {
  const int64_t padding = call.Int("padding_idx");
  return padding >= held.start && padding - held.start < held.size ? padding - held.start : -1;
}

void MaskVocabulary(const Call& call, LocalProgram& p) {
  LookUpHeldRows(p, "weight", 0, "indices", /*trailing_dims=*/1,
                 {{"padding_idx", LocalPaddingIndex(call, HeldRows(p, "weight", 0))}});
}

// Other ranks' tokens add up in a spare row, which is then cut off.
void MaskVocabularyOfGradient(const Call& call, LocalProgram& p) {
  const Interval held = HeldRows(p, "result", 0);
  if (held.size == 0) {
    p.Return({p.Run("new_zeros", {p.Arg("grad_output"), p.PieceOf("result").shape})});
    return;
  }
  const auto [nearest, is_foreign] = Localise(p, "indices", held);
  const Value with_spare =
      p.RunItself({{"indices", p.Run("masked_fill.Scalar", {nearest, is_foreign, held.size})},
                   {"num_weights", held.size + 1},
                   {"padding_idx", LocalPaddingIndex(call, held)}})[0];
  p.Return({p.Run("slice", {with_spare, 0, 0, held.size})});
}

constexpr Rewrite kMaskVocabulary = {"mask_vocabulary", MaskVocabulary};
constexpr Rewrite kMaskVocabularyOfGradient = {"mask_vocabulary", MaskVocabularyOfGradient};

absl::Status InferEmbedding(Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, "weight", 2));
  RETURN_IF_ERROR(ExpectIndices(call, "indices"));
  const TensorSpec& weight = call.Tensor("weight");
  RETURN_IF_ERROR(ExpectSomewhereToPoint(call, "indices", weight.shape[0]));
  Shape shape = call.Tensor("indices").shape;
  shape.push_back(weight.shape[1]);
  call.AddOutput(std::move(shape), weight.dtype);
  return absl::OkStatus();
}

void Embedding(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.Tensor("indices").dims(); ++dim) {
    s.Row().Shard(dim, {"indices", "result"});
  }
  s.Row().Shard(-1, {"weight", "result"});
  s.Row().Shard(0, {"weight"}).Partial(Reduce::kSum, kAllResults).WithRewrite(kMaskVocabulary);
  s.Selects({"weight"});
}

absl::Status InferEmbeddingBackward(Call& call) {
  RETURN_IF_ERROR(ExpectIndices(call, "indices"));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "grad_output", 1));
  const TensorSpec& gradient = call.Tensor("grad_output");
  Shape looked_up = call.Tensor("indices").shape;
  looked_up.push_back(gradient.size(-1));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", looked_up));
  const int64_t rows = call.Int("num_weights");
  if (rows < 0) return BadArgument(call, "num_weights", "a count from 0");
  RETURN_IF_ERROR(ExpectSomewhereToPoint(call, "indices", rows));
  call.AddOutput({rows, gradient.size(-1)}, gradient.dtype);
  return absl::OkStatus();
}

void EmbeddingBackward(const Call& call, Strategies& s) {
  // Scaling by frequency needs each token's count over the whole batch.
  const int token_dims = call.Bool("scale_grad_by_freq") ? 0 : call.Tensor("indices").dims();
  for (int dim = 0; dim < token_dims; ++dim) {
    s.Row().Shard(dim, {"grad_output", "indices"}).Partial(Reduce::kSum, kAllResults);
  }
  s.Row().Shard(-1, {"grad_output", "result"});
  s.Row().Shard(0, kAllResults).WithRewrite(kMaskVocabularyOfGradient);
  // Integers are rounded as they are scaled.
  if (IsFloating(call.output().dtype) || !call.Bool("scale_grad_by_freq"))
    s.LinearIn({"grad_output"});
}

// ---- Along any dim.

void MaskGather(const Call& call, LocalProgram& p) {
  LookUpHeldRows(p, "self", DimOfSelf(call), "index", /*trailing_dims=*/0);
}

void MaskIndexSelect(const Call& call, LocalProgram& p) {
  const int dim = DimOfSelf(call);
  LookUpHeldRows(p, "self", dim, "index", call.Tensor("self").dims() - 1 - dim);
}

constexpr Rewrite kMaskGather = {"mask_indices", MaskGather};
constexpr Rewrite kMaskIndexSelect = {"mask_indices", MaskIndexSelect};

absl::Status InferGather(Call& call) {
  RETURN_IF_ERROR(CheckIndexPerElement(call));
  call.AddOutput(call.Tensor("index").shape, call.Tensor("self").dtype);
  return absl::OkStatus();
}

void Gather(const Call& call, Strategies& s) {
  const TensorSpec& self = call.Tensor("self");
  const TensorSpec& index = call.Tensor("index");
  const int along = DimOfSelf(call);
  s.Row().Shard(along, {"index", "result"});
  // Elsewhere `index` lies over the start of `self`, so only equal sizes are cut alike.
  for (int dim = 0; dim < self.dims(); ++dim) {
    if (dim == along || self.size(dim) != index.size(dim)) continue;
    s.Row().Shard(dim, {"self", "index", "result"});
  }
  if (index.elements() > 0) {
    s.Row().Shard(along, {"self"}).Partial(Reduce::kSum, kAllResults).WithRewrite(kMaskGather);
  }
  s.Selects({"self"});
}

absl::Status InferIndexSelect(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckIndexPerSlice(call));
  const TensorSpec& self = call.Tensor("self");
  const int64_t count = call.Tensor("index").elements();
  if (self.dims() == 0 && count != 1)
    return BadArgument(call, "index", "one index, for a 0-d 'self'");
  Shape shape = self.shape;
  if (self.dims() > 0) shape[dim] = count;
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void IndexSelect(const Call& call, Strategies& s) {
  const int along = DimOfSelf(call);
  s.Row().Shard(0, {"index"}).Shard(along, kAllResults);
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim != along) CarrySplit(s, dim, dim);
  }
  s.Row().Shard(along, {"self"}).Partial(Reduce::kSum, kAllResults).WithRewrite(kMaskIndexSelect);
  s.Selects({"self"});
}

}  // namespace

void AddLookupOps(OpList& ops) {
  ops.push_back({.schema = "aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
                           "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
                 .infer = InferEmbedding,
                 .rule = Embedding,
                 .domain = [](const Call& call,
                              Domains& d) { d.Index("indices", call.Tensor("weight").shape[0]); },
                 .samples = {"f32[6,4], i64[4,3]", "f32[5,3], i32[6], 3", "f32[3,2], i64[]"}});
  ops.push_back(
      {.schema = "aten::embedding_dense_backward(Tensor grad_output, Tensor indices, "
                 "SymInt num_weights, SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
       .infer = InferEmbeddingBackward,
       .rule = EmbeddingBackward,
       .domain = [](const Call& call, Domains& d) { d.Index("indices", call.Int("num_weights")); },
       .samples = {"f32[4,3,5], i64[4,3], 6, -1, False", "f32[12,3], i32[12], 5, 3, True",
                   "f32[6,4], i64[6], 3, 0, False"}});
  ops.push_back(
      {.schema = "aten::gather(Tensor self, int dim, Tensor index, *, "
                 "bool sparse_grad=False) -> Tensor",
       .infer = InferGather,
       .rule = Gather,
       .domain = IndexAlongDim,
       .forms = {"gather.out"},
       .samples = {"f32[6,5], 1, i64[6,4]", "f32[3,6], -2, i64[5,4]", "f32[4], 0, i64[]"}});
  ops.push_back({.schema = "aten::index_select(Tensor self, int dim, Tensor index) -> Tensor",
                 .infer = InferIndexSelect,
                 .rule = IndexSelect,
                 .domain = IndexAlongDim,
                 .forms = {"index_select.out"},
                 .samples = {"f32[2,5,3], 1, i64[6]", "f32[4,3], -1, i32[]", "f32[], 0, i64[1]"}});
}

}  // namespace shardwise
