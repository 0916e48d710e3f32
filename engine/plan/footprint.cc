#include "engine/plan/footprint.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "engine/base/status.h"
#include "engine/layout/pieces.h"
#include "engine/plan/graph.h"
#include "engine/plan/roofline.h"

namespace shardwise {
namespace {

// Whether the ranks' pieces, one after another, are the gathered tensor.
bool ArrivesInOrder(const Shape& shape, const Step& gather, const Mesh& mesh) {
  if (!gather.from.is_plain() || !SplitsEvenly(shape, gather.from, mesh)) return false;
  int turn = -1;
  for (const int axis : EachAxis(gather.axes)) {
    if (gather.from[axis] != Placement::Shard(0) || gather.from.turn(axis) < turn) return false;
    turn = gather.from.turn(axis);
  }
  return true;
}

int64_t BytesOf(const TensorSpec& piece) { return piece.elements() * ByteSize(piece.dtype); }

// When the memory of each of a program's variables is made, and last read.
class Liveness {
 public:
  explicit Liveness(const Program& program)
      : owners_(program.variables), lives_(program.variables) {
    std::iota(owners_.begin(), owners_.end(), 0);
    for (size_t i = 0; i <= program.collectives.size(); ++i) {
      for (const Call& step : program.StepsBefore(i)) Run(step);
      if (i == program.collectives.size()) break;
      ++now_;
      Read(program.collectives[i].input);
      Make(program.collectives[i].output);
    }
    ++now_;
    for (const int result : program.results) {
      if (result >= 0) Read(result);
    }
  }

  bool IsMade(int variable) const { return lives_[owners_[variable]].first > 0; }

  int64_t Scratch() const {
    int64_t most = 0;
    for (int time = 1; time < now_; ++time) most = std::max(most, HeldAt(time));
    return std::max<int64_t>(0, most - HeldAt(now_));
  }

 private:
  struct Life {
    int first = 0;
    int last = 0;
    int64_t bytes = 0;
  };

  void Read(int variable) { lives_[owners_[variable]].last = now_; }
  void Make(const TensorSpec& piece) { lives_[piece.id] = {now_, now_, BytesOf(piece)}; }

  void Run(const Call& step) {
    ++now_;
    for (const Slot& input : step.inputs()) {
      if (input) Read(input->id);
    }
    const std::optional<int> shared =
        step.writes().empty() ? ViewedSlot(step) : step.writes()[0].input;
    for (const Slot& output : step.outputs()) {
      if (output && shared) owners_[output->id] = owners_[step.inputs()[*shared]->id];
      if (output && !shared) Make(*output);
    }
  }

  int64_t HeldAt(int time) const {
    int64_t bytes = 0;
    for (const Life& life : lives_)
      bytes += life.first <= time && time <= life.last ? life.bytes : 0;
    return bytes;
  }

  int now_ = 0;
  std::vector<int> owners_;  // For each variable, the one whose memory it has.
  std::vector<Life> lives_;
};

}  // namespace

int64_t ReshardFootprint::most() const {
  int64_t bytes = ending;
  for (const Stage& stage : stages) bytes = std::max(bytes, stage.starting);
  return bytes;
}

ReshardFootprint FootprintOf(const TensorSpec& tensor, const ReshardPlan& plan, const Mesh& mesh,
                             DType sent, DType kept, int64_t given) {
  const auto bytes_of = [&](Layout layout, DType dtype) {
    return PieceBytes({tensor.shape, dtype}, layout, mesh);
  };
  ReshardFootprint footprint;
  DType dtype = tensor.dtype;
  int64_t held = given;
  int64_t most = given;
  const auto copy = [&](int64_t bytes) {
    most = std::max(most, held + bytes);
    held = bytes;
  };
  for (const Step& step : plan.steps) {
    const int64_t ranks = mesh.GroupSize(step.axes);
    if (ranks == 1) continue;
    if (IsLocal(step.collective) || step.cost.bytes == 0) {
      copy(bytes_of(step.to, dtype));
      continue;
    }
    dtype = sent;
    const int64_t before = bytes_of(step.from, dtype);
    const int64_t after = bytes_of(step.to, dtype);
    const bool gathers = step.collective == Collective::kAllGather;
    const bool scatters = step.collective == Collective::kReduceScatter;
    const bool is_in_place = step.collective == Collective::kAllReduce;
    const int64_t arrived = gathers ? ranks * before : after;
    copy(scatters ? ranks * after : before);
    const int64_t running = is_in_place ? held : held + arrived;
    footprint.stages.push_back(
        {step.collective, step.axes, step.cost.bytes, std::max(most, running), running});
    most = running;
    held = arrived;
    if (gathers ? !ArrivesInOrder(tensor.shape, step, mesh) : !scatters && !is_in_place)
      copy(after);
  }
  footprint.result = bytes_of(plan.steps.empty() ? tensor.layout : plan.steps.back().to, kept);
  if (kept != dtype || plan.steps.empty()) copy(footprint.result);
  footprint.ending = std::max(most, footprint.result);
  return footprint;
}

absl::StatusOr<ProgramFootprint> FootprintOf(const Registry& registry, const Decision& decision,
                                             const Mesh& mesh) {
  if (decision.strategy.rewrite == nullptr) {
    return ProgramFootprint{.makes_views = ViewedSlot(decision.call).has_value()};
  }
  ASSIGN_OR_RETURN(const Program program,
                   PricedProgram(registry, decision.call, decision.strategy, mesh));
  const Liveness liveness(program);
  const bool makes_views =
      ViewedSlot(decision.call) && program.results[0] >= 0 && !liveness.IsMade(program.results[0]);
  return ProgramFootprint{liveness.Scratch(), makes_views};
}

}  // namespace shardwise
