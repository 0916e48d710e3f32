// What sets one trial's data apart from the next one's. Each character exposes a kind of wrong row
// that the others can miss.
#ifndef SHARDWISE_ENGINE_SIM_CHARACTERS_H_
#define SHARDWISE_ENGINE_SIM_CHARACTERS_H_

#include <cstdint>
#include <vector>

#include "engine/sim/draw.h"

namespace shardwise {

enum class Values : uint8_t {
  kMixed,
  kSmall,
  kWide,
  kPositive,
  kNegative,
  kWhole,
  kTies,     // Few values, so that equality and thresholds are met.
  kSpikes,   // One element holds each extreme, so all pieces but one lack it.
  kRamp,     // Rising along every dim, so that no two pieces are alike in any statistic.
  kNearOne,  // A product of any length neither overflows nor vanishes.
  // The rest are extreme: a right op may overflow on them, or lose its precision.
  kLarge,      // Past the range of each narrower integer.
  kHuge,       // Past any bound that a kernel keeps to itself.
  kTiny,       // Below any such bound.
  kBand,       // Across one band of scales. Between them, a round's bands straddle any threshold.
  kAtScalars,  // On and around the op's own scalars, whatever their size.
  kNan,
  kInfinite,
};

// Which elements are true in a mask, or not zero in another tensor.
enum class Density : uint8_t { kAll, kAllButOne, kMost, kHalf, kFew, kOne, kNone };

struct Character {
  Values values;
  Density numbers;
  Density mask;
};

// In the last trial of a round, `random` gives each tensor a character of its own.
Character CharacterOf(int trial, Random& random);

// The elements of a kBand trial lie between 2 to this power and 2 to the power of kBandBits more.
int BandOf(int trial);
inline constexpr int kBandBits = 20;

bool IsExtreme(int trial);
bool BoundsProducts(int trial);

// The values that the elements and terms of this trial should meet exactly: the op's scalars, and
// what `hints` state. `call` may be null.
std::vector<double> TiesOf(const Call* call, const Hints& hints, int trial);

// Whether a tensor of `dtype` can hold a value of this size, as far as the simulator is exact.
bool IsInRange(DType dtype, double value);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_SIM_CHARACTERS_H_
