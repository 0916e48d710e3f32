#include "rules/reduction/lane_kernels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardwise::reduction {
namespace {

// Visits each element in row-major order, with its lane and its place in that lane.
void ForEachElement(const Shape& shape, DimSet along,
                    absl::FunctionRef<void(int64_t position, int64_t lane, int64_t place)> visit) {
  int64_t position = 0;
  ForEachIndex(shape, [&](const IntList& index) {
    int64_t lane = 0;
    int64_t place = 0;
    for (int dim = 0; dim < shape.size(); ++dim) {
      int64_t& number = Contains(along, dim) ? place : lane;
      number = number * shape[dim] + index[dim];
    }
    visit(position++, lane, place);
  });
}

}  // namespace

std::vector<Lane> LanesOf(const Tensor& tensor, DimSet along) {
  // A tensor without elements may still have any number of lanes.
  constexpr int64_t kMostEmptyLanes = 1 << 24;
  const int64_t count = LaneLength(tensor.shape(), ~along);
  if (count > std::max(tensor.elements(), kMostEmptyLanes)) Refuse("there are too many lanes");
  std::vector<Lane> lanes(count);
  ForEachElement(tensor.shape(), along, [&](int64_t position, int64_t lane, int64_t /*place*/) {
    lanes[lane].push_back(tensor[position]);
  });
  return lanes;
}

void StoreLanes(const std::vector<Lane>& lanes, DimSet along, Tensor& tensor) {
  ForEachElement(tensor.shape(), along, [&](int64_t position, int64_t lane, int64_t place) {
    tensor[position] = lanes[lane][place];
  });
}

std::vector<Lane> SelfLanes(const Call& call, Tensors& t, DType dtype) {
  std::vector<Lane> lanes = LanesOf(t.In("self"), LaneDims(call));
  for (Lane& lane : lanes) {
    for (double& x : lane) x = StoredAs(dtype, x);
  }
  return lanes;
}

double Sum(const Lane& lane) { return std::accumulate(lane.begin(), lane.end(), 0.0); }

double Mean(const Lane& lane) { return Sum(lane) / lane.size(); }

double Variance(const Lane& lane, double correction) {
  const double mean = Mean(lane);
  double squares = 0;
  for (const double x : lane) squares += (x - mean) * (x - mean);
  return squares / std::max(0.0, lane.size() - correction);
}

double LogSumExp(const Lane& lane) {
  const double largest = lane.empty() ? 0 : std::ranges::max(lane);
  const double shift = std::isfinite(largest) ? largest : 0;
  double sum = 0;
  for (const double x : lane) sum += std::exp(x - shift);
  return shift + std::log(sum);
}

}  // namespace shardwise::reduction
