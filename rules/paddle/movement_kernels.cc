// Kernels of shapes.cc and indexing.cc.
#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/op/infer.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/paddle/gradient.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise::paddle {
namespace {

using reduction::Lane;

// An index of a dim of `size`. A negative one counts from the end.
int64_t Wrapped(double index, int64_t size) {
  if (!(index >= -static_cast<double>(size) && index < static_cast<double>(size))) {
    Refuse(absl::StrCat("index ", index, " is out of range for a dim of size ", size));
  }
  return static_cast<int64_t>(index) + (index < 0 ? size : 0);
}

// How many elements one index into the first `dims` dims of `tensor` stands for.
int64_t SliceLength(const Tensor& tensor, size_t dims) {
  return ElementCount(absl::MakeConstSpan(tensor.shape()).subspan(dims));
}

// ---- Reading.

void Reshape(const Call& call, Tensors& t) { t.Out() = t.In("x").View(call.output().shape); }

void Slice(const Call& call, Tensors& t) {
  const std::vector<Cut> cuts = OrRefuse(CutsOf(call));
  const Tensor& input = t.In({call.schema().arguments[0].name});
  Shape counts;
  for (const Cut& cut : cuts) counts.push_back(cut.count);
  int64_t next = 0;
  ForEachIndex(counts, [&](IntList index) {
    for (int dim = 0; dim < index.size(); ++dim) {
      index[dim] = cuts[dim].start + index[dim] * cuts[dim].step;
    }
    t.Out()[next++] = input.at(index);
  });
}

void Gather(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  const int along = WrapDim(call.Int("axis"), x.dims());
  Shape shape = x.shape();
  shape[along] = t.In("index").elements();
  int64_t next = 0;
  ForEachIndex(shape, [&](IntList index) {
    index[along] = Wrapped(t.In("index")[index[along]], x.size(along));
    t.Out()[next++] = x.at(index);
  });
}

void GatherNd(const Call& /*call*/, Tensors& t) {
  const Tensor& x = t.In("x");
  const Tensor& index = t.In("index");
  const int64_t indexed = index.size(-1);
  const int64_t length = SliceLength(x, indexed);
  for (int64_t i = 0; i < t.Out().elements(); ++i) {
    int64_t slice = 0;
    for (int dim = 0; dim < indexed; ++dim) {
      slice = slice * x.size(dim) + Wrapped(index[i / length * indexed + dim], x.size(dim));
    }
    t.Out()[i] = x[slice * length + i % length];
  }
}

void Embedding(const Call& call, Tensors& t) {
  const Tensor& weight = t.In("weight");
  for (int64_t i = 0; i < t.Out().elements(); ++i) {
    const auto token = static_cast<int64_t>(t.In("x")[i / weight.size(1)]);
    const bool is_padding = token >= 0 && token == call.Int("padding_idx");
    t.Out()[i] = is_padding ? 0 : weight.at({token, i % weight.size(1)});
  }
}

void OneHot(const Call& call, Tensors& t) {
  const Tensor& x = t.In("x");
  Tensor rows = t.Out().View({x.elements(), call.Int("num_classes")});
  for (int64_t i = 0; i < x.elements(); ++i) rows.at({i, static_cast<int64_t>(x[i])}) = 1;
}

// The gradient of an op that only copies elements, or writes zeros. Run on the elements' numbers,
// the forward op says where each one came from.
void ReturnToSources(const Kernels& kernels, const Call& call, Tensors& t) {
  const Forward forward = OrRefuse(ForwardOf(call));
  SlotData inputs;
  for (const Slot& input : forward.call.inputs()) {
    inputs.push_back(input ? t.inputs()[input->id] : std::nullopt);
  }
  double count = 0;
  for (const int source : forward.sources) {
    if (source < 0) Refuse("a number stands for a tensor that has a gradient");
    Tensor& numbers = inputs[source].emplace(forward.call.inputs()[source]->shape);
    for (double& number : numbers.values()) number = ++count;
  }
  const Tensor origins = *OrRefuse(RunKernel(kernels, forward.call, inputs))[0];
  std::vector<double> sums(static_cast<size_t>(count) + 1);
  for (int64_t i = 0; i < origins.elements(); ++i) {
    sums[static_cast<size_t>(origins[i])] += t.In("out_grad")[i];
  }
  auto next = sums.begin() + 1;
  for (int i = 0; i < forward.sources.size(); ++i) {
    for (double& gradient : t.Out(i).values()) gradient = *next++;
  }
}

// ---- Writing.

// Visits each element of "updates", with the position in `x` that it is sent to.
void ForEachUpdate(Tensors& t, const Tensor& x, absl::FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t length = SliceLength(x, 1);
  for (int64_t i = 0; i < t.In("updates").elements(); ++i) {
    visit(i, Wrapped(t.In("index")[i / length], x.size(0)) * length + i % length);
  }
}

void Scatter(const Call& call, Tensors& t) {
  Tensor& out = t.Out() = t.In("x").Clone();
  ForEachUpdate(t, out, [&](int64_t /*from*/, int64_t to) { out[to] = 0; });
  ForEachUpdate(t, out, [&](int64_t from, int64_t to) {
    out[to] = t.In("updates")[from] + (call.Bool("overwrite") ? 0 : out[to]);
  });
}

// Here and for index_put, an update that a later one overwrites gets the gradient too.
void ScatterGradient(const Call& /*call*/, Tensors& t) {
  const Tensor& g = t.In("out_grad");
  t.Out(0) = g.Clone();
  ForEachUpdate(t, g, [&](int64_t from, int64_t to) {
    t.Out(0)[to] = 0;
    t.Out(1)[from] = g[to];
  });
}

// A tensor of indices for each of the first dims of "x". A mask gives one for each of its dims.
std::vector<Tensor> Coordinates(const Call& call, Tensors& t) {
  std::vector<Tensor> coordinates;
  for (int entry = 0; entry < call.Tensors("indices").size(); ++entry) {
    const Tensor& indices = t.In(Entry("indices", entry));
    const bool is_mask = indices.dtype() == DType::kBool || indices.dtype() == DType::kUInt8;
    if (!is_mask) coordinates.push_back(indices);
    for (int dim = 0; is_mask && dim < indices.dims(); ++dim) {
      std::vector<double> places;
      ForEachIndex(indices.shape(), [&](const IntList& index) {
        if (indices.at(index) != 0) places.push_back(static_cast<double>(index[dim]));
      });
      coordinates.emplace_back(Shape{std::ssize(places)}, DType::kInt64, places);
    }
  }
  return coordinates;
}

void IndexPutGradient(const Call& call, Tensors& t) {
  const Tensor& g = t.In("out_grad");
  const std::vector<Tensor> coordinates = Coordinates(call, t);
  Shape selected;
  for (const Tensor& places : coordinates) selected = OrRefuse(Broadcast(selected, places.shape()));
  const size_t point_dims = selected.size();
  selected.insert(selected.end(), g.shape().begin() + coordinates.size(), g.shape().end());
  if (call.outputs()[1] && Broadcast(selected, t.Out(1).shape()).value_or(Shape{-1}) != selected) {
    Refuse(absl::StrCat("'value' does not broadcast to ", ToString(selected)));
  }
  t.Out(0) = g.Clone();
  ForEachIndex(selected, [&](const IntList& index) {
    IntList place;
    for (const Tensor& places : coordinates) {
      place.push_back(
          Wrapped(places.Broadcast({index.data(), point_dims}), g.size(std::ssize(place))));
    }
    place.insert(place.end(), index.begin() + point_dims, index.end());
    if (!call.Bool("accumulate")) t.Out(0).at(place) = 0;
    if (call.outputs()[1]) t.Out(1)[PositionIn(t.Out(1).shape(), index)] += g.at(place);
  });
}

// ---- put_along_axis. An element that is sent values is reduced from a lane of them.

double Reduced(std::string_view reduce, const Lane& lane) {
  if (reduce == "assign") return lane.back();
  if (reduce == "add") return reduction::Sum(lane);
  if (reduce == "mean") return reduction::Mean(lane);
  if (reduce == "amax") return std::ranges::max(lane);
  if (reduce == "amin") return std::ranges::min(lane);
  return std::accumulate(lane.begin(), lane.end(), 1.0, std::multiplies());
}

// The derivative of that by element `i`. Ties for an extreme share it.
double SlopeOfReduced(std::string_view reduce, Lane lane, size_t i) {
  if (reduce == "assign") return i + 1 == lane.size() ? 1 : 0;
  if (reduce == "add") return 1;
  if (reduce == "mean") return 1 / static_cast<double>(lane.size());
  if (reduce.starts_with("mul")) return lane[i] = 1, Reduced(reduce, lane);
  const auto ties = static_cast<double>(std::ranges::count(lane, lane[i]));
  return lane[i] == Reduced(reduce, lane) ? 1 / ties : 0;
}

void PutAlongAxis(const Call& call, Tensors& t) {
  constexpr int64_t kOldValue = -1;
  const Tensor& arr = t.In("arr");
  const Tensor& indices = t.In("indices");
  const int along = WrapDim(call.Int("axis"), arr.dims());
  std::vector<IntList> senders(arr.elements());  // Positions in "values".
  ForEachIndex(indices.shape(), [&](const IntList& index) {
    IntList place = index;
    place[along] = Wrapped(indices.at(index), arr.size(along));
    senders[arr.PositionOf(place)].push_back(indices.PositionOf(index));
  });
  const std::string_view reduce = call.String("reduce");
  for (int64_t to = 0; to < arr.elements(); ++to) {
    IntList& from = senders[to];
    if (from.empty() || call.Bool("include_self")) from.insert(from.begin(), kOldValue);
    Lane lane;
    for (const int64_t i : from) lane.push_back(i == kOldValue ? arr[to] : t.In("values")[i]);
    if (!call.Has("out_grad")) t.Out()[to] = Reduced(reduce, lane);
    for (size_t i = 0; call.Has("out_grad") && i < from.size(); ++i) {
      (from[i] == kOldValue ? t.Out(0)[to] : t.Out(1)[from[i]]) =
          t.In("out_grad")[to] * SlopeOfReduced(reduce, lane, i);
    }
  }
}

}  // namespace

void AddMovementKernels(Kernels& kernels) {
  kernels.Add({"reshape_", "paddle.reshape", "paddle.flatten", "paddle.unsqueeze"}, Reshape);
  kernels.Add({"paddle.slice", "paddle.strided_slice"}, Slice);
  kernels.Add("paddle.gather", Gather);
  kernels.Add("paddle.gather_nd", GatherNd);
  kernels.Add("paddle.embedding", Embedding);
  kernels.Add("paddle.one_hot", OneHot);
  kernels.Add("paddle.scatter", Scatter);
  kernels.Add("paddle.scatter_grad", ScatterGradient);
  kernels.Add("paddle.index_put_grad", IndexPutGradient);
  kernels.Add({"paddle.put_along_axis", "paddle.put_along_axis_grad"}, PutAlongAxis);
}

void AddMovementGradientKernels(const Earlier& earlier, Kernels& kernels) {
  for (const std::string_view name :
       {"concat", "expand", "expand_as", "flatten", "index_select", "pad", "reshape", "slice",
        "squeeze", "stack", "strided_slice", "take_along_axis", "tile", "unsqueeze", "where"}) {
    kernels.Add(absl::StrCat("paddle.", name, "_grad"),
                [earlier](const Call& call, Tensors& t) { ReturnToSources(*earlier, call, t); });
  }
}

}  // namespace shardwise::paddle
