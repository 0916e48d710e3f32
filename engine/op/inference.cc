#include "engine/op/inference.h"

#include <algorithm>
#include <array>
#include <optional>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

// Widens `shape` to hold `other` too. False if they clash.
bool BroadcastInto(Shape& shape, const Shape& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  const size_t skipped = shape.size() - other.size();
  for (size_t dim = 0; dim < other.size(); ++dim) {
    int64_t& size = shape[skipped + dim];
    if (size != 1 && other[dim] != 1 && size != other[dim]) return false;
    if (size == 1) size = other[dim];
  }
  return true;
}

// The dtype of `leading` stands unless `other` is of a higher kind.
std::optional<DType> Outrank(std::optional<DType> leading, std::optional<DType> other) {
  if (!leading || !other) return leading ? leading : other;
  if (CanCast(*other, *leading)) return leading;
  if (IsComplex(*other) && IsFloating(*leading)) return Promote(*leading, DType::kComplex64);
  return other;
}

absl::Span<const int64_t> IntOrInts(const Value& value) {
  if (const auto* integer = value.If<int64_t>()) return {integer, 1};
  if (const auto* integers = value.If<IntList>()) return *integers;
  return {};
}

bool InRange(int64_t dim, int dims) { return dim >= -std::max(dims, 1) && dim < std::max(dims, 1); }

std::string DimRange(int dims) {
  return absl::StrCat("from ", -std::max(dims, 1), " to ", std::max(dims, 1) - 1);
}

absl::Status AddDefaultResult(Call& call, int result) {
  const Parameter& parameter = call.schema().results[result];
  if (!parameter.is_tensor()) {
    call.AddUndefinedOutput();
    return absl::OkStatus();
  }
  if (!parameter.is_written()) {
    return Invalid("the shape of result ", result, " cannot be inferred: give 'outputs'");
  }
  for (const Slot& slot :
       call.Tensors(call.schema().arguments[call.schema().AliasedBy(result)].name)) {
    slot ? call.AddOutput(slot->shape, slot->dtype) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status BadArgument(const Call& call, std::string_view name, std::string_view expected) {
  const int position = call.schema().Find(name);
  std::string found = position < 0 ? "nothing" : ToString(call.Argument(position));
  constexpr size_t kLongest = 200;
  if (found.size() > kLongest) found = Quoted(found);
  return Invalid("argument ", Quoted(name), ": expected ", expected, ", found ", found);
}

absl::Status ExpectDims(const Call& call, std::string_view tensor, int dims) {
  if (!call.Has(tensor) || call.Tensor(tensor).dims() == dims) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("a tensor of ", Counted(dims, "dim")));
}

absl::Status ExpectShape(const Call& call, std::string_view tensor, const Shape& shape) {
  if (!call.Has(tensor) || call.Tensor(tensor).shape == shape) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("shape ", ToString(shape)));
}

absl::Status ExpectDType(const Call& call, std::string_view tensor, DType dtype) {
  if (!call.Has(tensor) || call.Tensor(tensor).dtype == dtype) return absl::OkStatus();
  return BadArgument(call, tensor, absl::StrCat("dtype ", ToString(dtype)));
}

absl::Status ExpectFloating(const Call& call, std::string_view tensor) {
  if (!call.Has(tensor) || IsFloating(call.Tensor(tensor).dtype)) return absl::OkStatus();
  return BadArgument(call, tensor, "a floating dtype");
}

absl::Status ExpectIndices(const Call& call, std::string_view tensor) {
  if (!call.Has(tensor)) return absl::OkStatus();
  const DType dtype = call.Tensor(tensor).dtype;
  if (dtype == DType::kInt32 || dtype == DType::kInt64) return absl::OkStatus();
  return BadArgument(call, tensor, "dtype int32 or int64");
}

absl::StatusOr<int> CheckDim(const Call& call, std::string_view name, int dims) {
  const int64_t dim = call.Int(name);
  if (InRange(dim, dims)) return WrapDim(dim, dims);
  return BadArgument(call, name, absl::StrCat("a dim ", DimRange(dims)));
}

absl::StatusOr<DimSet> CheckDims(const Call& call, std::string_view name, int dims) {
  DimSet set = 0;
  for (const int64_t dim : IntOrInts(call.Get(name))) {
    if (!InRange(dim, dims)) return BadArgument(call, name, absl::StrCat("dims ", DimRange(dims)));
    if (Contains(set, WrapDim(dim, dims))) return BadArgument(call, name, "no dim twice");
    set |= 1U << WrapDim(dim, dims);
  }
  return set;
}

DimSet DimsOf(const Call& call, std::string_view name, int dims) {
  return CheckDims(call, name, dims).value_or(0);
}

absl::StatusOr<Shape> Broadcast(const Call& call, Names tensors) {
  Shape shape;
  for (const std::string_view name : tensors) {
    if (!call.Has(name)) continue;
    for (const Slot& slot : call.Tensors(name)) {
      if (!slot) continue;
      const Shape before = shape;
      if (BroadcastInto(shape, slot->shape)) continue;
      return BadArgument(call, name,
                         absl::StrCat("a shape that broadcasts with ", ToString(before)));
    }
  }
  return shape;
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  Shape shape = a;
  if (BroadcastInto(shape, b)) return shape;
  return Invalid("shapes ", ToString(a), " and ", ToString(b), " do not broadcast");
}

DType ResultType(const Call& call, Names arguments) {
  std::optional<DType> with_dims;
  std::optional<DType> zero_dim;
  std::optional<DType> numbers;
  const auto include = [](std::optional<DType>& group, DType dtype) {
    group = Promote(group.value_or(dtype), dtype);
  };
  for (const std::string_view name : arguments) {
    if (!call.Has(name)) continue;
    if (call.Number(name)) include(numbers, call.Tensor(name).dtype);
    for (const Slot& slot : call.Tensors(name)) {
      if (slot) include(slot->dims() > 0 ? with_dims : zero_dim, slot->dtype);
    }
  }
  return Outrank(with_dims, Outrank(zero_dim, numbers)).value_or(DType::kFloat32);
}

absl::Status InferLikeFirst(Call& call) {
  const TensorSpec& first = call.Tensor(call.schema().arguments[0].name);
  call.AddOutput(first.shape, first.dtype);
  return absl::OkStatus();
}

absl::Status InferDeclared(Call& call) {
  const std::vector<Parameter>& results = call.schema().results;
  const absl::Span<const Slot> declared = call.declared_outputs();
  const bool one_each = declared.size() == results.size() &&
                        std::none_of(results.begin(), results.end(),
                                     [](const Parameter& result) { return result.is_list; });
  for (int i = 0; i < (declared.empty() ? results.size() : declared.size()); ++i) {
    if (declared.empty() || (one_each && !declared[i] && results[i].is_written())) {
      RETURN_IF_ERROR(AddDefaultResult(call, i));
    } else {
      declared[i] ? call.AddOutput(declared[i]->shape, declared[i]->dtype)
                  : call.AddUndefinedOutput();
    }
  }
  return absl::OkStatus();
}

}  // namespace shardwise
