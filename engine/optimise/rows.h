// Turns the usage limit into as few memory rows as will enforce it.

#ifndef SHARDWISE_ENGINE_OPTIMISE_ROWS_H_
#define SHARDWISE_ENGINE_OPTIMISE_ROWS_H_

#include <cstdint>

#include "engine/optimise/network.h"
#include "engine/optimise/problem.h"

namespace shardwise::optimise {

// Gives `network`, whose variables are still the problem's nodes, its rows and demands. Amounts too
// large to add exactly in a double are rounded down to a coarser unit, which only admits more.
void AddRows(const Problem& problem, int64_t usage_limit, Network& network);

// Makes each variable's demands disjoint, moves what it needs in any case into the capacities,
// forbids the values that could never fit, and drops the rows that others imply. Returns false if
// nothing fits.
bool TightenRows(Network& network);

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_ROWS_H_
