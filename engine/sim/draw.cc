#include "engine/sim/draw.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/limits.h"

namespace shardwise {
namespace {

enum class Values : uint8_t { kMixed, kSmall, kWide, kPositive, kNegative, kWhole, kTies };

// Which elements are true in a mask, or not zero in another tensor.
enum class Density : uint8_t { kAll, kAllButOne, kMost, kHalf, kFew, kOne, kNone };

struct Character {
  Values values;
  Density numbers;
  Density mask;
};

// The most telling come first, for callers that can afford only a few.
constexpr std::array<Character, kTrialCharacters - 1> kCharacters = {{
    {Values::kMixed, Density::kAll, Density::kHalf},
    {Values::kTies, Density::kAll, Density::kOne},
    {Values::kSmall, Density::kAll, Density::kAllButOne},
    {Values::kMixed, Density::kHalf, Density::kFew},
    {Values::kWide, Density::kAll, Density::kHalf},
    {Values::kPositive, Density::kAll, Density::kAll},
    {Values::kNegative, Density::kAll, Density::kMost},
    {Values::kWhole, Density::kOne, Density::kOne},
    {Values::kTies, Density::kAll, Density::kHalf},
    {Values::kPositive, Density::kAllButOne, Density::kNone},
    {Values::kWhole, Density::kAll, Density::kAllButOne},
}};

// Floats are multiples of a power of two, so that their sums are exact in any order.
constexpr int kGridBits = 10;
constexpr double kLargestTie = 0x1p20;

// The last character of a round gives each tensor one of the others.
Character CharacterOf(int trial, Random& random) {
  const size_t index = static_cast<unsigned>(trial) % kTrialCharacters;
  return index < kCharacters.size() ? kCharacters[index] : random.Pick(kCharacters);
}

void AddScalars(const Value& value, std::vector<double>& ties) {
  if (const auto* list = value.If<Value::List>()) {
    for (const Value& entry : *list) AddScalars(entry, ties);
  }
  const std::optional<double> number = value.number();
  if (!number || value.If<bool>() || !(std::abs(*number) <= kLargestTie)) return;
  ties.insert(ties.end(), {*number, *number, *number - 1, *number + 1});
}

// Few values, with the op's own scalars among them, so that equality and thresholds are met.
std::vector<double> TiesOf(const Call* call) {
  std::vector<double> ties = {-1, 0, 0, 1};
  for (int i = 0; call != nullptr && i < call->schema().arguments.size(); ++i) {
    AddScalars(call->Argument(i), ties);
  }
  return ties;
}

// The multiples of `step` from `first` * `step` to `last` * `step`.
struct Grid {
  int64_t first = 0;
  int64_t last = 0;
  double step = 1;

  bool Spans(double value) const { return value >= first * step && value <= last * step; }
};

absl::StatusOr<Grid> GridOf(const Domain& range, DType dtype) {
  double low = range.low;
  double high = range.high;
  if (!std::isfinite(high - low)) return Invalid("the range must be finite");
  double step = 1;
  if (IsFloating(dtype)) {
    if (low < high) step = std::ldexp(1, std::max(std::ilogb(high - low) - kGridBits, -1000));
    while (std::max(-low, high) / step > kMaxExactInteger) step *= 2;
  } else {
    const double count = dtype == DType::kBool ? 2 : std::ldexp(1, 8 * ByteSize(dtype));
    const double lowest = dtype == DType::kBool || IsUnsigned(dtype) ? 0 : -count / 2;
    low = std::max(low, lowest);
    high = std::min(high, lowest + count);
    if (low < high && std::max(-low, high) > kMaxExactInteger) {
      return NotChecked("integers past 2^53 are not exact in the simulator");
    }
  }
  if (low >= high || std::ceil(low / step) >= std::ceil(high / step)) {
    return Invalid("no ", ToString(dtype), " lies in [", range.low, ", ", range.high, ")");
  }
  return Grid{static_cast<int64_t>(std::ceil(low / step)),
              static_cast<int64_t>(std::ceil(high / step)) - 1, step};
}

// Fills one tensor.
class Drawer {
 public:
  Drawer(const TensorSpec& spec, const std::vector<double>& ties, int trial, Random random)
      : tensor_(spec.shape, spec.dtype),
        ties_(ties),
        random_(random),
        character_(CharacterOf(trial, random_)) {}

  absl::StatusOr<Tensor> Draw(const Domain& domain) {
    if (tensor_.elements() > 0) RETURN_IF_ERROR(Fill(domain));
    return tensor_;
  }

 private:
  absl::Status Fill(const Domain& domain) {
    if (domain.kind == Domain::Kind::kValues) return FillGiven(domain.values);
    if (domain.kind == Domain::Kind::kAny || domain.kind == Domain::Kind::kNonZero) {
      FillFreely(/*with_zeros=*/domain.kind == Domain::Kind::kAny);
      return absl::OkStatus();
    }
    if (domain.kind == Domain::Kind::kDistinct) return FillDistinct(domain);
    ASSIGN_OR_RETURN(const Grid grid, GridOf(domain, tensor_.dtype()));
    FillFreely(/*with_zeros=*/true);
    for (double& value : tensor_.values()) {
      value = domain.also && random_.OneIn(4) ? *domain.also : OnGrid(grid, value);
    }
    if (domain.kind == Domain::Kind::kSorted) SortRows();
    return absl::OkStatus();
  }

  absl::Status FillGiven(const std::vector<double>& values) {
    if (values.size() != 1 && values.size() != tensor_.elements()) {
      return Invalid("expected 1 or ", tensor_.elements(), " values, found ", values.size());
    }
    for (int64_t i = 0; i < tensor_.elements(); ++i) {
      const double value = values[i % values.size()];
      if (!IsFloating(tensor_.dtype()) && StoredAs(tensor_.dtype(), value) != value) {
        return Invalid("the value ", value, " is no ", ToString(tensor_.dtype()));
      }
      tensor_[i] = value;
    }
    return absl::OkStatus();
  }

  absl::Status FillDistinct(const Domain& domain) {
    ASSIGN_OR_RETURN(const Grid grid, GridOf(domain, DType::kInt64));
    const int64_t count = tensor_.elements();
    if (grid.last - grid.first + 1 < count) {
      return Invalid("[", domain.low, ", ", domain.high, ") has no ", count, " distinct integers");
    }
    // Floyd's sampling, whose cost does not grow with the range.
    std::set<int64_t> chosen;
    for (int64_t last = grid.last - count + 1; last <= grid.last; ++last) {
      if (!chosen.insert(random_.Between(grid.first, last)).second) chosen.insert(last);
    }
    absl::Span<double> values = tensor_.values();
    std::copy(chosen.begin(), chosen.end(), values.begin());
    random_.Shuffle(values);
    return absl::OkStatus();
  }

  void FillFreely(bool with_zeros) {
    const bool is_mask = tensor_.dtype() == DType::kBool;
    const Density density = is_mask ? character_.mask : character_.numbers;
    const int64_t exception = random_.Below(tensor_.elements());
    for (int64_t i = 0; i < tensor_.elements(); ++i) {
      if (with_zeros && !IsSet(density, i == exception)) continue;
      const double value = is_mask ? 1 : Number();
      tensor_[i] = value == 0 && (!with_zeros || density == Density::kOne) ? 1 : value;
    }
  }

  bool IsSet(Density density, bool is_exception) {
    switch (density) {
      case Density::kAll:
        return true;
      case Density::kAllButOne:
        return !is_exception;
      case Density::kMost:
        return !random_.OneIn(8);
      case Density::kHalf:
        return random_.OneIn(2);
      case Density::kFew:
        return random_.OneIn(8);
      case Density::kOne:
        return is_exception;
      case Density::kNone:
        break;
    }
    return false;
  }

  double Number() {
    const DType dtype = tensor_.dtype();
    if (IsFloating(dtype)) return Float();
    // One-byte integers go far enough to wrap around.
    const bool is_wide = character_.values == Values::kWide && ByteSize(dtype) == 1;
    const double whole = is_wide ? random_.Between(-120, 120) : AwayFromZero(Float());
    return StoredAs(dtype, IsUnsigned(dtype) ? std::abs(whole) : whole);
  }

  static double AwayFromZero(double value) {
    return std::copysign(std::ceil(std::abs(value)), value);
  }

  double Float() {
    constexpr int64_t kSteps = int64_t{1} << kGridBits;
    const double positive = static_cast<double>(random_.Between(1, kSteps)) / kSteps;
    const double either = random_.OneIn(2) ? positive : -positive;
    switch (character_.values) {
      case Values::kMixed:
        return 4 * either;
      case Values::kSmall:
        return either;
      case Values::kWide:
        return 16 * either;
      case Values::kPositive:
        return 4 * positive;
      case Values::kNegative:
        return -4 * positive;
      case Values::kWhole:
        return random_.Between(-3, 3);
      case Values::kTies:
        break;
    }
    return random_.Pick(ties_);
  }

  // Keeps what is special about `free`, a value drawn with no bounds, where the grid allows it.
  double OnGrid(const Grid& grid, double free) {
    const bool is_tie = character_.values == Values::kTies;
    const bool is_special = is_tie || free == 0 || tensor_.dtype() == DType::kBool;
    if (is_special && grid.Spans(free)) return free;
    const int64_t middle = std::midpoint(grid.first, grid.last);
    if (is_tie) return random_.Pick(std::array{grid.first, middle, grid.last}) * grid.step;
    // Indices from one half alone leave some ranks with none of their own.
    const int64_t first = character_.values == Values::kPositive ? middle : grid.first;
    const int64_t last = character_.values == Values::kNegative ? middle : grid.last;
    return random_.Between(first, last) * grid.step;
  }

  void SortRows() {
    const absl::Span<double> values = tensor_.values();
    for (double* row = values.begin(); row != values.end(); row += tensor_.size(-1)) {
      std::sort(row, row + tensor_.size(-1));
    }
  }

  Tensor tensor_;
  const std::vector<double>& ties_;
  Random random_;
  Character character_;
};

// A hint that does not fit is the caller's mistake. A domain that does not is nobody's: no data is
// legal for the call.
absl::StatusOr<Tensor> DrawOne(const TensorSpec& spec, const Hints& hints, const Domain& domain,
                               const std::vector<double>& ties, int trial, Random random) {
  RETURN_IF_ERROR(CheckLoad(LoadOf(spec, /*ranks=*/1)));
  Drawer drawer(spec, ties, trial, random);
  if (const Domain* hint = HintFor(spec, hints)) return drawer.Draw(*hint);
  absl::StatusOr<Tensor> tensor = drawer.Draw(domain);
  if (!tensor.ok()) return NotChecked("no data is legal: ", tensor.status().message());
  return tensor;
}

}  // namespace

const Domain* HintFor(const TensorSpec& tensor, const Hints& hints) {
  if (tensor.id < 0 || tensor.id >= hints.size()) return nullptr;
  return hints[tensor.id].kind == Domain::Kind::kAny ? nullptr : &hints[tensor.id];
}

absl::StatusOr<SlotData> DrawInputs(const Call& call, uint64_t seed, int trial,
                                    const Hints& hints) {
  ASSIGN_OR_RETURN(const std::vector<Domain> domains, Domains::Of(call));
  const std::vector<double> ties = TiesOf(&call);
  const Random random = Random(seed).Fork(trial);
  SlotData inputs(call.inputs().size());
  for (int slot = 0; slot < inputs.size(); ++slot) {
    const Slot& spec = call.inputs()[slot];
    if (!spec) continue;
    absl::StatusOr<Tensor> tensor =
        DrawOne(*spec, hints, domains[slot], ties, trial, random.Fork(slot));
    if (!tensor.ok()) {
      return Within(absl::StrCat(call.op().name, ": ", call.SlotName(slot)), tensor.status());
    }
    inputs[slot] = *std::move(tensor);
  }
  return inputs;
}

absl::StatusOr<Tensor> DrawTensor(const TensorSpec& tensor, uint64_t seed, int trial,
                                  const Hints& hints) {
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  return DrawOne(tensor, hints, Domain(), TiesOf(nullptr), trial, Random(seed).Fork(trial));
}

Layout DrawLayout(const TensorSpec& tensor, const Mesh& mesh, Random& random) {
  IntList axes(mesh.axes());
  std::iota(axes.begin(), axes.end(), 0);
  if (random.OneIn(2)) random.Shuffle(axes);
  const Reduce kind = random.OneIn(2) ? Reduce::kSum : random.Pick(kReductions);
  Layout layout;
  for (const int axis : axes) {
    if (random.OneIn(4)) {
      Reduce reduce = kind;
      if (kind == Reduce::kAvg && (!IsFloating(tensor.dtype) || random.OneIn(3))) {
        reduce = Reduce::kSum;
      }
      layout = layout.With(axis, Placement::Partial(reduce));
    } else if (tensor.dims() > 0 && !random.OneIn(3)) {
      layout = layout.With(axis, Placement::Shard(random.Below(tensor.dims())));
    }
  }
  return layout;
}

}  // namespace shardwise
