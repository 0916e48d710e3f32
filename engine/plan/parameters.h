// What training keeps for each parameter beside the graph's own tensors, and in which dtypes.
#ifndef SHARDWISE_ENGINE_PLAN_PARAMETERS_H_
#define SHARDWISE_ENGINE_PLAN_PARAMETERS_H_

#include <array>
#include <optional>
#include <vector>

#include "engine/plan/graph.h"
#include "engine/plan/options.h"

namespace shardwise {

// Bytes for each element of a tensor, placed as it is. They go by the first three of MemoryKind:
// the stored parameter, optimizer state and gradient.
using Companions = std::array<double, 3>;

class Parameters {
 public:
  // `graph` must outlive it.
  Parameters(const Graph& graph, const PlanOptions& options);

  // Whether the tensor is a parameter, or a view of one.
  bool Holds(int tensor) const;
  // The input whose gradient it is, if that is a parameter.
  std::optional<int> OwnerOf(const GraphOutput& output) const;

  // Of the parameter and its gradient between steps.
  DType StoredAs(int input) const;
  // Nothing, if the gradient travels as it is.
  std::optional<DType> SentAs(const GraphOutput& output) const;
  // Whether the tensor is on its way to being a gradient that is sent in another dtype, so that to
  // reduce it now would be in the wrong one.
  bool AwaitsReduction(int tensor) const { return awaits_reduction_[tensor]; }
  // Whether the output is added to an earlier gradient, and then freed.
  bool IsAccumulated(const GraphOutput& output) const { return accumulate_ && OwnerOf(output); }

  Companions BesideInput(int input) const;
  Companions BesideOutput(const GraphOutput& output) const;

 private:
  DType DTypeOf(int tensor) const { return graph_->tensors()[tensor].spec.dtype; }

  const Graph* graph_;
  double optimizer_state_;
  bool accumulate_;
  std::optional<DType> parameter_dtype_;
  std::optional<DType> reduce_dtype_;
  std::vector<bool> has_gradient_;      // By input.
  std::vector<bool> awaits_reduction_;  // By tensor.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PARAMETERS_H_
