#include "engine/sim/lockstep.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/sim/distributed.h"
#include "engine/sim/reduction.h"

namespace shardwise {
namespace {

constexpr std::string_view kPosition = "shardwise/position";

absl::Status OnRank(const Mesh& mesh, int64_t position, const absl::Status& cause) {
  absl::Status status = Within(absl::StrCat("rank ", mesh.RankAt(position), " cannot run"), cause);
  status.SetPayload(kPosition, absl::Cord(absl::StrCat(position)));
  return status;
}

// What the busiest rank of a ring sends. The bytes are cut into a chunk for each rank. A rank
// passes on all chunks but one while they are reduced, and all but the next while they are spread.
__int128_t RingBytes(__int128_t bytes, int64_t ranks) {
  __int128_t busiest = 0;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    busiest = std::max(busiest, 2 * bytes - (bytes * (rank + 2) / ranks - bytes * rank / ranks));
  }
  return busiest;
}

// The output before any box has arrived.
Tensor Blank(const CollectiveStep& step) {
  Tensor output(step.output.shape, step.output.dtype);
  if (step.reduce == Reduce::kProduct) {
    const absl::Span<double> parts = output.parts();
    for (size_t i = 0; i < parts.size(); i += PartCount(output.dtype())) parts[i] = 1;
  }
  return output;
}

Tensor RunLocally(const CollectiveStep& step, const Tensor& input) {
  Tensor output = Blank(step);
  for (size_t i = 0; i < step.sends.size(); ++i) {
    CopyBox(input, step.sends[i].box, output, step.receives[i].box);
  }
  return output;
}

Tensor Reduced(const CollectiveStep& step, absl::Span<const Tensor* const> terms) {
  return Reduction(step.reduce, step.divisor, step.output.dtype).Fold(terms);
}

}  // namespace

std::optional<int64_t> FailedPosition(const absl::Status& status) {
  const auto payload = status.GetPayload(kPosition);
  int64_t position = 0;
  if (!payload || !absl::SimpleAtoi(std::string(*payload), &position)) return std::nullopt;
  return position;
}

Lockstep::Lockstep(Mesh mesh) : mesh_(std::move(mesh)) {
  for (const int64_t rank : mesh_.options().ranks) positions_.emplace(rank, positions_.size());
}

int64_t Lockstep::PositionOf(int64_t rank) const {
  return positions_.empty() ? rank : positions_.at(rank);
}

absl::StatusOr<Lockstep> Lockstep::Create(const Mesh& mesh, ProgramFn program_at) {
  Lockstep lockstep(mesh);
  lockstep.programs_.reserve(mesh.rank_count());
  for (int64_t position = 0; position < mesh.rank_count(); ++position) {
    absl::StatusOr<Program> program = program_at(mesh.CoordinateAt(position));
    if (!program.ok()) return OnRank(mesh, position, program.status());
    lockstep.programs_.push_back(*std::move(program));
  }
  std::vector<size_t> next(mesh.rank_count());
  for (Round round;;) {
    ASSIGN_OR_RETURN(const bool goes_on, lockstep.NextRound(next, round));
    if (!goes_on) return lockstep;
    ASSIGN_OR_RETURN(lockstep.tallies_.emplace_back(), lockstep.Count(round));
    for (size_t& index : next) ++index;
  }
}

absl::StatusOr<bool> Lockstep::NextRound(std::vector<size_t>& next, Round& round) const {
  round.clear();
  for (size_t position = 0; position < programs_.size(); ++position) {
    const std::vector<CollectiveStep>& own = programs_[position].collectives;
    size_t& index = next[position];
    while (index < own.size() && IsLocal(own[index].collective)) ++index;
    round.push_back(index < own.size() ? &own[index] : nullptr);
    const auto kind = [](const CollectiveStep* step) {
      return step == nullptr ? std::nullopt
                             : std::optional(std::tuple(step->collective, step->axes, step->reduce,
                                                        step->divisor, step->output.dtype));
    };
    if (kind(round.back()) == kind(round[0])) continue;
    return OnRank(mesh_, static_cast<int64_t>(position),
                  Invalid("its collectives are not those of rank ", mesh_.RankAt(0)));
  }
  return round[0] != nullptr;
}

// Each rank's sends are in the order of their peers, which is the order in which these are visited.
absl::Status Lockstep::ForEachMessage(const Round& round, Delivery deliver) const {
  std::vector<size_t> taken(round.size());
  for (int64_t receiver = 0; receiver < round.size(); ++receiver) {
    for (const auto& [rank, box] : round[receiver]->receives) {
      const int64_t sender = PositionOf(rank);
      const std::vector<Message>& sends = round[sender]->sends;
      const Message* sent = taken[sender] < sends.size() ? &sends[taken[sender]++] : nullptr;
      if (sent == nullptr || sent->rank != mesh_.RankAt(receiver) || sent->box.shape != box.shape) {
        return OnRank(mesh_, receiver,
                      Invalid("rank ", rank, " does not send it a box of ", ToString(box.shape)));
      }
      deliver(sender, sent->box, receiver, box);
    }
  }
  for (int64_t sender = 0; sender < round.size(); ++sender) {
    if (taken[sender] == round[sender]->sends.size()) continue;
    return OnRank(mesh_, sender, Invalid("it sends a box that no rank receives"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tally> Lockstep::Count(const Round& round) const {
  const CollectiveStep& first = *round[0];
  const int64_t element_bytes = ByteSize(first.output.dtype);
  std::vector<__int128_t> sent(round.size());
  std::vector<__int128_t> received(round.size());
  RETURN_IF_ERROR(
      ForEachMessage(round, [&](int64_t sender, const Piece& box, int64_t receiver, const Piece&) {
        const int64_t bytes = sender == receiver ? 0 : ElementCount(box.shape) * element_bytes;
        sent[sender] += bytes;
        if (first.collective == Collective::kExchange) received[receiver] += bytes;
      }));
  for (int64_t position = 0; first.collective == Collective::kAllReduce && position < round.size();
       ++position) {
    const CollectiveStep& own = *round[position];
    const int64_t leader = PositionOf(own.group[0]);
    if (own.output.shape != round[leader]->output.shape) {
      return OnRank(mesh_, position,
                    Invalid("it reduces ", ToString(own.output), " with the ",
                            ToString(round[leader]->output), " of rank ", own.group[0]));
    }
    if (position != leader) continue;
    sent[position] = RingBytes(__int128_t{own.output.elements()} * element_bytes, own.group.size());
  }
  const __int128_t busiest = std::max(std::ranges::max(sent), std::ranges::max(received));
  return Tally{
      first.collective,
      first.axes,
      static_cast<int64_t>(std::min<__int128_t>(busiest, std::numeric_limits<int64_t>::max())),
      first.bytes,
      first.is_padded,
      first.is_ragged};
}

int64_t Lockstep::sent() const {
  int64_t total = 0;
  for (const Tally& tally : tallies_) total += tally.sent;
  return total;
}

absl::Status Lockstep::CheckPrices() const {
  for (const Tally& tally : tallies_) {
    if (tally.is_ragged) continue;
    if (tally.is_padded ? tally.sent <= tally.priced : tally.sent == tally.priced) continue;
    return Invalid("an ", ToString(tally.collective), " sends ", tally.sent,
                   " bytes, but its price is ", tally.priced);
  }
  return absl::OkStatus();
}

// Runs the local collectives from `first` up to `end`, and the steps before each and before `end`.
absl::Status Lockstep::RunAlone(int64_t position, size_t first, size_t end, const Kernels& kernels,
                                SlotData& variables, uint64_t seed) const {
  const Program& program = programs_[position];
  for (size_t index = first; index <= end; ++index) {
    const absl::Status status = RunSteps(kernels, program.StepsBefore(index), variables, seed,
                                         program.draws ? &*program.draws : nullptr);
    if (!status.ok()) return OnRank(mesh_, position, status);
    if (index == end) break;
    const CollectiveStep& local = program.collectives[index];
    variables.emplace_back(RunLocally(local, *variables[local.input]));
  }
  return absl::OkStatus();
}

absl::Status Lockstep::RunTogether(const Round& round, std::vector<SlotData>& variables) const {
  const Collective collective = round[0]->collective;
  const auto input = [&](int64_t rank) -> const Tensor& {
    return *variables[rank][round[rank]->input];
  };
  std::vector<Tensor> outputs;
  outputs.reserve(round.size());
  for (int64_t position = 0; position < round.size(); ++position) {
    const CollectiveStep& own = *round[position];
    const int64_t leader = PositionOf(own.group[0]);
    if (collective != Collective::kAllReduce) {
      outputs.push_back(Blank(own));
    } else if (position != leader) {
      outputs.push_back(outputs[leader].Clone());
    } else {
      std::vector<const Tensor*> terms;
      terms.reserve(own.group.size());
      for (const int64_t rank : own.group) terms.push_back(&input(PositionOf(rank)));
      outputs.push_back(Reduced(own, terms));
    }
  }
  // A reduce_scatter keeps each sender's term apart, until the receiver has them all.
  std::vector<std::map<int64_t, Tensor>> terms(round.size());
  RETURN_IF_ERROR(ForEachMessage(
      round, [&](int64_t sender, const Piece& from, int64_t receiver, const Piece& to) {
        Tensor& own = outputs[receiver];
        CopyBox(input(sender), from,
                collective != Collective::kReduceScatter
                    ? own
                    : terms[receiver].try_emplace(sender, own.shape(), own.dtype()).first->second,
                to);
      }));
  for (size_t position = 0; position < round.size(); ++position) {
    std::vector<const Tensor*> received;
    for (const auto& [sender, term] : terms[position]) received.push_back(&term);
    variables[position].emplace_back(received.empty() ? std::move(outputs[position])
                                                      : Reduced(*round[position], received));
  }
  return absl::OkStatus();
}

absl::Status Lockstep::Run(const Kernels& kernels, std::vector<SlotData>& variables,
                           uint64_t seed) const {
  std::vector<size_t> next(programs_.size());
  for (Round round;;) {
    const std::vector<size_t> done = next;
    ASSIGN_OR_RETURN(const bool goes_on, NextRound(next, round));
    for (int64_t position = 0; position < programs_.size(); ++position) {
      RETURN_IF_ERROR(
          RunAlone(position, done[position], next[position]++, kernels, variables[position], seed));
    }
    if (!goes_on) return absl::OkStatus();
    RETURN_IF_ERROR(RunTogether(round, variables));
  }
}

}  // namespace shardwise
