// The kernels of scan.cc.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "rules/reduction/kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise {
namespace reduction {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A kernel that changes each lane of `self`, converted to the result's dtype.
KernelFn Mapping(void (*change)(Lane&)) {
  return [=](const Call& call, Tensors& t) {
    std::vector<Lane> lanes = SelfLanes(call, t, call.output().dtype);
    std::ranges::for_each(lanes, change);
    StoreLanes(lanes, LaneDims(call), t.Out());
  };
}

// A kernel that changes each lane of `saved` into the gradient of the input.
KernelFn Backward(Operand saved, void (*change)(const Lane& grad, Lane& saved)) {
  return [=](const Call& call, Tensors& t) {
    const DimSet along = LaneDims(call);
    const std::vector<Lane> grads = LanesOf(t.In("grad_output"), along);
    std::vector<Lane> lanes = LanesOf(t.In(saved), along);
    for (int64_t i = 0; i < lanes.size(); ++i) change(grads[i], lanes[i]);
    StoreLanes(lanes, along, t.Out());
  };
}

void CumSum(Lane& x) { std::partial_sum(x.begin(), x.end(), x.begin()); }

void CumProd(Lane& x) { std::partial_sum(x.begin(), x.end(), x.begin(), std::multiplies<>()); }

void LogCumSumExp(Lane& x) {
  for (int64_t i = 1; i < x.size(); ++i) x[i] = LogSumExp({x[i - 1], x[i]});
}

void LogSoftmax(Lane& x) {
  const double total = LogSumExp(x);
  for (double& element : x) element -= total;
}

void Softmax(Lane& x) {
  LogSoftmax(x);
  for (double& element : x) element = std::exp(element);
}

// A lane that is masked throughout gives zeros.
void SafeSoftmax(Lane& x) {
  if (std::ranges::count(x, -kInfinity) != x.size()) return Softmax(x);
  std::ranges::fill(x, 0);
}

void SoftmaxBackward(const Lane& grad, Lane& y) {
  const double dot = std::inner_product(grad.begin(), grad.end(), y.begin(), 0.0);
  for (int64_t i = 0; i < y.size(); ++i) y[i] *= grad[i] - dot;
}

void LogSoftmaxBackward(const Lane& grad, Lane& y) {
  const double total = Sum(grad);
  for (int64_t i = 0; i < y.size(); ++i) {
    // Near 0, exp would leave a lane of one element with nothing but rounding.
    y[i] = std::abs(y[i]) < 1 ? grad[i] - total - std::expm1(y[i]) * total
                              : grad[i] - std::exp(y[i]) * total;
  }
}

void Glu(Lane& x) {
  const int64_t half = x.size() / 2;
  for (int64_t i = 0; i < half; ++i) x[i] *= Sigmoid(x[half + i]);
}

void GluBackward(const Lane& grad, Lane& x) {
  const int64_t half = grad.size();
  for (int64_t i = 0; i < half; ++i) {
    const double gate = Sigmoid(x[half + i]);
    x[half + i] = grad[i] * x[i] * gate * (1 - gate);
    x[i] = grad[i] * gate;
  }
}

void AddMappings(Kernels& kernels) {
  kernels.Add("cumsum", Mapping(CumSum));
  kernels.Add("cumprod", Mapping(CumProd));
  kernels.Add("logcumsumexp", Mapping(LogCumSumExp));
  kernels.Add("_softmax", Mapping(Softmax));
  kernels.Add("_log_softmax", Mapping(LogSoftmax));
  kernels.Add("_safe_softmax", Mapping(SafeSoftmax));
  kernels.Add("glu", Mapping(Glu));
  kernels.Add("_softmax_backward_data", Backward("output", SoftmaxBackward));
  kernels.Add("_log_softmax_backward_data", Backward("output", LogSoftmaxBackward));
  kernels.Add("glu_backward", Backward("self", GluBackward));
}

}  // namespace
}  // namespace reduction

void AddScanKernels(Kernels& kernels) { reduction::AddMappings(kernels); }

}  // namespace shardwise
