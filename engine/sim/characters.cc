#include "engine/sim/characters.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "engine/sim/limits.h"

namespace shardwise {
namespace {

// The most telling come first, for callers that can afford only a few.
constexpr std::array<Character, kTrialCharacters - 1> kCharacters = {{
    {Values::kMixed, Density::kAll, Density::kHalf},
    {Values::kTies, Density::kAll, Density::kOne},
    {Values::kSpikes, Density::kAll, Density::kAllButOne},
    {Values::kNearOne, Density::kAll, Density::kFew},
    {Values::kLarge, Density::kAll, Density::kHalf},
    {Values::kAtScalars, Density::kAll, Density::kMost},
    {Values::kWhole, Density::kOne, Density::kOne},
    {Values::kNan, Density::kAll, Density::kAll},
    {Values::kMixed, Density::kHalf, Density::kFew},
    {Values::kRamp, Density::kAll, Density::kHalf},
    {Values::kHuge, Density::kAll, Density::kHalf},
    {Values::kTiny, Density::kAll, Density::kHalf},
    {Values::kInfinite, Density::kAll, Density::kHalf},
    {Values::kSmall, Density::kAll, Density::kAllButOne},
    {Values::kWide, Density::kAll, Density::kHalf},
    {Values::kPositive, Density::kAll, Density::kAll},
    {Values::kNegative, Density::kAll, Density::kMost},
    {Values::kTies, Density::kAll, Density::kHalf},
    {Values::kPositive, Density::kAllButOne, Density::kNone},
    {Values::kWhole, Density::kAll, Density::kAllButOne},
}};

// Larger scalars would drown the small ties in rounding. kAtScalars meets those.
constexpr double kLargestTie = 0x1p20;
constexpr size_t kMostValuesOfHint = 4;

bool IsExtreme(Values values) { return values >= Values::kLarge; }

// Later rounds repeat the first, but for the characters that gain little from a second draw. Those
// give way to bands of scales in every other round, and some to the op's scalars in the rest.
constexpr std::array<int, 9> kBands = {2, 3, 4, 9, 10, 11, 12, 13, 14};
constexpr std::array<int, 4> kMoreScalars = {2, 9, 13, 14};
constexpr int kLowestBand = -64;

// Nothing if each tensor has its own.
std::optional<Character> SharedCharacter(int trial) {
  const unsigned index = static_cast<unsigned>(trial) % kTrialCharacters;
  const unsigned round = static_cast<unsigned>(trial) / kTrialCharacters;
  if (index == kCharacters.size()) return std::nullopt;
  Character character = kCharacters[index];
  if (round % 2 == 1 && std::ranges::count(kBands, index) > 0) {
    character.values = Values::kBand;
  } else if (round > 0 && std::ranges::count(kMoreScalars, index) > 0) {
    character.values = Values::kAtScalars;
  }
  return character;
}

Values ValuesOf(int trial) {
  const std::optional<Character> shared = SharedCharacter(trial);
  return shared ? shared->values : Values::kTies;
}

void AddScalars(const Value& value, std::vector<double>& scalars) {
  if (const auto* list = value.If<Value::List>()) {
    for (const Value& entry : *list) AddScalars(entry, scalars);
  }
  if (value.number() && !value.If<bool>()) scalars.push_back(*value.number());
}

std::vector<double> ScalarsOf(const Call* call, const Hints& hints) {
  std::vector<double> scalars;
  if (call == nullptr) return scalars;
  for (int i = 0; i < call->schema().arguments.size(); ++i) AddScalars(call->Argument(i), scalars);
  for (const Slot& input : call->inputs()) {
    const Domain* hint = input ? HintFor(*input, hints) : nullptr;
    if (hint == nullptr) continue;
    if (hint->kind == Domain::Kind::kRange) scalars.insert(scalars.end(), {hint->low, hint->high});
    std::copy_n(hint->values.begin(), std::min(hint->values.size(), kMostValuesOfHint),
                std::back_inserter(scalars));
  }
  std::erase_if(scalars, [](double scalar) { return !std::isfinite(scalar); });
  return scalars;
}

double LargestFloat(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3:
      return 448;
    case DType::kFloat8E4M3Uz:
      return 240;
    case DType::kFloat8E5M2:
    case DType::kFloat8E5M2Uz:
      return 57344;
    case DType::kFloat16:
      return 65504;
    case DType::kFloat64:
      return std::numeric_limits<double>::max();
    default:
      return std::numeric_limits<float>::max();
  }
}

}  // namespace

Character CharacterOf(int trial, Random& random) {
  if (const std::optional<Character> shared = SharedCharacter(trial)) return *shared;
  while (true) {
    if (const Character own = random.Pick(kCharacters); !IsExtreme(own.values)) return own;
  }
}

int BandOf(int trial) {
  const auto* band = std::ranges::find(kBands, trial % kTrialCharacters);
  return kLowestBand + kBandBits * static_cast<int>(band - kBands.begin());
}

bool IsExtreme(int trial) { return IsExtreme(ValuesOf(trial)); }

bool BoundsProducts(int trial) { return ValuesOf(trial) == Values::kNearOne; }

std::vector<double> TiesOf(const Call* call, const Hints& hints, int trial) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (ValuesOf(trial) == Values::kInfinite) return {-kInfinity, kInfinity};
  std::vector<double> scalars = ScalarsOf(call, hints);
  if (ValuesOf(trial) == Values::kAtScalars) {
    std::erase(scalars, 0.0);
    return scalars;
  }
  if (IsExtreme(trial)) return {};
  std::vector<double> ties = {-1, 0, 0, 1};
  for (const double scalar : scalars) {
    if (std::abs(scalar) > kLargestTie) continue;
    ties.insert(ties.end(), {scalar, scalar, scalar - 1, scalar + 1});
  }
  return ties;
}

bool IsInRange(DType dtype, double value) {
  if (IsFloating(dtype)) return std::abs(value) <= LargestFloat(dtype);
  if (IsUnsigned(dtype) && value < 0) return false;
  return std::abs(value) < kMaxExactInteger && StoredAs(dtype, value) == value;
}

}  // namespace shardwise
