// Ragged splits, and the routing that says where they cut.
//
// In a mixture of experts, a tensor has a row for each visit of a token to an expert, sorted by
// expert. S(d/tokens) gives a rank the rows of the tokens that S(0) would give it, and
// S(d/experts=E) the rows of the experts that S(0) would give it of E. Both keep the rows in their
// order. Which rows those are is data, so a price assumes a load, and a program needs the routing.
#ifndef SHARDWISE_ENGINE_LAYOUT_TOKEN_ROUTING_H_
#define SHARDWISE_ENGINE_LAYOUT_TOKEN_ROUTING_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/layout/pieces.h"

namespace shardwise {

// It needs only the part that the splits at hand use: `runs` by token, and `ends` by expert.
struct TokenRouting {
  // Rows that follow one another. Any of their tokens stands for all, if no split parts those.
  struct Run {
    int64_t rows = 0;
    int64_t token = 0;
  };

  int64_t tokens = 0;
  std::optional<std::vector<Run>> runs;
  // Where each expert's rows end. Rows past the last end lie with the last expert.
  std::vector<int64_t> ends;

  // Whether BalancedRouting made it up, and whether every rank then has just its even share.
  bool is_assumed = false;
  bool is_even = false;
};

absl::Status CheckRouting(const TokenRouting& routing);

// What the ragged tensors of one question have in common.
struct RaggedRows {
  std::optional<int64_t> rows;   // Nothing if none is ragged.
  int64_t experts = 0;           // 0 if none is split by expert.
  std::vector<Layout> by_token;  // Each way in which they split the tokens, as dim 0.

  // Refuses one with other rows or experts than those before.
  absl::Status Add(const Shape& shape, Layout layout);
};

// `tokens` that each make `visits`, to one expert after another.
absl::StatusOr<TokenRouting> BalancedRouting(const RaggedRows& ragged, int64_t tokens,
                                             int64_t visits, const Mesh& mesh);

// Refuses a routing that lacks a part that `ragged` needs, or is for other rows or experts.
absl::Status CheckFits(const TokenRouting& routing, const RaggedRows& ragged);

// The rows that the ragged axes on `dim` leave to the rank at `coordinate`, by the mesh's routing.
Intervals RoutedRows(int64_t rows, Layout layout, int dim, const Mesh& mesh,
                     const Coordinate& coordinate);

// How many they are priced at: an even share, times the load factor where they split by expert.
int64_t PricedRows(int64_t rows, Layout layout, int dim, const Mesh& mesh,
                   const Coordinate& coordinate);

// The rank's share of `count` tokens or experts, by the axes of that `kind` on `dim`.
Interval ShareAt(int64_t count, Pattern::Kind kind, Layout layout, int dim, const Mesh& mesh,
                 const Coordinate& coordinate);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_TOKEN_ROUTING_H_
