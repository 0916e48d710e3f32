// What an answer may hold beyond the first release's placements and steps. Programs execute
// answers, so each kind appears only for a caller that asks for it.
#ifndef SHARDWISE_ENGINE_LAYOUT_FEATURES_H_
#define SHARDWISE_ENGINE_LAYOUT_FEATURES_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/layout/layout.h"

namespace shardwise {

struct Features {
  bool collectives = false;  // Collectives inside an op's program, and the exchange step.
  bool strided = false;      // The placement S(d/k).
  bool ragged = false;       // The placements S(d/tokens) and S(d/experts=E).

  static constexpr Features All() { return {true, true, true}; }

  constexpr bool any() const { return collectives || strided || ragged; }

  friend constexpr Features operator|(Features a, Features b) {
    return {a.collectives || b.collectives, a.strided || b.strided, a.ragged || b.ragged};
  }
  friend constexpr bool operator==(Features, Features) = default;
};

// Those that it takes to have `layout`.
constexpr Features FeaturesOf(Layout layout) {
  return {.strided = layout.is_strided(), .ragged = layout.is_ragged()};
}

// "all", "none", or names with commas between them: "collectives,strided".
absl::StatusOr<Features> ParseFeatures(std::string_view text);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_FEATURES_H_
