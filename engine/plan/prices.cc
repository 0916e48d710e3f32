#include "engine/plan/prices.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/reshard/search.h"

namespace shardwise {
namespace {

constexpr int kMostExactAxes = 3;

// The moves that an estimate may look at: at first, and at most before prices are exact.
constexpr Budget kFirstEffort = 1;
constexpr Budget kMostEffort = 100'000;

}  // namespace

struct Prices::Memo {
  using Costs = absl::flat_hash_map<std::tuple<int, Layout, Layout>, Cost>;

  Memo(const Mesh& mesh, Objective objective, Features features)
      : costs(mesh, objective, features),
        effort(Layout::CountAxes(costs.active_axes()) > kMostExactAxes ? kFirstEffort
                                                                       : kMostEffort) {}

  CostModel costs;
  Budget effort;
  absl::flat_hash_map<std::pair<Shape, int>, int> kinds;  // By shape and the size of an element.
  std::vector<TensorSpec> tensors;                        // By kind.
  Costs moves;
  Costs estimates;
};

Prices::Prices(const Model& model, Objective objective, SearchMonitor& monitor, const Prices* peer)
    : model_(model),
      objective_(objective),
      monitor_(monitor),
      memo_(peer != nullptr
                ? peer->memo_
                : std::make_shared<Memo>(model.graph->mesh(), objective, model.features)) {
  const auto kind_of = [&](const Shape& shape, DType dtype) {
    const auto [place, is_new] =
        memo_->kinds.try_emplace({shape, ByteSize(dtype)}, memo_->tensors.size());
    if (is_new) memo_->tensors.push_back({shape, dtype});
    return place->second;
  };
  for (int item = 0; item < model.items.size(); ++item) {
    kinds_.push_back(kind_of(model.SpecOf(item).shape, model.SpecOf(item).dtype));
  }
  for (const Use& use : model.uses) {
    sent_kinds_.push_back(use.sent_as ? kind_of(model.SpecOf(use.item).shape, *use.sent_as)
                                      : kinds_[use.item]);
  }
}

bool Prices::estimates() const { return memo_->effort < kMostEffort; }

void Prices::Refine() {
  memo_->effort = std::min(8 * memo_->effort, kMostEffort);
  memo_->estimates.clear();
}

// It has only the objective's part of the cost.
Cost Prices::Estimate(int kind, Layout from, Layout to) {
  const std::tuple key(kind, from, to);
  if (const auto known = memo_->moves.find(key); known != memo_->moves.end()) return known->second;
  const auto [place, is_new] = memo_->estimates.try_emplace(key);
  if (!is_new || monitor_.IsCancelled()) return place->second;
  const CostModel& costs = memo_->costs;
  const LayoutGraph layouts(memo_->tensors[kind], costs);
  const Layout start = costs.ActivePart(from);
  const Layout goal = costs.ActivePart(to);
  Path path = DirectPath(layouts, start, goal);
  Budget budget = memo_->effort;
  if (budget > kFirstEffort) Improve(layouts, start, goal, kNoPrice, budget, path);
  if (path.is_cheapest()) return memo_->moves[key] = PlanOf(layouts, from, to, path).cost;
  // A price is in bytes, or their time on the fastest axis, and its ties add less than one.
  const double bytes = std::max(0.0, std::floor(path.bound) - 1);
  return place->second = objective_ == Objective::kBytes ? Cost{.bytes = std::llround(bytes)}
                                                         : Cost{.seconds = bytes / costs.fastest()};
}

Cost Prices::OfMove(const Use& use, Layout from, Layout to, Precision precision) {
  if (from == to) return {};
  const int kind = SentKindOf(use);
  if (precision == Precision::kAtLeast && estimates()) return Estimate(kind, from, to);
  const auto [place, is_new] = memo_->moves.try_emplace({kind, from, to});
  if (is_new && !monitor_.IsCancelled()) {
    TensorSpec tensor = memo_->tensors[kind];
    tensor.layout = from;
    // The graph has checked the tensor, and its layouts come from there or from a rule.
    place->second =
        PlanReshard(tensor, to, model_.graph->mesh(), objective_, model_.features).value().cost;
  }
  return place->second;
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
