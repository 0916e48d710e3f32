// How far a sharded result may lie from the unsharded one, by rounding alone.
#ifndef SHARDWISE_ENGINE_SIM_TOLERANCES_H_
#define SHARDWISE_ENGINE_SIM_TOLERANCES_H_

#include <vector>

#include "engine/kernel/kernel.h"
#include "engine/sim/compare.h"
#include "engine/sim/random.h"

namespace shardwise {

// Each list has a tolerance for every slot of the call.
class Tolerances {
 public:
  explicit Tolerances(const Call& call);

  // Learns how large each result gets, from the unsharded run of a trial that is not extreme.
  void Observe(const SlotData& expected);
  // For a trial whose finite elements are of plain size.
  std::vector<Tolerance> AtPlainScale(const SlotData& expected, int trial) const;

  // At other scales nothing says how large a kernel's own sums get before they cancel, so its
  // rounding is measured: `moved` are the results of the inputs after a Nudge.
  static std::vector<Tolerance> AtOtherScale(const SlotData& expected, const SlotData& moved);

 private:
  struct Extent {
    double largest = 0;  // Of the finite magnitudes.
    bool is_finite = false;
  };

  static Extent ExtentOf(const Tensor& tensor);

  bool has_long_input_;
  std::vector<Extent> seen_;  // By slot. It is finite if it was so in some trial.
};

// Changes the last bits of the tensors of floats that are not of plain size. False if there are
// none.
bool Nudge(SlotData& inputs, Random random);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_TOLERANCES_H_
