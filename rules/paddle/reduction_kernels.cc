#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "rules/paddle/arguments.h"
#include "rules/paddle/family_kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise::paddle {
namespace {

using reduction::Lane;
using reduction::LanesOf;
using reduction::StoreLanes;

KernelFn Reducing(double (*reduce)(const Lane& lane)) {
  return [reduce](const Call& call, Tensors& t) {
    std::ranges::transform(LanesOf(t.In("x"), ReducedDims(call)), t.Out().values().begin(), reduce);
  };
}

double Product(const Lane& lane) {
  return std::accumulate(lane.begin(), lane.end(), 1.0, std::multiplies());
}

double SumOfSquares(const Lane& lane) {
  return std::inner_product(lane.begin(), lane.end(), lane.begin(), 0.0);
}

double PlaceOfLargest(const Lane& lane) {
  const auto nan = std::ranges::find_if(lane, [](double x) { return std::isnan(x); });
  return static_cast<double>((nan != lane.end() ? nan : std::ranges::max_element(lane)) -
                             lane.begin());
}

void CumSum(const Call& call, Tensors& t) {
  std::vector<Lane> lanes = LanesOf(t.In("x"), ReducedDims(call));
  for (Lane& lane : lanes) {
    if (call.Bool("reverse")) std::ranges::reverse(lane);
    call.Bool("exclusive") ? std::exclusive_scan(lane.begin(), lane.end(), lane.begin(), 0.0)
                           : std::partial_sum(lane.begin(), lane.end(), lane.begin());
    if (call.Bool("reverse")) std::ranges::reverse(lane);
  }
  Tensor like_x = t.Out().View(t.In("x").shape());
  StoreLanes(lanes, ReducedDims(call), like_x);
}

// The derivative of a lane's result `y` by one of its `count` elements.
using SlopeFn = double (*)(const Call& call, double x, double y, double count);

KernelFn Spreading(SlopeFn slope) {
  return [slope](const Call& call, Tensors& t) {
    std::vector<Lane> lanes = LanesOf(t.In("x"), ReducedDims(call));
    for (int64_t i = 0; i < lanes.size(); ++i) {
      const double y = call.Has("out") ? t.In("out")[i] : 0;
      const auto count = static_cast<double>(lanes[i].size());
      for (double& x : lanes[i]) x = t.In("out_grad")[i] * slope(call, x, y, count);
    }
    StoreLanes(lanes, ReducedDims(call), t.Out());
  };
}

double NormSlope(const Call& call, double x, double norm, double /*count*/) {
  const double order = call.Float("porder");
  if (order == 0 || x == 0) return 0;
  if (std::isinf(order)) return std::abs(x) == norm ? std::copysign(1, x) : 0;
  return std::copysign(std::pow(std::abs(x), order - 1), x) /
         (std::pow(norm, order - 1) + call.Float("epsilon"));
}

void ReturnToPicked(const Call& call, Tensors& t) {
  const Tensor& g = t.In("out_grad");
  const int along = WrapDim(call.Int("axis"), g.dims());
  ForEachIndex(g.shape(), [&](const IntList& index) {
    IntList picked = index;
    if (g.dims() > 0) picked[along] = static_cast<int64_t>(t.In("indices")[g.PositionOf(index)]);
    t.Out().at(picked) += g.at(index);
  });
}

}  // namespace

void AddReductionKernels(Kernels& kernels) {
  kernels.Add("paddle.prod", Reducing(Product));
  kernels.Add("paddle.squared_l2_norm", Reducing(SumOfSquares));
  kernels.Add("paddle.argmax", Reducing(PlaceOfLargest));
  kernels.Add("paddle.numel", [](const Call&, Tensors& t) {
    t.Out()[0] = static_cast<double>(t.In("x").elements());
  });
  kernels.Add("paddle.cumsum", CumSum);
  kernels.Add("paddle.sum_grad",
              Spreading([](const Call&, double, double, double) { return 1.0; }));
  kernels.Add({"paddle.mean_grad", "paddle.mean_all_grad"},
              Spreading([](const Call&, double, double, double count) { return 1 / count; }));
  // Every element that ties for the extreme gets the whole gradient.
  kernels.Add(
      {"paddle.max_grad", "paddle.min_grad"},
      Spreading([](const Call&, double x, double y, double) { return x == y ? 1.0 : 0.0; }));
  kernels.Add("paddle.logsumexp_grad",
              Spreading([](const Call&, double x, double y, double) { return std::exp(x - y); }));
  kernels.Add("paddle.p_norm_grad", Spreading(NormSlope));
  kernels.Add(
      {"paddle.argsort_grad", "paddle.cummax_grad", "paddle.cummin_grad", "paddle.topk_grad"},
      ReturnToPicked);
}

}  // namespace shardwise::paddle
