// Kernels of the ops in lookups.cc, scatters.cc and indexing.cc.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "rules/movement/dims.h"
#include "rules/movement/indices.h"
#include "rules/movement/kernels.h"
#include "rules/movement/selection.h"

namespace shardwise {
namespace {

// An element of a tensor of indices. A tensor refuses one that is out of its range.
int64_t AsPlace(double index) {
  if (!(std::abs(index) <= kMaxTensorBytes)) Refuse(absl::StrCat("index ", index, " is too large"));
  return static_cast<int64_t>(index);
}

// For the ops that count a negative index from the end.
int64_t AsPlace(double index, int64_t size) { return AsPlace(index) + (index < 0 ? size : 0); }

// These ops read a 0-d tensor as a vector of one element. The storage is shared.
Tensor AtLeast1d(const Tensor& tensor) { return tensor.dims() > 0 ? tensor : tensor.View({1}); }

IntList With(IntList index, int dim, int64_t place) {
  index[dim] = place;
  return index;
}

// ---- Reading.

void Embedding(const Call& /*call*/, Tensors& t) {
  const Tensor& weight = t.In("weight");
  const Tensor& indices = t.In("indices");
  Tensor out = t.Out().View({indices.elements(), weight.size(1)});
  ForEachIndex(out.shape(),
               [&](const IntList& i) { out.at(i) = weight.at({AsPlace(indices[i[0]]), i[1]}); });
}

void EmbeddingBackward(const Call& call, Tensors& t) {
  const Tensor& indices = t.In("indices");
  Tensor& out = t.Out();
  const Tensor gradient = t.In("grad_output").View({indices.elements(), out.size(1)});
  Tensor counts({out.size(0)});
  for (const double index : indices.values()) ++counts[AsPlace(index)];
  const int64_t padding = call.Int("padding_idx");
  const bool scales = call.Bool("scale_grad_by_freq");
  ForEachIndex(gradient.shape(), [&](const IntList& i) {
    const int64_t row = AsPlace(indices[i[0]]);
    if (row != padding) out.at({row, i[1]}) += gradient.at(i) / (scales ? counts[row] : 1);
  });
}

void Gather(const Call& call, Tensors& t) {
  const Tensor self = AtLeast1d(t.In("self"));
  const Tensor index = AtLeast1d(t.In("index"));
  const int dim = DimOfSelf(call);
  Tensor out = AtLeast1d(t.Out());
  ForEachIndex(out.shape(),
               [&](const IntList& i) { out.at(i) = self.at(With(i, dim, AsPlace(index.at(i)))); });
}

void IndexSelect(const Call& call, Tensors& t) {
  const Tensor self = AtLeast1d(t.In("self"));
  const Tensor& index = t.In("index");
  const int dim = DimOfSelf(call);
  Tensor out = AtLeast1d(t.Out());
  ForEachIndex(out.shape(), [&](const IntList& i) {
    out.at(i) = self.at(With(i, dim, AsPlace(index[i[dim]])));
  });
}

// ---- Writing.

// Small tensors of indices can call for any number of writes. A tensor of the values refuses to be
// too large, where a bare loop would run for ever.
Tensor Expanded(const Tensor& values, const Shape& shape) {
  Tensor expanded(shape);
  ForEachIndex(shape, [&](const IntList& i) { expanded.at(i) = values.Broadcast(i); });
  return expanded;
}

// A copy of "self" that values are sent to.
class Target {
 public:
  Target(const Call& call, Tensors& t)
      : update_(CombinationOf(call)),
        shape_(t.In("self").shape()),
        elements_(AtLeast1d(t.In("self").Clone())),
        counts_(elements_.shape()) {}

  void Send(Index index, double value) {
    double& element = elements_.at(index);
    const bool is_first = counts_.at(index)++ == 0;
    element = is_first && !update_.includes_self ? value : Combined(element, value);
  }

  Tensor Finish() {
    for (int64_t i = 0; update_.kind == Combination::Kind::kMean && i < elements_.elements(); ++i) {
      elements_[i] /= std::max(counts_[i] + (update_.includes_self ? 1 : 0), 1.0);
      if (!IsFloating(elements_.dtype())) elements_[i] = std::floor(elements_[i]);
    }
    return elements_.View(shape_);
  }

 private:
  double Combined(double element, double value) const {
    switch (update_.kind) {
      case Combination::Kind::kAssign:
        return value;
      case Combination::Kind::kSum:
      case Combination::Kind::kMean:
        return element + StoredAs(elements_.dtype(), update_.scale) * value;
      case Combination::Kind::kProduct:
        return element * value;
      case Combination::Kind::kMax:
        return std::max(element, value);
      case Combination::Kind::kMin:
        return std::min(element, value);
    }
    return value;
  }

  Combination update_;
  Shape shape_;
  Tensor elements_;
  Tensor counts_;
};

void Scatter(const Call& call, Tensors& t) {
  const Tensor index = AtLeast1d(t.In("index"));
  const bool has_src = call.Has("src");
  const Tensor values = AtLeast1d(t.In(has_src ? "src" : "value"));
  const int dim = DimOfSelf(call);
  Target target(call, t);
  ForEachIndex(index.shape(), [&](const IntList& i) {
    target.Send(With(i, dim, AsPlace(index.at(i))), has_src ? values.at(i) : values[0]);
  });
  t.Out() = target.Finish();
}

void IndexUpdate(const Call& call, Tensors& t) {
  const Tensor& index = t.In("index");
  const Tensor source = AtLeast1d(t.In("source"));
  const int dim = DimOfSelf(call);
  Target target(call, t);
  ForEachIndex(source.shape(), [&](const IntList& i) {
    target.Send(With(i, dim, AsPlace(index[i[dim]])), source.at(i));
  });
  t.Out() = target.Finish();
}

void IndexFill(const Call& call, Tensors& t) {
  const Tensor self = AtLeast1d(t.In("self"));
  const Tensor& index = t.In("index");
  const int dim = DimOfSelf(call);
  const Tensor values = Expanded(t.In("value"), With(self.shape(), dim, index.elements()));
  Target target(call, t);
  ForEachIndex(values.shape(), [&](const IntList& i) {
    target.Send(With(i, dim, AsPlace(index[i[dim]], self.size(dim))), values.at(i));
  });
  t.Out() = target.Finish();
}

// ---- Lists of indices.

// For each dim of `mask`, the places of its true elements.
std::vector<Tensor> TruePlaces(const Tensor& mask) {
  const auto count = std::ranges::count_if(mask.values(), [](double flag) { return flag != 0; });
  std::vector<Tensor> places;
  places.reserve(mask.dims());
  for (int dim = 0; dim < mask.dims(); ++dim) places.emplace_back(Shape{count});
  int64_t next = 0;
  ForEachIndex(mask.shape(), [&](const IntList& index) {
    if (mask.at(index) == 0) return;
    for (int dim = 0; dim < mask.dims(); ++dim) places[dim][next] = static_cast<double>(index[dim]);
    ++next;
  });
  return places;
}

// The elements of "self" that "indices" select, given the data of the masks.
class Selected {
 public:
  Selected(const Call& call, Tensors& t)
      : selection_(*SelectionOf(call)), whole_(t.In("self").shape()) {
    for (int i = 0; i < selection_.first_dims.size(); ++i) {
      if (!call.Tensors("indices")[i]) continue;
      const Tensor& entry = t.In(Entry("indices", i));
      int64_t dim = selection_.first_dims[i];
      if (!IsMask(entry.dtype())) {
        places_.emplace_back(dim, entry);
        continue;
      }
      for (Tensor& places : TruePlaces(entry)) places_.emplace_back(dim++, std::move(places));
      TakeMaskCount(places_.back().second.elements());
    }
  }

  const Shape& shape() const { return selection_.shape; }

  // The index in "self" of the element at `index` of the selection.
  IntList Locate(const IntList& index) const {
    IntList place(whole_.size(), 0);
    for (int dim = 0; dim < index.size(); ++dim) {
      if (selection_.kept[dim] >= 0) place[selection_.kept[dim]] = index[dim];
    }
    const Index point = Index(index).first(selection_.block_end);
    for (const auto& [dim, places] : places_) {
      place[dim] = AsPlace(places.Broadcast(point), whole_[dim]);
    }
    return place;
  }

 private:
  void TakeMaskCount(int64_t count) {
    int64_t& size = selection_.mask_count();
    if (size == 1) size = count;
    if (count == size || count == 1) return;
    Refuse(absl::StrCat("a mask has ", count, " true elements, but other indices have ", size));
  }

  IndexSelection selection_;
  Shape whole_;
  std::vector<std::pair<int64_t, Tensor>> places_;  // By indexed dim.
};

void IndexTensor(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const Selected selected(call, t);
  Tensor out(selected.shape());
  ForEachIndex(out.shape(), [&](const IntList& i) { out.at(i) = self.at(selected.Locate(i)); });
  t.Out() = out;
}

void IndexPut(const Call& call, Tensors& t) {
  const Selected selected(call, t);
  if (const absl::Status fits = ExpectExpandsTo(call, "values", selected.shape()); !fits.ok()) {
    Refuse(std::string(fits.message()));
  }
  const Tensor values = Expanded(t.In("values"), selected.shape());
  Target target(call, t);
  ForEachIndex(values.shape(),
               [&](const IntList& i) { target.Send(selected.Locate(i), values.at(i)); });
  t.Out() = target.Finish();
}

}  // namespace

void AddIndexKernels(Kernels& kernels) {
  kernels.Add("embedding", Embedding);
  kernels.Add("embedding_dense_backward", EmbeddingBackward);
  kernels.Add("gather", Gather);
  kernels.Add("index_select", IndexSelect);
  kernels.Add({"scatter.src", "scatter.value", "scatter_add", "scatter_reduce.two"}, Scatter);
  kernels.Add({"index_add", "index_copy", "index_reduce"}, IndexUpdate);
  kernels.Add({"index_fill.int_Scalar", "index_fill.int_Tensor"}, IndexFill);
  kernels.Add("index.Tensor", IndexTensor);
  kernels.Add({"index_put", "_index_put_impl"}, IndexPut);
}

}  // namespace shardwise
