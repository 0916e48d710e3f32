// What the norm layers share, among themselves and with their kernels.
#ifndef SHARDWISE_RULES_REDUCTION_NORMALIZATION_H_
#define SHARDWISE_RULES_REDUCTION_NORMALIZATION_H_

#include "absl/status/statusor.h"
#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise::reduction {

// The one dtype of those of `parameters` that are present: that of `input`, or float32 beside a
// 16-bit input. Statistics and the parameters' gradients have it too.
absl::StatusOr<DType> ParameterDType(const Call& call, Names parameters);

// Adds a statistic as the CPU gives it, unless the call's `outputs` has what a GPU gives: float32
// beside a 16-bit input, and a batch norm's channels where the CPU saves none.
void AddStatistic(Call& call, Shape shape, DType dtype);

// Refuses saved statistics that have neither the parameters' dtype nor, as on a GPU, float32.
absl::Status CheckStatistics(const Call& call, Names statistics, DType parameter_dtype);

// Adds the results that `output_mask` asks for: the gradient of `input`, then those of parameters.
absl::Status InferGradients(Call& call, const Shape& parameter_shape, DType parameter_dtype);

// The pending reductions that pass through `normalized * weight + bias`, the first result.
void ScaleAndShift(const Call& call, Strategies& s);

// The same for the backward pass, where only the gradient of `input` depends on `weight`.
void ScaleAndShiftBackward(Strategies& s);

// Starts a row of a backward op that splits `dim` of the input and of its `statistics`. The
// gradient of a parameter sums over that dim.
RowBuilder SampleRow(Strategies& s, int dim, Operands statistics);

// Gives a positive domain to each variance and reciprocal deviation that the op has.
void PositiveSpreads(const Call& call, Domains& domains);

// Whether a batch norm, or its backward op, uses the batch's statistics and not the running ones.
bool IsTraining(const Call& call);

}  // namespace shardwise::reduction

#endif  // SHARDWISE_RULES_REDUCTION_NORMALIZATION_H_
