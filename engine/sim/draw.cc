#include "engine/sim/draw.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/limits.h"
#include "engine/sim/numbers.h"

namespace shardwise {
namespace {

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
  Drawer(const TensorSpec& spec, const Setting& setting, Random random)
      : tensor_(spec.shape, spec.dtype),
        setting_(setting),
        random_(random),
        character_(CharacterOf(setting.trial, random_)) {}

  absl::StatusOr<Tensor> Draw(const Domain& domain) {
    if (tensor_.elements() > 0) RETURN_IF_ERROR(Fill(domain));
    return tensor_;
  }

 private:
  absl::Status Fill(const Domain& domain) {
    if (domain.kind == Domain::Kind::kValues) return FillGiven(domain.values);
    if (domain.kind == Domain::Kind::kAny || domain.kind == Domain::Kind::kNonZero) {
      const bool with_zeros = domain.kind == Domain::Kind::kAny;
      FillFreely(character_, setting_, with_zeros, random_, tensor_);
      return absl::OkStatus();
    }
    if (domain.kind == Domain::Kind::kDistinct) return FillDistinct(domain);
    ASSIGN_OR_RETURN(const Grid grid, GridOf(domain, tensor_.dtype()));
    FillFreely(character_, setting_, /*with_zeros=*/true, random_, tensor_);
    const absl::Span<double> values = tensor_.values();
    for (int64_t i = 0; i < values.size(); ++i) {
      values[i] = domain.also && random_.OneIn(4) ? *domain.also : OnGrid(grid, values[i], i);
    }
    if (character_.values == Values::kSpikes && tensor_.dtype() != DType::kBool) {
      values[random_.Below(values.size())] = grid.last * grid.step;
      values[random_.Below(values.size())] = grid.first * grid.step;
    }
    for (size_t i = 0; domain.confine && i < values.size(); ++i) {
      values[i] = domain.confine(static_cast<int64_t>(i), values[i]);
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

  // Keeps what is special about `free`, a value drawn with no bounds, where the grid allows it.
  double OnGrid(const Grid& grid, double free, int64_t position) {
    const Values values = character_.values;
    const bool is_special =
        values == Values::kTies || values == Values::kNearOne ||
        (free == 0 && values != Values::kSpikes) || tensor_.dtype() == DType::kBool ||
        (values == Values::kAtScalars && std::ranges::count(setting_.ties, free) > 0);
    if (is_special && grid.Spans(free)) return free;
    return StepsOnGrid(grid, free, position) * grid.step;
  }

  int64_t StepsOnGrid(const Grid& grid, double free, int64_t position) {
    const auto [first, last, step] = grid;
    const int64_t middle = std::midpoint(first, last);
    if (character_.numbers == Density::kOne) return free == 0 ? first : last;
    switch (character_.values) {
      case Values::kTies:
        return random_.Pick(std::array{first, middle, last});
      // Indices from one half alone leave some ranks with none of their own.
      case Values::kPositive:
        return random_.Between(middle, last);
      case Values::kNegative:
        return random_.Between(first, middle);
      case Values::kSpikes: {
        const int64_t margin = (last - first + 3) / 4;
        return random_.Between(first + margin, std::max(first + margin, last - margin));
      }
      case Values::kRamp:
        return first + std::llround((last - first) * RampAt(tensor_.shape(), position));
      case Values::kNearOne:
        if (std::abs(free) != 1) break;
        return static_cast<int64_t>(
            std::clamp<double>(last > 0 ? 1 / step : -1 / step, first, last));
      default:
        break;
    }
    return random_.Between(first, last);
  }

  void SortRows() {
    const absl::Span<double> values = tensor_.values();
    for (double* row = values.begin(); row != values.end(); row += tensor_.size(-1)) {
      std::sort(row, row + tensor_.size(-1));
    }
  }

  Tensor tensor_;
  const Setting& setting_;
  Random random_;
  Character character_;
};

// Both parts of a complex number draw from the domain, but values that are given are real.
absl::StatusOr<Tensor> DrawFrom(const Domain& domain, const TensorSpec& spec,
                                const Setting& setting, Random random) {
  if (!IsComplex(spec.dtype)) return Drawer(spec, setting, random).Draw(domain);
  Tensor tensor(spec.shape, spec.dtype);
  const TensorSpec of_part = {spec.shape, tensor.AsReal().dtype()};
  for (int part = 0; part < (domain.kind == Domain::Kind::kValues ? 1 : 2); ++part) {
    ASSIGN_OR_RETURN(const Tensor drawn, Drawer(of_part, setting, random.Fork(part)).Draw(domain));
    for (int64_t i = 0; i < drawn.elements(); ++i) tensor.parts()[2 * i + part] = drawn[i];
  }
  return tensor;
}

// A hint that does not fit is the caller's mistake. A domain that does not is nobody's: no data is
// legal for the call.
absl::StatusOr<Tensor> DrawOne(const TensorSpec& spec, const Hints& hints, const Domain& domain,
                               const Setting& setting, Random random) {
  RETURN_IF_ERROR(CheckLoad(LoadOf(spec, /*ranks=*/1), kMaxRunLoad));
  if (const Domain* hint = HintFor(spec, hints)) return DrawFrom(*hint, spec, setting, random);
  absl::StatusOr<Tensor> tensor = DrawFrom(domain, spec, setting, random);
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
  const auto is_int32 = [](const Slot& slot) { return slot && slot->dtype == DType::kInt32; };
  const Setting setting = {trial, TiesOf(&call, hints, trial),
                           std::ranges::any_of(call.outputs(), is_int32)};
  const Random random = Random(seed).Fork(trial);
  SlotData inputs(call.inputs().size());
  for (int slot = 0; slot < inputs.size(); ++slot) {
    const Slot& spec = call.inputs()[slot];
    if (!spec) continue;
    absl::StatusOr<Tensor> tensor =
        DrawOne(*spec, hints, domains[slot], setting, random.Fork(slot));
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
  // Extreme data is for ops to stumble on.
  const int plain = IsExtreme(trial) ? 0 : trial;
  return DrawOne(tensor, hints, Domain(), {plain, TiesOf(nullptr, hints, plain)},
                 Random(seed).Fork(trial));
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

Layout DrawRagged(const TensorSpec& tensor, int dim, int experts, const Mesh& mesh,
                  Random& random) {
  const int axis = static_cast<int>(random.Below(mesh.axes()));
  Layout layout =
      DrawLayout(tensor, mesh, random).Without(1U << axis).With(axis, Placement::Shard(dim));
  for (const int each : EachAxis(layout.AxesSplitting(dim))) {
    const Pattern pattern = random.OneIn(2) ? Pattern::ByToken() : Pattern::ByExpert(experts);
    layout =
        layout.WithPattern(each, pattern).value_or(*layout.WithPattern(each, Pattern::ByToken()));
  }
  return layout;
}

Layout DrawStrides(Layout layout, const Shape& shape, const Mesh& mesh, Random& random) {
  for (const int axis : EachAxis(layout.split_axes())) {
    const Layout strided = *layout.WithGroups(axis, random.Between(1, 4));
    if (CheckLayout(strided, shape, mesh).ok()) layout = strided;
  }
  return layout;
}

}  // namespace shardwise
