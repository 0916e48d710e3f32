#include "engine/sim/trials.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/sim/characters.h"
#include "engine/sim/limits.h"
#include "engine/sim/routings.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

// An integer result past this may have lost digits on its way, in a sum that then cancelled.
constexpr double kLargestExtremeInteger = 0x1p46;

absl::Status CheckExact(const Call& call, int slot, const Tensor& tensor, double limit) {
  const auto is_inexact = [&](double value) { return !(std::abs(value) < limit); };
  if (IsFloating(tensor.dtype()) || std::ranges::none_of(tensor.values(), is_inexact)) {
    return absl::OkStatus();
  }
  return NotChecked(call.SlotName(slot), " has integers past 2^53, the simulator's limit");
}

absl::Status CheckTelling(const Call& call, const Trial& trial, bool is_extreme) {
  for (int slot = 0; slot < trial.expected.size(); ++slot) {
    if (slot < trial.inputs.size() && trial.inputs[slot]) {
      RETURN_IF_ERROR(CheckExact(call, slot, *trial.inputs[slot], kMaxExactInteger));
    }
    const std::optional<Tensor>& result = trial.expected[slot];
    if (!result) continue;
    if (!is_extreme &&
        std::ranges::any_of(result->parts(), [](double value) { return std::isnan(value); })) {
      return NotChecked("the unsharded run gives NaN in ", call.SlotName(slot),
                        ", which proves nothing; an input may need a range");
    }
    RETURN_IF_ERROR(
        CheckExact(call, slot, *result, is_extreme ? kLargestExtremeInteger : kMaxExactInteger));
  }
  return absl::OkStatus();
}

SlotData Cloned(SlotData data) {
  for (std::optional<Tensor>& tensor : data) {
    if (tensor) tensor = tensor->Clone();
  }
  return data;
}

// By slot: every result, and each input that the op writes.
absl::StatusOr<SlotData> RunUnsharded(const Kernels& kernels, const Call& call, SlotData inputs,
                                      uint64_t seed) {
  const absl::StatusOr<SlotData> outputs = RunKernel(kernels, call, inputs, seed);
  if (!outputs.ok()) return NotChecked("the unsharded run fails: ", outputs.status().message());
  SlotData made(inputs.size());
  for (const Write& write : call.writes()) made[write.input] = inputs[write.input];
  made.insert(made.end(), outputs->begin(), outputs->end());
  return made;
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
    after[slot] =
        Distribute(*trial.inputs[slot], call.inputs()[slot]->layout, mesh, random, trial.ties);
    inputs[slot] = &*after[slot];
    if (!trial.expected[slot]) before[slot] = after[slot]->Clone();
  }
  ASSIGN_OR_RETURN(Execution execution, executor.Run(inputs, trial.seed));
  std::ranges::move(execution.outputs, after.begin() + inputs.size());
  return FindFailure(call, trial, before, after, mesh);
}

// A number is no tensor to compare. It is right if each rank has worked it out from whole inputs.
absl::Status CheckNumbers(const Decision& decision, const Mesh& mesh) {
  AxisSet differing = 0;
  for (const Layout layout : decision.strategy.layouts) {
    differing |= layout.split_axes() | layout.partial_axes();
  }
  if (!GivesOnlyNumbers(decision.call) || mesh.GroupSize(differing) == 1) return absl::OkStatus();
  return NotChecked("the ranks' inputs differ, and no result is a tensor to compare");
}

// The programs depend on the routing, and so on the trial.
absl::StatusOr<std::optional<Failure>> RunRaggedTrial(Runtime runtime, const Decision& decision,
                                                      const Trial& trial, const Mesh& mesh,
                                                      Random& random) {
  ASSIGN_OR_RETURN(const RaggedRows ragged, RaggedRowsOf(decision));
  ASSIGN_OR_RETURN(const Mesh routed, RoutedFor(decision.call, trial.inputs, ragged, mesh, random));
  ASSIGN_OR_RETURN(const Executor executor, Executor::Create(runtime, decision, routed));
  return RunTrial(executor, trial, routed, random);
}

absl::StatusOr<std::optional<Failure>> RunTrials(Runtime runtime, const Decision& decision,
                                                 const Mesh& mesh, absl::Span<const Trial> trials,
                                                 Random& random) {
  Decision priced = decision;
  // Unmoved knows no mesh to price the op's own collectives on.
  if (decision.reshards.empty() && decision.collectives.empty())
    RETURN_IF_ERROR(Reprice(priced, mesh));
  RETURN_IF_ERROR(CheckNumbers(decision, mesh));
  ASSIGN_OR_RETURN(const Executor executor, Executor::Create(runtime, std::move(priced), mesh));
  RETURN_IF_ERROR(executor.CheckBytes());
  for (const Trial& trial : trials) {
    ASSIGN_OR_RETURN(std::optional<Failure> failure,
                     IsRagged(decision)
                         ? RunRaggedTrial(runtime, executor.decision(), trial, mesh, random)
                         : RunTrial(executor, trial, mesh, random));
    if (failure) return failure;
  }
  return std::nullopt;
}

}  // namespace

absl::Status CheckRunnable(const Kernels& kernels, const Call& call, const Mesh& mesh) {
  if (kernels.Find(call.op()) == nullptr) {
    return NotChecked(call.op().name, " has no reference kernel");
  }
  return CheckRanks(mesh);
}

bool GivesOnlyNumbers(const Call& call) {
  const std::vector<Parameter>& results = call.schema().results;
  return !results.empty() && call.writes().empty() &&
         std::ranges::none_of(results, &Parameter::is_tensor);
}

TrialDrawer::TrialDrawer(const Kernels& kernels, const Call& call, const Hints& hints, int count,
                         uint64_t seed)
    : kernels_(kernels),
      call_(call),
      hints_(hints),
      count_(count),
      seed_(seed),
      tolerances_(call) {}

absl::Status TrialDrawer::Complete(int draw, Trial& trial) {
  ASSIGN_OR_RETURN(trial.expected, RunUnsharded(kernels_, call_, Cloned(trial.inputs), trial.seed));
  RETURN_IF_ERROR(CheckTelling(call_, trial, IsExtreme(draw)));
  trial.ties = TiesOf(&call_, hints_, draw);
  if (!IsExtreme(draw)) {
    tolerances_.Observe(trial.expected);
    return absl::OkStatus();
  }
  SlotData nudged = Cloned(trial.inputs);
  if (!Nudge(nudged, Random(trial.seed))) return absl::OkStatus();
  ASSIGN_OR_RETURN(const SlotData moved,
                   RunUnsharded(kernels_, call_, std::move(nudged), trial.seed));
  trial.tolerances = Tolerances::AtOtherScale(trial.expected, moved);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Trial>> TrialDrawer::Next(int most) {
  if (count_ < 1) return Invalid("expected at least 1 trial, found ", count_);
  std::vector<Trial> trials;
  std::vector<int> draws;
  absl::Status objection;
  const int64_t most_draws = std::max<int64_t>(int64_t{2} * count_, kTrialCharacters);
  for (; draws_ < most_draws && given_ < count_ && trials.size() < most; ++draws_) {
    // An extreme trial excuses much, so it proves nothing alone.
    if (IsExtreme(draws_) && given_ == 0) continue;
    Trial trial = {.seed = Random(seed_).Fork(draws_).Next()};
    ASSIGN_OR_RETURN(trial.inputs, DrawInputs(call_, seed_, draws_, hints_));
    const absl::Status status = Complete(draws_, trial);
    objection.Update(status);
    if (!status.ok()) continue;
    trials.push_back(std::move(trial));
    draws.push_back(draws_);
    ++given_;
  }
  if (given_ == 0) return objection;
  for (size_t i = 0; i < trials.size(); ++i) {
    if (!trials[i].tolerances.empty()) continue;
    trials[i].tolerances = tolerances_.AtPlainScale(trials[i].expected, draws[i]);
  }
  return trials;
}

absl::StatusOr<std::vector<Trial>> DrawTrials(const Kernels& kernels, const Call& call, int count,
                                              uint64_t seed, const Hints& hints) {
  return TrialDrawer(kernels, call, hints, count, seed).Next(count);
}

Decision Unmoved(const Call& call, const Strategy& strategy) {
  Decision decision = {.call = call, .strategy = strategy, .final_layouts = strategy.layouts};
  if (const Rewrite* unfused = call.op().def().unfused) decision.strategy.rewrite = unfused;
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
  // The op's own kernel takes them, but not that of a step of its rewrite.
  if (absl::StrContains(found.status().message(), kTakesNoComplex)) {
    return NotChecked(found.status().message());
  }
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

absl::StatusOr<std::optional<Failure>> RefuteByShapes(Runtime runtime, const Decision& decision,
                                                      const Mesh& mesh) {
  Random unused(0);
  return Refute(runtime, decision, mesh, /*trials=*/{}, unused);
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
