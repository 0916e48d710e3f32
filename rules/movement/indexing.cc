// Ops that read or write `self[indices]`. See selection.h.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/op/domain.h"
#include "rules/movement/dims.h"
#include "rules/movement/indices.h"
#include "rules/movement/ops.h"
#include "rules/movement/selection.h"

namespace shardwise {
namespace {

// Whether only the data says how many points there are.
bool HasOpenCount(IndexSelection& selection) {
  return selection.mask_entries > 0 && selection.mask_count() == 1;
}

bool IsLoneMask(const IndexSelection& selection) {
  return selection.mask_entries == 1 && selection.integer_entries == 0;
}

// The selection, with an open count taken from `like`, which broadcasts to it.
absl::StatusOr<IndexSelection> SelectionLike(const Call& call, const TensorSpec& like) {
  ASSIGN_OR_RETURN(IndexSelection selection, SelectionOf(call));
  if (!HasOpenCount(selection)) return selection;
  const int64_t count = like.size(selection.block_end - 1 - std::ssize(selection.shape));
  // A mask with a single true element broadcasts, so only the largest must have room.
  int64_t most = 1;
  for (const Slot& entry : call.Tensors("indices")) {
    if (entry && IsMask(entry->dtype)) most = std::max(most, entry->elements());
  }
  if (count > most) return Invalid("no mask here can have ", count, " true elements");
  selection.mask_count() = count;
  return selection;
}

// The tensor that has an element for each selected one.
const TensorSpec& Selected(const Call& call) {
  return call.Has("values") ? call.Tensor("values") : call.output();
}

// A mask lists its true elements along the last dim of the block, where no rank can find its share.
int SplittableBlockEnd(const IndexSelection& selection) {
  return selection.block_end - (selection.mask_entries > 0 ? 1 : 0);
}

// Splits the integer entries on `dim` of the selection, which is a dim of the block.
void ShardPoints(const Call& call, const IndexSelection& selection, int dim, RowBuilder& row) {
  const absl::Span<const Slot> entries = call.Tensors("indices");
  const Shape through_block(selection.shape.begin(), selection.shape.begin() + selection.block_end);
  for (int i = 0; i < entries.size(); ++i) {
    if (!entries[i] || IsMask(entries[i]->dtype)) continue;
    row.ShardBroadcast(dim, through_block, {Entry("indices", i)});
  }
}

absl::Status InferIndex(Call& call) {
  ASSIGN_OR_RETURN(IndexSelection selection, SelectionOf(call));
  if (HasOpenCount(selection)) {
    const absl::Span<const Slot> declared = call.declared_outputs();
    if (declared.size() != 1 || !declared[0]) {
      return Invalid("the result's shape depends on the data of a mask: give 'outputs'");
    }
    ASSIGN_OR_RETURN(selection, SelectionLike(call, *declared[0]));
    if (declared[0]->shape != selection.shape) {
      return Invalid("'outputs': expected shape ", ToString(selection.shape), ", found ",
                     ToString(declared[0]->shape));
    }
  }
  call.AddOutput(std::move(selection.shape), call.Tensor("self").dtype);
  return absl::OkStatus();
}

void IndexTensor(const Call& call, Strategies& s) {
  const IndexSelection selection = *SelectionOf(call);
  for (int dim = 0; dim < selection.shape.size(); ++dim) {
    if (selection.kept[dim] >= 0) {
      CarrySplit(s, static_cast<int>(selection.kept[dim]), dim);
    } else if (dim < SplittableBlockEnd(selection)) {
      ShardPoints(call, selection, dim, s.Row().Shard(dim, kAllResults));
    }
  }
  s.Selects({"self"});
}

absl::Status InferIndexPut(Call& call) {
  ASSIGN_OR_RETURN(const IndexSelection selection, SelectionLike(call, call.Tensor("values")));
  RETURN_IF_ERROR(ExpectExpandsTo(call, "values", selection.shape));
  // PyTorch converts one value that is assigned through one mask, and no other.
  const bool converts =
      IsLoneMask(selection) && call.Tensor("values").dims() == 0 && !call.Bool("accumulate");
  if (!converts && !call.Number("values")) {
    RETURN_IF_ERROR(ExpectDType(call, "values", call.Tensor("self").dtype));
  }
  return InferLikeFirst(call);
}

// Whether every point is sent the same values.
bool IsOneValue(const Call& call, const IndexSelection& selection) {
  for (int dim = selection.block_begin; dim < selection.block_end; ++dim) {
    if (call.Tensor("values").size(dim - std::ssize(selection.shape)) != 1) return false;
  }
  return true;
}

// Whether the call writes the same values wherever its one mask is true, however often that is.
bool IsMaskedFill(const Call& call, const IndexSelection& selection) {
  return call.Has("values") && IsLoneMask(selection) && IsOneValue(call, selection);
}

void SplitMaskedDims(const Call& call, const IndexSelection& selection, Strategies& s) {
  const absl::Span<const Slot> entries = call.Tensors("indices");
  for (int i = 0; i < entries.size(); ++i) {
    for (int dim = 0; entries[i] && dim < entries[i]->dims(); ++dim) {
      s.Row()
          .Shard(dim, {Entry("indices", i)})
          .Shard(static_cast<int>(selection.first_dims[i]) + dim, {"self", "result"});
    }
  }
}

void IndexPut(const Call& call, Strategies& s) {
  const IndexSelection selection = *SelectionOf(call);
  for (int dim = 0; dim < selection.shape.size(); ++dim) {
    if (selection.kept[dim] >= 0) {
      s.Row()
          .Shard(static_cast<int>(selection.kept[dim]), {"self", "result"})
          .ShardBroadcast(dim, selection.shape, {"values"});
    } else if (dim < SplittableBlockEnd(selection)) {
      ShareOutValues(call, s, [&](RowBuilder row) {
        ShardPoints(call, selection, dim, row.ShardBroadcast(dim, selection.shape, {"values"}));
      });
    }
  }
  if (IsMaskedFill(call, selection)) SplitMaskedDims(call, selection, s);
  // One mask alone names no element twice.
  PassThroughUpdate(call, "values", IsLoneMask(selection) || IsOneValue(call, selection), s);
}

// A mask with `count` true elements, spread evenly; with one, if it has too few for that.
Domain MaskWith(int64_t count, int64_t elements) {
  constexpr int64_t kMostListed = int64_t{1} << 24;  // More than any simulation holds.
  if (elements == 0 || elements > kMostListed) return {};
  if (count > elements) count = 1;
  std::vector<double> values(elements, 0);
  for (int64_t i = 0; i < count; ++i) values[elements - 1 - i * elements / count] = 1;
  return {.kind = Domain::Kind::kValues, .values = std::move(values)};
}

void IndicesInRange(const Call& call, Domains& d) {
  IndexSelection selection = *SelectionLike(call, Selected(call));
  const absl::Span<const Slot> entries = call.Tensors("indices");
  for (int i = 0; i < entries.size(); ++i) {
    if (!entries[i]) continue;
    if (!IsMask(entries[i]->dtype)) {
      const auto size = static_cast<double>(call.Tensor("self").size(selection.first_dims[i]));
      d.Range(Entry("indices", i), -size, size);
    } else if (!IsMaskedFill(call, selection)) {
      d.Set(Entry("indices", i), MaskWith(selection.mask_count(), entries[i]->elements()));
    }
  }
}

}  // namespace

void AddIndexOps(OpList& ops) {
  ops.push_back(
      {.schema = "aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
       .infer = InferIndex,
       .rule = IndexTensor,
       .domain = IndicesInRange,
       .samples = {"f32[4,5,3], [None, i64[6]]", "f32[3,4,2], [i64[5,1], None, i32[3]]",
                   "f32[4,3], [i64[]]", "f32[5,3,2], [bool[5], i64[4,2]]", "c64[4,3], [i64[2]]"}});
  ops.push_back(
      {.schema = "aten::index_put(Tensor self, Tensor?[] indices, Tensor values, "
                 "bool accumulate=False) -> Tensor",
       .infer = InferIndexPut,
       .rule = IndexPut,
       .domain = IndicesInRange,
       .forms = {"index_put_"},
       .samples = {"f32[5,4], [None, i64[3]], f32[5,3]", "f32[3,4], [i64[5]], f32[4], True",
                   "f32[2,3,2], [i64[4,1], None, i64[2]], f32[4,2,3], True",
                   "f32[2,5,3], [None, bool[5,3]], f32[2,1]",
                   "f32[6,3], [bool[6]], f32[4,3], True"}});
  ops.push_back(
      {.schema = "aten::_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, "
                 "bool accumulate=False, bool unsafe=False) -> Tensor",
       .infer = InferIndexPut,
       .rule = IndexPut,
       .domain = IndicesInRange,
       .forms = {"_index_put_impl_"},
       .samples = {"f32[5,4], [None, i64[3]], f32[]", "f32[3,4], [i64[5]], f32[5,4], True, True"}});
}

}  // namespace shardwise
