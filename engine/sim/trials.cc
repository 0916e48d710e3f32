#include "engine/sim/trials.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "engine/base/status.h"
#include "engine/sim/limits.h"

namespace shardwise {
namespace {

// Rounding at float64 stays orders of magnitude below these, and a wrong row far above.
constexpr double kRelativeError = 1e-9;
constexpr double kErrorOfLargest = 1e-13;

absl::Status CheckExact(const Call& call, int slot, const Tensor& tensor) {
  const auto is_inexact = [](double value) { return !(std::abs(value) < kMaxExactInteger); };
  if (IsFloating(tensor.dtype()) || std::ranges::none_of(tensor.values(), is_inexact)) {
    return absl::OkStatus();
  }
  return NotChecked(call.SlotName(slot), " has integers past 2^53, the simulator's limit");
}

absl::Status CheckTelling(const Call& call, const Trial& trial) {
  for (int slot = 0; slot < trial.expected.size(); ++slot) {
    if (slot < trial.inputs.size() && trial.inputs[slot]) {
      RETURN_IF_ERROR(CheckExact(call, slot, *trial.inputs[slot]));
    }
    const std::optional<Tensor>& result = trial.expected[slot];
    if (!result) continue;
    if (std::ranges::any_of(result->values(), [](double value) { return std::isnan(value); })) {
      return NotChecked("the unsharded run gives NaN in ", call.SlotName(slot),
                        ", which proves nothing; an input may need a range");
    }
    RETURN_IF_ERROR(CheckExact(call, slot, *result));
  }
  return absl::OkStatus();
}

absl::Status RunUnsharded(const Kernels& kernels, const Call& call, Trial& trial) {
  SlotData inputs = trial.inputs;
  for (std::optional<Tensor>& input : inputs) {
    if (input) input = input->Clone();
  }
  const absl::StatusOr<SlotData> outputs = RunKernel(kernels, call, inputs, trial.seed);
  if (!outputs.ok()) return NotChecked("the unsharded run fails: ", outputs.status().message());
  trial.expected.resize(inputs.size());
  for (const Write& write : call.writes()) trial.expected[write.input] = inputs[write.input];
  trial.expected.insert(trial.expected.end(), outputs->begin(), outputs->end());
  return CheckTelling(call, trial);
}

struct Extent {
  double largest = 0;  // Of the finite magnitudes.
  bool is_finite = true;
};

Extent ExtentOf(const Tensor& tensor) {
  Extent extent;
  for (const double value : tensor.values()) {
    extent.is_finite &= std::isfinite(value);
    if (std::isfinite(value)) extent.largest = std::max(extent.largest, std::abs(value));
  }
  return extent;
}

void SetTolerances(int slot, std::vector<Trial>& trials) {
  double largest = 0;
  bool can_be_finite = false;
  for (Trial& trial : trials) {
    const Extent extent = ExtentOf(*trial.expected[slot]);
    trial.tolerances[slot] = {kRelativeError, kErrorOfLargest * extent.largest};
    largest = std::max(largest, extent.largest);
    can_be_finite |= extent.is_finite;
  }
  // A result that is tiny in every trial is held to its own scale, unless it is rounding alone.
  const double unit = largest < kErrorOfLargest ? 1 : std::min(largest, 1.0);
  for (Trial& trial : trials) {
    trial.tolerances[slot].absolute += kRelativeError * unit;
    trial.tolerances[slot].excuses_infinities = can_be_finite;
  }
}

// With as many digits as tell it from its neighbours.
std::string ExactText(double value) {
  std::array<char, 32> text = {};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

using Slots = std::vector<std::optional<DistributedTensor>>;

// `before` has the inputs that are only read, and `after` every slot.
std::optional<Failure> FindFailure(const Call& call, const Trial& trial, const Slots& before,
                                   const Slots& after, const Mesh& mesh) {
  for (int slot = 0; slot < after.size(); ++slot) {
    if (!after[slot]) continue;
    const std::optional<Tensor>& expected = trial.expected[slot];
    const std::optional<Difference> difference =
        expected ? Compare(*after[slot], *expected, mesh, trial.tolerances[slot])
                 : ComparePieces(*after[slot], *before[slot], mesh);
    if (!difference) continue;
    Failure failure = FailureAt(call.SlotName(slot), *difference, mesh);
    if (!expected) failure.message += "; the op may only read it";
    return failure;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<Failure>> RunTrial(const Executor& executor, const Trial& trial,
                                                const Mesh& mesh, Random& random) {
  const Call& call = executor.decision().call;
  Slots before(call.inputs().size());
  Slots after(call.slots().size());
  std::vector<DistributedTensor*> inputs(before.size());
  for (int slot = 0; slot < inputs.size(); ++slot) {
    if (!trial.inputs[slot]) continue;
    after[slot] = Distribute(*trial.inputs[slot], call.inputs()[slot]->layout, mesh, random);
    inputs[slot] = &*after[slot];
    if (!trial.expected[slot]) before[slot] = after[slot]->Clone();
  }
  ASSIGN_OR_RETURN(Execution execution, executor.Run(inputs, trial.seed));
  std::ranges::move(execution.outputs, after.begin() + inputs.size());
  return FindFailure(call, trial, before, after, mesh);
}

absl::StatusOr<std::optional<Failure>> RunTrials(Runtime runtime, const Decision& decision,
                                                 const Mesh& mesh, absl::Span<const Trial> trials,
                                                 Random& random) {
  ASSIGN_OR_RETURN(const Executor executor, Executor::Create(runtime, decision, mesh));
  for (const Trial& trial : trials) {
    ASSIGN_OR_RETURN(std::optional<Failure> failure, RunTrial(executor, trial, mesh, random));
    if (failure) return failure;
  }
  return std::nullopt;
}

}  // namespace

absl::Status CheckRunnable(const Kernels& kernels, const Call& call, const Mesh& mesh) {
  if (kernels.Find(call.op()) == nullptr) {
    return NotChecked(call.op().name, " has no reference kernel");
  }
  for (const Slot& slot : call.slots()) {
    if (slot) RETURN_IF_ERROR(CheckDType(slot->dtype));
  }
  return CheckRanks(mesh);
}

absl::StatusOr<std::vector<Trial>> DrawTrials(const Kernels& kernels, const Call& call, int count,
                                              uint64_t seed, const Hints& hints) {
  if (count < 1) return Invalid("expected at least 1 trial, found ", count);
  std::vector<Trial> trials;
  absl::Status objection;
  const int draws = std::max(2 * count, kTrialCharacters);
  for (int draw = 0; draw < draws && trials.size() < count; ++draw) {
    Trial trial = {.seed = Random(seed).Fork(draw).Next()};
    ASSIGN_OR_RETURN(trial.inputs, DrawInputs(call, seed, draw, hints));
    const absl::Status status = RunUnsharded(kernels, call, trial);
    objection.Update(status);
    trial.tolerances.resize(call.slots().size());
    if (status.ok()) trials.push_back(std::move(trial));
  }
  if (trials.empty()) return objection;
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    if (trials[0].expected[slot]) SetTolerances(slot, trials);
  }
  return trials;
}

Decision Unmoved(const Call& call, const Strategy& strategy) {
  Decision decision = {.call = call, .strategy = strategy, .final_layouts = strategy.layouts};
  const int inputs = static_cast<int>(call.inputs().size());
  for (int slot = 0; slot < inputs; ++slot) {
    if (call.inputs()[slot]) decision.call.SetLayout(slot, strategy.layouts[slot]);
  }
  for (const Write& write : call.writes()) {
    if (write.output < 0) continue;
    decision.final_layouts[write.input] = strategy.layouts[inputs + write.output];
  }
  return decision;
}

absl::StatusOr<std::optional<Failure>> Refute(Runtime runtime, const Decision& decision,
                                              const Mesh& mesh, absl::Span<const Trial> trials,
                                              Random& random) {
  absl::StatusOr<std::optional<Failure>> found = RunTrials(runtime, decision, mesh, trials, random);
  if (found.ok() ? !*found : IsNotChecked(found.status())) return found;
  Failure failure =
      found.ok() ? **found : Failure{.message = std::string(found.status().message())};
  if (const std::optional<int64_t> position = FailedPosition(found.status())) {
    failure.rank = mesh.RankAt(*position);
  }
  failure.strategy = decision.strategy;
  failure.message =
      absl::StrCat(ToString(decision.strategy, decision.call, mesh), ": ", failure.message);
  return failure;
}

Failure FailureAt(std::string tensor, const Difference& difference, const Mesh& mesh) {
  const int64_t rank = mesh.RankAt(difference.position);
  const Mismatch& mismatch = difference.mismatch;
  std::string message =
      absl::StrCat(tensor, " at ", ToString(mismatch.index), " on rank ", rank, " is ",
                   ExactText(mismatch.actual), ", expected ", ExactText(mismatch.expected));
  return {.tensor = std::move(tensor),
          .rank = rank,
          .mismatch = mismatch,
          .message = std::move(message)};
}

}  // namespace shardwise
