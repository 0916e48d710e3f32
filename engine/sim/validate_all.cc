#include "engine/sim/validate_all.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/op/ragged.h"
#include "engine/op/samples.h"
#include "engine/sim/limits.h"
#include "engine/sim/selection.h"
#include "engine/sim/trials.h"

namespace shardwise {
namespace {

// What each sample is put through on one mesh.
struct Stage {
  IntList mesh;
  int trials = 1;        // For each strategy.
  int combinations = 0;  // As in SelectionOptions.
  int plans = 1;         // Solved from random layouts.
};

// Seven ranks leave most small dims with empty pieces.
std::vector<Stage> StagesFor(const Op& op, bool light) {
  // A derived form runs the rule and the kernel of its op, so only its plumbing is new.
  if (op.base != nullptr) {
    if (light) return {{.mesh = {3}}};
    return {{.mesh = {3}, .trials = 3}, {.mesh = {7}}, {.mesh = {2, 2}, .plans = 3}};
  }
  if (light) return {{.mesh = {2}, .trials = 2}, {.mesh = {3, 2}}};
  return {{.mesh = {2}, .trials = kTrialCharacters},
          {.mesh = {3}, .trials = 8},
          {.mesh = {4}, .trials = 3},
          {.mesh = {7}, .trials = 2},
          {.mesh = {2, 2}, .trials = 2, .combinations = 36, .plans = 3},
          {.mesh = {3, 2}, .trials = 2, .combinations = 8, .plans = 3},
          {.mesh = {1, 3}},
          {.mesh = {2, 2, 2}, .combinations = 8, .plans = 2}};
}

// An op's data does not depend on which other ops are validated.
uint64_t SeedFor(const Op& op, uint64_t seed) {
  Random random(seed);
  for (const char letter : op.id) random = random.Fork(static_cast<unsigned char>(letter));
  return random.Next();
}

class SampleCheck {
 public:
  SampleCheck(Runtime runtime, const Call& call, Features features, Random& random, Report& report)
      : runtime_(runtime), call_(call), features_(features), random_(random), report_(report) {}

  // Stops after the first mesh with a failure: the others would only repeat it.
  absl::Status Run(const std::vector<Stage>& stages) {
    RETURN_IF_ERROR(CheckRunnable(runtime_.kernels, call_, Mesh()));
    const int trials = std::min(2 * stages[0].trials, kTrialCharacters);
    const size_t earlier = report_.failures.size();
    for (const Stage& stage : stages) {
      ASSIGN_OR_RETURN(mesh_, Mesh::Create({.shape = stage.mesh}));
      RETURN_IF_ERROR(CheckLoad(LoadOf(call_, mesh_.rank_count())));
      if (trials_.empty()) {
        ASSIGN_OR_RETURN(trials_, DrawTrials(runtime_.kernels, call_, trials, random_.Next(), {}));
      }
      RETURN_IF_ERROR(RunStage(stage));
      if (report_.failures.size() > earlier) break;
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunStage(const Stage& stage) {
    ASSIGN_OR_RETURN(
        const Selection selection,
        SelectStrategies(
            call_, mesh_,
            {.candidates = false, .combinations = stage.combinations, .features = features_},
            random_));
    for (const Strategy& strategy : selection.strategies) {
      RETURN_IF_ERROR(Check(Unmoved(call_, strategy), stage.trials, /*is_solved=*/false));
    }
    for (int i = 0; i < stage.plans; ++i) {
      ASSIGN_OR_RETURN(const Decision decision, SolveFromRandomLayouts());
      RETURN_IF_ERROR(Check(decision, /*trials=*/1, /*is_solved=*/true));
    }
    report_.checked += selection.proven + stage.plans;
    return absl::OkStatus();
  }

  absl::StatusOr<Decision> SolveFromRandomLayouts() {
    Call call = call_;
    for (int slot = 0; slot < call.inputs().size(); ++slot) {
      if (!call.inputs()[slot]) continue;
      const TensorSpec& input = *call.inputs()[slot];
      const Layout layout = DrawLayout(input, mesh_, random_);
      const bool strides = features_.strided && random_.OneIn(4);
      call.SetLayout(slot, strides ? DrawStrides(layout, input.shape, mesh_, random_) : layout);
    }
    if (features_.ragged && call.entries().empty() && random_.OneIn(RoutedByOf(call) ? 2 : 8)) {
      MakeOneInputRagged(call);
    }
    const InPlace inplace = random_.OneIn(3) ? InPlace::kFollow : InPlace::kKeep;
    const Features features = random_.OneIn(3) ? Features() : features_;
    return Solve(std::move(call), mesh_, {.inplace = inplace, .features = features});
  }

  void MakeOneInputRagged(Call& call) {
    const std::optional<RoutedBy> by = RoutedByOf(call);
    const bool has_ends = by && by->holds == RoutedBy::Holds::kEnds;
    const int experts = has_ends ? static_cast<int>(call.Tensor(by->argument).size(0)) : 3;
    std::vector<std::pair<int, int>> dims;
    for (int slot = 0; slot < call.inputs().size(); ++slot) {
      const Slot& input = call.inputs()[slot];
      for (int dim = 0; input && dim < input->dims(); ++dim) {
        if (!by || input->shape[dim] == by->rows) dims.emplace_back(slot, dim);
      }
    }
    if (dims.empty()) return;
    const auto [slot, dim] = random_.Pick(dims);
    call.SetLayout(slot, DrawRagged(*call.inputs()[slot], dim, experts, mesh_, random_));
  }

  absl::Status Check(const Decision& decision, int trials, bool is_solved) {
    const int64_t count = std::min<int64_t>(trials, trials_.size());
    const int64_t first = random_.Below(trials_.size() - count + 1);
    ASSIGN_OR_RETURN(std::optional<Failure> failure,
                     Refute(runtime_, decision, mesh_,
                            absl::MakeConstSpan(trials_).subspan(first, count), random_));
    if (!failure) return absl::OkStatus();
    failure->is_solved = is_solved;
    failure->message = absl::StrCat(call_.op().name, "(", ArgumentsText(call_), ") on mesh ",
                                    ToString(mesh_.shape()), is_solved ? SolvedFrom(decision) : "",
                                    ": ", failure->message);
    report_.failures.push_back(*std::move(failure));
    return absl::OkStatus();
  }

  std::string SolvedFrom(const Decision& decision) const {
    std::string text = ", solved from";
    for (const Slot& input : decision.call.inputs()) {
      if (input) absl::StrAppend(&text, " ", ToString(input->layout, mesh_));
    }
    return text;
  }

  Runtime runtime_;
  const Call& call_;
  Features features_;
  Random& random_;
  Report& report_;
  Mesh mesh_;
  std::vector<Trial> trials_;
};

Report ValidateOp(Runtime runtime, const Op& op, const ValidateAllOptions& options) {
  Report report = {.seed = options.seed};
  absl::Status skipped;
  // An error here is a fault of the op's definition, and must not stop the other ops.
  const auto note = [&](const absl::Status& status) {
    if (IsNotChecked(status)) return skipped.Update(status);
    if (!status.ok()) report.failures.push_back({.message = std::string(status.message())});
  };
  const absl::StatusOr<std::vector<Call>> samples = SampleCalls(op);
  note(Within(op.name, samples.status()));
  if (runtime.kernels.Find(op) == nullptr) {
    note(NotChecked(op.name, " has no reference kernel"));
  } else if (samples.ok()) {
    if (samples->empty()) note(NotChecked(op.name, " has no samples"));
    const std::vector<Stage> stages = StagesFor(op, options.light);
    Random random(SeedFor(op, options.seed));
    for (const Call& call : *samples) {
      const absl::Status status =
          SampleCheck(runtime, call, options.features, random, report).Run(stages);
      if (!status.ok()) note(Within(absl::StrCat(op.name, "(", ArgumentsText(call), ")"), status));
    }
  }
  return *Conclude(std::move(report), skipped);
}

absl::StatusOr<std::vector<OpReport>> ListOps(const Registry& registry,
                                              const std::vector<std::string>& names) {
  std::set<const Op*> named;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, registry.Find(name));
    named.insert(overloads.begin(), overloads.end());
  }
  std::vector<OpReport> reports;
  for (const Op* op : registry.ops()) {
    if (names.empty() || named.contains(op) || named.contains(&op->origin())) {
      reports.push_back({.op = op});
    }
  }
  return reports;
}

}  // namespace

absl::StatusOr<std::vector<OpReport>> ValidateAll(Runtime runtime,
                                                  const ValidateAllOptions& options) {
  constexpr int kMostThreads = 64;
  ASSIGN_OR_RETURN(std::vector<OpReport> reports, ListOps(runtime.registry, options.ops));
  const int total = static_cast<int>(reports.size());
  std::atomic<int> next = 0;
  std::mutex progress_mutex;
  int done = 0;
  const auto work = [&] {
    for (int i = next++; i < total; i = next++) {
      reports[i].report = ValidateOp(runtime, *reports[i].op, options);
      const std::scoped_lock lock(progress_mutex);
      if (options.progress) options.progress(reports[i], ++done, total);
    }
  };
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int threads =
      std::min({options.threads > 0 ? options.threads : cores, total, kMostThreads});
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) others.emplace_back(work);
  work();
  others.clear();
  return reports;
}

}  // namespace shardwise
