// Reference kernels for the ops of rules/npu/ops.h.
#ifndef SHARDWISE_RULES_NPU_KERNELS_H_
#define SHARDWISE_RULES_NPU_KERNELS_H_

#include <numeric>

#include "engine/kernel/kernel.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise {

void AddNpuFusedKernels(Kernels& kernels);
void AddNpuAttentionKernels(Kernels& kernels);
void AddNpuMatmulKernels(Kernels& kernels);
void AddNpuTrainingKernels(Kernels& kernels);

inline void AddNpuKernels(Kernels& kernels) {
  AddNpuFusedKernels(kernels);
  AddNpuAttentionKernels(kernels);
  AddNpuMatmulKernels(kernels);
  AddNpuTrainingKernels(kernels);
}

namespace npu {

// Fast GELU is x * Sigmoid(kFastGeluSlope * x).
inline constexpr double kFastGeluSlope = 1.702;

using reduction::Sigmoid;

inline double Dot(absl::Span<const double> a, absl::Span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

inline void AddTimes(double factor, absl::Span<const double> term, absl::Span<double> sum) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * term[i];
}

// The position in `tensor` of an index into a shape that it broadcasts to.
inline int64_t BroadcastPosition(const Tensor& tensor, Index index) {
  int64_t position = 0;
  for (int dim = -tensor.dims(); dim < 0; ++dim) {
    position = position * tensor.size(dim) + (tensor.size(dim) == 1 ? 0 : index.end()[dim]);
  }
  return position;
}

}  // namespace npu
}  // namespace shardwise

#endif  // SHARDWISE_RULES_NPU_KERNELS_H_
