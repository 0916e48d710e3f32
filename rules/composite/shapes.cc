// Reshaping, permuting, cutting and converting under other names.
#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "engine/op/adapter.h"
#include "rules/composite/ops.h"
#include "rules/movement/dims.h"

namespace shardwise {
namespace {

// ---- Refusals. A formula wraps a dim with %, which would take any.

absl::Status InferFlatten(Call& call) {
  const int dims = call.Tensor("self").dims();
  ASSIGN_OR_RETURN(const int start, CheckDim(call, "start_dim", dims));
  ASSIGN_OR_RETURN(const int end, CheckDim(call, "end_dim", dims));
  if (end < start) return BadArgument(call, "end_dim", "a dim that is not before 'start_dim'");
  return InferAsTarget(call);
}

absl::Status InferUnflatten(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 1));
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", self.dims()));
  IntList sizes = call.Ints("sizes");
  auto* const open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) *open = 1;
  const int64_t known = std::ranges::count_if(sizes, [](int64_t size) { return size < 0; }) > 0
                            ? -1
                            : ElementCount(sizes);
  const bool fits =
      open == sizes.end() ? known == self.shape[dim] : known > 0 && self.shape[dim] % known == 0;
  if (fits && !sizes.empty()) return InferAsTarget(call);
  return BadArgument(call, "sizes", absl::StrCat("sizes whose product is ", self.shape[dim]));
}

absl::Status InferMoveDim(Call& call) {
  const int dims = call.Tensor("self").dims();
  ASSIGN_OR_RETURN(const DimSet from, CheckDims(call, "source", dims));
  ASSIGN_OR_RETURN(const DimSet to, CheckDims(call, "destination", dims));
  if (std::popcount(from) == std::popcount(to)) return InferAsTarget(call);
  return BadArgument(call, "destination", "a place for each dim of 'source'");
}

absl::Status InferChunk(Call& call) {
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 1));
  RETURN_IF_ERROR(CheckDim(call, "dim", call.Tensor("self").dims()).status());
  if (call.Int("chunks") < 1) return BadArgument(call, "chunks", "a count of at least 1");
  return InferAsTarget(call);
}

// ---- Conversions, which read only the dtype of `other`. It may be placed in any way.

void ConvertLikeOther(const Call& call, Strategies& s) {
  const absl::StatusOr<TargetCall> mapped = call.op().origin().adapter->Map(call);
  const absl::StatusOr<Rows> rows = mapped.ok() ? Rows::Of(mapped->call) : mapped.status();
  s.Fail(rows.status());
  for (int dim = -1; rows.ok() && dim < call.Tensor("other").dims(); ++dim) {
    for (int row = 0; row < rows->size(); ++row) {
      RowBuilder own = s.Row().Set((*rows)[row][0], {"self"}).Set((*rows)[row][1], kAllResults);
      if (dim >= 0) own.Shard(dim, {"other"});
    }
  }
  s.IgnoresValuesOf("other");
}

// ---- repeat_interleave, with one count for all elements.

absl::Status InferRepeatEach(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  Shape shape = call.Has("dim") && self.dims() > 0 ? self.shape : Shape{self.elements()};
  if (call.Has("dim")) RETURN_IF_ERROR(CheckDim(call, "dim", self.dims()).status());
  int64_t& size = shape[call.Has("dim") ? DimOfSelf(call) : 0];
  if (call.Int("repeats") < 0 || __builtin_mul_overflow(size, call.Int("repeats"), &size)) {
    return BadArgument(call, "repeats", "a count from 0 that a tensor has room for");
  }
  if (call.IntOr("output_size", size) != size) {
    return BadArgument(call, "output_size", absl::StrCat(size));
  }
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void RepeatEach(const Call& call, Strategies& s) {
  const int along = call.Has("dim") ? DimOfSelf(call) : 0;
  for (int dim = 0; dim < (call.Has("dim") ? call.Tensor("self").dims() : 1); ++dim) {
    if (dim != along) {
      CarrySplit(s, dim, dim);
    } else if (!call.Has("output_size")) {
      CarrySplit(s, dim, dim).Aligned("self", call.output().shape[dim]);
    }
  }
  s.Selects({"self"});
}

void AddReshapes(OpList& ops) {
  ops.push_back(Composite(
      "aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
      "reshape(self, [1] if self.ndim == 0 else self.shape[:start_dim] + "
      "[prod(self.shape[start_dim:end_dim % self.ndim + 1])] + "
      "self.shape[end_dim % self.ndim + 1:])",
      InferFlatten, {"f32[4,3,2], 1", "f32[2,3,4], 0, -2", "f32[]"}));
  ops.push_back(
      Composite("aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)",
                "view(self, self.shape[:dim] + [n if n != -1 else self.shape[dim] // -prod(sizes) "
                "for n in sizes] + self.shape[dim % self.ndim + 1:])",
                InferUnflatten, {"f32[3,8], -1, [4,-1]", "f32[6,2], 0, [2,3]"}));
  ops.push_back(Adapted("aten::ravel(Tensor(a) self) -> Tensor(a)",
                        "reshape(self, [prod(self.shape)])", {"f32[4,3]"}));
  for (const auto& [name, sample] :
       {std::pair{"view", "f32[4,6], i64[4,2,3]"}, std::pair{"reshape", "f32[4,2,3], f32[8,3]"},
        std::pair{"expand", "f32[4,1], f32[2,4,3]"}}) {
    ops.push_back(
        Adapted(absl::StrCat("aten::", name, "_as(Tensor(a) self, Tensor other) -> Tensor(a)"),
                absl::StrCat(name, "(self, other.shape)"), {sample}));
  }
  ops.push_back(Adapted("aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", "expand",
                        {"f32[4,1], [2,-1,3]"}));
}

void AddPermutations(OpList& ops) {
  ops.push_back(Composite(
      "aten::movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
      // Each place takes the dim that is sent there, or else the next of those that stay.
      "permute(self, [([source[i] for i in range(len(source)) if destination[i] % self.ndim == d] "
      "or [k for k in range(self.ndim) if k not in source and k - self.ndim not in source]"
      "[d - len([t for t in destination if t % self.ndim < d]):])[0] for d in range(self.ndim)])",
      InferMoveDim, {"f32[2,3,4,2], [0,-2], [-1,0]", "f32[], [0], [-1]"}));
  ops.push_back(
      Adapted("aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)",
              "movedim.intlist(self, [source], [destination])", {"f32[2,3,4], -1, 1"}));
  ops.push_back(Adapted("aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)",
                        "transpose.int", {"f32[4,3,2], 0, -1"}));
  ops.push_back(Adapted("aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
                        "transpose.int", {"f32[4,3], 1, 0"}));
  ops.push_back(Adapted("aten::numpy_T(Tensor(a) self) -> Tensor(a)",
                        "permute(self, [-1 - d for d in range(self.ndim)])", {"f32[4,3]"}));
}

void AddCutsAndRepeats(OpList& ops) {
  // An empty dim gives every chunk. Any other gives as many as the size of the first leaves.
  const std::string each = "((self.shape[dim] - 1) // chunks + 1)";
  ops.push_back(
      Composite("aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
                absl::StrCat("split_with_sizes(self, [min(", each, ", self.shape[dim] - i * ", each,
                             ") for i in range((self.shape[dim] - 1) // ", each,
                             " + 1 if self.shape[dim] else chunks)], dim)"),
                InferChunk, {"f32[4,5], 4, -1", "f32[0,3], 2"}));
  ops.push_back(
      Adapted("aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]",
              "split.Tensor", {"f32[4,5], 2, -1"}));
  ops.push_back(Adapted("aten::concat(Tensor[] tensors, int dim=0) -> Tensor", "cat",
                        {"[f32[5,2], f32[5,3]], -1"}));
  ops.push_back(Adapted("aten::tile(Tensor self, SymInt[] dims) -> Tensor",
                        "repeat(self, [1 for d in range(self.ndim - len(dims))] + dims)",
                        {"f32[5,3], [2]"}));
  ops.push_back({.schema = "aten::repeat_interleave.self_int(Tensor self, SymInt repeats, "
                           "int? dim=None, *, SymInt? output_size=None) -> Tensor",
                 .infer = InferRepeatEach,
                 .rule = RepeatEach,
                 .samples = {"f32[3,4], 2, -1", "f32[4,2], 3", "f32[2,3], 2, 0, output_size=4"}});
}

}  // namespace

void AddCompositeShapeOps(OpList& ops) {
  AddReshapes(ops);
  AddPermutations(ops);
  AddCutsAndRepeats(ops);
  constexpr const char* kConversion = "_to_copy(self, dtype=other.dtype)";
  ops.push_back(Composite("aten::type_as(Tensor self, Tensor other) -> Tensor", kConversion,
                          InferAsTarget, {"f32[5], f64[3]"}, ConvertLikeOther));
  ops.push_back(
      Composite("aten::to.other(Tensor(a) self, Tensor other, bool non_blocking=False, "
                "bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
                kConversion, InferAsTarget, {"f32[5], i64[]"}, ConvertLikeOther));
}

}  // namespace shardwise
