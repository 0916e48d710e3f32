#include "engine/transfer/simulate.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/compare.h"
#include "engine/sim/limits.h"
#include "engine/sim/lockstep.h"
#include "engine/sim/proof.h"
#include "engine/sim/size_search.h"
#include "engine/sim/traits.h"
#include "engine/sim/trials.h"
#include "engine/sim/validate.h"
#include "engine/solve/whole_program.h"
#include "engine/transfer/crossing.h"

namespace shardwise {
namespace {

constexpr int64_t kShrinkAttempts = 1 << 12;
// In elements: what it takes to deliver a box, or for a rank to look at another.
constexpr double kMessageLoad = 16;
// Terms are exact, but for an average of values that the caller gave.
constexpr Tolerance kTolerance = {.relative = 1e-14};

class TransferCheck {
 public:
  TransferCheck(const TensorSpec& tensor, const TransferPlan& transfer, const Crossing& crossing,
                const MeshPair& meshes, const SimOptions& options)
      : tensor_(tensor),
        transfer_(transfer),
        crossing_(crossing),
        before_(StepsOnFirstMesh(transfer)),
        meshes_(meshes),
        options_(options),
        stages_{{tensor.layout, &meshes.from()},
                {crossing.to, &meshes.to()},
                {crossing.filled, &meshes.to()}} {
    for (const Step& step : before_.steps) stages_.push_back({step.to, &meshes.from()});
  }

  absl::Status Run(Report& report) {
    if (options_.trials < 1) return Invalid("expected at least 1 trial, found ", options_.trials);
    const auto ranks = static_cast<int64_t>(meshes_.ranks().size());
    ASSIGN_OR_RETURN(members_, Mesh::Create({.shape = {ranks}, .ranks = meshes_.ranks()}));
    RETURN_IF_ERROR(CheckRanks(members_));
    const TensorSpec small = Shrunken();
    RETURN_IF_ERROR(CheckLoad(Load(small.shape)));
    if (small.shape != tensor_.shape) report.shrunk = {{small}, ToString(small), false};
    const double load = Load(small.shape) + kMessageLoad * static_cast<double>(ranks * ranks);
    const int trials = Affordable(std::min(options_.trials, kTrialCharacters),
                                  load * static_cast<double>(transfer_.plan.steps.size() + 1), 2);
    ASSIGN_OR_RETURN(std::optional<Failure> failure, RunTrials(small, trials));
    if (!failure) {
      const absl::StatusOr<int64_t> sent = CountBytes();
      if (IsNotChecked(sent.status())) return sent.status();
      if (sent.ok()) report.bytes = {.priced = transfer_.plan.cost.bytes, .sent = *sent};
      if (!sent.ok()) failure = {.message = std::string(sent.status().message())};
    }
    report.checked = 1;
    report.trials = trials;
    if (!failure) return absl::OkStatus();
    failure->strategy.layouts = {tensor_.layout, crossing_.to};
    failure->is_solved = true;
    failure->message = absl::StrCat(ToString(tensor_.layout, meshes_.from()), " -> ",
                                    ToString(crossing_.to, meshes_.to()), ": ", failure->message);
    report.failures.push_back(*std::move(failure));
    return absl::OkStatus();
  }

 private:
  struct Stage {
    Layout layout;
    const Mesh* mesh;
  };

  // The most that all ranks hold at once.
  double Load(const Shape& shape) const {
    double load = 0;
    for (const auto& [layout, mesh] : stages_) {
      load = std::max(load, LoadOf({LargestPiece(shape, layout, *mesh)}, mesh->rank_count()));
    }
    return load;
  }

  // Whether each cut is even or leaves a piece empty. Nothing if a stride does not fit.
  std::optional<Traits> TraitsOf(const Shape& shape) const {
    Traits traits;
    for (const auto& [layout, mesh] : stages_) {
      if (!CheckLayout(layout, shape, *mesh).ok()) return std::nullopt;
      std::vector<Cuts> cuts(shape.size());
      AddCuts(layout, cuts);
      for (int dim = 0; dim < shape.size(); ++dim)
        AddCutTraits(shape[dim], cuts[dim], *mesh, traits);
    }
    return traits;
  }

  // For each dim, what every cut of it divides, and the parts of that.
  std::vector<int64_t> Divisors() const {
    std::set<int64_t, std::greater<>> divisors = {1};
    for (int dim = 0; dim < tensor_.dims(); ++dim) {
      const int64_t size = tensor_.shape[dim];
      int64_t common = 1;
      for (const auto& [layout, mesh] : stages_) {
        int64_t parts = 1;
        for (const int axis : SplitOrder(layout, dim)) {
          parts = ElementCount({parts, mesh->size(axis), layout.groups(axis)});
        }
        if (parts > size) continue;
        common = std::min(size, ElementCount({common / std::gcd(common, parts), parts}));
        divisors.insert({parts, common});
      }
    }
    return {divisors.begin(), divisors.end()};
  }

  TensorSpec Shrunken() const {
    const Domain* hint = HintFor(tensor_, options_.hints);
    const bool has_values = hint != nullptr && hint->kind == Domain::Kind::kValues;
    if (has_values || Load(tensor_.shape) <= kShrinkPastLoad) return tensor_;
    SizeSearch search = {
        .divisors = Divisors(), .aim = kShrinkPastLoad / 16.0, .attempts = kShrinkAttempts};
    for (int dim = 0; dim < tensor_.dims(); ++dim) {
      if (tensor_.shape[dim] > 1) search.classes.push_back({dim});
    }
    const std::optional<Traits> wanted = TraitsOf(tensor_.shape);
    const auto load_of = [&](const Sizes& sizes) -> std::optional<double> {
      const Shape shape(sizes.begin(), sizes.end());
      return TraitsOf(shape) == wanted ? std::optional(Load(shape)) : std::nullopt;
    };
    Sizes sizes(tensor_.shape.begin(), tensor_.shape.end());
    LowerSizes(search, load_of, Load(tensor_.shape), sizes);
    TensorSpec small = tensor_;
    small.shape.assign(sizes.begin(), sizes.end());
    return small;
  }

  // Every member's step of the exchange.
  absl::StatusOr<Lockstep> ExchangeOf(const TensorSpec& tensor) const {
    const CrossingRoutes routes(tensor, crossing_, meshes_);
    std::vector<Program> programs(meshes_.ranks().size(), {.results = {1}, .variables = 1});
    int64_t boxes = 0;
    for (int64_t member = 0; member < programs.size(); ++member) {
      absl::StatusOr<CollectiveStep> step = routes.StepOf(member);
      if (!step.ok()) return NotChecked(step.status().message());
      boxes += static_cast<int64_t>(step->sends.size());
      if (boxes > kMaxBoxes) {
        return NotChecked("the exchange has more boxes than the simulator's limit of ", kMaxBoxes);
      }
      programs[member].Append(*std::move(step));
    }
    return Lockstep::Create(members_, [&](const Coordinate& at) -> absl::StatusOr<Program> {
      return std::move(programs[at[0]]);
    });
  }

  absl::Status Move(const ReshardPlan& before, const Lockstep& exchange,
                    DistributedTensor& tensor) const {
    RETURN_IF_ERROR(RunReshard(before, meshes_.from(), tensor).status());
    if (tensor.spec.layout != crossing_.from) {
      return Invalid("the exchange finds ", ToString(tensor.spec.layout, meshes_.from()));
    }
    std::vector<SlotData> variables(meshes_.ranks().size(), {Tensor({0}, tensor.spec.dtype)});
    for (size_t i = 0; i < tensor.pieces.size(); ++i) variables[i] = {tensor.pieces[i]};
    RETURN_IF_ERROR(exchange.Run(Kernels(), variables, /*seed=*/0));
    tensor.spec.layout = crossing_.to;
    tensor.pieces.clear();
    for (int64_t position = 0; position < meshes_.to().rank_count(); ++position) {
      tensor.pieces.push_back(*variables[meshes_.MemberAt(position)].back());
    }
    return CheckPieces(tensor, meshes_.to());
  }

  absl::StatusOr<std::optional<Failure>> RunTrials(const TensorSpec& spec, int trials) const {
    ReshardPlan before = before_;
    Reprice(before, spec, meshes_.from());
    const absl::StatusOr<Lockstep> exchange = ExchangeOf(spec);
    if (IsNotChecked(exchange.status())) return exchange.status();
    Random random(options_.seed);
    for (int trial = 0; trial < trials; ++trial) {
      ASSIGN_OR_RETURN(const Tensor whole, DrawTensor(spec, options_.seed, trial, options_.hints));
      DistributedTensor tensor = Distribute(whole, spec.layout, meshes_.from(), random);
      const absl::Status status =
          exchange.ok() ? Move(before, *exchange, tensor) : exchange.status();
      if (!status.ok()) return Failure{.message = std::string(status.message())};
      if (const auto found = Compare(tensor, whole, meshes_.to(), kTolerance)) {
        return FailureAt("tensor", *found, meshes_.to());
      }
    }
    return std::nullopt;
  }

  // The bytes need no data, so they are counted at the tensor's own size.
  absl::StatusOr<int64_t> CountBytes() const {
    const auto program_at = [&](const Coordinate& at) {
      return WholeProgramAt(tensor_, before_, meshes_.from(), at);
    };
    ASSIGN_OR_RETURN(const Lockstep before, Lockstep::Create(meshes_.from(), program_at));
    RETURN_IF_ERROR(before.CheckPrices());
    ASSIGN_OR_RETURN(const Lockstep exchange, ExchangeOf(tensor_));
    const int64_t price = transfer_.plan.steps.back().cost.bytes;
    if (exchange.sent() == price) return before.sent() + price;
    return Invalid("the exchange sends ", exchange.sent(), " bytes, but its price is ", price);
  }

  const TensorSpec& tensor_;
  const TransferPlan& transfer_;
  const Crossing& crossing_;
  const ReshardPlan before_;
  const MeshPair& meshes_;
  const SimOptions& options_;
  std::vector<Stage> stages_;  // Every layout that the tensor passes through.
  Mesh members_;               // The ranks of both meshes, on one axis.
};

}  // namespace

absl::StatusOr<Report> ValidateTransfer(const TensorSpec& tensor, const Mesh& mesh, Layout to,
                                        const Mesh& to_mesh, Objective objective,
                                        const SimOptions& options, Features features) {
  features.collectives = true;
  ASSIGN_OR_RETURN(const TransferPlan transfer,
                   PlanTransfer(tensor, mesh, to, to_mesh, objective, features));
  if (!transfer.crossing) return ValidateReshard(tensor, to, mesh, objective, options, features);
  const MeshPair meshes(mesh, to_mesh);
  Report report = {.seed = options.seed};
  const absl::Status status =
      TransferCheck(tensor, transfer, *transfer.crossing, meshes, options).Run(report);
  return Conclude(std::move(report), status);
}

}  // namespace shardwise
