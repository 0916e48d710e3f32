#include "engine/transfer/crossing.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/base/status.h"

namespace shardwise {
namespace {

// Elements that follow one another on a dim, in the sender's piece and in the receiver's.
struct Run {
  int64_t from = 0;
  int64_t to = 0;
  int64_t size = 0;
};

// Both lists rise.
template <typename Visit>
void ForEachCommonRun(const Intervals& held, const Intervals& needed, Visit visit) {
  const Interval* have = held.begin();
  const Interval* want = needed.begin();
  for (int64_t from = 0, to = 0; have != held.end() && want != needed.end();) {
    const int64_t start = std::max(have->start, want->start);
    const int64_t size = std::min(have->end(), want->end()) - start;
    if (size > 0) visit(Run{from + start - have->start, to + start - want->start, size});
    if (have->end() < want->end()) {
      from += have++->size;
    } else {
      to += want++->size;
    }
  }
}

int64_t CommonLength(const Intervals& held, const Intervals& needed) {
  int64_t length = 0;
  ForEachCommonRun(held, needed, [&](Run run) { length += run.size; });
  return length;
}

bool CarriesTerms(const Crossing& crossing, const MeshPair& meshes) {
  return TermAxes(crossing.from, meshes.from()) != 0;
}

Holders ReceiversOf(const Shape& shape, const Crossing& crossing, const MeshPair& meshes) {
  const Mesh& mesh = meshes.to();
  if (CarriesTerms(crossing, meshes)) {
    return {shape, crossing.to, mesh, TermAxes(crossing.to, mesh), /*idle_axes=*/0};
  }
  return {shape, crossing.filled, mesh, /*term_axes=*/0,
          IdentityAxes(crossing.to, mesh) & ~crossing.filled.split_axes()};
}

}  // namespace

AxisSet TermAxes(Layout layout, const Mesh& mesh) {
  AxisSet axes = 0;
  for (const int axis : EachAxis(layout.partial_axes())) {
    if (mesh.size(axis) > 1) axes |= 1U << axis;
  }
  return axes;
}

AxisSet IdentityAxes(Layout layout, const Mesh& mesh) {
  return TermAxes(layout, mesh) & (layout.AxesWith(Placement::Partial(Reduce::kSum)) |
                                   layout.AxesWith(Placement::Partial(Reduce::kProduct)));
}

MeshPair::MeshPair(const Mesh& from, const Mesh& to)
    : from_(from), to_(to), to_positions_(from.rank_count(), -1) {
  absl::flat_hash_map<int64_t, int> by_rank;
  by_rank.reserve(to_positions_.size());
  for (int position = 0; position < to_positions_.size(); ++position) {
    by_rank[ranks_.emplace_back(from.RankAt(position))] = position;
  }
  members_.resize(to.rank_count());
  for (int position = 0; position < members_.size(); ++position) {
    if (const auto shared = by_rank.find(to.RankAt(position)); shared != by_rank.end()) {
      members_[position] = shared->second;
      to_positions_[shared->second] = position;
    } else {
      members_[position] = static_cast<int>(ranks_.size());
      ranks_.push_back(to.RankAt(position));
      to_positions_.push_back(position);
    }
  }
}

Holders::Holders(const Shape& shape, Layout layout, const Mesh& mesh, AxisSet term_axes,
                 AxisSet idle_axes)
    : positions_{0}, slots_(mesh.rank_count(), -1), parts_(shape.size()), strides_(shape.size()) {
  const AxisSet all = (1U << mesh.axes()) - 1;
  // Each axis that is added counts faster than those before.
  const auto add = [&](int axis) {
    const auto step = static_cast<int>(mesh.GroupSize(all & ~((2U << axis) - 1)));
    std::vector<int> finer;
    finer.reserve(positions_.size() * mesh.size(axis));
    for (const int position : positions_) {
      for (int i = 0; i < mesh.size(axis); ++i) finer.push_back(position + i * step);
    }
    positions_ = std::move(finer);
  };
  const AxisSet copy_axes = all & ~(term_axes | idle_axes | layout.split_axes());
  for (const int axis : EachAxis(term_axes)) add(axis);
  for (int dim = 0; dim < shape.size(); ++dim) std::ranges::for_each(SplitOrder(layout, dim), add);
  for (const int axis : EachAxis(copy_axes)) add(axis);
  for (int slot = 0; slot < slots(); ++slot) slots_[positions_[slot]] = slot;
  copies_ = static_cast<int>(mesh.GroupSize(copy_axes));
  for (int dim = static_cast<int>(shape.size()) - 1; dim >= 0; --dim) {
    const auto parts = static_cast<int>(mesh.GroupSize(layout.AxesSplitting(dim)));
    strides_[dim] = std::exchange(pieces_per_term_, pieces_per_term_ * parts);
    parts_[dim].reserve(parts);
    for (int part = 0; part < parts; ++part) {
      const Coordinate at = mesh.CoordinateAt(PositionOf(part * strides_[dim] * copies_));
      parts_[dim].push_back(IntervalsAt(shape[dim], layout, dim, mesh, at));
    }
  }
}

Intervals Holders::StretchesBefore(int piece, int dim) const {
  std::vector<Interval> all;
  for (int part = 0, own = PartOf(piece, dim); part < own; ++part) {
    all.insert(all.end(), parts_[dim][part].begin(), parts_[dim][part].end());
  }
  std::ranges::sort(all, {}, &Interval::start);
  Intervals joined;
  for (const Interval stretch : all) {
    if (!joined.empty() && joined.back().end() == stretch.start) {
      joined.back().size += stretch.size;
    } else {
      joined.push_back(stretch);
    }
  }
  return joined;
}

int64_t Holders::Elements(int piece) const {
  int64_t elements = 1;
  for (int dim = 0; dim < parts_.size(); ++dim) elements *= Length(Stretches(piece, dim));
  return elements;
}

// One rank's sends or its receives.
class CrossingRoutes::Boxes {
 public:
  // A box lies where `side` of its runs says, past `origin`.
  Boxes(const CrossingRoutes& routes, int64_t Run::* side, IntList origin)
      : routes_(routes),
        side_(side),
        origin_(std::move(origin)),
        box_{origin_, origin_},
        runs_(origin_.size()),
        lengths_(origin_.size()) {}

  // Adds elements `begin` to `end`, in row-major order, of what two pieces have in common.
  void Add(int64_t member, int held, int needed, int64_t begin, int64_t end) {
    if (begin >= end || is_past_limit_) return;
    int64_t largest_box = 1;
    for (int dim = 0; dim < runs_.size(); ++dim) {
      std::vector<Run>& runs = runs_[dim];
      runs.clear();
      lengths_[dim] = 0;
      const auto append = [&](Run run) {
        lengths_[dim] += run.size;
        if (!runs.empty() && runs.back().from + runs.back().size == run.from &&
            runs.back().to + runs.back().size == run.to) {
          runs.back().size += run.size;
        } else {
          runs.push_back(run);
        }
      };
      ForEachCommonRun(routes_.senders_.Stretches(held, dim),
                       routes_.receivers_.Stretches(needed, dim), append);
      largest_box *= std::ranges::max(runs, {}, &Run::size).size;
    }
    // Most that are too many are known to be before any is made.
    is_past_limit_ = (end - begin) / largest_box + messages_.size() > kMaxBoxes;
    member_ = member;
    AddRange(0, begin, end);
  }

  // In the order of the members.
  absl::StatusOr<std::vector<Message>> Finish() && {
    if (is_past_limit_) {
      return Invalid("a rank's exchange has more boxes than the limit of ", kMaxBoxes);
    }
    if (!std::ranges::is_sorted(messages_, {}, &Message::rank)) {
      std::ranges::stable_sort(messages_, {}, &Message::rank);
    }
    for (Message& message : messages_) message.rank = routes_.meshes_.ranks()[message.rank];
    return std::move(messages_);
  }

 private:
  // The range counts within the dims from `dim` on. It is the end of a row, whole rows, and the
  // start of another.
  void AddRange(int dim, int64_t begin, int64_t end) {
    if (dim == runs_.size()) {
      messages_.push_back({member_, box_});
      is_past_limit_ |= messages_.size() > kMaxBoxes;
      return;
    }
    const int64_t row = ElementCount(absl::MakeConstSpan(lengths_).subspan(dim + 1));
    for (int64_t at = begin; at < end;) {
      const int64_t within = at % row;
      const int64_t rows = within == 0 ? std::max<int64_t>((end - at) / row, 1) : 1;
      const int64_t count = std::min(row - within, end - at);
      AddRows(dim, {at / row, rows}, within, within + count);
      at += rows * count;
    }
  }

  void AddRows(int dim, Interval rows, int64_t begin, int64_t end) {
    int64_t passed = 0;
    for (const Run& run : runs_[dim]) {
      if (passed >= rows.end() || is_past_limit_) return;
      const int64_t skipped = std::max<int64_t>(rows.start - passed, 0);
      box_.offsets[dim] = origin_[dim] + run.*side_ + skipped;
      box_.shape[dim] = std::min(run.size, rows.end() - passed) - skipped;
      if (box_.shape[dim] > 0) AddRange(dim + 1, begin, end);
      passed += run.size;
    }
  }

  const CrossingRoutes& routes_;
  int64_t Run::* side_;
  IntList origin_;
  Piece box_;
  std::vector<std::vector<Run>> runs_;  // By dim.
  IntList lengths_;
  int64_t member_ = 0;
  std::vector<Message> messages_;
  bool is_past_limit_ = false;
};

CrossingRoutes::CrossingRoutes(const TensorSpec& tensor, const Crossing& crossing,
                               const MeshPair& meshes)
    : tensor_(tensor),
      crossing_(crossing),
      meshes_(meshes),
      senders_(tensor.shape, crossing.from, meshes.from(), TermAxes(crossing.from, meshes.from()),
               /*idle_axes=*/0),
      receivers_(ReceiversOf(tensor.shape, crossing, meshes)),
      kept_(senders_.slots()) {
  MatchTerms();
  for (int slot = 0; slot < senders_.slots(); ++slot) {
    const int other = receivers_.SlotAt(meshes.ToPositionOf(senders_.PositionOf(slot)));
    if (other >= 0) kept_[slot] = Common(senders_.PieceOf(slot), receivers_.PieceOf(other));
  }
  bytes_ = CountBytes();
}

// Terms may be reduced in any order, so a rank that is in both meshes keeps its own if it can.
void CrossingRoutes::MatchTerms() {
  sources_.assign(senders_.TermOf(senders_.PieceOf(senders_.slots())), -1);
  std::vector<bool> is_taken(sources_.size());
  for (int slot = 0; slot < receivers_.slots(); ++slot) {
    const int other = senders_.SlotAt(meshes_.MemberAt(receivers_.PositionOf(slot)));
    if (other < 0) continue;
    int& source = sources_[receivers_.TermOf(receivers_.PieceOf(slot))];
    const int own = senders_.TermOf(senders_.PieceOf(other));
    if (source >= 0 || is_taken[own]) continue;
    source = own;
    is_taken[own] = true;
  }
  int next = 0;
  for (int& source : sources_) {
    if (source >= 0) continue;
    while (is_taken[next]) ++next;
    source = next++;
  }
}

int64_t CrossingRoutes::Common(int held, int needed) const {
  int64_t elements = senders_.TermOf(held) == sources_[receivers_.TermOf(needed)] ? 1 : 0;
  for (int dim = 0; dim < tensor_.dims() && elements > 0; ++dim) {
    elements *= CommonLength(senders_.Stretches(held, dim), receivers_.Stretches(needed, dim));
  }
  return elements;
}

// Each element is in one piece of the second mesh, and so is needed by each copy of that.
CrossingRoutes::Wide CrossingRoutes::Demand(int held) const {
  Wide demand = Wide{senders_.Elements(held)} * receivers_.copies();
  for (int copy = 0; copy < senders_.copies(); ++copy) {
    demand -= kept_[held * senders_.copies() + copy];
  }
  return demand;
}

int64_t CrossingRoutes::CountBytes() const {
  Wide busiest = 0;
  for (int slot = 0; slot < receivers_.slots(); ++slot) {
    const int own = senders_.SlotAt(meshes_.MemberAt(receivers_.PositionOf(slot)));
    const int64_t kept = own < 0 ? 0 : kept_[own];
    busiest = std::max<Wide>(busiest, receivers_.Elements(receivers_.PieceOf(slot)) - kept);
  }
  const int copies = senders_.copies();
  for (int held = 0; held < senders_.slots() / copies; ++held) {
    busiest = std::max(busiest, (Demand(held) + copies - 1) / copies);
  }
  return static_cast<int64_t>(
      std::min<Wide>(busiest * ByteSize(tensor_.dtype), std::numeric_limits<int64_t>::max()));
}

// An earlier piece agrees with the slot's up to some dim, is earlier on that one, and is any on the
// rest. So the sum needs no visit to the slots, which would make a rank's step quadratic.
CrossingRoutes::Wide CrossingRoutes::DemandBefore(int held, int slot,
                                                  const std::vector<Intervals>& earlier) const {
  int64_t before = 0;
  int64_t common = 1;
  for (int dim = 0; dim < tensor_.dims(); ++dim) {
    const Intervals& have = senders_.Stretches(held, dim);
    before = before * Length(have) + common * CommonLength(have, earlier[dim]);
    common *= CommonLength(have, receivers_.Stretches(receivers_.PieceOf(slot), dim));
  }
  Wide demand = Wide{before} * receivers_.copies() + Wide{common} * (slot % receivers_.copies());
  for (int copy = 0; copy < senders_.copies(); ++copy) {
    const int holder = held * senders_.copies() + copy;
    const int its_slot = receivers_.SlotAt(meshes_.ToPositionOf(senders_.PositionOf(holder)));
    if (its_slot < slot) demand -= kept_[holder];
  }
  return demand;
}

void CrossingRoutes::ListSends(int slot, Boxes& boxes) const {
  const int held = senders_.PieceOf(slot);
  const int copies = senders_.copies();
  const Wide demand = Demand(held);
  const Wide begin = demand * (slot % copies) / copies;
  const Wide end = demand * (slot % copies + 1) / copies;
  Wide passed = 0;
  for (int receiver = 0; receiver < receivers_.slots(); ++receiver) {
    const int member = meshes_.MemberAt(receivers_.PositionOf(receiver));
    const int its_slot = senders_.SlotAt(member);
    const int needed = receivers_.PieceOf(receiver);
    const int64_t common = Common(held, needed);
    if (its_slot == slot) boxes.Add(member, held, needed, 0, common);
    if (its_slot >= 0 && senders_.PieceOf(its_slot) == held) continue;
    const auto within = [&](Wide at) {
      return static_cast<int64_t>(std::clamp<Wide>(at - passed, 0, common));
    };
    boxes.Add(member, held, needed, within(begin), within(end));
    passed += common;
  }
}

void CrossingRoutes::ListReceives(int slot, Boxes& boxes) const {
  const int needed = receivers_.PieceOf(slot);
  const int member = meshes_.MemberAt(receivers_.PositionOf(slot));
  const int own = senders_.SlotAt(member);
  const int copies = senders_.copies();
  std::vector<Intervals> earlier(tensor_.dims());
  for (int dim = 0; dim < tensor_.dims(); ++dim) {
    earlier[dim] = receivers_.StretchesBefore(needed, dim);
  }
  const int first = sources_[receivers_.TermOf(needed)] * senders_.pieces_per_term();
  for (int held = first; held < first + senders_.pieces_per_term(); ++held) {
    const int64_t common = Common(held, needed);
    if (common == 0) continue;
    if (own >= 0 && senders_.PieceOf(own) == held) {
      boxes.Add(member, held, needed, 0, common);
      continue;
    }
    const Wide demand = Demand(held);
    const Wide passed = DemandBefore(held, slot, earlier);
    for (int64_t at = 0; at < common;) {
      // The last replica whose run does not begin after this element.
      const auto copy = static_cast<int>(((passed + at + 1) * copies - 1) / demand);
      const auto end =
          static_cast<int64_t>(std::min<Wide>(demand * (copy + 1) / copies - passed, common));
      boxes.Add(senders_.PositionOf(held * copies + copy), held, needed, at, end);
      at = end;
    }
  }
}

IntList CrossingRoutes::FilledOffsets(int position) const {
  const Mesh& mesh = meshes_.to();
  const Coordinate at = mesh.CoordinateAt(position);
  IntList offsets;
  for (int dim = 0; dim < tensor_.dims(); ++dim) {
    Interval part = {.size = JoinedAt(tensor_.shape[dim], crossing_.to, dim, mesh, at).size};
    for (const int axis : SplitOrder(crossing_.filled, dim)) {
      if (crossing_.to[axis].is_partial()) part = Chunk(part, mesh.size(axis), at[axis]);
    }
    offsets.push_back(part.start);
  }
  return offsets;
}

absl::StatusOr<CollectiveStep> CrossingRoutes::StepOf(int64_t member) const {
  const Mesh& mesh = meshes_.to();
  const bool has_ones = !CarriesTerms(crossing_, meshes_) &&
                        (TermAxes(crossing_.to, mesh) &
                         crossing_.to.AxesWith(Placement::Partial(Reduce::kProduct))) != 0;
  CollectiveStep step = {.collective = Collective::kExchange,
                         .axes = (1U << meshes_.from().axes()) - 1,
                         .output = {{0}, tensor_.dtype},
                         .reduce = has_ones ? Reduce::kProduct : Reduce::kSum,
                         .bytes = bytes_};
  if (bytes_ == 0) {
    step.collective = has_ones ? Collective::kPartition : Collective::kSlice;
    step.group = {meshes_.ranks()[member]};
  } else if (meshes_.ranks().size() > kMaxListedRanks) {
    return Invalid("a collective of ", meshes_.ranks().size(), " ranks is past the limit of ",
                   kMaxListedRanks, " that a rank's program lists");
  } else {
    step.group = meshes_.ranks();
  }
  if (const int slot = senders_.SlotAt(member); slot >= 0) {
    Boxes boxes(*this, &Run::from, IntList(tensor_.dims()));
    ListSends(slot, boxes);
    ASSIGN_OR_RETURN(step.sends, std::move(boxes).Finish());
  }
  const int position = meshes_.ToPositionOf(member);
  if (position < 0) return step;
  step.output.shape = PieceAt(tensor_.shape, crossing_.to, mesh, mesh.CoordinateAt(position)).shape;
  if (const int slot = receivers_.SlotAt(position); slot >= 0) {
    Boxes boxes(*this, &Run::to, FilledOffsets(position));
    ListReceives(slot, boxes);
    ASSIGN_OR_RETURN(step.receives, std::move(boxes).Finish());
  }
  return step;
}

}  // namespace shardwise
