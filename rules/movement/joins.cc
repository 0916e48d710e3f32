// Ops that join a list of tensors into one, or cut one into a list.
#include <algorithm>
#include <utility>

#include "rules/movement/dims.h"
#include "rules/movement/fetches.h"
#include "rules/movement/ops.h"

namespace shardwise {
namespace {

// ---- Joining.

// cat takes a tensor of shape [0] beside tensors of any shape, and passes over it.
bool IsSkipped(const TensorSpec& tensor) { return tensor.dims() == 1 && tensor.shape[0] == 0; }

absl::Status BadEntry(const Call& call, int entry, std::string_view expected) {
  return Invalid("argument 'tensors': expected ", expected, ", found ",
                 ToString(*call.Tensors("tensors")[entry]), " at entry ", entry);
}

absl::Status InferCat(Call& call) {
  const absl::Span<const Slot> tensors = call.Tensors("tensors");
  if (tensors.empty()) return BadArgument(call, "tensors", "at least one tensor");
  Shape shape;
  int dim = 0;
  for (int i = 0; i < tensors.size(); ++i) {
    const TensorSpec& tensor = *tensors[i];
    if (tensor.dims() == 0) return BadEntry(call, i, "tensors of at least 1 dim");
    if (IsSkipped(tensor)) continue;
    if (shape.empty()) {
      ASSIGN_OR_RETURN(dim, CheckDim(call, "dim", tensor.dims()));
      shape = tensor.shape;
      continue;
    }
    const int64_t joined = std::exchange(shape[dim], tensor.size(dim));
    if (tensor.shape != shape) return BadEntry(call, i, absl::StrCat("shape ", ToString(shape)));
    if (__builtin_add_overflow(joined, tensor.shape[dim], &shape[dim])) {
      return BadEntry(call, i, "sizes whose sum fits 64 bits");
    }
  }
  call.AddOutput(shape.empty() ? Shape{0} : shape, ResultType(call, {"tensors"}));
  return absl::OkStatus();
}

void Cat(const Call& call, Strategies& s) {
  const absl::Span<const Slot> tensors = call.Tensors("tensors");
  const TensorSpec& result = call.output();
  for (int dim = 0; dim < result.dims() && !IsSkipped(result); ++dim) {
    // Every tensor spans each dim but the joined one; that one, only a tensor that is all of it.
    const auto spans = [&](const Slot& tensor) {
      return !IsSkipped(*tensor) && tensor->shape[dim] == result.shape[dim];
    };
    if (std::none_of(tensors.begin(), tensors.end(), spans)) continue;
    RowBuilder row = s.Row().Shard(dim, kAllResults);
    for (int i = 0; i < tensors.size(); ++i) {
      if (spans(tensors[i])) row.SetSlot(i, Placement::Shard(dim));
    }
  }
  s.Selects({"tensors"});
  if (!IsSkipped(result))
    SplitAndFetch(call, s, 1U << WrapDim(call.Int("dim"), result.dims()), kFetchJoined);
}

absl::Status InferStack(Call& call) {
  const absl::Span<const Slot> tensors = call.Tensors("tensors");
  if (tensors.empty()) return BadArgument(call, "tensors", "at least one tensor");
  Shape shape = tensors[0]->shape;
  for (int i = 1; i < tensors.size(); ++i) {
    if (tensors[i]->shape == shape) continue;
    return BadEntry(call, i, absl::StrCat("shape ", ToString(shape)));
  }
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", tensors[0]->dims() + 1));
  shape.insert(shape.begin() + dim, static_cast<int64_t>(tensors.size()));
  call.AddOutput(std::move(shape), ResultType(call, {"tensors"}));
  return absl::OkStatus();
}

void Stack(const Call& call, Strategies& s) {
  const int dims = call.output().dims();
  const int added = WrapDim(call.Int("dim"), dims);
  for (int dim = 0; dim + 1 < dims; ++dim) {
    s.Row().Shard(dim, {"tensors"}).Shard(dim < added ? dim : dim + 1, kAllResults);
  }
  s.Selects({"tensors"});
}

// ---- Cutting.

absl::StatusOr<int> CheckCutDim(const Call& call) {
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 1));
  return CheckDim(call, "dim", call.Tensor("self").dims());
}

absl::Status CheckResultCount(int64_t count) {
  if (count <= kMaxListLength) return absl::OkStatus();
  return Invalid(count, " results are past the limit of ", kMaxListLength);
}

// Adds a result like "self", but of `size` on `dim`.
void AddPart(Call& call, int dim, int64_t size) {
  const TensorSpec& self = call.Tensor("self");
  Shape shape = self.shape;
  shape[dim] = size;
  call.AddOutput(std::move(shape), self.dtype);
}

absl::Status InferSplit(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call));
  const int64_t size = call.Tensor("self").shape[dim];
  const int64_t each = call.Int("split_size");
  if (each < 0 || (each == 0 && size > 0)) {
    return BadArgument(call, "split_size", "a positive size");
  }
  const int64_t count = size == 0 ? 1 : CeilDiv(size, each);
  RETURN_IF_ERROR(CheckResultCount(count));
  for (int64_t i = 0; i < count; ++i) AddPart(call, dim, std::min(each, size - i * each));
  return absl::OkStatus();
}

absl::Status InferSplitWithSizes(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call));
  const int64_t whole = call.Tensor("self").shape[dim];
  const auto refuse = [&] {
    return BadArgument(call, "split_sizes", absl::StrCat("sizes from 0 that add up to ", whole));
  };
  int64_t left = whole;
  for (const int64_t size : call.Ints("split_sizes")) {
    if (size < 0 || size > left) return refuse();
    left -= size;
    AddPart(call, dim, size);
  }
  return left == 0 ? absl::OkStatus() : refuse();
}

void Split(const Call& call, Strategies& s) {
  // A `split_size` that leaves the whole uncut leaves each piece uncut too.
  const bool is_uncut = call.Has("split_size") && call.outputs().size() == 1;
  const int cut = is_uncut ? -1 : DimOfSelf(call);
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim != cut) CarrySplit(s, dim, dim);
  }
  s.Selects({"self"});
  if (!is_uncut) SplitAndFetch(call, s, 1U << cut, kFetchParts);
}

absl::Status InferUnbind(Call& call) {
  ASSIGN_OR_RETURN(const int dim, CheckCutDim(call));
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(CheckResultCount(self.shape[dim]));
  Shape shape = self.shape;
  shape.erase(shape.begin() + dim);
  for (int64_t i = 0; i < self.shape[dim]; ++i) call.AddOutput(shape, self.dtype);
  return absl::OkStatus();
}

void Unbind(const Call& call, Strategies& s) {
  const int cut = DimOfSelf(call);
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    if (dim != cut) CarrySplit(s, dim, dim < cut ? dim : dim - 1);
  }
  s.Selects({"self"});
}

}  // namespace

void AddJoinOps(OpList& ops) {
  ops.push_back({.schema = "aten::cat(Tensor[] tensors, int dim=0) -> Tensor",
                 .infer = InferCat,
                 .rule = Cat,
                 .forms = {"cat.out"},
                 .samples = {"[f32[5,2], f32[5,4]], -1", "[f32[0], f32[4,3]], 1",
                             "[i64[2,3], f32[4,3]]", "[f32[5], f32[0], f32[1], f32[9]]"}});
  ops.push_back({.schema = "aten::stack(Tensor[] tensors, int dim=0) -> Tensor",
                 .infer = InferStack,
                 .rule = Stack,
                 .forms = {"stack.out"},
                 .samples = {"[f32[4,3], f32[4,3]], 1", "[f32[], f32[]], -1"}});
  ops.push_back(
      {.schema =
           "aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
       .infer = InferSplit,
       .rule = Split,
       .samples = {"f32[6,5], 2, -1", "f32[5,3], 5"}});
  for (const char* schema :
       {"aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> "
        "Tensor(a)[]",
        "aten::split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]"}) {
    ops.push_back({.schema = schema,
                   .infer = InferSplitWithSizes,
                   .rule = Split,
                   .samples = {"f32[5,6], [1,0,5], 1", "f32[4,3], [4]"}});
  }
  ops.push_back({.schema = "aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]",
                 .infer = InferUnbind,
                 .rule = Unbind,
                 .samples = {"f32[4,2,3], 1", "f32[3]"}});
}

}  // namespace shardwise
