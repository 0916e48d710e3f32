// What a rewrite sends, stated as data, so that the solver prices it without building a program.
//
//   void TwoSums(const Call& call, Collectives& c) {
//     const Statistic of_rows = {.of = "x", .along = 1U << 1};
//     c.AllReduce(of_rows).AllReduce(of_rows);
//   }
//
// The rewrite's program then calls the words of the same names in LocalProgram, in this order and
// on every rank. A program that sends anything else fails. Each collective runs over the axes that
// the strategy makes it need, and is left out where there are none.
#ifndef SHARDWISE_ENGINE_OP_COLLECTIVES_H_
#define SHARDWISE_ENGINE_OP_COLLECTIVES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/layout/movement.h"
#include "engine/op/call.h"

namespace shardwise {

struct Rewrite;
struct Strategy;

// What each rank works out from its piece of the tensor `of`, for the ranks to combine. It has
// `count` elements for each element of that piece, not counting the dims `along`, and is combined
// over the axes that split those dims.
//
// With `like`, the elements and the dims `along` are those of that tensor's piece instead, and it
// is combined over the axes that split `of` but leave `like` whole.
struct Statistic {
  Operand of = "";
  DimSet along = 0;
  Operand like = "";
  std::optional<DType> dtype;  // By default that of `of`.
  int64_t count = 1;
};

// A collective of an op's program, as the whole mesh runs it.
struct StatedCollective {
  Collective collective = Collective::kAllReduce;
  AxisSet axes = 0;  // None, if nothing need be sent.
  int64_t bytes = 0;
};

// One statement, for one strategy.
struct Statement {
  StatedCollective stated;
  TensorSpec tensor;  // A statistic's `like` or `of`, or the sources of a fetch, joined.
  DimSet along = 0;
  int64_t count = 1;
  Layout order;  // Of `of`, by which gathered parts are ranked.
  Layout to;     // Where StateGather or StateScatter leaves the tensor.
  absl::InlinedVector<int, 1> sources;
  std::vector<FetchedDim> fetched;

  Movement movement() const { return {tensor.shape, tensor.layout, tensor.layout, fetched}; }
  int64_t ElementsAt(const Mesh& mesh, const Coordinate& coordinate) const;
};

using Statements = absl::InlinedVector<Statement, 2>;

class Collectives {
 public:
  Collectives& AllReduce(const Statistic& statistic);
  // The statistic is the values; each has an int64 index beside it.
  Collectives& AllReducePairs(const Statistic& statistic);
  Collectives& AllGather(const Statistic& statistic);
  // Each rank needs the box of `source` that its piece of `guide` depends on. The two are split
  // alike on the footprints' dims; of the other dims a rank needs what it holds. With one
  // footprint, either may be a list of tensors, which count as joined along its dim.
  Collectives& Fetch(Operand source, Operand guide, absl::Span<const Footprint> footprints);

  // Makes the statement fail, if `status` is an error.
  Collectives& Fail(const absl::Status& status);

 private:
  friend class OwnedRewrite;
  friend void StateGather(Collectives& c, Operand input, int dim);
  friend void StateScatter(Collectives& c, Operand result, Operand factor, int dim);
  friend absl::StatusOr<Statements> StatementsOf(const Call& call, const Rewrite& rewrite,
                                                 absl::Span<const Layout> layouts,
                                                 const Mesh& mesh);

  Collectives(const Call& call, const Rewrite& rewrite, absl::Span<const Layout> layouts,
              const Mesh& mesh)
      : call_(call), rewrite_(rewrite), layouts_(layouts), mesh_(mesh) {}

  absl::StatusOr<absl::InlinedVector<int, 1>> SlotsOf(Operand operand) const;
  absl::Status AddStatistic(Collective collective, const Statistic& statistic);
  void AddMove(Collective collective, int slot, AxisSet axes, Layout from, Layout to);
  absl::Status AddFetch(Operand source, Operand guide, absl::Span<const Footprint> footprints);

  const Call& call_;
  const Rewrite& rewrite_;
  absl::Span<const Layout> layouts_;
  const Mesh& mesh_;
  Statements statements_;
  absl::Status status_;
};

// ---- For OpDef::unfused: moves of a whole tensor, which RunStatedMove runs.

// An all_gather that makes `dim` of `input` whole.
void StateGather(Collectives& c, Operand input, int dim);
// A reduce_scatter of the ranks' terms of `result` into its pieces, over the axes that split both
// it and `dim` of `factor`. They must have the last turns on the result's dim.
void StateScatter(Collectives& c, Operand result, Operand factor, int dim);

// What one rewrite states, where the call's slots have these layouts.
absl::StatusOr<Statements> StatementsOf(const Call& call, const Rewrite& rewrite,
                                        absl::Span<const Layout> layouts, const Mesh& mesh);

using StatedCollectives = absl::InlinedVector<StatedCollective, 2>;

// Those that the programs of `strategy` hold. The entries of a call over lists share all_reduces.
absl::StatusOr<StatedCollectives> CollectivesOf(const Call& call, const Strategy& strategy,
                                                const Mesh& mesh);

// What the busiest of `ranks` sends to reduce or gather tensors of `bytes` each. It saturates.
int64_t StatisticBytes(Collective collective, int64_t bytes, int64_t ranks);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_COLLECTIVES_H_
