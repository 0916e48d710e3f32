// Keeps account of an assignment's memory, and charges for it with an augmented Lagrangian:
// a row with excess e costs max(0, price + stiffness * e)^2 / (2 * stiffness).
//
// With little stiffness that is a plain price, and moves in distant parts of the graph can trade
// memory through it. With much it is the limit itself. Only rows seen to overflow are charged for.

#ifndef SHARDWISE_ENGINE_OPTIMISE_LEDGER_H_
#define SHARDWISE_ENGINE_OPTIMISE_LEDGER_H_

#include <span>
#include <vector>

#include "engine/optimise/network.h"

namespace shardwise::optimise {

class Ledger {
 public:
  // `network` must outlive this.
  explicit Ledger(const Network& network);

  // Starts afresh from `assignment`, and watches the worst of its overflowing rows.
  void Reset(const Assignment& assignment);

  // Charges as above, with a price for each row of the network.
  void Soften(const std::vector<double>& prices, double stiffness);

  // Moves each price to the row's marginal charge, and then multiplies the stiffness by `factor`.
  void Stiffen(double factor);

  // Charges nothing within capacity, and more than any cost beyond. The prices remain as a guide.
  void Harden();

  bool Fits() const;

  // Adds to each cost of `choice` the change in the charge, if that variable alone took the value.
  void AddCharges(Choice& choice) const;

  // Adds to each cost of `choice` its memory at `scale` times the marginal prices.
  void AddPrices(Choice& choice, double scale) const;

  // Books `changes` to `present` if they raise the charge by no more than `allowance`.
  bool TryBook(std::span<const Change> changes, const Assignment& present, double allowance);

 private:
  struct Account {
    int row = 0;
    double price = 0;
    double excess = 0;
  };

  std::span<const Account> AccountsOf(const Demand& demand) const;
  double MarginalPrice(const Account& account) const;
  double ExtraCharge(const Account& account, double amount) const;
  double ExtraCharge(std::span<const Change> changes, const Assignment& present);
  void Watch(const std::vector<int>& rows);
  void Book(std::span<const Change> changes, const Assignment& present, double sign);

  const Network& network_;
  std::vector<double> excess_;     // Of every row.
  std::vector<Account> accounts_;  // Of the watched rows, in order.
  std::vector<int> accounts_before_;
  std::vector<double> steps_;
  double stiffness_ = 1;
  bool hard_ = true;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_LEDGER_H_
