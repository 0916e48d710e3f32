// A lower bound by sequential tree-reweighted message passing (Kolmogorov's TRW-S) on the network
// with its memory rows replaced by prices.
//
// Messages move cost between an edge and its ends without changing what any assignment costs, and a
// feasible assignment never gains by paying for its excess. So the sum of the least costs of all
// the parts is a true bound, whatever the messages and the prices are.

#ifndef SHARDWISE_ENGINE_OPTIMISE_MESSAGE_PASSING_H_
#define SHARDWISE_ENGINE_OPTIMISE_MESSAGE_PASSING_H_

#include <cstddef>
#include <span>
#include <vector>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

class MessagePassing {
 public:
  // Visits the variables in `order`, and starts with every price at zero. `network` must outlive
  // this.
  MessagePassing(const Network& network, std::vector<int> order);

  // Sets the price, zero or more, of a unit of memory in each row. The messages are kept.
  void SetPrices(const std::vector<double>& prices);
  const std::vector<double>& prices() const { return prices_; }

  // From the next SetPrices on, `value` of `v` costs so much more. The bound is then one on the
  // assignments without it. With a negative cost it is none.
  void Surcharge(int v, int value, double cost) {
    surcharges_.push_back({first_value_[v] + value, cost});
  }

  // All that the sweeps have learnt, and the way back to it.
  const std::vector<double>& messages() const { return messages_; }
  void Restore(std::vector<double> messages);

  // Sweeps over the variables backwards and then forwards. Returns a bound on the cost of every
  // feasible assignment, with rounding allowed for; minus infinity if it was stopped.
  double Iterate(const ShouldStop& should_stop);

  // What the last sweep took to be cheapest at these prices. It may be over capacity or forbidden.
  const Assignment& assignment() const { return assignment_; }

  // Each variable's cheapest value by its belief alone. They need not suit each other, but their
  // memory is what the bound pays for, where that of `assignment` may be a compromise's.
  Assignment Favourites() const;

  // How dear each value of `v` looks: its priced cost plus all the messages to it.
  std::span<const double> Belief(int v) const { return Slice(beliefs_, v); }

  // The message that `v` has from the edge of its arc number `arc`.
  std::span<const double> MessageTo(int v, int arc) const {
    return std::span(messages_).subspan(links_[v][arc].in, network_.variables[v].size());
  }
  // The message that the other end has from that edge.
  std::span<const double> MessageFrom(int v, int arc) const {
    return std::span(messages_).subspan(links_[v][arc].out,
                                        network_.variables[v].arcs[arc].table->columns);
  }

  // What the value pays for its memory at the present prices, and any surcharge.
  double Rent(int v, int value) const {
    return priced_costs_[first_value_[v] + value] - network_.variables[v].costs[value];
  }
  // What `assignment` pays at the present prices for its excess, less what it earns for its room.
  double Overspend(const Assignment& assignment) const;
  // About the bytes that a copy takes.
  size_t bytes() const {
    return 8 * (2 * messages_.size() + 2 * beliefs_.size() + 16 * order_.size());
  }

  // An assignment's priced cost is this, plus its beliefs, plus its edges' costs less their
  // messages.
  double constant() const { return constant_; }

  // The most by which rounding can have moved such a sum, as of the last sweep.
  double rounding_error() const { return rounding_error_; }

 private:
  struct Link {  // Where an arc's two messages start.
    size_t in = 0;
    size_t out = 0;
  };

  std::span<const double> Slice(const std::vector<double>& values, int v) const {
    return std::span(values).subspan(first_value_[v], network_.variables[v].size());
  }
  bool Precedes(int a, int b) const { return position_[a] < position_[b]; }
  void Coast();
  std::span<double> Gather(int v);
  double Send(int v, bool forwards);
  void Decode(int v);
  double Magnitude(int v) const;

  const Network& network_;
  std::vector<int> order_;
  std::vector<int> position_;  // Of each variable in that order.
  std::vector<size_t> first_value_;
  std::vector<std::vector<Link>> links_;
  std::vector<double> messages_;
  std::vector<std::pair<size_t, double>> surcharges_;  // With their places in priced_costs_.
  std::vector<double> prices_;
  std::vector<double> priced_costs_;
  std::vector<double> beliefs_;
  std::vector<double> scratch_;
  Assignment assignment_;
  std::vector<double> earlier_messages_;  // As of the sweep before the last.
  int gains_ = 0;                         // How many sweeps in a row have raised the bound.
  double last_bound_ = kInfinity;
  double constant_ = 0;
  double rounding_error_ = 0;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_MESSAGE_PASSING_H_
