#include "engine/sim/collectives.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/reduction.h"

namespace shardwise {
namespace {

// Whether the collective takes an axis from the one placement to the other.
bool Moves(Collective collective, Placement from, Placement to) {
  switch (collective) {
    case Collective::kAllGather:
      return from.is_shard() && to.is_replicate();
    case Collective::kReduceScatter:
      return from.is_partial() && to.is_shard();
    case Collective::kAllReduce:
      return from.is_partial() && to.is_replicate();
    case Collective::kAllToAll:
      return from.is_shard() && to.is_shard();
    case Collective::kPermute:
      return !from.is_partial() && !to.is_partial();
    case Collective::kSlice:
      return from.is_replicate() && to.is_shard();
    case Collective::kPartition:
      break;
  }
  return from.is_replicate() && to.is_partial();
}

// `step` has no axis of one rank.
absl::Status CheckLegal(const Step& step) {
  if ((step.from.AxesUnlike(step.to) & ~step.axes) != 0) {
    return Invalid("it changes an axis that it does not run over");
  }
  for (const int axis : EachAxis(step.axes)) {
    if (!Moves(step.collective, step.from[axis], step.to[axis])) {
      return Invalid("it cannot take axis ", axis, " from ", ToString(step.from[axis]), " to ",
                     ToString(step.to[axis]));
    }
    if (step.collective == Collective::kAllToAll &&
        (step.from.AxesWith(step.to[axis]) & step.axes) != 0) {
      return Invalid("dim ", step.to[axis].dim(), " is both left and entered");
    }
  }
  const auto has_last_turns = [&](Layout layout) {
    return layout.Without(step.axes) == layout.WithoutInnermost(step.axes);
  };
  if (step.collective == Collective::kPermute) return absl::OkStatus();
  if (has_last_turns(step.from) && has_last_turns(step.to)) return absl::OkStatus();
  return Invalid("its axes do not have the last turns on their dims");
}

// One step's exchange of messages. A rank reads only its own piece and what is sent to it.
class Exchange {
 public:
  Exchange(const Step& step, const Mesh& mesh, const DistributedTensor& tensor)
      : step_(step),
        mesh_(mesh),
        dtype_(tensor.spec.dtype),
        reduction_(step.from, step.axes, mesh, dtype_),
        before_(tensor.pieces),
        from_(PiecesOf(tensor.spec.shape, step.from, mesh)),
        to_(PiecesOf(tensor.spec.shape, step.to, mesh)),
        sent_(before_.size()) {
    after_.reserve(to_.size());
    for (const Piece& piece : to_) after_.emplace_back(piece.shape, dtype_);
  }

  absl::Status Run(const Group& group) {
    switch (step_.collective) {
      case Collective::kAllGather:
      case Collective::kAllToAll:
        for (const int64_t target : group) Gather(group, target);
        break;
      case Collective::kReduceScatter:
        for (const int64_t target : group) after_[target] = ReduceAt(group, target);
        break;
      case Collective::kAllReduce:
        AllReduce(group);
        break;
      case Collective::kPermute:
        return Permute(group);
      case Collective::kSlice:
        for (const int64_t rank : group) Gather({rank}, rank);
        break;
      case Collective::kPartition:
        for (const int64_t rank : group) Partition(rank);
        break;
    }
    return absl::OkStatus();
  }

  std::vector<Tensor> TakePieces() { return std::move(after_); }
  int64_t busiest_bytes() const {
    return *std::max_element(sent_.begin(), sent_.end()) * ByteSize(dtype_);
  }

 private:
  // `source` sends what `data`, its piece `from`, has of the piece `to` that `target` is filling.
  void Send(int64_t source, const Tensor& data, const Piece& from, int64_t target, Tensor& buffer,
            const Piece& to) {
    const int64_t count = CopyOverlap(data, from, buffer, to);
    if (source != target) sent_[source] += count;
  }

  void Gather(const Group& sources, int64_t target) {
    for (const int64_t source : sources) {
      Send(source, before_[source], from_[source], target, after_[target], to_[target]);
    }
  }

  // Each rank of the group sends `target` the part `to` of its term, read as the piece `from`.
  Tensor ReduceAt(const Group& group, int64_t target, const Piece& from, const Piece& to) {
    std::vector<Tensor> received;
    std::vector<const Tensor*> terms;
    received.reserve(group.size());
    for (const int64_t source : group) {
      Send(source, before_[source], from, target, received.emplace_back(to.shape, dtype_), to);
      terms.push_back(&received.back());
    }
    return reduction_.Fold(terms);
  }
  Tensor ReduceAt(const Group& group, int64_t target) {
    return ReduceAt(group, target, from_[target], to_[target]);
  }

  // A reduce-scatter of the flattened piece, then an all-gather.
  void AllReduce(const Group& group) {
    const int64_t elements = before_[group[0]].elements();
    const Piece flat = WholePiece({elements});
    for (int64_t i = 0; i < group.size(); ++i) {
      const Interval chunk = Chunk({.size = elements}, group.size(), i);
      if (chunk.size == 0) break;
      const Piece part = {{chunk.start}, {chunk.size}};
      const Tensor reduced = ReduceAt(group, group[i], flat, part);
      for (const int64_t target : group)
        Send(group[i], reduced, part, target, after_[target], flat);
    }
  }

  // Each rank gives its piece to one rank: to itself, if it can.
  absl::Status Permute(const Group& group) {
    Group givers;
    Group takers;
    for (const int64_t rank : group) {
      if (from_[rank].shape != from_[0].shape || to_[rank].shape != from_[0].shape) {
        return Invalid("the pieces are not all of one size");
      }
      if (from_[rank] == to_[rank] || after_[rank].elements() == 0) {
        Gather({rank}, rank);
      } else {
        givers.push_back(rank);
        takers.push_back(rank);
      }
    }
    for (const int64_t taker : takers) {
      auto* const giver = std::find_if(givers.begin(), givers.end(),
                                       [&](int64_t rank) { return from_[rank] == to_[taker]; });
      if (giver == givers.end()) return Invalid("the ranks cannot trade pieces one for one");
      Gather({*giver}, taker);
      givers.erase(giver);
    }
    return absl::OkStatus();
  }

  // Along an axis of sums or products the first rank keeps the value, and the rest the identity.
  void Partition(int64_t rank) {
    Gather({rank}, rank);
    const Coordinate coordinate = mesh_.CoordinateAt(rank);
    for (const int axis : EachAxis(step_.axes)) {
      const Reduce reduce = step_.to[axis].reduce();
      if (coordinate[axis] == 0 || (reduce != Reduce::kSum && reduce != Reduce::kProduct)) continue;
      for (double& value : after_[rank].values()) value = reduce == Reduce::kSum ? 0 : 1;
    }
  }

  const Step& step_;
  const Mesh& mesh_;
  DType dtype_;
  Reduction reduction_;
  const std::vector<Tensor>& before_;
  std::vector<Tensor> after_;
  std::vector<Piece> from_;
  std::vector<Piece> to_;
  std::vector<int64_t> sent_;  // In elements.
};

absl::StatusOr<int64_t> TakeStep(const Step& step, const Mesh& mesh, DistributedTensor& tensor) {
  if (tensor.spec.layout != step.from) {
    return Invalid("the tensor is ", ToString(tensor.spec.layout, mesh));
  }
  if (step.axes == 0 || step.axes >> mesh.axes() != 0) return Invalid("it has no axes of the mesh");
  RETURN_IF_ERROR(CheckPieces(tensor, mesh));
  RETURN_IF_ERROR(CheckLayout(step.to, mesh.axes(), tensor.spec.dims()));
  // An axis of one rank holds the same data under any placement.
  const AxisSet trivial = TrivialAxes(mesh);
  const Step real = {.collective = step.collective,
                     .axes = step.axes & ~trivial,
                     .from = step.from.Without(trivial),
                     .to = step.to.Without(trivial)};
  RETURN_IF_ERROR(CheckLegal(real));
  Exchange exchange(real, mesh, tensor);
  for (const Group& group : GroupsAlong(real.axes, mesh)) RETURN_IF_ERROR(exchange.Run(group));
  tensor.pieces = exchange.TakePieces();
  tensor.spec.layout = step.to;
  return exchange.busiest_bytes();
}

}  // namespace

absl::StatusOr<int64_t> RunStep(const Step& step, const Mesh& mesh, DistributedTensor& tensor) {
  const absl::StatusOr<int64_t> bytes = TakeStep(step, mesh, tensor);
  if (bytes.ok()) return *bytes;
  return Within(absl::StrCat(ToString(step.collective), " from ", ToString(step.from, mesh), " to ",
                             ToString(step.to, mesh)),
                bytes.status());
}

absl::StatusOr<int64_t> RunReshard(const ReshardPlan& plan, const Mesh& mesh,
                                   DistributedTensor& tensor) {
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    ASSIGN_OR_RETURN(const int64_t bytes, RunStep(step, mesh, tensor));
    total += bytes;
  }
  return total;
}

}  // namespace shardwise
