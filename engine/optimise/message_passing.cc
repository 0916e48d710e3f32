#include "engine/optimise/message_passing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>
#include <utility>

namespace shardwise::optimise {
namespace {

constexpr double kMostMomentum = 0.95;

// New prices keep some momentum, as the messages mostly go on the same way.
constexpr int kGainsKept = 4;

}  // namespace

MessagePassing::MessagePassing(const Network& network, std::vector<int> order)
    : network_(network),
      order_(std::move(order)),
      position_(network.size()),
      links_(network.size()),
      assignment_(network.size()) {
  size_t values = 0;
  size_t messages = 0;
  for (int v = 0; v < network.size(); ++v) {
    position_[order_[v]] = v;
    first_value_.push_back(values);
    values += network.variables[v].size();
    // Arcs are in order, so each variable's links arrive in the order of its arcs.
    for (const Arc& arc : network.variables[v].arcs) {
      if (arc.to < v) continue;
      const Link link{.in = messages, .out = messages + arc.table->rows};
      messages = link.out + arc.table->columns;
      links_[v].push_back(link);
      links_[arc.to].push_back({.in = link.out, .out = link.in});
    }
  }
  messages_.resize(messages);
  priced_costs_.resize(values);
  SetPrices(std::vector<double>(network.rows()));
  beliefs_ = priced_costs_;
}

void MessagePassing::SetPrices(const std::vector<double>& prices) {
  prices_ = prices;
  // The prices that count are the differences of these sums, so rounding here does no harm.
  std::vector<double> sums(prices.size() + 1);
  std::partial_sum(prices.begin(), prices.end(), sums.begin() + 1);
  double refund = 0;
  for (int row = 0; row < network_.rows(); ++row) {
    refund += (sums[row + 1] - sums[row]) * network_.capacities[row];
  }
  constant_ = network_.constant - refund;
  for (int v = 0; v < network_.size(); ++v) {
    const Variable& variable = network_.variables[v];
    double* costs = &priced_costs_[first_value_[v]];
    std::ranges::copy(variable.costs, costs);
    for (const Demand& demand : variable.demands) {
      const double price = sums[demand.last] - sums[demand.first];
      for (int value = 0; value < variable.size(); ++value) {
        costs[value] += price * demand.amounts[value];
      }
    }
  }
  for (const auto& [place, cost] : surcharges_) priced_costs_[place] += cost;
  last_bound_ = -kInfinity;
  gains_ = std::min(gains_, kGainsKept);
}

void MessagePassing::Restore(std::vector<double> messages) {
  messages_ = std::move(messages);
  gains_ = 0;
}

// Sweeps creep along narrow valleys, so the messages go on by a share of their last move. The
// share grows while the bound does.
void MessagePassing::Coast() {
  const double momentum = std::min(kMostMomentum, gains_ / (gains_ + 2.0));
  earlier_messages_.resize(messages_.size());
  for (size_t i = 0; i < messages_.size(); ++i) {
    const double message = messages_[i];
    messages_[i] = std::max(0.0, message + (momentum * (message - earlier_messages_[i])));
    earlier_messages_[i] = message;
  }
}

double MessagePassing::Iterate(const ShouldStop& should_stop) {
  Coast();
  for (const int v : std::views::reverse(order_)) {
    if (v % 16 == 0 && should_stop()) return -kInfinity;
    Send(v, /*forwards=*/false);
  }
  double bound = constant_;
  const double refund = network_.constant - constant_;
  double magnitude = network_.constant + (refund * (network_.rows() + 1));
  for (const int v : order_) {
    if (v % 16 == 0 && should_stop()) return -kInfinity;
    bound += Send(v, /*forwards=*/true);
    Decode(v);
    magnitude += Magnitude(v) + std::abs(bound);
  }
  rounding_error_ = 4 * std::numeric_limits<double>::epsilon() * magnitude;
  gains_ = bound > last_bound_ ? gains_ + 1 : 0;
  last_bound_ = bound;
  return bound - rounding_error_;
}

Assignment MessagePassing::Favourites() const {
  Assignment favourites(network_.size());
  for (int v = 0; v < network_.size(); ++v) favourites[v] = ArgMin(Belief(v));
  return favourites;
}

double MessagePassing::Overspend(const Assignment& assignment) const {
  const std::vector<double> excess = network_.Excess(assignment);
  return std::inner_product(prices_.begin(), prices_.end(), excess.begin(), 0.0);
}

std::span<double> MessagePassing::Gather(int v) {
  const std::span belief = std::span(beliefs_).subspan(first_value_[v], Belief(v).size());
  std::ranges::copy(Slice(priced_costs_, v), belief.begin());
  for (int arc = 0; arc < std::ssize(links_[v]); ++arc) AddTo(belief, MessageTo(v, arc));
  return belief;
}

// Shares out the belief of `v` among the edges ahead of it. Returns the least cost of those edges
// and of the share that stays.
double MessagePassing::Send(int v, bool forwards) {
  const std::vector<Arc>& arcs = network_.variables[v].arcs;
  const std::span<const double> belief = Gather(v);
  const auto is_ahead = [&](const Arc& arc) { return Precedes(v, arc.to) == forwards; };
  const auto ahead = std::ranges::count_if(arcs, is_ahead);
  const auto shares = std::max({ahead, std::ssize(arcs) - ahead, std::ptrdiff_t{1}});
  const double share = 1 / static_cast<double>(shares);
  double bound = static_cast<double>(shares - ahead) * share * std::ranges::min(belief);
  for (int arc = 0; arc < std::ssize(arcs); ++arc) {
    if (!is_ahead(arcs[arc])) continue;
    const Table& table = *arcs[arc].table;
    const std::span<const double> in = MessageTo(v, arc);
    const std::span out = std::span(messages_).subspan(links_[v][arc].out, table.columns);
    scratch_.resize(table.rows);
    for (int value = 0; value < table.rows; ++value)
      scratch_[value] = (share * belief[value]) - in[value];
    LeastOfColumns(table, scratch_, out);
    const double least = std::ranges::min(out);
    for (double& message : out) message -= least;
    bound += least;
  }
  return bound;
}

// Chooses the value of `v`, given the choices before it and the messages from those after.
void MessagePassing::Decode(int v) {
  const std::vector<Arc>& arcs = network_.variables[v].arcs;
  const std::span<const double> costs = Slice(priced_costs_, v);
  scratch_.assign(costs.begin(), costs.end());
  for (int arc = 0; arc < std::ssize(arcs); ++arc) {
    const auto [to, table] = arcs[arc];
    AddTo(scratch_, Precedes(to, v) ? table->transposed->Row(assignment_[to]) : MessageTo(v, arc));
  }
  assignment_[v] = ArgMin(scratch_);
}

// The size of the sums at `v` times their length. No message is negative, so the belief is the
// largest of them.
double MessagePassing::Magnitude(int v) const {
  const Variable& variable = network_.variables[v];
  const size_t terms = variable.arcs.size() + variable.demands.size() + 2;
  return static_cast<double>(terms) * std::ranges::max(Belief(v));
}

}  // namespace shardwise::optimise
