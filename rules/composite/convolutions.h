// conv1d to conv_transpose3d, in terms of `convolution`.
#ifndef SHARDWISE_RULES_COMPOSITE_CONVOLUTIONS_H_
#define SHARDWISE_RULES_COMPOSITE_CONVOLUTIONS_H_

#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

// The call of `convolution` whose result ends, on every dim, with that of `call`. An input with no
// batch gets one of size 1. Where "same" pads one side more than the other, it pads both so much.
absl::StatusOr<Call> EnclosingConvolution(const Call& call);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_COMPOSITE_CONVOLUTIONS_H_
