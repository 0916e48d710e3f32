// Recognises a mixture of experts that routes with a sort and indexing, as transformers writes it:
//
//   order = sort(experts.flatten()).indices          inverse[order] = arange(M)
//   rows = x[order // K]                             y = rows[inverse]
//
// and the index_puts into zeros that are their gradients. An index could name any rows, but these
// are a permutation, so each becomes a moe_gather_rows or a moe_sum_rows with the same result.
#ifndef SHARDWISE_ENGINE_PLAN_SORTED_ROUTING_H_
#define SHARDWISE_ENGINE_PLAN_SORTED_ROUTING_H_

#include <optional>

#include "engine/op/registry.h"
#include "engine/plan/graph.h"

namespace shardwise {

// The graph with those nodes replaced one for one, or nothing if it has none.
std::optional<Graph> WithSortedRoutingNamed(const Registry& registry, const Graph& graph);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_SORTED_ROUTING_H_
