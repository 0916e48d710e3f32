// Kernels of the ops in views.cc, slices.cc, joins.cc and rearrange.cc.
#include <algorithm>
#include <utility>

#include "engine/op/infer.h"
#include "rules/movement/kernels.h"
#include "rules/movement/window.h"

namespace shardwise {
namespace {

const Tensor& FirstInput(const Call& call, Tensors& t) {
  return t.In(Operand(call.schema().arguments[0].name));
}

// Fills the result from "self". `locate` turns each index of the result into the index to read.
void CopyFrom(Tensors& t, absl::FunctionRef<void(IntList&)> locate) {
  const Tensor& self = t.In("self");
  Tensor& out = t.Out();
  ForEachIndex(out.shape(), [&](const IntList& index) {
    IntList source = index;
    locate(source);
    out.at(index) = self.at(source);
  });
}

// ---- Views.

void Reshape(const Call& call, Tensors& t) {
  t.Out() = FirstInput(call, t).View(call.output().shape);
}

void Expand(const Call& /*call*/, Tensors& t) {
  const Tensor& self = t.In("self");
  Tensor& out = t.Out();
  ForEachIndex(out.shape(), [&](const IntList& index) { out.at(index) = self.Broadcast(index); });
}

void Permute(const Call& call, Tensors& t) {
  const IntList& dims = call.Ints("dims");
  const int count = t.Out().dims();
  CopyFrom(t, [&](IntList& index) {
    const IntList shown = index;
    for (int dim = 0; dim < count; ++dim) index[WrapDim(dims[dim], count)] = shown[dim];
  });
}

void Transpose(const Call& call, Tensors& t) {
  const int dims = t.Out().dims();
  const int first = WrapDim(call.IntOr("dim0", 0), dims);
  const int second = WrapDim(call.IntOr("dim1", 1), dims);
  CopyFrom(t, [&](IntList& index) {
    if (dims >= 2) std::swap(index[first], index[second]);
  });
}

// ---- Windows.

IntList InWhole(const ViewWindow& window, const IntList& index) {
  IntList place = window.origin;
  for (int dim = 0; dim < index.size(); ++dim) {
    const ViewWindow::Run& run = window.runs[dim];
    place[run.dim] += index[dim] * run.step;
    if (run.second_dim >= 0) place[run.second_dim] += index[dim];
  }
  return place;
}

void Fill(const ViewWindow& window, const Tensor& part, Tensor& whole) {
  ForEachIndex(window.shape, [&](const IntList& index) {
    whole.at(InWhole(window, index)) = part.Broadcast(index);
  });
}

template <WindowFn kWindowOf>
void Read(const Call& call, Tensors& t) {
  const ViewWindow window = *kWindowOf(call, t.In("self").shape());
  CopyFrom(t, [&](IntList& index) { index = InWhole(window, index); });
}

template <WindowFn kWindowOf>
void Overwrite(const Call& call, Tensors& t) {
  t.Out() = t.In("self").Clone();
  Fill(*kWindowOf(call, t.Out().shape()), t.In("src"), t.Out());
}

template <WindowFn kWindowOf>
void FillAmongZeros(const Call& call, Tensors& t) {
  Fill(*kWindowOf(call, t.Out().shape()), FirstInput(call, t), t.Out());
}

void Diag(const Call& call, Tensors& t) {
  if (t.In("self").dims() == 1) return FillAmongZeros<MatrixDiagonalWindow>(call, t);
  Read<MatrixDiagonalWindow>(call, t);
}

// ---- Lists. In row-major order a joined tensor holds, for each index before the joined dim, one
// stretch of each part in turn.

int64_t StretchCount(const Call& call, const Tensor& joined) {
  if (joined.elements() == 0) return 0;
  return ElementCount(Index(joined.shape()).first(WrapDim(call.Int("dim"), joined.dims())));
}

void Join(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  const int64_t stretches = StretchCount(call, out);
  for (int64_t stretch = 0, next = 0; stretch < stretches; ++stretch) {
    for (int entry = 0; entry < call.Tensors("tensors").size(); ++entry) {
      const Tensor& part = t.In(Entry("tensors", entry));
      const int64_t length = part.elements() / stretches;
      for (int64_t i = 0; i < length; ++i) out[next++] = part[stretch * length + i];
    }
  }
}

void Cut(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const int64_t stretches = StretchCount(call, self);
  for (int64_t stretch = 0, next = 0; stretch < stretches; ++stretch) {
    for (int result = 0; result < call.outputs().size(); ++result) {
      Tensor& part = t.Out(result);
      const int64_t length = part.elements() / stretches;
      for (int64_t i = 0; i < length; ++i) part[stretch * length + i] = self[next++];
    }
  }
}

// ---- Rearranging.

void Repeat(const Call& /*call*/, Tensors& t) {
  const Tensor& self = t.In("self");
  CopyFrom(t, [&](IntList& index) {
    index.erase(index.begin(), index.end() - self.dims());
    for (int dim = 0; dim < self.dims(); ++dim) index[dim] %= self.size(dim);
  });
}

void Flip(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const DimSet flipped = DimsOf(call, "dims", self.dims());
  CopyFrom(t, [&](IntList& index) {
    for (int dim = 0; dim < self.dims(); ++dim) {
      if (Contains(flipped, dim)) index[dim] = self.size(dim) - 1 - index[dim];
    }
  });
}

int64_t BeforeRoll(int64_t place, int64_t shift, int64_t size) {
  return (place - shift % size + size) % size;
}

void Roll(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const IntList& shifts = call.Ints("shifts");
  const IntList& dims = call.Ints("dims");
  if (dims.empty()) {
    const int64_t count = self.elements();
    for (int64_t i = 0; i < count; ++i) t.Out()[i] = self[BeforeRoll(i, shifts[0], count)];
    return;
  }
  CopyFrom(t, [&](IntList& index) {
    for (int i = 0; i < dims.size(); ++i) {
      int64_t& place = index[WrapDim(dims[i], self.dims())];
      place = BeforeRoll(place, shifts[i], self.size(dims[i]));
    }
  });
}

void Pad(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const IntList& pad = call.Ints("pad");
  const double value = call.Float("value");
  Tensor& out = t.Out();
  ForEachIndex(out.shape(), [&](const IntList& index) {
    IntList source = index;
    bool is_inside = true;
    for (int i = 0; i < pad.size(); i += 2) {
      const int dim = self.dims() - 1 - i / 2;
      source[dim] -= pad[i];
      is_inside &= source[dim] >= 0 && source[dim] < self.size(dim);
    }
    out.at(index) = is_inside ? self.at(source) : value;
  });
}

template <bool kIsLower>
void Triangle(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const int64_t diagonal = call.Int("diagonal");
  Tensor& out = t.Out();
  ForEachIndex(self.shape(), [&](const IntList& index) {
    const int64_t above = index.end()[-1] - index.end()[-2];
    if (kIsLower ? above <= diagonal : above >= diagonal) out.at(index) = self.at(index);
  });
}

}  // namespace

void AddShapeKernels(Kernels& kernels) {
  kernels.Add({"view", "_unsafe_view", "view_copy", "reshape", "squeeze", "squeeze_", "squeeze.dim",
               "squeeze_.dim", "squeeze.dims", "squeeze_.dims", "unsqueeze", "unsqueeze_"},
              Reshape);
  kernels.Add({"expand", "expand_copy"}, Expand);
  kernels.Add("permute", Permute);
  kernels.Add({"transpose.int", "transpose_", "t", "t_"}, Transpose);

  kernels.Add("slice.Tensor", Read<SliceWindow>);
  kernels.Add("slice_scatter", Overwrite<SliceWindow>);
  kernels.Add("slice_backward", FillAmongZeros<SliceWindow>);
  kernels.Add("narrow", Read<NarrowWindow>);
  kernels.Add("select.int", Read<SelectWindow>);
  kernels.Add("select_scatter", Overwrite<SelectWindow>);
  kernels.Add("select_backward", FillAmongZeros<SelectWindow>);
  kernels.Add({"diagonal", "diagonal_copy"}, Read<DiagonalWindow>);
  kernels.Add("diagonal_scatter", Overwrite<DiagonalWindow>);
  kernels.Add({"diagonal_backward", "diag_embed"}, FillAmongZeros<DiagonalWindow>);
  kernels.Add("diag", Diag);

  kernels.Add({"cat", "stack"}, Join);
  kernels.Add({"split.Tensor", "split_with_sizes", "split_with_sizes_copy", "unbind.int"}, Cut);

  kernels.Add("repeat", Repeat);
  kernels.Add("flip", Flip);
  kernels.Add("roll", Roll);
  kernels.Add("constant_pad_nd", Pad);
  kernels.Add("tril", Triangle</*kIsLower=*/true>);
  kernels.Add("triu", Triangle</*kIsLower=*/false>);
}

}  // namespace shardwise
