// What an op needs to have ragged rows of its own, and the routing that its argument gives.
//
// Any row that runs the op unchanged is offered in a ragged form too, once an input has one. Only
// the ops that make or use the routing need say more.
#ifndef SHARDWISE_ENGINE_OP_RAGGED_H_
#define SHARDWISE_ENGINE_OP_RAGGED_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/layout/token_routing.h"
#include "engine/op/strategies.h"

namespace shardwise {

enum class RaggedOffer : uint8_t {
  kAlways,     // The call's own argument gives the routing. The row must leave that R.
  kOnArrival,  // Only where one of the tensors has the pattern already, and brings the routing.
};

// Gives `pattern` to the splits that the row has in `operands`. Its other splits stay plain, and
// share their dims only with the same row on other axes. It is offered only with Features::ragged.
RowBuilder& MakeRagged(RowBuilder& row, Pattern pattern, Operands operands,
                       RaggedOffer offered = RaggedOffer::kAlways);

std::optional<RoutedBy> RoutedByOf(const Call& call);

// Refuses ragged tensors that the routing of `call`, if it has one, cannot be that of.
absl::Status CheckRoutedBy(const Call& call, const RaggedRows& ragged);

// Sets the part of `routing` that the `values` of the argument give. It refuses values that are no
// routing.
absl::Status ReadRouting(const RoutedBy& by, absl::Span<const int64_t> values,
                         TokenRouting& routing);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_RAGGED_H_
