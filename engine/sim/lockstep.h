// Runs every rank's program side by side. A rank reads only its own variables and what the others'
// programs send it, and the bytes are counted from those very messages.
#ifndef SHARDWISE_ENGINE_SIM_LOCKSTEP_H_
#define SHARDWISE_ENGINE_SIM_LOCKSTEP_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/kernel/kernel.h"

namespace shardwise {

// The position in the mesh of the rank whose failure `status` is, if it is one rank's.
std::optional<int64_t> FailedPosition(const absl::Status& status);

// One collective of all ranks.
struct Tally {
  Collective collective = Collective::kSlice;
  AxisSet axes = 0;
  int64_t sent = 0;    // By the busiest rank; in an exchange, sent or received.
  int64_t priced = 0;  // As the programs say.
  bool is_padded = false;
  bool is_ragged = false;
};

class Lockstep {
 public:
  using ProgramFn = absl::FunctionRef<absl::StatusOr<Program>(const Coordinate&)>;

  // Refuses programs that would wait for each other, or whose messages do not fit.
  static absl::StatusOr<Lockstep> Create(const Mesh& mesh, ProgramFn program_at);

  const Program& program(int64_t position) const { return programs_[position]; }
  absl::Span<const Tally> tallies() const { return tallies_; }
  int64_t sent() const;
  // Refuses a count that is more than its price, or less where no piece was padded. The price of a
  // ragged step is held only to a routing that is even.
  absl::Status CheckPrices() const;

  // `variables` has each rank's inputs, by position, and gets its other variables.
  absl::Status Run(const Kernels& kernels, std::vector<SlotData>& variables, uint64_t seed) const;

 private:
  // For each rank, its step of one collective that is not local.
  using Round = std::vector<const CollectiveStep*>;
  using Delivery =
      absl::FunctionRef<void(int64_t sender, const Piece& from, int64_t receiver, const Piece& to)>;

  explicit Lockstep(Mesh mesh);

  int64_t PositionOf(int64_t rank) const;
  // Moves each rank's index to its next collective that is not local. False if there is none.
  absl::StatusOr<bool> NextRound(std::vector<size_t>& next, Round& round) const;
  absl::Status ForEachMessage(const Round& round, Delivery deliver) const;
  absl::StatusOr<Tally> Count(const Round& round) const;
  absl::Status RunAlone(int64_t position, size_t first, size_t end, const Kernels& kernels,
                        SlotData& variables, uint64_t seed) const;
  absl::Status RunTogether(const Round& round, std::vector<SlotData>& variables) const;

  Mesh mesh_;
  std::map<int64_t, int64_t> positions_;  // By rank, if the mesh lists its ranks.
  std::vector<Program> programs_;
  std::vector<Tally> tallies_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_LOCKSTEP_H_
