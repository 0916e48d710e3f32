// Ops that show every element under another shape: reshaping, squeezing, expanding and permuting.
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "engine/op/program.h"
#include "rules/movement/dims.h"
#include "rules/movement/ops.h"
#include "rules/movement/reshape.h"

namespace shardwise {
namespace {

// Adds `def`, and a twin that differs only in its schema. A derived in-place form keeps its shape,
// so the in-place forms of these ops are twins.
void AddWithTwin(OpList& ops, const OpDef& def, std::string twin_schema) {
  ops.push_back(def);
  ops.emplace_back(def).schema = std::move(twin_schema);
}

// ---- Reshaping.

absl::Status InferView(Call& call) {
  const std::string& size = call.op().def().size_argument;
  return AddReshaped(call, call.Tensor("self"), size, call.Ints(size));
}

void View(const Call& /*call*/, Strategies& s) { s.Reshapes("self").Selects({"self"}); }

void AddReshapes(OpList& ops) {
  const std::vector<std::string> samples = {"f32[6,4,2], [24,2]", "f32[12,5], [4,3,-1]",
                                            "f32[5,2], [10]",     "i64[1,6,1,4], [1,4,6]",
                                            "f32[0,4], [2,0,3]",  "f32[], [1,1]"};
  const auto add = [&](const char* schema, const char* size) {
    ops.push_back({.schema = schema,
                   .infer = InferView,
                   .rule = View,
                   .size_argument = size,
                   .samples = samples});
  };
  add("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", "size");
  add("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", "size");
  add("aten::view_copy(Tensor self, SymInt[] size) -> Tensor", "size");
  add("aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", "shape");
}

// ---- Dims of size 1.

// The dims of size 1 among those that the call names, or among all if it names none.
DimSet SqueezedDims(const Call& call) {
  const TensorSpec& self = call.Tensor("self");
  DimSet dims = 0;
  for (int dim = 0; dim < self.dims(); ++dim) dims |= DimSet{self.shape[dim] == 1} << dim;
  return call.Has("dim") ? dims & DimsOf(call, "dim", self.dims()) : dims;
}

absl::Status InferSqueeze(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  if (call.Has("dim")) RETURN_IF_ERROR(CheckDims(call, "dim", self.dims()).status());
  const DimSet squeezed = SqueezedDims(call);
  Shape shape;
  for (int dim = 0; dim < self.dims(); ++dim) {
    if (!Contains(squeezed, dim)) shape.push_back(self.shape[dim]);
  }
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void NameSqueezedDims(const Call& call, LocalProgram& p) {
  const DimSet squeezed = SqueezedDims(call);
  IntList dims;
  for (int dim = 0; dim < kMaxDims; ++dim) {
    if (Contains(squeezed, dim)) dims.push_back(dim);
  }
  p.Return(
      {p.Run(call.writes().empty() ? "squeeze.dims" : "squeeze_.dims", {p.Arg("self"), dims})});
}

constexpr Rewrite kNameSqueezedDims = {"name_squeezed_dims", NameSqueezedDims};

void Squeeze(const Call& call, Strategies& s) {
  const int dims = call.Tensor("self").dims();
  const DimSet named = call.Has("dim") ? DimsOf(call, "dim", dims) : ~DimSet{0};
  const DimSet squeezed = SqueezedDims(call);
  for (int from = 0, to = 0; from < dims; ++from) {
    if (Contains(squeezed, from)) continue;
    RowBuilder row = CarrySplit(s, from, to++);
    // A piece of size 1 would lose a dim that the whole keeps.
    if (Contains(named, from)) row.AtLeast("self", 2).ElseRewrite(kNameSqueezedDims);
  }
  s.Selects({"self"});
}

absl::Status InferUnsqueeze(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", self.dims() + 1));
  Shape shape = self.shape;
  shape.insert(shape.begin() + dim, 1);
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void Unsqueeze(const Call& call, Strategies& s) {
  const int dims = call.Tensor("self").dims();
  const int added = WrapDim(call.Int("dim"), dims + 1);
  for (int dim = 0; dim < dims; ++dim) CarrySplit(s, dim, dim < added ? dim : dim + 1);
  s.Selects({"self"});
}

absl::Status InferExpand(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  Shape shape = call.Ints("size");
  const int added = static_cast<int>(shape.size()) - self.dims();
  if (added < 0) return BadArgument(call, "size", "a size for each dim of 'self'");
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == -1 && dim >= added) shape[dim] = self.shape[dim - added];
    if (shape[dim] < 0) return BadArgument(call, "size", "no negative size but -1 for an old dim");
  }
  RETURN_IF_ERROR(ExpectExpandsTo(call, "self", shape));
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

// Where `self` is repeated it stays R, and each rank repeats it as often as its piece needs.
void Expand(const Call& /*call*/, Strategies& s) { s.Pointwise().Selects({"self"}); }

void AddSqueezes(OpList& ops) {
  AddWithTwin(ops,
              {.schema = "aten::squeeze(Tensor(a) self) -> Tensor(a)",
               .infer = InferSqueeze,
               .rule = Squeeze,
               .samples = {"f32[5,1,8]", "f32[1,1]"}},
              "aten::squeeze_(Tensor(a!) self) -> Tensor(a!)");
  AddWithTwin(ops,
              {.schema = "aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
               .infer = InferSqueeze,
               .rule = Squeeze,
               .samples = {"f32[4,1,3], -2", "f32[4,1,3], 0", "f32[], 0"}},
              "aten::squeeze_.dim(Tensor(a!) self, int dim) -> Tensor(a!)");
  AddWithTwin(ops,
              {.schema = "aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
               .infer = InferSqueeze,
               .rule = Squeeze,
               .samples = {"f32[1,4,1,3], [0,-1]", "f32[1,4], []"}},
              "aten::squeeze_.dims(Tensor(a!) self, int[] dim) -> Tensor(a!)");
  AddWithTwin(ops,
              {.schema = "aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)",
               .infer = InferUnsqueeze,
               .rule = Unsqueeze,
               .samples = {"f32[6,5], 1", "i64[3], -1", "f32[], 0"}},
              "aten::unsqueeze_(Tensor(a!) self, int dim) -> Tensor(a!)");
  AddWithTwin(
      ops,
      {.schema = "aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
       .infer = InferExpand,
       .rule = Expand,
       .size_argument = "size",
       .samples = {"f32[6,1], [3,-1,5]", "bool[1,4], [1,4]", "f32[], [5]"}},
      "aten::expand_copy(Tensor self, SymInt[] size, *, bool implicit=False) -> Tensor");
}

// ---- Permuting.

// For each dim of the result, the dim of `self` that it shows.
IntList SourceDims(const Call& call) {
  const int dims = call.Tensor("self").dims();
  IntList sources(dims);
  if (call.Has("dims")) {
    const IntList& given = call.Ints("dims");
    for (int dim = 0; dim < dims; ++dim) sources[dim] = WrapDim(given[dim], dims);
    return sources;
  }
  std::iota(sources.begin(), sources.end(), 0);
  if (dims >= 2) {
    std::swap(sources[WrapDim(call.IntOr("dim0", 0), dims)],
              sources[WrapDim(call.IntOr("dim1", 1), dims)]);
  }
  return sources;
}

absl::Status AddPermuted(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  Shape shape;
  for (const int64_t source : SourceDims(call)) shape.push_back(self.shape[source]);
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

absl::Status InferPermute(Call& call) {
  const int dims = call.Tensor("self").dims();
  if (call.Ints("dims").size() != dims) return BadArgument(call, "dims", Counted(dims, "dim"));
  RETURN_IF_ERROR(CheckDims(call, "dims", dims).status());
  return AddPermuted(call);
}

absl::Status InferTranspose(Call& call) {
  const int dims = call.Tensor("self").dims();
  RETURN_IF_ERROR(CheckDim(call, "dim0", dims).status());
  RETURN_IF_ERROR(CheckDim(call, "dim1", dims).status());
  return AddPermuted(call);
}

absl::Status InferT(Call& call) {
  if (call.Tensor("self").dims() > 2) return BadArgument(call, "self", "at most 2 dims");
  return AddPermuted(call);
}

void Permute(const Call& call, Strategies& s) {
  const IntList sources = SourceDims(call);
  for (int dim = 0; dim < sources.size(); ++dim) CarrySplit(s, static_cast<int>(sources[dim]), dim);
  s.Selects({"self"});
}

void AddPermutations(OpList& ops) {
  ops.push_back({.schema = "aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)",
                 .infer = InferPermute,
                 .rule = Permute,
                 .samples = {"f32[4,3,2], [-1,0,1]", "f32[], []"}});
  AddWithTwin(ops,
              {.schema = "aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)",
               .infer = InferTranspose,
               .rule = Permute,
               .samples = {"f32[4,3,2], 0, -1", "f32[4,4], 1, 0", "f32[], 0, -1"}},
              "aten::transpose_(Tensor(a!) self, int dim0, int dim1) -> Tensor(a!)");
  AddWithTwin(ops,
              {.schema = "aten::t(Tensor(a) self) -> Tensor(a)",
               .infer = InferT,
               .rule = Permute,
               .samples = {"f32[6,5]", "f32[4]"}},
              "aten::t_(Tensor(a!) self) -> Tensor(a!)");
}

}  // namespace

void AddViewOps(OpList& ops) {
  AddReshapes(ops);
  AddSqueezes(ops);
  AddPermutations(ops);
}

}  // namespace shardwise
