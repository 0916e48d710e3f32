#include "engine/plan/prices.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "engine/plan/reshard_bounds.h"
#include "engine/reshard/merged_axes.h"
#include "engine/reshard/search.h"

namespace shardwise {
namespace {

// For a small model, and for a large one.
constexpr int kMostExactAxes = 3;
constexpr int kMostExactAxesIfLarge = 2;

// The moves that the search for one reshard may look at where it cannot be exact: as a rule, and
// when such searches have had their share of the time.
constexpr Budget kUsualBudget = 5'000;
constexpr Budget kHurriedBudget = 300;
constexpr double kMovesPerSecond = 1e7;

// The moves that a refined estimate may look at: on a mesh where searches are exact, and on others.
constexpr Budget kEffort = 400;
constexpr Budget kLesserEffort = 50;
constexpr double kUnderpriced = 1.01;

// In place of a bound.
constexpr Price kUnseen = -1;
constexpr Price kPlanned = -2;

}  // namespace

// The reshards of the tensors of one shape and one size of element.
struct Prices::Kind {
  struct Known {
    End end;
    bool is_refined_from = false;
    bool is_refined_to = false;
    std::vector<Price> bounds;  // That searches gave, by the index of the other end.
  };

  Kind(TensorSpec spec, const CostModel& costs) : tensor(std::move(spec)), graph(tensor, costs) {}

  int IndexOf(Layout layout) {
    const auto [place, is_new] = indices.try_emplace(layout, layouts.size());
    if (is_new) layouts.push_back({End(graph, graph.costs().ActivePart(layout))});
    return place->second;
  }

  Price& BoundOf(int from, int to) {
    std::vector<Price>& bounds = layouts[from].bounds;
    if (to >= bounds.size()) bounds.resize(layouts.size(), kUnseen);
    return bounds[to];
  }

  const TensorSpec tensor;
  const LayoutGraph graph;
  absl::flat_hash_map<Layout, int> indices;
  std::vector<Known> layouts;
  absl::node_hash_map<std::pair<Layout, Layout>, ReshardPlan> plans;
  std::vector<std::pair<int, int>> underpriced;  // Since the last Refine.
};

struct Prices::Memo {
  Memo(const Model& model, Objective objective)
      : costs(model.graph->mesh(), objective, model.features),
        estimates(Layout::CountAxes(costs.active_axes()) >
                  (model.is_small() ? kMostExactAxes : kMostExactAxesIfLarge)) {}

  CostModel costs;
  bool estimates;
  absl::flat_hash_map<std::pair<Shape, int>, int> indices;
  std::deque<Kind> kinds;
  Budget spent = 0;  // On plans.
};

Prices::Prices(const Model& model, Objective objective, SearchMonitor& monitor, const Prices* peer)
    : model_(model),
      objective_(objective),
      monitor_(monitor),
      memo_(peer != nullptr ? peer->memo_ : std::make_shared<Memo>(model, objective)) {
  for (int item = 0; item < model.items.size(); ++item) {
    kinds_.push_back(KindOf(model.SpecOf(item).shape, model.SpecOf(item).dtype));
  }
  for (const Use& use : model.uses) {
    sent_kinds_.push_back(use.sent_as ? KindOf(model.SpecOf(use.item).shape, *use.sent_as)
                                      : kinds_[use.item]);
  }
}

int Prices::KindOf(const Shape& shape, DType dtype) {
  const auto [place, is_new] =
      memo_->indices.try_emplace({shape, ByteSize(dtype)}, memo_->kinds.size());
  if (is_new) memo_->kinds.emplace_back(TensorSpec{shape, dtype}, memo_->costs);
  return place->second;
}

bool Prices::estimates() const { return memo_->estimates; }

void Prices::StopEstimating() { memo_->estimates = false; }

void Prices::Refine() {
  for (Kind& kind : memo_->kinds) {
    for (const auto [from, to] : std::exchange(kind.underpriced, {})) {
      kind.layouts[from].is_refined_from = kind.layouts[to].is_refined_to = true;
    }
  }
}

const ReshardPlan& Prices::PlanOf(const TensorSpec& tensor, Layout from, Layout to) {
  return PlanOf(KindOf(tensor.shape, tensor.dtype), from, to);
}

Budget Prices::BudgetOfPlan() const {
  const CostModel& costs = memo_->costs;
  if (Layout::CountAxes(costs.active_axes()) <= kMostExactAxes) return kUnlimited;
  if (monitor_.IsLate()) return kHurriedBudget;
  if (costs.is_exact()) return kUnlimited;
  const double seconds = 0.1 + 0.1 * monitor_.Left() + 0.4 * monitor_.Spent();
  return static_cast<double>(memo_->spent) < seconds * kMovesPerSecond ? kUsualBudget
                                                                       : kHurriedBudget;
}

const ReshardPlan& Prices::PlanOf(int index, Layout from, Layout to) {
  Kind& kind = memo_->kinds[index];
  const auto [place, is_new] = kind.plans.try_emplace({from, to});
  if (!is_new || monitor_.IsCancelled()) return place->second;
  const Layout start = memo_->costs.ActivePart(from);
  const Layout goal = memo_->costs.ActivePart(to);
  const Budget granted = BudgetOfPlan();
  Budget left = granted;
  Path path = DirectPath(kind.graph, start, goal, left);
  if (!memo_->costs.is_exact()) {
    ImproveOnMergedAxes(kind.tensor, kind.graph, objective_, start, goal, left, path);
  }
  Improve(kind.graph, start, goal, kNoPrice, left, path);
  memo_->spent += granted - left;
  if (estimates()) {
    const std::pair ends(kind.IndexOf(from), kind.IndexOf(to));
    const Price quick =
        LowerBound(kind.graph, kind.layouts[ends.first].end, kind.layouts[ends.second].end);
    if (path.price > kUnderpriced * quick + 1) kind.underpriced.push_back(ends);
    kind.BoundOf(ends.first, ends.second) = kPlanned;
  }
  return place->second = shardwise::PlanOf(kind.graph, from, to, path);
}

// It has only the objective's part of the cost.
Cost Prices::Estimate(int index, Layout from, Layout to) {
  Kind& kind = memo_->kinds[index];
  const int first = kind.IndexOf(from);
  const int second = kind.IndexOf(to);
  const Kind::Known& start = kind.layouts[first];
  const Kind::Known& goal = kind.layouts[second];
  Price bound = second < start.bounds.size() ? start.bounds[second] : kUnseen;
  if (bound == kPlanned) return PlanOf(index, from, to).cost;
  if (bound == kUnseen) {
    bound = LowerBound(kind.graph, start.end, goal.end);
    if ((start.is_refined_from || goal.is_refined_to) && !monitor_.IsLate()) {
      Budget budget = memo_->costs.is_exact() ? kEffort : kLesserEffort;
      Path path = DirectPath(kind.graph, start.end.layout, goal.end.layout, budget);
      path.bound = std::max(path.bound, bound);
      Improve(kind.graph, start.end.layout, goal.end.layout, kNoPrice, budget, path);
      bound = kind.BoundOf(first, second) = std::min(path.bound, path.price);
    }
  }
  // A price is in bytes, or their time on the fastest axis, and its ties add less than this.
  constexpr Price kTies = 64 * kStepPrice;
  const double bytes = std::max(0.0, bound * (1 - 0x1p-48) - kTies);
  return objective_ == Objective::kBytes ? Cost{.bytes = std::llround(std::ceil(bytes))}
                                         : Cost{.seconds = bytes / memo_->costs.fastest()};
}

Cost Prices::OfMove(const Use& use, Layout from, Layout to, Precision precision) {
  if (from == to) return {};
  const int kind = SentKindOf(use);
  if (precision == Precision::kAtLeast && estimates()) return Estimate(kind, from, to);
  return PlanOf(kind, from, to).cost;
}

std::optional<Cost> Prices::OfReading(const Use& use, Layout from, Layout to, Precision precision) {
  if (!model_.Allows(use, from, to)) return std::nullopt;
  if (use.is_pinned) return Cost();
  Cost cost = OfMove(use, from, to, precision);
  cost.seconds *= WeightOf(use);
  return cost;
}

std::optional<Cost> Prices::OfUse(const Use& use, Layout source, int option, Precision precision) {
  const Layout wanted = model_.ColumnAt(use.at).layouts[option];
  std::optional<Cost> cost = OfReading(use, source, wanted, precision);
  if (cost && !use.is_pinned && use.restored_slot >= 0) {
    const Column& written = model_.ColumnAt({use.at.variable, use.restored_slot});
    *cost += OfMove(use, written.layouts[option], source, precision);
  }
  return cost;
}

std::optional<Cost> Prices::OfAssignment(const Assignment& assignment) {
  Cost total;
  for (int s = 0; s < assignment.size(); ++s)
    total += model_.variables[s].set->CostOf(assignment[s]);
  for (const Use& use : model_.uses) {
    const Layout source = model_.LayoutAt(model_.items[use.item].producer, assignment);
    const std::optional<Cost> cost = OfUse(use, source, assignment[use.at.variable]);
    if (!cost) return std::nullopt;
    total += *cost;
  }
  return total;
}

}  // namespace shardwise
