#include "engine/optimise/local_search.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shardwise::optimise {
namespace {

// No one shape of region suits every graph, so each draws its own from these ranges: how many
// variables, how many values for each, and how many steps to spend on eliminating one.
constexpr Range kRegionSize = {8, 300};
constexpr Range kShortlistSize = {4, 40};
constexpr Range kBudget = {1'000, 30'000};

}  // namespace

LocalSearch::LocalSearch(const Network& network, const MessagePassing& guide, Random& random,
                         const ShouldStop& should_stop)
    : network_(network),
      guide_(guide),
      random_(random),
      should_stop_(should_stop),
      eliminator_(network),
      penalty_(network),
      marks_(network.size(), -1) {}

void LocalSearch::Reset(const Assignment& assignment) {
  assignment_ = assignment;
  penalty_.Reset(assignment);
}

void LocalSearch::Sweep() {
  std::vector<int> seeds(network_.size());
  std::iota(seeds.begin(), seeds.end(), 0);
  random_.DrawToFront(seeds, network_.size());
  std::vector<bool> covered(network_.size());
  int visits = 0;
  for (const int seed : seeds) {
    if (covered[seed]) continue;
    if (should_stop_() || visits > 1.5 * network_.size()) return;
    const int size = static_cast<int>(random_.Scale(kRegionSize));
    const int values = static_cast<int>(random_.Scale(kShortlistSize));
    std::vector<Choice> choices;
    for (const int v : GrowRegion(seed, size)) {
      covered[v] = true;
      ++visits;
      if (network_.variables[v].size() > 1) choices.push_back(Shortlist(v, values));
    }
    Improve(choices, random_.Scale(kBudget));
  }
}

void LocalSearch::Fuse(const Assignment& other) {
  std::vector<Choice> choices;
  for (int v = 0; v < network_.size(); ++v) {
    if (other[v] == assignment_[v]) continue;
    choices.push_back({.variable = v, .values = {assignment_[v], other[v]}});
  }
  Improve(choices, kBudget.low);
}

// A connected set of variables around `seed`. Growth from a random one of them at each step keeps
// it from being all the neighbours of one hub.
std::vector<int> LocalSearch::GrowRegion(int seed, int size) {
  std::vector<int> region = {seed};
  std::vector<int> open = {seed};
  marks_[seed] = 0;
  while (!open.empty() && std::ssize(region) < size) {
    std::swap(open[random_.Below(static_cast<int>(open.size()))], open.back());
    const std::vector<Arc>& arcs = network_.variables[open.back()].arcs;
    const int degree = static_cast<int>(arcs.size());
    const int start = degree == 0 ? 0 : random_.Below(degree);
    int next = -1;
    for (int k = 0; k < degree && next < 0; ++k) {
      const int to = arcs[(start + k) % degree].to;
      if (marks_[to] < 0) next = to;
    }
    if (next < 0) {
      open.pop_back();
      continue;
    }
    marks_[next] = 0;
    region.push_back(next);
    open.push_back(next);
  }
  for (const int v : region) marks_[v] = -1;
  return region;
}

// At most `count` values of `v`: the present one, and the rest mostly by belief but some by chance.
Choice LocalSearch::Shortlist(int v, int count) {
  std::vector<int> values(network_.variables[v].size());
  std::iota(values.begin(), values.end(), 0);
  std::swap(values[0], values[assignment_[v]]);
  const int size = static_cast<int>(values.size());
  if (count < size) {
    const std::span<const double> belief = guide_.Belief(v);
    const int believed = count - (count / 4);
    std::partial_sort(
        values.begin() + 1, values.begin() + believed, values.end(),
        [&](int a, int b) { return std::pair(belief[a], a) < std::pair(belief[b], b); });
    random_.DrawToFront(std::span(values).subspan(believed), count - believed);
    values.resize(count);
  }
  return {.variable = v, .values = std::move(values)};
}

void LocalSearch::Improve(std::vector<Choice>& choices, double budget) {
  // Charges see that a large value cannot fit. Prices see that one value can make room for another.
  const bool charges = random_.Chance(0.6);
  const bool prices = !charges || random_.Chance(0.3);
  const double scale = random_.Scale(charges ? Range{0.05, 1} : Range{0.3, 3});
  for (Choice& choice : choices) {
    choice.costs = Select(network_.variables[choice.variable].costs, choice.values);
    if (charges) penalty_.AddCharges(choice);
    if (prices) penalty_.AddPrices(choice, scale);
  }
  std::vector<Change> refused;
  int refusals = 0;
  for (const auto& piece : Pieces(eliminator_.Solve(choices, assignment_, budget, should_stop_))) {
    if (TryApply(piece)) continue;
    refused.insert(refused.end(), piece.begin(), piece.end());
    ++refusals;
  }
  if (refusals > 1) TryApply(refused);  // Together they may be a trade.
}

// Groups the changes so that no edge joins two groups.
std::vector<std::vector<Change>> LocalSearch::Pieces(const std::vector<Change>& changes) {
  for (const auto [v, value] : changes) marks_[v] = value;
  std::vector<std::vector<Change>> pieces;
  const auto take = [&](int v) {
    pieces.back().push_back({.variable = v, .value = std::exchange(marks_[v], -1)});
  };
  for (const Change& change : changes) {
    if (marks_[change.variable] < 0) continue;
    pieces.emplace_back();
    take(change.variable);
    size_t visited = 0;
    while (visited < pieces.back().size()) {
      const int v = pieces.back()[visited++].variable;
      for (const Arc& arc : network_.variables[v].arcs) {
        if (marks_[arc.to] >= 0) take(arc.to);
      }
    }
  }
  return pieces;
}

double LocalSearch::Saving(std::span<const Change> changes) {
  for (const auto [v, value] : changes) marks_[v] = value;
  double saving = 0;
  int mended = 0;  // Forbidden pairs are counted apart, or they would swamp the costs.
  const auto add = [&](double cost, int sign) {
    if (cost == kInfinity) {
      mended += sign;
    } else {
      saving += sign * cost;
    }
  };
  for (const auto [v, value] : changes) {
    const Variable& variable = network_.variables[v];
    saving += variable.costs[assignment_[v]] - variable.costs[value];
    for (const auto& [to, table] : variable.arcs) {
      if (marks_[to] >= 0 && to < v) continue;
      add(table->At(assignment_[v], assignment_[to]), 1);
      add(table->At(value, marks_[to] >= 0 ? marks_[to] : assignment_[to]), -1);
    }
  }
  for (const Change& change : changes) marks_[change.variable] = -1;
  return saving + (mended * kProhibitive);
}

bool LocalSearch::TryApply(std::span<const Change> changes) {
  if (!penalty_.TryApply(changes, assignment_, Saving(changes))) return false;
  for (const auto [v, value] : changes) assignment_[v] = value;
  return true;
}

}  // namespace shardwise::optimise
