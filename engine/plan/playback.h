// Plays a step through, as one rank would run it, and notes the time and the memory that it takes.
#ifndef SHARDWISE_ENGINE_PLAN_PLAYBACK_H_
#define SHARDWISE_ENGINE_PLAN_PLAYBACK_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "engine/plan/workload.h"

namespace shardwise {

// Moves of one kind whose stages run together, in the order of their nodes.
struct Transfer {
  std::vector<int> moves;
  int ready = 0;
  ReshardFootprint footprint;  // Of them all.
};

// What may run beside compute. Every other move blocks.
struct Overlap {
  std::vector<Transfer> transfers;
  // No more bytes than this are held for prefetches, nor for gradients, unless for a single one.
  double window = 0;
  // Nor may they take a moment past the limit, beside what it holds when every move blocks.
  int64_t limit = 0;
  absl::Span<const int64_t> serial_profile;
};

struct Playback {
  double seconds = 0;
  Schedule schedule;
  std::vector<int64_t> profile;  // The most that is held at each moment.
  decltype(Plan::memory) memory;
  int64_t peak_bytes = 0;
  int peak_moment = 0;
  std::vector<Holding> at_peak;
};

Playback Play(const Workload& work, const Plan& plan, const Mesh& mesh, const Overlap& overlap);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_PLAYBACK_H_
