// What a simulation is asked, and what it finds.
#ifndef SHARDWISE_ENGINE_SIM_REPORT_H_
#define SHARDWISE_ENGINE_SIM_REPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/op/program.h"
#include "engine/sim/draw.h"

namespace shardwise {

struct SimOptions {
  uint64_t seed = 0;
  Hints hints;
  // The most draws of the data. Only a very small call gets more than a round of them.
  int trials = 8 * kTrialCharacters;
  // On several axes: how many strategies to sample, beyond those that cover each row.
  int combinations = 64;
};

enum class Verdict : uint8_t { kOk, kFailed, kNotChecked };

// An element that is not what the unsharded run gives.
struct Mismatch {
  IntList index;  // In the whole tensor.
  double expected = 0;
  double actual = 0;  // For a pending reduction, that of the rank's group.
};

struct Failure {
  Strategy strategy;       // For a reshard, its two layouts.
  bool is_solved = false;  // It ran as the solved plan, with its reshards.
  std::string tensor;      // Empty where a rank could not run.
  std::optional<int64_t> rank;
  std::optional<Mismatch> mismatch;
  std::string message;  // All of the above in one line, or why the rank could not run.
};

// The smaller call that ran in place of one too large to simulate.
struct Shrunk {
  std::vector<Slot> slots;  // As Call::slots(); for a reshard, its tensor.
  std::string call;         // Its arguments, as text.
  // Sizes divide as before by the ranks of every set of axes. If that left the call too large this
  // is false, and they do so by the sets that the plan uses and, in a call, by each axis alone.
  bool keeps_all_divisors = true;
  // False where even that left it too large, so that the plan that ran was solved for the small
  // call.
  bool keeps_plan = true;
  // False if it may be right where the large call is wrong, or the reverse. It then proves nothing,
  // but still refutes a rule that offers the same row for it.
  bool is_faithful = true;
};

// What a shrunk call does not keep of the large one, in words. Empty if it keeps everything.
std::string_view Caveat(const Shrunk& shrunk);

// Of the solved plan, the claim or the reshard, at its full size.
struct ByteCount {
  int64_t priced = 0;
  int64_t sent = 0;  // Less only where uneven pieces are priced as if they were padded.
};

struct Report {
  Verdict verdict = Verdict::kNotChecked;
  std::string reason;   // Why it was not checked.
  int64_t checked = 0;  // Strategies and plans that were run.
  uint64_t seed = 0;
  std::vector<Failure> failures;  // The first of each strategy.
  std::optional<Shrunk> shrunk;
  int trials = 0;  // Draws of the data that each strategy ran on, unless it failed sooner.
  // Where those were not a whole round: the small call and mesh that ran the rest, as text.
  std::string screened;
  std::optional<ByteCount> bytes;  // With features on, once all has passed.
};

// "[S(0), R], None -> [S(0), P(sum)]", and the rewrite if there is one.
std::string ToString(const Strategy& strategy, const Call& call, const Mesh& mesh);

// "float32[4, 8], [0], False".
std::string ArgumentsText(const Call& call);

// Gives `report` its verdict, from its failures and from how the work on it ended. Any error but
// NotChecked is passed on.
absl::StatusOr<Report> Conclude(Report report, const absl::Status& status);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_REPORT_H_
