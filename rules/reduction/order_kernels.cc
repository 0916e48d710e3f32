// The kernels of order.cc. NaN ranks above every number, and equal elements keep their order.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "rules/reduction/kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise {
namespace reduction {
namespace {

// Places in a lane.
using Places = std::vector<int64_t>;
using Picker = Places (*)(const Call&, const Lane&);

enum class Gives : uint8_t { kValuesFirst, kIndicesAlone };

// A kernel whose results are the elements that `pick` chooses from each lane, and their indices.
KernelFn Picking(Picker pick, Gives gives = Gives::kValuesFirst) {
  return [=](const Call& call, Tensors& t) {
    const DimSet along = LaneDims(call);
    std::vector<Lane> values;
    std::vector<Lane> indices;
    for (const Lane& lane : SelfLanes(call, t)) {
      const Places places = pick(call, lane);
      indices.emplace_back(places.begin(), places.end());
      values.emplace_back();
      for (const int64_t place : places) {
        values.back().push_back(lane.empty() ? std::nan("") : lane[place]);
      }
    }
    for (int i = 0; i < call.outputs().size(); ++i) {
      // A result that has lost the lanes' dims holds one element of each, in their order.
      const DimSet stored = t.Out(i).dims() == t.In("self").dims() ? along : 0;
      StoreLanes(i == 0 && gives == Gives::kValuesFirst ? values : indices, stored, t.Out(i));
    }
  };
}

bool Below(double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); }

Places Sorted(const Lane& lane, bool descending = false) {
  Places places(lane.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, [&](int64_t a, int64_t b) {
    return descending ? Below(lane[b], lane[a]) : Below(lane[a], lane[b]);
  });
  return places;
}

int64_t CountNans(const Lane& lane) {
  return std::ranges::count_if(lane, [](double x) { return std::isnan(x); });
}

// The first of the largest elements, if `Sign` is 1, or of the smallest. NaN wins either way.
template <int Sign>
Places Extreme(const Call& /*call*/, const Lane& lane) {
  const auto loses = [](double a, double b) { return Below(Sign * a, Sign * b); };
  return {std::ranges::max_element(lane, loses) - lane.begin()};
}

// For each place, the last of the extreme elements up to it.
template <int Sign>
Places RunningExtreme(const Call& /*call*/, const Lane& lane) {
  Places places;
  for (int64_t i = 0; i < lane.size(); ++i) {
    const bool loses = i > 0 && Below(Sign * lane[i], Sign * lane[places.back()]);
    places.push_back(loses ? places.back() : i);
  }
  return places;
}

// The lower of two middle elements.
Places NanMedian(const Call& /*call*/, const Lane& lane) {
  const int64_t numbers = lane.size() - CountNans(lane);
  return {numbers == 0 ? 0 : Sorted(lane)[(numbers - 1) / 2]};
}

Places Median(const Call& call, const Lane& lane) {
  return CountNans(lane) > 0 ? Extreme<1>(call, lane) : NanMedian(call, lane);
}

// The last occurrence of the smallest of the most frequent values.
Places Mode(const Call& /*call*/, const Lane& lane) {
  const Places sorted = Sorted(lane);
  int64_t best = 0;
  for (int64_t i = 0, run = 0, longest = 0; i < sorted.size(); ++i) {
    run = i > 0 && lane[sorted[i]] == lane[sorted[i - 1]] ? run + 1 : 1;
    if (run > longest) best = sorted[i];
    longest = std::max(longest, run);
  }
  return {best};
}

Places KthValue(const Call& call, const Lane& lane) { return {Sorted(lane)[call.Int("k") - 1]}; }

Places Sort(const Call& call, const Lane& lane) { return Sorted(lane, call.Bool("descending")); }

// The result's shape cuts the ranking short.
Places TopK(const Call& call, const Lane& lane) { return Sorted(lane, call.Bool("largest")); }

void AddPickers(Kernels& kernels) {
  kernels.Add({"amax", "max", "max.dim"}, Picking(Extreme<1>));
  kernels.Add({"amin", "min", "min.dim"}, Picking(Extreme<-1>));
  kernels.Add("argmax", Picking(Extreme<1>, Gives::kIndicesAlone));
  kernels.Add("argmin", Picking(Extreme<-1>, Gives::kIndicesAlone));
  kernels.Add("cummax", Picking(RunningExtreme<1>));
  kernels.Add("cummin", Picking(RunningExtreme<-1>));
  kernels.Add({"median", "median.dim"}, Picking(Median));
  kernels.Add({"nanmedian", "nanmedian.dim"}, Picking(NanMedian));
  kernels.Add("mode", Picking(Mode));
  kernels.Add("kthvalue", Picking(KthValue));
  kernels.Add({"sort", "sort.stable"}, Picking(Sort));
  kernels.Add({"argsort", "argsort.stable"}, Picking(Sort, Gives::kIndicesAlone));
  kernels.Add("topk", Picking(TopK));
}

}  // namespace
}  // namespace reduction

void AddOrderKernels(Kernels& kernels) { reduction::AddPickers(kernels); }

}  // namespace shardwise
