// The messages of one rank in a collective.
#include <algorithm>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/layout/movement.h"

namespace shardwise {
namespace {

// What a rank holds or needs, by dim.
using Region = absl::InlinedVector<Intervals, 4>;

// Elements that follow one another on a dim, in the sender's piece and in the receiver's.
struct Run {
  int64_t from = 0;
  int64_t to = 0;
  int64_t size = 0;
};

using Runs = absl::InlinedVector<Run, 1>;

// A box in both pieces.
struct Parcel {
  IntList from;
  IntList to;
  Shape shape;
};

using Parcels = std::vector<Parcel>;

// `held` rises.
Runs CommonRuns(const Intervals& held, const Intervals& needed) {
  Runs runs;
  const Interval* have = held.begin();
  int64_t from = 0;  // Where `have` lies in the sender's piece.
  int64_t to = 0;
  for (const Interval want : needed) {
    while (have != held.begin() && have[-1].end() > want.start) from -= (--have)->size;
    for (; have != held.end() && have->start < want.end(); from += have++->size) {
      const int64_t start = std::max(have->start, want.start);
      const Run run = {from + start - have->start, to + start - want.start,
                       std::min(have->end(), want.end()) - start};
      if (run.size <= 0) continue;
      Run* last = runs.empty() ? nullptr : &runs.back();
      if (last != nullptr && last->from + last->size == run.from &&
          last->to + last->size == run.to) {
        last->size += run.size;
      } else {
        runs.push_back(run);
      }
    }
    to += want.size;
  }
  return runs;
}

// Appends the boxes that make up elements `begin` to `end` of `whole`, in row-major order. They all
// lie at its first place on the dims before `dim`.
void AppendRange(Parcel whole, int dim, int64_t begin, int64_t end, Parcels& parcels) {
  if (begin >= end) return;
  if (end - begin == ElementCount(whole.shape)) return parcels.push_back(std::move(whole));
  const int64_t row = ElementCount(whole.shape) / whole.shape[dim];
  const auto append_rows = [&](int64_t first, int64_t count) {
    Parcel part = whole;
    part.from[dim] += first;
    part.to[dim] += first;
    part.shape[dim] = count;
    AppendRange(std::move(part), dim + 1, std::max<int64_t>(begin - first * row, 0),
                std::min(end - first * row, count * row), parcels);
  };
  const int64_t first_whole = CeilDiv(begin, row);
  const int64_t last_whole = end / row;
  if (begin % row != 0) append_rows(begin / row, 1);
  if (first_whole < last_whole) append_rows(first_whole, last_whole - first_whole);
  if (end % row != 0 && last_whole >= first_whole) append_rows(last_whole, 1);
}

class Router {
 public:
  Router(const Movement& movement, const Mesh& mesh, std::vector<Coordinate> group,
         const Coordinate& own, CollectiveStep& step)
      : movement_(movement),
        mesh_(mesh),
        group_(std::move(group)),
        self_(static_cast<int>(std::ranges::find(group_, own) - group_.begin())),
        step_(step),
        held_(group_.size()),
        needed_(group_.size()) {
    for (size_t member = 0; member < group_.size(); ++member) {
      step.group.push_back(mesh.RankAt(mesh.PositionOf(group_[member])));
      for (int dim = 0; dim < movement.shape.size(); ++dim) {
        held_[member].push_back(movement.Held(dim, mesh, group_[member]));
        needed_[member].push_back(movement.Needed(dim, mesh, group_[member]));
      }
    }
  }

  absl::Status Run() {
    const AxisSet replicated = step_.axes & ~movement_.from.split_axes();
    if (step_.collective == Collective::kPermute) {
      RETURN_IF_ERROR(Permute());
    } else if (step_.collective == Collective::kExchange && mesh_.GroupSize(replicated) > 1) {
      ShareAmongReplicas(replicated);
    } else {
      for (int member = 0; member < group_.size(); ++member) {
        Post(self_, member, Common(self_, member));
        if (member != self_) Post(member, self_, Common(member, self_));
      }
    }
    if (is_past_limit_) {
      return Invalid("a rank's ", ToString(step_.collective), " has more boxes than the limit of ",
                     kMaxBoxes);
    }
    step_.sends = InGroupOrder(std::move(sends_));
    step_.receives = InGroupOrder(std::move(receives_));
    return absl::OkStatus();
  }

 private:
  // What `sender` holds of what `receiver` needs.
  Parcels Common(int sender, int receiver) {
    absl::InlinedVector<Runs, 4> by_dim;
    double count = 1;
    for (int dim = 0; dim < movement_.shape.size() && count > 0; ++dim) {
      count *= by_dim.emplace_back(CommonRuns(held_[sender][dim], needed_[receiver][dim])).size();
    }
    is_past_limit_ |= count + sends_.size() + receives_.size() > kMaxBoxes;
    Parcels parcels(is_past_limit_ ? 0 : static_cast<size_t>(count));
    for (size_t i = 0; i < parcels.size(); ++i) {
      size_t rest = i;
      for (const Runs& runs : by_dim) {
        const auto [from, to, size] = runs[rest % runs.size()];
        rest /= runs.size();
        parcels[i].from.push_back(from);
        parcels[i].to.push_back(to);
        parcels[i].shape.push_back(size);
      }
    }
    return parcels;
  }

  // A message has its peer's place in the group, until InGroupOrder gives it the rank.
  void Post(int sender, int receiver, const Parcels& parcels) {
    for (const auto& [from, to, shape] : parcels) {
      if (sender == self_) sends_.push_back({receiver, {from, shape}});
      if (receiver == self_) receives_.push_back({sender, {to, shape}});
    }
  }

  std::vector<Message> InGroupOrder(std::vector<Message> messages) const {
    if (!std::ranges::is_sorted(messages, {}, &Message::rank)) {
      std::ranges::stable_sort(messages, {}, &Message::rank);
    }
    for (Message& message : messages) message.rank = step_.group[message.rank];
    return messages;
  }

  // Of the ranks that give a piece away, the i-th serves the i-th of those that take it.
  absl::Status Permute() {
    if (held_[self_] == needed_[self_] || ElementCount(step_.output.shape) == 0) {
      Post(self_, self_, Common(self_, self_));
      return absl::OkStatus();
    }
    const int taker = Partner(held_, needed_);
    const int giver = Partner(needed_, held_);
    if (taker < 0 || giver < 0) return Invalid("the ranks cannot trade pieces one for one");
    Post(self_, taker, Common(self_, taker));
    Post(giver, self_, Common(giver, self_));
    return absl::OkStatus();
  }

  int Partner(const std::vector<Region>& ours, const std::vector<Region>& theirs) const {
    const auto trades = [&](int member) { return held_[member] != needed_[member]; };
    int earlier = 0;
    for (int member = 0; member < self_; ++member) {
      earlier += ours[member] == ours[self_] && trades(member);
    }
    for (int member = 0; member < group_.size(); ++member) {
      if (theirs[member] == ours[self_] && trades(member) && earlier-- == 0) return member;
    }
    return -1;
  }

  void ShareAmongReplicas(AxisSet replicated) {
    Post(self_, self_, Common(self_, self_));
    std::vector<std::vector<int>> by_piece(group_.size() / mesh_.GroupSize(replicated));
    for (int member = 0; member < group_.size(); ++member) {
      int64_t piece = 0;
      for (const int axis : EachAxis(step_.axes & ~replicated)) {
        piece = piece * mesh_.size(axis) + group_[member][axis];
      }
      by_piece[piece].push_back(member);
    }
    for (const std::vector<int>& replicas : by_piece) {
      if (std::ranges::binary_search(replicas, self_) || !Common(replicas[0], self_).empty()) {
        Share(replicas);
      }
    }
  }

  // Lays what the other ranks need of one piece end to end, and gives each replica an equal run.
  void Share(const std::vector<int>& replicas) {
    std::vector<std::pair<int, Parcel>> orders;
    __int128_t total = 0;
    for (int member = 0; member < group_.size() && !is_past_limit_; ++member) {
      if (std::ranges::binary_search(replicas, member)) continue;
      for (Parcel& parcel : Common(replicas[0], member)) {
        total += ElementCount(parcel.shape);
        orders.emplace_back(member, std::move(parcel));
      }
      is_past_limit_ |= orders.size() > kMaxBoxes;
    }
    size_t turn = 0;
    __int128_t passed = 0;
    for (const auto& [receiver, parcel] : orders) {
      const int64_t elements = ElementCount(parcel.shape);
      for (int64_t begin = 0; begin < elements;) {
        const __int128_t turn_ends = total * (turn + 1) / replicas.size() - passed;
        const auto end = static_cast<int64_t>(std::min<__int128_t>(turn_ends, elements));
        if (receiver == self_ || replicas[turn] == self_) {
          Parcels parts;
          AppendRange(parcel, 0, begin, end, parts);
          Post(replicas[turn], receiver, parts);
        }
        begin = end;
        turn += end == turn_ends;
      }
      passed += elements;
    }
  }

  const Movement& movement_;
  const Mesh& mesh_;
  const std::vector<Coordinate> group_;
  const int self_;
  CollectiveStep& step_;
  std::vector<Region> held_;  // By place in the group.
  std::vector<Region> needed_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  bool is_past_limit_ = false;
};

}  // namespace

absl::Status Route(const Movement& movement, const Mesh& mesh, const Coordinate& coordinate,
                   CollectiveStep& step) {
  ASSIGN_OR_RETURN(std::vector<Coordinate> group,
                   GroupAt(IsLocal(step.collective) ? 0 : step.axes, mesh, coordinate));
  int64_t stretches = 0;
  for (const Layout layout : {movement.from, movement.to}) {
    for (const int axis : EachAxis(layout.strided_axes())) stretches += layout.groups(axis);
  }
  if (stretches * static_cast<int64_t>(group.size()) > kMaxBoxes) {
    return Invalid("the strided pieces of ", group.size(),
                   " ranks have more stretches than the limit of ", kMaxBoxes);
  }
  return Router(movement, mesh, std::move(group), coordinate, step).Run();
}

}  // namespace shardwise
