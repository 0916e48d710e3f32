// What Paddle's arguments mean, where shape inference, rules and kernels must agree on it. A
// function that returns no status is for a call that inference has accepted.
#ifndef SHARDWISE_RULES_PADDLE_ARGUMENTS_H_
#define SHARDWISE_RULES_PADDLE_ARGUMENTS_H_

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "rules/contraction/window.h"

namespace shardwise::paddle {

// The dims of "x" that a reduction, or its gradient, works along.
DimSet ReducedDims(const Call& call);

// What dropout multiplies the elements that it keeps by.
double KeptFactor(const Call& call);
// The chance that dropout, alone or within attention, drops an element.
double DropChance(const Call& call);

// The elements that a slice takes of one dim.
struct Cut {
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 0;
};

// One for each dim of the first argument.
absl::StatusOr<std::vector<Cut>> CutsOf(const Call& call);

// A convolution, plain or transposed, of its first two arguments.
struct Convolution {
  bool is_transposed = false;
  int channel_dim = 1;
  int first_spatial_dim = 2;
  std::vector<Window> windows;  // Each with the padding before its dim.
  Shape result;
};

absl::StatusOr<Convolution> ConvolutionOf(const Call& call);

// Whether a batch norm, or its gradient, uses the running statistics and not the batch's.
bool UsesRunningStatistics(const Call& call);

// The query, the key and the value that a rotary embedding turns, or their gradients.
std::array<std::string_view, 3> RotatedTensors(const Call& call);

}  // namespace shardwise::paddle

#endif  // SHARDWISE_RULES_PADDLE_ARGUMENTS_H_
