// The arithmetic of a pending reduction: from terms to a value, and from a value to hostile terms.
#ifndef SHARDWISE_ENGINE_SIM_REDUCTION_H_
#define SHARDWISE_ENGINE_SIM_REDUCTION_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "engine/kernel/tensor.h"
#include "engine/sim/random.h"

namespace shardwise {

class Reduction {
 public:
  // Over those of `axes` that are P in `layout`. With none, a value is its one term.
  Reduction(Layout layout, AxisSet axes, const Mesh& mesh, DType dtype);
  // As a CollectiveStep states it.
  Reduction(Reduce reduce, int64_t divisor, DType dtype);

  // Whether terms are added or multiplied, and so may round.
  bool is_arithmetic() const { return kind_ != Reduce::kMax && kind_ != Reduce::kMin; }
  bool is_product() const { return kind_ == Reduce::kProduct; }

  // The value of `terms`, which have one shape, with storage of its own.
  Tensor Fold(absl::Span<const Tensor* const> terms) const;

  // `count` terms whose fold is `value` exactly, whichever axes are reduced first. Under P(avg)
  // the value must be a float. Some terms equal one of `ties`.
  std::vector<Tensor> Unfold(const Tensor& value, int64_t count, Random& random,
                             absl::Span<const double> ties = {}) const;

 private:
  void SettleKind();
  double Combine(double a, double b) const;

  Reduce kind_ = Reduce::kMax;  // An average is a sum with a divisor.
  double divisor_ = 1;
  DType dtype_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_REDUCTION_H_
