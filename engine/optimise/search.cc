#include "engine/optimise/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "engine/optimise/bound_tree.h"
#include "engine/optimise/branch_and_bound.h"
#include "engine/optimise/local_search.h"
#include "engine/optimise/message_passing.h"
#include "engine/optimise/prices.h"
#include "engine/optimise/random.h"
#include "engine/optimise/stretch.h"

namespace shardwise::optimise {
namespace {

// Effort is 1 in the first round, and grows by half in each of the next, up to this.
constexpr double kMaxEffort = 32;

// Before this round, all the time goes to the relaxation, which is still improving fast.
constexpr int kFirstRoundToExplore = 3;

// From this round on the bound is raised by cases. A round has more of them while they close this
// share of the gap.
constexpr int kFirstRoundToDivide = 4;
constexpr int kFewestDivisions = 4;
constexpr int kMostDivisions = 256;
constexpr double kLeastGain = 0.01;

// Branch and bound is hopeless on more variables than this.
constexpr int kSmallNetwork = 1000;

// Weights of the penalty, in units of Worker::NaturalWeight: where annealing starts from a
// relaxation's assignment, where it starts from a feasible one, and where it ends.
constexpr Range kLowWeights = {0.1, 3};
constexpr Range kHighWeights = {1, 300};
constexpr double kFinalWeight = 1000;

// The order of the nodes, which for a model is the order in which they run.
std::vector<int> NaturalOrder(const Network& network) {
  std::vector<int> order(network.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// The first variables that a relaxation decides commit the rest, the hubs above all. This starts
// elsewhere, may run backwards, and may put the hubs first or last.
std::vector<int> VariedOrder(const Network& network, Random& random) {
  std::vector<int> order = NaturalOrder(network);
  if (order.empty()) return order;
  if (random.Chance(0.5)) std::ranges::rotate(order, order.begin() + random.Below(network.size()));
  if (random.Chance(0.5)) std::ranges::reverse(order);
  const auto hub_degree = static_cast<size_t>(random.Scale({6, 100}));
  const bool hubs_first = random.Chance(0.3);
  std::ranges::stable_partition(
      order, [&](int v) { return (network.variables[v].arcs.size() >= hub_degree) == hubs_first; });
  return order;
}

class Worker {
 public:
  Worker(const Network& network, const SearchOptions& options, int thread,
         const ShouldStop& should_stop, Incumbent& incumbent)
      : network_(network),
        patience_(options.patience),
        leads_(thread == 0),
        has_company_(options.threads > 1),
        should_stop_(should_stop),
        incumbent_(incumbent),
        random_(options.seed + (0x9e3779b97f4a7c15 * thread)),
        relaxation_(network, leads_ ? NaturalOrder(network) : VariedOrder(network, random_)),
        local_(network, relaxation_, random_, should_stop) {}

  void Run() {
    Iterate(relaxation_, 2);
    for (int round = 0; !should_stop_(); ++round) {
      if (round == patience_ && !incumbent_.best().has_value()) return;
      Relax();
      Anneal(Start(round), kLowWeights);
      if (leads_ && network_.size() <= kSmallNetwork) Prove();
      const bool has_divided = leads_ && round >= kFirstRoundToDivide && Divide();
      // With other threads to explore, the leader keeps to the bound.
      if (round >= kFirstRoundToExplore && !(has_divided && has_company_)) Explore();
      effort_ = std::min(1.5 * effort_, kMaxEffort);
    }
  }

 private:
  // `count` for the first round; it grows more slowly than the effort does.
  int Scaled(int count) const { return static_cast<int>(count * std::sqrt(effort_)); }

  void Iterate(MessagePassing& relaxation, int iterations) {
    for (int i = 0; i < iterations && !should_stop_(); ++i) {
      incumbent_.RaiseBound(relaxation.Iterate(should_stop_));
    }
    incumbent_.Offer(relaxation.assignment());
  }

  void Relax() {
    const PriceEffort effort = {.trials = Scaled(10), .sweeps = Scaled(6)};
    PricedBound priced = ImprovePrices(network_, effort, should_stop_, incumbent_, relaxation_);
    incumbent_.RaiseBound(priced.bound);
    mixture_ = std::move(priced.mixture);
    // Where memory is free, all the time goes to the messages.
    if (std::ranges::count(relaxation_.prices(), 0.0) == network_.rows()) {
      Iterate(relaxation_, leads_ ? static_cast<int>(10 * effort_) : Scaled(10));
    }
  }

  // A search that starts under the limit seldom finds what can be squeezed in from above it.
  const Assignment& Start(int round) const {
    if (!leads_ || round < kFirstRoundToExplore || round % 2 == 0 || mixture_.empty()) {
      return relaxation_.assignment();
    }
    return *std::ranges::max_element(mixture_, {}, [&](const Assignment& assignment) {
      return relaxation_.Overspend(assignment);
    });
  }

  void Prove() {
    if (should_stop_()) return;  // The relaxation may be half done.
    const double to_beat = incumbent_.to_beat();
    const Enumeration enumeration =
        BranchAndBound(network_, relaxation_, to_beat, proof_budget_, should_stop_);
    if (enumeration.best.has_value()) incumbent_.Offer(*enumeration.best);
    if (enumeration.complete) incumbent_.RaiseBound(to_beat);
    // It starts afresh each time, so its budget grows with the rest of the search.
    proof_budget_ = std::clamp(local_.work() / 20, proof_budget_, 1e9);
  }

  // Says whether it was of any use.
  bool Divide() {
    if (should_stop_() || network_.rows() == 0 || !incumbent_.best().has_value()) return false;
    if (!tree_) tree_.emplace(relaxation_, network_, incumbent_, should_stop_);
    const double before = incumbent_.bound();
    for (int i = 0; i < divisions_ && !should_stop_(); ++i) {
      const std::optional<Assignment> promising = tree_->Divide();
      if (!promising) break;
      if (i % 16 == 0) Anneal(*promising, kLowWeights);
    }
    const bool has_gained =
        incumbent_.bound() - before > kLeastGain * (incumbent_.to_beat() - before);
    divisions_ =
        std::clamp(has_gained ? 2 * divisions_ : divisions_ / 2, kFewestDivisions, kMostDivisions);
    return has_gained;
  }

  void TryStretch() {
    if (should_stop_()) return;
    const std::optional<Assignment> start =
        SpendOnStretch(network_, relaxation_, mixture_, random_, should_stop_);
    if (!start.has_value()) return;
    const double cost = network_.Cost(*start) + std::max(0.0, relaxation_.Overspend(*start));
    const double gap = incumbent_.to_beat() - incumbent_.bound();
    if (cost < incumbent_.to_beat() + (gap / 4)) Anneal(*start, kHighWeights);
  }

  void Explore() {
    MessagePassing restart(network_, VariedOrder(network_, random_));
    restart.SetPrices(Times(relaxation_.prices(), random_.Scale({0.7, 2})));
    Iterate(restart, Scaled(16));
    Anneal(restart.assignment(), kLowWeights);
    for (int repeat = 0; repeat < Scaled(4); ++repeat) TryStretch();
    for (int repeat = 0; repeat < 2; ++repeat) {
      if (const std::optional<Assignment> best = incumbent_.best()) Anneal(*best, kHighWeights);
    }
  }

  // The weight at which an excess as large as the capacity would double the prices.
  double NaturalWeight() const {
    const std::vector<double>& prices = relaxation_.prices();
    const double total = std::accumulate(prices.begin(), prices.end(), 0.0);
    if (total == 0) {
      const double capacity = std::ranges::min(network_.capacities) + 1;
      return (incumbent_.bound() + 1) / (capacity * capacity);
    }
    const double worth =
        std::inner_product(prices.begin(), prices.end(), network_.capacities.begin(), total);
    const auto priced = std::ranges::count_if(prices, [](double price) { return price > 0; });
    return total * (total / worth) / static_cast<double>(priced);
  }

  // Searches from `start` while the charge for memory hardens, so that large users of memory
  // settle first and small ones fill the gaps.
  void Anneal(const Assignment& start, Range first_weight) {
    if (should_stop_()) return;
    local_.Reset(start);
    if (network_.rows() > 0) Harden(random_.Scale(first_weight));
    for (int sweep = 0; sweep < Scaled(2); ++sweep) Sweep();
    MergeIntoBest();
  }

  void Harden(double weight) {
    MemoryPenalty& penalty = local_.penalty();
    penalty.Soften(relaxation_.prices(), weight * NaturalWeight());
    const int stages = Scaled(4);
    for (int stage = 0; stage < stages; ++stage) {
      Sweep();
      penalty.Tighten(std::pow(kFinalWeight / weight, 1.0 / stages));
    }
    for (int stage = 0; stage < 2 * stages && !penalty.Fits(); ++stage) {
      Sweep();
      penalty.Tighten(3);
    }
    penalty.Harden();
  }

  void Sweep() {
    if (should_stop_()) return;
    local_.Sweep();
    incumbent_.Offer(local_.assignment());
  }

  // A result that is dearer as a whole may still be cheaper in parts.
  void MergeIntoBest() {
    const std::optional<Assignment> best = incumbent_.best();
    if (!best.has_value()) return;
    const Assignment found = local_.assignment();
    local_.Reset(*best);
    for (int attempt = 0; attempt < 4 && !should_stop_(); ++attempt) local_.Fuse(found);
    incumbent_.Offer(local_.assignment());
  }

  const Network& network_;
  const std::optional<int> patience_;
  const bool leads_;
  const bool has_company_;
  const ShouldStop& should_stop_;
  Incumbent& incumbent_;
  Random random_;
  MessagePassing relaxation_;
  LocalSearch local_;
  std::optional<BoundTree> tree_;
  std::vector<Assignment> mixture_;  // What `relaxation_` mixes.
  double effort_ = 1;
  int divisions_ = kFewestDivisions;
  double proof_budget_ = 1e6;
};

}  // namespace

void Search(const Network& network, const SearchOptions& options, const ShouldStop& should_stop,
            Incumbent& incumbent) {
  const ShouldStop done = [&] { return incumbent.closed() || should_stop(); };
  const auto work = [&](int thread) { Worker(network, options, thread, done, incumbent).Run(); };
  std::vector<std::jthread> others;
  others.reserve(options.threads - 1);
  for (int thread = 1; thread < options.threads; ++thread) others.emplace_back(work, thread);
  work(0);
}

}  // namespace shardwise::optimise
