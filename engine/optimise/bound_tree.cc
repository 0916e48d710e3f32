#include "engine/optimise/bound_tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/optimise/prices.h"

namespace shardwise::optimise {
namespace {

constexpr size_t kMostBytes = size_t{256} << 20;

constexpr PriceEffort kEffort = {.trials = 8, .sweeps = 8};

// As shares of the gap: a change of rent that is worth dividing by, and beliefs that count as tied.
constexpr double kLeastSwing = 0.02;
constexpr double kTie = 0.003;

}  // namespace

BoundTree::BoundTree(const MessagePassing& relaxation, const Network& network, Incumbent& incumbent,
                     const ShouldStop& should_stop)
    : network_(network),
      incumbent_(incumbent),
      should_stop_(should_stop),
      most_open_(kMostBytes / (relaxation.bytes() + 1)) {
  open_.push_back(std::make_unique<Case>(Case{relaxation, incumbent.bound()}));
}

void BoundTree::Settle(Case& of) {
  const PricedBound priced =
      ImprovePrices(network_, kEffort, should_stop_, incumbent_, of.relaxation);
  of.bound = std::max(of.bound, priced.bound);
  ChooseDivision(priced.mixture, of);
}

void BoundTree::ChooseDivision(const std::vector<Assignment>& seen, Case& of) const {
  of.variable = -1;
  double most = 0;
  for (int v = 0; v < network_.size() && !seen.empty(); ++v) {
    const auto rent = [&](const Assignment& assignment) {
      return of.relaxation.Rent(v, assignment[v]);
    };
    const auto [low, high] = std::ranges::minmax_element(seen, {}, rent);
    if (rent(*high) - rent(*low) <= most || rent(*high) >= incumbent_.to_beat()) continue;
    most = rent(*high) - rent(*low);
    of.variable = v;
    of.is_in_first_half.clear();
    for (int value = 0; value < network_.variables[v].size(); ++value) {
      of.is_in_first_half.push_back(of.relaxation.Rent(v, value) <
                                    std::midpoint(rent(*low), rent(*high)));
    }
  }
  if (most < kLeastSwing * (incumbent_.to_beat() - of.bound)) DivideAtTie(of);
}

// Of the variables with two values that look equally cheap, the one whose edges care the most.
void BoundTree::DivideAtTie(Case& of) const {
  const Assignment& chosen = of.relaxation.assignment();
  const double gap = incumbent_.to_beat() - of.bound;
  double most = 0;
  for (int v = 0; v < network_.size(); ++v) {
    const Variable& variable = network_.variables[v];
    const std::span<const double> belief = of.relaxation.Belief(v);
    const int first = ArgMin(belief);
    for (int second = 0; second < variable.size(); ++second) {
      if (belief[second] > belief[first] + kTie * gap) continue;
      double stake = std::abs(of.relaxation.Rent(v, first) - of.relaxation.Rent(v, second));
      for (const auto& [to, table] : variable.arcs) {
        stake += std::abs(std::min(table->At(first, chosen[to]), gap) -
                          std::min(table->At(second, chosen[to]), gap));
      }
      if (stake <= most) continue;
      most = stake;
      of.variable = v;
      of.is_in_first_half.assign(variable.size(), false);
      of.is_in_first_half[first] = true;
    }
  }
}

std::optional<Assignment> BoundTree::Divide() {
  if (open_.empty() || open_.size() >= most_open_) return std::nullopt;
  const auto lowest = std::ranges::min_element(open_, {}, &Case::bound);
  std::vector<std::unique_ptr<Case>> halves;
  halves.push_back(std::move(*lowest));
  open_.erase(lowest);
  if (const int v = halves[0]->variable; v >= 0) {
    halves.push_back(std::make_unique<Case>(*halves[0]));
    for (int value = 0; value < network_.variables[v].size(); ++value) {
      halves[halves[0]->is_in_first_half[value] ? 1 : 0]->relaxation.Surcharge(
          v, value, incumbent_.to_beat());
    }
  }
  for (const std::unique_ptr<Case>& half : halves) Settle(*half);
  Assignment promising =
      (*std::ranges::min_element(halves, {}, &Case::bound))->relaxation.assignment();
  std::ranges::move(halves, std::back_inserter(open_));
  std::erase_if(open_, [&](const auto& of) { return of->bound >= incumbent_.to_beat(); });
  double bound = incumbent_.to_beat();
  for (const std::unique_ptr<Case>& of : open_) bound = std::min(bound, of->bound);
  incumbent_.RaiseBound(bound);
  return promising;
}

}  // namespace shardwise::optimise
