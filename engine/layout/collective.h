// The kinds of collective, and one of them as a rank runs it.
#ifndef SHARDWISE_ENGINE_LAYOUT_COLLECTIVE_H_
#define SHARDWISE_ENGINE_LAYOUT_COLLECTIVE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

// Each runs within every group of ranks that differ only along the step's axes. But for a permute
// and an exchange, an axis stops splitting a dim only if every later turn on that dim stops with
// it, and starts only as the last.
enum class Collective : uint8_t {
  kAllGather,      // S to R.
  kReduceScatter,  // P to S.
  kAllReduce,      // P to R.
  kAllToAll,       // S to S, onto dims that none of its axes leaves, unless either is ragged.
  kPermute,        // The same even pieces, on other ranks.
  kSlice,          // R to S, local.
  kPartition,      // R to P, local.
  kExchange,       // Any boxes between any ranks, in one round. It needs Features::collectives.
};

// "all_gather".
std::string_view ToString(Collective collective);

constexpr bool IsLocal(Collective collective) {
  return collective == Collective::kSlice || collective == Collective::kPartition;
}

// A box that a rank sends to `rank`, or receives from it.
struct Message {
  int64_t rank = 0;
  Piece box;
};

// It reads one variable of a program and makes another, with storage of its own.
struct CollectiveStep {
  Collective collective = Collective::kSlice;
  AxisSet axes = 0;
  // In row-major order of the mesh. For a local step, the rank alone.
  std::vector<int64_t> group;
  int input = 0;
  TensorSpec output;  // Its id is its variable.

  // Boxes of the input and of the output, by their peers' order in `group`, and with those that the
  // rank sends itself. The i-th that one rank sends another is the i-th that the other receives
  // from it. None is empty, and an all_reduce has none.
  std::vector<Message> sends;
  std::vector<Message> receives;
  // The elements that a rank sends another at most, for back ends that pad to one size.
  int64_t block = 0;

  // How terms that meet are reduced; a max or a min keeps a NaN. It is never kAvg: an average is a
  // sum, and then a division. A partition that receives nothing gives this reduction's identity.
  Reduce reduce = Reduce::kSum;
  int64_t divisor = 1;

  int64_t bytes = 0;       // Its price.
  bool is_padded = false;  // Whether the price may be more than the busiest rank's count.
  bool is_ragged = false;  // Whether it may be less too, as the load is not the priced one.
  int position = 0;        // How many of the program's ops run before it.
};

// The ranks that differ from the one at `coordinate` only along `axes`, in row-major order.
absl::StatusOr<std::vector<Coordinate>> GroupAt(AxisSet axes, const Mesh& mesh,
                                                const Coordinate& coordinate);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_LAYOUT_COLLECTIVE_H_
