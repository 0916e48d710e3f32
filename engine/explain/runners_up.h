// The strategies that came closest to a decision, other than those that make a needless P of an R.
#ifndef SHARDWISE_ENGINE_EXPLAIN_RUNNERS_UP_H_
#define SHARDWISE_ENGINE_EXPLAIN_RUNNERS_UP_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/op/rows.h"
#include "engine/solve/solve.h"

namespace shardwise {

inline constexpr int kMostRunnersUp = 5;

// Why a strategy was not taken.
enum class Loss : uint8_t {
  kDearer,
  kMoreSteps,    // At the same cost.
  kLaterInRule,  // At the same cost, in as many steps.
  kNotReached,   // It is better, but the solver stopped at its budget.
};

// "more_steps".
std::string_view ToString(Loss loss);

struct RunnerUp {
  Decision decision;
  Loss loss = Loss::kDearer;
};

struct RunnersUp {
  std::vector<RunnerUp> best;  // Cheapest first.
  // False if there was time only for the strategies that differ from the winner on few axes.
  bool exact = true;
};

// The steps of a decision along axes of two or more ranks, which are those that break a tie.
int CountSteps(const Decision& decision, const Mesh& mesh);

// `winner` is what Solve gave for `options`, and `rows` are those of its call. The work is bounded.
RunnersUp FindRunnersUp(const Decision& winner, const Rows& rows, const Mesh& mesh,
                        const SolveOptions& options);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_EXPLAIN_RUNNERS_UP_H_
