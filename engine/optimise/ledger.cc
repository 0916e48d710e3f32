#include "engine/optimise/ledger.h"

#include <algorithm>

#include "engine/optimise/prices.h"

namespace shardwise::optimise {
namespace {

// For a unit over a hard limit: more than any cost, but less than a forbidden one.
constexpr double kFine = 1e30;

// Calls `visit(demand, amount)` with how much more each demand holds after the changes.
template <typename Visit>
void ForEachShift(const Network& network, std::span<const Change> changes,
                  const Assignment& present, const Visit& visit) {
  for (const auto [v, value] : changes) {
    for (const Demand& demand : network.variables[v].demands) {
      const double amount = demand.amounts[value] - demand.amounts[present[v]];
      if (amount != 0) visit(demand, amount);
    }
  }
}

}  // namespace

Ledger::Ledger(const Network& network) : network_(network), accounts_before_(network.rows() + 1) {}

void Ledger::Reset(const Assignment& assignment) {
  excess_ = network_.Excess(assignment);
  Watch(WorstRows(excess_));
}

void Ledger::Soften(const std::vector<double>& prices, double stiffness) {
  accounts_.clear();
  for (int row = 0; row < network_.rows(); ++row) {
    if (prices[row] > 0) accounts_.push_back({.row = row, .price = prices[row]});
  }
  Watch(WorstRows(excess_));
  stiffness_ = stiffness;
  hard_ = false;
}

void Ledger::Stiffen(double factor) {
  for (Account& account : accounts_) account.price = MarginalPrice(account);
  stiffness_ *= factor;
  Watch(WorstRows(excess_));
}

void Ledger::Harden() {
  hard_ = true;
  Watch(WorstRows(excess_));
}

bool Ledger::Fits() const {
  return std::ranges::all_of(excess_, [](double excess) { return excess <= 0; });
}

void Ledger::AddCharges(Choice& choice) const {
  for (const Demand& demand : network_.variables[choice.variable].demands) {
    const std::span<const Account> accounts = AccountsOf(demand);
    for (size_t k = 1; k < choice.values.size() && !accounts.empty(); ++k) {
      const double amount = demand.amounts[choice.values[k]] - demand.amounts[choice.values[0]];
      if (amount == 0) continue;
      for (const Account& account : accounts) choice.costs[k] += ExtraCharge(account, amount);
    }
  }
}

void Ledger::AddPrices(Choice& choice, double scale) const {
  for (const Demand& demand : network_.variables[choice.variable].demands) {
    double price = 0;
    for (const Account& account : AccountsOf(demand)) price += MarginalPrice(account);
    for (size_t k = 0; k < choice.values.size() && price > 0; ++k) {
      choice.costs[k] += scale * price * demand.amounts[choice.values[k]];
    }
  }
}

bool Ledger::TryBook(std::span<const Change> changes, const Assignment& present, double allowance) {
  while (ExtraCharge(changes, present) <= allowance) {
    Book(changes, present, 1);
    if (!hard_ || Fits()) return true;
    const size_t watched = accounts_.size();
    Watch(WorstRows(excess_));
    if (accounts_.size() == watched) return true;
    Book(changes, present, -1);  // It overflows a row that nobody was watching, so think again.
  }
  return false;
}

std::span<const Ledger::Account> Ledger::AccountsOf(const Demand& demand) const {
  return {accounts_.begin() + accounts_before_[demand.first],
          accounts_.begin() + accounts_before_[demand.last]};
}

double Ledger::MarginalPrice(const Account& account) const {
  return hard_ ? account.price : std::max(0.0, account.price + (stiffness_ * account.excess));
}

double Ledger::ExtraCharge(const Account& account, double amount) const {
  if (hard_) {
    return kFine * (std::max(0.0, account.excess + amount) - std::max(0.0, account.excess));
  }
  const double before = MarginalPrice(account);
  const double after = std::max(0.0, account.price + (stiffness_ * (account.excess + amount)));
  return (after - before) * (after + before) * (0.5 / stiffness_);
}

double Ledger::ExtraCharge(std::span<const Change> changes, const Assignment& present) {
  steps_.assign(accounts_.size() + 1, 0);
  ForEachShift(network_, changes, present, [&](const Demand& demand, double amount) {
    steps_[accounts_before_[demand.first]] += amount;
    steps_[accounts_before_[demand.last]] -= amount;
  });
  double amount = 0;
  double charge = 0;
  for (size_t i = 0; i < accounts_.size(); ++i) {
    amount += steps_[i];
    if (amount != 0) charge += ExtraCharge(accounts_[i], amount);
  }
  return charge;
}

void Ledger::Watch(const std::vector<int>& rows) {
  for (const int row : rows) {
    const auto place = std::ranges::lower_bound(accounts_, row, {}, &Account::row);
    if (place == accounts_.end() || place->row != row) accounts_.insert(place, {.row = row});
  }
  int count = 0;
  for (int row = 0; row < network_.rows(); ++row) {
    if (count < std::ssize(accounts_) && accounts_[count].row == row) {
      accounts_[count++].excess = excess_[row];
    }
    accounts_before_[row + 1] = count;
  }
}

void Ledger::Book(std::span<const Change> changes, const Assignment& present, double sign) {
  ForEachShift(network_, changes, present, [&](const Demand& demand, double amount) {
    for (int row = demand.first; row < demand.last; ++row) excess_[row] += sign * amount;
  });
  for (Account& account : accounts_) account.excess = excess_[account.row];
}

}  // namespace shardwise::optimise
