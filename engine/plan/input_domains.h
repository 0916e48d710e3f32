// What a simulation may draw for the inputs of a graph.
#ifndef SHARDWISE_ENGINE_PLAN_INPUT_DOMAINS_H_
#define SHARDWISE_ENGINE_PLAN_INPUT_DOMAINS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/plan/graph.h"
#include "engine/sim/draw.h"

namespace shardwise {

// For integer inputs that no domain reaches. One may still become an index after some arithmetic,
// and then only the narrower choices run.
enum class Integers : uint8_t { kAny, kZeroOrOne, kZero };

// `hints`, with a domain for each input that has none: what all the ops allow that read it, or that
// read copies of its elements. Other floats are small, so that a deep graph does not saturate.
absl::StatusOr<Hints> InputDomains(const Graph& graph, Hints hints, Integers integers);

enum class Lopsided : uint8_t { kLowest, kHighest, kFewValues };

// `hints` with each range of integers cut down to an end of it. Where those are experts or token
// ids, all tokens then go to the same few experts, and the others get none.
Hints LopsidedHints(const Graph& graph, Hints hints, Lopsided lopsided);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_INPUT_DOMAINS_H_
