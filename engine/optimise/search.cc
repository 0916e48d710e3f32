#include "engine/optimise/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "engine/optimise/branch_and_bound.h"
#include "engine/optimise/elimination.h"
#include "engine/optimise/local_search.h"
#include "engine/optimise/message_passing.h"
#include "engine/optimise/prices.h"
#include "engine/optimise/random.h"

namespace shardwise::optimise {
namespace {

// Rounds grow by half each time, up to this many times the first.
constexpr double kMaxEffort = 32;

// The exact methods are hopeless on more variables than this.
constexpr int kSmallNetwork = 1000;

// Stiffness, in units of Worker::NaturalStiffness, at which the charge is nearly the limit.
constexpr double kStiff = 1000;

class Worker {
 public:
  Worker(const Network& network, uint64_t seed, const ShouldStop& should_stop,
         Scoreboard& scoreboard)
      : network_(network),
        should_stop_(should_stop),
        scoreboard_(scoreboard),
        random_(seed),
        relaxation_(network),
        ascent_(network.rows()),
        local_(network, relaxation_, random_, should_stop) {}

  void Run(std::optional<int> patience) {
    for (int round = 0; !should_stop_(); ++round) {
      if (round == patience && !scoreboard_.best().has_value()) return;
      const double growth = std::pow(1.5, std::min(round, 60));
      const double effort = std::min(growth, kMaxEffort);
      Relax(effort);
      const double work_before = local_.work();
      Anneal(relaxation_.assignment(), random_.Scale(0.1, 3), effort);
      if (network_.size() <= kSmallNetwork) Prove(growth);
      const double enough = local_.work() + 1 * (local_.work() - work_before);
      while (round >= 3 && local_.work() < enough && !should_stop_()) {
        const std::optional<Assignment> best = scoreboard_.best();
        if (!best.has_value()) break;
        Anneal(*best, random_.Scale(1, 300), effort);
      }
    }
  }

 private:
  void Relax(double effort) {
    const int steps = static_cast<int>(8 * effort);
    const double first_pace = 0.5 / std::pow(effort, 0.5);
    for (int step = 0; step < steps && !should_stop_(); ++step) {
      if (iterated_) {
        const Assignment& assignment = relaxation_.assignment();
        const double pace = first_pace * std::pow(0.1, static_cast<double>(step) / steps);
        ascent_.Step(network_.Cost(assignment), network_.Excess(assignment), pace);
        relaxation_.SetPrices(ascent_.prices());
      }
      relaxation_.Iterate(should_stop_);
      scoreboard_.RaiseBound(relaxation_.Iterate(should_stop_));
      scoreboard_.Offer(relaxation_.assignment());
      iterated_ = true;
    }
  }

  // The stiffness at which an excess as large as the capacity would double the prices.
  double NaturalStiffness() const {
    const std::vector<double>& prices = ascent_.prices();
    const double total = std::reduce(prices.begin(), prices.end());
    if (total == 0) {
      const double capacity = std::ranges::min(network_.capacities) + 1;
      return 0.01 * scoreboard_.to_beat() / (capacity * capacity);
    }
    const double worth =
        std::inner_product(prices.begin(), prices.end(), network_.capacities.begin(), total);
    const auto priced = std::ranges::count_if(prices, [](double price) { return price > 0; });
    return total * (total / worth) / static_cast<double>(priced);
  }

  // Searches from `start` while the charge for memory hardens, so that large users of memory
  // settle first and small ones fill the gaps.
  void Anneal(const Assignment& start, double stiffness, double effort) {
    local_.Reset(start);
    if (network_.rows() > 0) {
      const int stages = static_cast<int>(4 * std::sqrt(effort));
      local_.ledger().Soften(ascent_.prices(), stiffness * NaturalStiffness());
      for (int stage = 0; stage < stages; ++stage)
        Stage(std::pow(kStiff / stiffness, 1.0 / stages));
      for (int stage = 0; stage < 2 * stages && !local_.ledger().Fits(); ++stage) Stage(3);
      local_.ledger().Harden();
    }
    Polish(static_cast<int>(2 * std::sqrt(effort)));
    if (const std::optional<Assignment> best = scoreboard_.best(); best.has_value()) {
      const Assignment found = local_.assignment();
      local_.Reset(*best);
      for (int attempt = 0; attempt < 4; ++attempt) local_.Fuse(found);
      scoreboard_.Offer(local_.assignment());
    }
  }

  void Stage(double stiffening) {
    local_.Sweep();
    scoreboard_.Offer(local_.assignment());
    local_.ledger().Stiffen(stiffening);
  }

  void Polish(int sweeps) {
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      local_.Sweep();
      scoreboard_.Offer(local_.assignment());
    }
  }

  void Prove(double growth) {
    if (should_stop_()) return;  // The relaxation may be half done.
    const double to_beat = scoreboard_.to_beat();
    const Enumeration enumeration =
        BranchAndBound(network_, relaxation_, to_beat, 1e6 * std::min(growth, 300.0), should_stop_);
    if (enumeration.best.has_value()) scoreboard_.Offer(*enumeration.best);
    if (enumeration.complete) scoreboard_.RaiseBound(to_beat);
  }

  const Network& network_;
  const ShouldStop& should_stop_;
  Scoreboard& scoreboard_;
  Random random_;
  MessagePassing relaxation_;
  PriceAscent ascent_;
  LocalSearch local_;
  bool iterated_ = false;
};

}  // namespace

void Search(const Network& network, const SearchOptions& options, const ShouldStop& should_stop,
            Scoreboard& scoreboard) {
  const ShouldStop done = [&] { return scoreboard.closed() || should_stop(); };
  const auto work = [&](int thread) {
    Worker(network, options.seed + (0x9e3779b97f4a7c15 * thread), done, scoreboard)
        .Run(options.patience);
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < options.threads; ++thread) others.emplace_back(work, thread);
  work(0);
}

}  // namespace shardwise::optimise
