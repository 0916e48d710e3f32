// With no pending reduction there is one crossing. Otherwise there is a choice: which axes of the
// first mesh keep their terms, how its others scatter the reduced value, and how the terms of a
// pending sum on the second share it. The search goes best first from one choice to those that
// differ on one axis, and so tries them all unless its budget ends. It rates a choice with the
// direct path to its reduced layout, and searches for other paths only at the end.
#include "engine/transfer/transfer.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/layout/cluster.h"
#include "engine/layout/layout_text.h"
#include "engine/reshard/search.h"
#include "engine/transfer/crossing.h"

namespace shardwise {
namespace {

// The choices that are priced: as many as visit this many stretches, within two bounds.
constexpr int64_t kStretchBudget = int64_t{1} << 21;
constexpr int64_t kFewestChoices = 4;
constexpr int64_t kMostChoices = 512;
// For the path of one choice, and for those of all together.
constexpr Budget kPathBudget = 200'000;
constexpr Budget kBudgetOfAllPaths = 8 * kPathBudget;

constexpr int8_t kNoDim = -1;

using DimsByAxis = std::array<int8_t, kMaxAxes>;

struct Choice {
  AxisSet carried = 0;  // The axes whose terms cross as they are.
  DimsByAxis scattered = {};
  DimsByAxis shared = {};

  friend auto operator<=>(const Choice&, const Choice&) = default;
};

// Less is better: the objective, as bytes or as seconds, then the steps, and then the bytes.
// Seconds are floats so that their rounding breaks no tie.
using Rating = std::tuple<int64_t, float, size_t, int64_t>;

struct Candidate {
  Crossing crossing;
  Path path;  // To the layout that crosses.
  Cost across;
  Rating direct;  // With the direct path.
};

DimsByAxis AllOn(int8_t dim, AxisSet axes) {
  DimsByAxis dims;
  for (int axis = 0; axis < kMaxAxes; ++axis) dims[axis] = Contains(axes, axis) ? dim : kNoDim;
  return dims;
}

// An upper bound on those of all ranks' strided pieces.
int64_t StridedStretches(Layout layout, const Mesh& mesh) {
  int64_t groups = 0;
  for (const int axis : EachAxis(layout.strided_axes())) groups += layout.groups(axis);
  return groups * mesh.rank_count();
}

absl::Status CheckCountable(Layout layout, const Mesh& mesh) {
  if (mesh.rank_count() > kMaxTransferRanks) {
    return Invalid("a mesh of ", mesh.rank_count(), " ranks is past the limit of ",
                   kMaxTransferRanks, " for a reshard between meshes");
  }
  if (StridedStretches(layout, mesh) <= kMaxBoxes) return absl::OkStatus();
  return Invalid("the strided pieces of ", mesh.rank_count(),
                 " ranks have more stretches than the limit of ", kMaxBoxes);
}

bool AreOneMesh(const Mesh& a, const Mesh& b) {
  if (a.shape() != b.shape()) return false;
  const size_t listed = std::max(a.options().ranks.size(), b.options().ranks.size());
  for (int64_t position = 0; position < listed; ++position) {
    if (a.RankAt(position) != b.RankAt(position)) return false;
  }
  return true;
}

bool LieOnOneHost(const MeshPair& meshes, int64_t ranks_per_host) {
  const int64_t host = meshes.from().RankAt(0) / ranks_per_host;
  for (const Mesh* mesh : {&meshes.from(), &meshes.to()}) {
    for (int64_t position = 0; position < mesh->rank_count(); ++position) {
      if (mesh->RankAt(position) / ranks_per_host != host) return false;
    }
  }
  return true;
}

double CrossingSeconds(int64_t bytes, const MeshPair& meshes) {
  if (bytes == 0) return 0;
  if (const Cluster* cluster = meshes.from().cluster()) {
    const Cluster::Link& link = LieOnOneHost(meshes, cluster->ranks_per_host)
                                    ? cluster->within_host
                                    : cluster->between_hosts;
    return cluster->launch_latency + link.latency + static_cast<double>(bytes) / link.bandwidth;
  }
  double latency = 0;
  double bandwidth = meshes.from().bandwidth(0);
  for (const Mesh* mesh : {&meshes.from(), &meshes.to()}) {
    for (int axis = 0; axis < mesh->axes(); ++axis) {
      latency = std::max(latency, mesh->latency(axis));
      bandwidth = std::min(bandwidth, mesh->bandwidth(axis));
    }
  }
  return latency + static_cast<double>(bytes) / bandwidth;
}

Rating RatingOf(const ReshardPlan& plan, Objective objective) {
  const bool by_bytes = objective == Objective::kBytes;
  return {by_bytes ? plan.cost.bytes : 0, by_bytes ? 0 : static_cast<float>(plan.cost.seconds),
          plan.steps.size(), plan.cost.bytes};
}

class Search {
 public:
  Search(const TensorSpec& tensor, Layout to, const MeshPair& meshes, Objective objective,
         Features features)
      : tensor_(tensor),
        to_(to),
        meshes_(meshes),
        objective_(objective),
        costs_(meshes.from(), objective, features),
        graph_(tensor, costs_),
        pending_(TermAxes(tensor.layout, meshes.from())) {
    for (int dim = 0; dim < tensor.dims(); ++dim) {
      if (tensor.shape[dim] > 1) dims_.push_back(static_cast<int8_t>(dim));
    }
    // Under a small budget only the first are tried, and long dims split most evenly.
    std::ranges::stable_sort(dims_, std::greater(), [&](int8_t dim) { return tensor.shape[dim]; });
    dims_.push_back(kNoDim);
    const int64_t stretches = meshes.from().rank_count() + meshes.to().rank_count() +
                              StridedStretches(tensor.layout, meshes.from()) +
                              StridedStretches(to, meshes.to());
    most_choices_ = std::clamp(kStretchBudget / stretches, kFewestChoices, kMostChoices);
  }

  TransferPlan Run() && {
    for (const int8_t dim : dims_) {
      for (AxisSet carried = pending_;; carried = (carried - 1) & pending_) {
        if (CanCarry(carried)) {
          Try({carried, AllOn(dim, Scattering(carried)), AllOn(dim, Sharing(carried))});
        }
        if (carried == 0) break;
      }
    }
    while (!open_.empty() && has_tried_all_) {
      const Choice choice = open_.extract(open_.begin()).mapped();
      TryNeighbours(choice, &Choice::scattered, Scattering(choice.carried));
      TryNeighbours(choice, &Choice::shared, Sharing(choice.carried));
    }
    return Cheapest();
  }

 private:
  // Terms stay terms if there are as many on both sides, all of one kind.
  bool CanCarry(AxisSet carried) const {
    if (carried == 0) return true;
    const Placement kind = tensor_.layout[*EachAxis(carried)];
    const AxisSet wanted = TermAxes(to_, meshes_.to());
    return (carried & ~tensor_.layout.AxesWith(kind)) == 0 && (wanted & ~to_.AxesWith(kind)) == 0 &&
           meshes_.from().GroupSize(carried) == meshes_.to().GroupSize(wanted);
  }

  // Replicas are among them, since each can then reduce a part.
  AxisSet Scattering(AxisSet carried) const {
    if (carried == pending_) return 0;
    return costs_.active_axes() & ~tensor_.layout.split_axes() & ~carried;
  }

  AxisSet Sharing(AxisSet carried) const {
    return carried == 0 ? IdentityAxes(to_, meshes_.to()) : 0;
  }

  Crossing CrossingOf(const Choice& choice) const {
    // Axes take their turns in the cheapest order to run: slices, and then the fastest links.
    absl::InlinedVector<int, kMaxAxes> axes;
    for (const int axis : EachAxis(Scattering(choice.carried))) axes.push_back(axis);
    std::ranges::stable_sort(axes, {}, [&](int axis) {
      return Contains(pending_, axis) ? 1 / meshes_.from().bandwidth(axis) : 0;
    });
    Crossing crossing = {tensor_.layout.Without(pending_ & ~choice.carried), to_, to_};
    for (const int axis : axes) {
      const int8_t dim = choice.scattered[axis];
      if (dim != kNoDim) crossing.from = crossing.from.With(axis, Placement::Shard(dim));
    }
    for (const int axis : EachAxis(Sharing(choice.carried))) {
      const int8_t dim = choice.shared[axis];
      if (dim == kNoDim) continue;
      crossing.filled = crossing.filled.Without(1U << axis).With(axis, Placement::Shard(dim));
    }
    return crossing;
  }

  void TryNeighbours(const Choice& choice, DimsByAxis Choice::* side, AxisSet axes) {
    for (const int axis : EachAxis(axes)) {
      Choice other = choice;
      for (const int8_t dim : dims_) {
        (other.*side)[axis] = dim;
        Try(other);
      }
    }
  }

  void Try(const Choice& choice) {
    if (tried_.contains(choice)) return;
    has_tried_all_ = tried_.size() < most_choices_;
    if (!has_tried_all_) return;
    tried_.insert(choice);
    Candidate candidate = {.crossing = CrossingOf(choice)};
    candidate.path = DirectPath(graph_, costs_.ActivePart(tensor_.layout),
                                costs_.ActivePart(candidate.crossing.from));
    const int64_t bytes = CrossingRoutes(tensor_, candidate.crossing, meshes_).bytes();
    candidate.across = {bytes, CrossingSeconds(bytes, meshes_)};
    candidate.direct = RatingOf(PlanFor(candidate), objective_);
    open_.emplace(candidate.direct, choice);
    candidates_.push_back(std::move(candidate));
  }

  ReshardPlan PlanFor(const Candidate& candidate) const {
    ReshardPlan plan = PlanOf(graph_, tensor_.layout, candidate.crossing.from, candidate.path);
    plan.steps.push_back({.collective = Collective::kExchange,
                          .axes = (1U << meshes_.from().axes()) - 1,
                          .from = candidate.crossing.from,
                          .to = to_,
                          .cost = candidate.across});
    plan.cost += candidate.across;
    return plan;
  }

  // In the unit of the first mesh's paths.
  Price PriceOf(const Cost& cost) const {
    if (objective_ == Objective::kBytes) return static_cast<Price>(cost.bytes);
    return cost.seconds * costs_.fastest();
  }

  // Looks for better paths than the direct ones, wherever that could change the winner.
  TransferPlan Cheapest() {
    const Candidate& first = *std::ranges::min_element(candidates_, {}, &Candidate::direct);
    TransferPlan best = {PlanFor(first), first.crossing};
    std::ranges::stable_sort(candidates_, {}, [&](const Candidate& candidate) {
      return candidate.path.bound + PriceOf(candidate.across);
    });
    bool is_exact = has_tried_all_;
    Budget left = kBudgetOfAllPaths;
    for (Candidate& candidate : candidates_) {
      // A byte more leaves room for the price of the steps themselves.
      const Price ceiling = PriceOf(best.plan.cost) - PriceOf(candidate.across) + 1;
      const Budget granted = std::min(left, kPathBudget);
      Budget budget = granted;
      Improve(graph_, costs_.ActivePart(tensor_.layout), costs_.ActivePart(candidate.crossing.from),
              ceiling, budget, candidate.path);
      left -= granted - budget;
      is_exact &= budget > 0;
      ReshardPlan plan = PlanFor(candidate);
      if (RatingOf(plan, objective_) < RatingOf(best.plan, objective_)) {
        best = {std::move(plan), candidate.crossing};
      }
    }
    best.plan.exact = is_exact;
    return best;
  }

  const TensorSpec& tensor_;
  const Layout to_;
  const MeshPair& meshes_;
  const Objective objective_;
  const CostModel costs_;
  const LayoutGraph graph_;
  const AxisSet pending_;
  std::vector<int8_t> dims_;  // What an axis may choose from.
  int64_t most_choices_;
  bool has_tried_all_ = true;
  std::set<Choice> tried_;
  std::multimap<Rating, Choice> open_;
  std::vector<Candidate> candidates_;
};

absl::StatusOr<TransferPlan> PlanCrossing(const TensorSpec& tensor, const Mesh& mesh, Layout to,
                                          const Mesh& to_mesh, Objective objective,
                                          Features features) {
  RETURN_IF_ERROR(CheckCountable(tensor.layout, mesh));
  RETURN_IF_ERROR(Within("to_mesh", CheckCountable(to, to_mesh)));
  const MeshPair meshes(mesh, to_mesh);
  TransferPlan transfer = Search(tensor, to, meshes, objective, features).Run();
  RETURN_IF_ERROR(CheckCost(transfer.plan.cost));
  return transfer;
}

}  // namespace

absl::StatusOr<TransferPlan> PlanTransfer(const TensorSpec& tensor, const Mesh& mesh, Layout to,
                                          const Mesh& to_mesh, Objective objective,
                                          Features features) {
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  RETURN_IF_ERROR(CheckLayout(tensor.layout, tensor.shape, mesh));
  RETURN_IF_ERROR(Within("to", CheckLayout(to, tensor.shape, to_mesh)));
  features.collectives = true;  // Whoever asks for another mesh runs exchanges.
  absl::StatusOr<TransferPlan> crossed =
      PlanCrossing(tensor, mesh, to, to_mesh, objective, features);
  if (!AreOneMesh(mesh, to_mesh)) return crossed;
  ASSIGN_OR_RETURN(ReshardPlan plain, PlanReshard(tensor, to, mesh, objective, features));
  const auto price = [&](const ReshardPlan& plan) {
    const Rating rating = RatingOf(plan, objective);
    return std::pair(std::get<0>(rating), std::get<1>(rating));
  };
  if (crossed.ok() && price(crossed->plan) < price(plain)) return crossed;
  return TransferPlan{std::move(plain)};
}

ReshardPlan StepsOnFirstMesh(const TransferPlan& transfer) {
  ReshardPlan plan = {.steps = transfer.plan.steps, .exact = transfer.plan.exact};
  if (transfer.crossing) plan.steps.pop_back();
  for (const Step& step : plan.steps) plan.cost += step.cost;
  return plan;
}

std::string Narrate(const Crossing& crossing, const Mesh& mesh, const Mesh& to_mesh) {
  const AxisSet terms = TermAxes(crossing.from, mesh);
  const int64_t copies = mesh.rank_count() / mesh.GroupSize(crossing.from.split_axes() | terms);
  std::string text = "Each rank of the second mesh gets just what it lacks of its piece";
  if (copies > 1) absl::StrAppend(&text, ", and the ", copies, " copies share the sending");
  text += ".";
  if (terms != 0) {
    absl::StrAppend(&text, " The ", mesh.GroupSize(terms), " terms cross unreduced.");
  } else if (const AxisSet axes = IdentityAxes(crossing.to, to_mesh); axes != 0) {
    const Reduce reduce = crossing.to[*EachAxis(axes)].reduce();
    absl::StrAppend(&text, " An element goes to one term of the ", ToString(reduce), ", and is ",
                    reduce == Reduce::kSum ? 0 : 1, " in the others.");
  }
  return text;
}

}  // namespace shardwise
