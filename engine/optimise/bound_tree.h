// Raises the bound past the relaxation's, by cases. It takes the case of the lowest bound, divides
// the values of one variable in two, and bounds each half by the relaxation with prices of its own.
//
// The relaxation is loose where it mixes two assignments that each break the memory limit or a
// cycle of edges. So it divides the variable on which those differ by the most.

#ifndef SHARDWISE_ENGINE_OPTIMISE_BOUND_TREE_H_
#define SHARDWISE_ENGINE_OPTIMISE_BOUND_TREE_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "engine/optimise/incumbent.h"
#include "engine/optimise/message_passing.h"

namespace shardwise::optimise {

class BoundTree {
 public:
  // It copies `relaxation`. The others must outlive it.
  BoundTree(const MessagePassing& relaxation, const Network& network, Incumbent& incumbent,
            const ShouldStop& should_stop);

  // Divides one case. It gives what the better half took to be cheapest; nothing, if it can go no
  // further.
  std::optional<Assignment> Divide();

 private:
  struct Case {
    MessagePassing relaxation;
    double bound = 0;
    int variable = -1;  // To divide it by, if any.
    std::vector<bool> is_in_first_half;
  };

  void Settle(Case& of);
  void ChooseDivision(const std::vector<Assignment>& seen, Case& of) const;
  void DivideAtTie(Case& of) const;

  const Network& network_;
  Incumbent& incumbent_;
  const ShouldStop& should_stop_;
  std::vector<std::unique_ptr<Case>> open_;
  size_t most_open_;
};

}  // namespace shardwise::optimise

#endif  // SHARDWISE_ENGINE_OPTIMISE_BOUND_TREE_H_
