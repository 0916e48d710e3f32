// Taking a tensor apart into its lanes (see lanes.h), for reference kernels.
#ifndef SHARDWISE_RULES_REDUCTION_LANE_KERNELS_H_
#define SHARDWISE_RULES_REDUCTION_LANE_KERNELS_H_

#include <cmath>
#include <vector>

#include "engine/kernel/kernel.h"
#include "rules/reduction/lanes.h"

namespace shardwise::reduction {

using Lane = std::vector<double>;

// The lanes, and the elements in each, come in row-major order.
std::vector<Lane> LanesOf(const Tensor& tensor, DimSet along);

// The reverse of LanesOf.
void StoreLanes(const std::vector<Lane>& lanes, DimSet along, Tensor& tensor);

// The lanes of `self`, converted to `dtype`.
std::vector<Lane> SelfLanes(const Call& call, Tensors& t, DType dtype = DType::kFloat64);

double Sum(const Lane& lane);
double Mean(const Lane& lane);
// The sum of squared distances from the mean, over the length less `correction`.
double Variance(const Lane& lane, double correction = 0);
double LogSumExp(const Lane& lane);

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_LANE_KERNELS_H_
