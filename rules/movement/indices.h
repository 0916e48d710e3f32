// What the ops that take tensors of indices have in common.
#ifndef SHARDWISE_RULES_MOVEMENT_INDICES_H_
#define SHARDWISE_RULES_MOVEMENT_INDICES_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/op/call.h"
#include "engine/op/strategies.h"

namespace shardwise {

// ---- The arguments "self", "dim" and "index".

// Refuses any index into a dim of `size` 0.
absl::Status ExpectSomewhereToPoint(const Call& call, std::string_view indices, int64_t size);

// As gather and scatter take them: `index` has an entry for each element that moves.
absl::Status CheckIndexPerElement(const Call& call);

// As index_select and index_add take them: `index` lists whole slices. Returns the wrapped dim.
absl::StatusOr<int> CheckIndexPerSlice(const Call& call);

// The domain of both kinds.
void IndexAlongDim(const Call& call, Domains& d);

// ---- Writing by index.

// How the values that are sent to one element of "self" change it.
struct Combination {
  // With kAssign, the last value in row-major order stays.
  enum class Kind : uint8_t { kAssign, kSum, kMean, kProduct, kMax, kMin };

  Kind kind = Kind::kAssign;
  bool includes_self = true;  // Whether the old element counts among them.
  double scale = 1;           // Multiplies each value.
};

// For a call that inference has accepted.
Combination CombinationOf(const Call& call);

// Refuses an argument "reduce" that names no kind of update.
absl::Status CheckReduction(const Call& call);

// Starts the rows in which ranks share out the values, and each sends its own to a whole "self".
// `split` must finish each by splitting the indices and the values. Assignment has no such row.
void ShareOutValues(const Call& call, Strategies& s, absl::FunctionRef<void(RowBuilder)> split);

// The rows with pending reductions. `is_one_value` says that no element of "self" can be sent two
// different elements of `values`, whatever the indices hold.
void PassThroughUpdate(const Call& call, Operand values, bool is_one_value, Strategies& s);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_INDICES_H_
