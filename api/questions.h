// The front door. Each ability is one function, of a description and of that ability's settings.
// The program, the C ABI and Python only translate to these, and to those of validation.h.
//
//   const CallDescription call = {mesh, *engine.registry().Bind(request)};
//   const absl::StatusOr<ExplainAnswer> why = AnswerExplain(engine, call, {.rank = 3});
//   std::cout << Render(*why);
//
// A description's calls must have been bound by the engine's registry. The settings mean what the
// program's options of the same names do, in docs/cli.md and docs/planning.md. Nothing throws, and
// several threads may ask one engine at once.
#ifndef SHARDWISE_API_QUESTIONS_H_
#define SHARDWISE_API_QUESTIONS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "api/engine.h"
#include "engine/description/description.h"
#include "engine/explain/explain.h"
#include "engine/interop/interop.h"
#include "engine/layout/cluster.h"
#include "engine/layout/pieces.h"
#include "engine/plan/meshes.h"
#include "engine/plan/plan.h"
#include "engine/transfer/transfer.h"

namespace shardwise {

// ---- ops

struct OpsSettings {
  // Empty for every op, sorted by name. A name with no overload stands for all of them.
  std::vector<std::string> names;
};

using OpsAnswer = std::vector<const Op*>;

absl::StatusOr<OpsAnswer> AnswerOps(const Engine& engine, const OpsSettings& settings = {});

// ---- strategies

struct StrategiesSettings {
  Features features;  // Here and below, beside those of the description.
  // Here and below, how the answer's layouts are written as JSON and as text. In C++ they stay
  // Layouts, which DimsMappingOf converts.
  Notation notation = Notation::kPlacements;
};

struct StrategiesAnswer {
  Mesh mesh;
  Call call;
  std::vector<Strategy> strategies;
  bool fallback = false;
  Notation notation = Notation::kPlacements;
};

// The strategies that are right on the mesh's first axis.
absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& engine, CallDescription description,
                                                  const StrategiesSettings& settings = {});

// ---- solve

struct SolveSettings {
  Objective objective = Objective::kSeconds;
  bool strict = false;          // Refuse an op that has no rule.
  bool no_rule = false;         // Take the fallback even if the op has a rule.
  std::optional<int64_t> rank;  // Whose share to add.
  Features features;
  bool with_reshards = false;  // The rank's program is the whole one, with its reshards.
  Notation notation = Notation::kPlacements;
  // Here and below, it takes the place of the mesh's own links.
  std::shared_ptr<const Cluster> cluster;
};

// One rank's share of a decision.
struct LocalAnswer {
  int64_t rank = 0;
  std::optional<IntList> coordinate;  // Nothing outside the mesh.
  // For each slot that is not None: an input as the program reads it, an output as it ends up.
  std::vector<std::optional<Piece>> pieces;
  Program program;
  // For each slot whose piece is strided or ragged, the stretches that it has of each dim.
  std::vector<std::vector<Intervals>> stretches;
  bool has_reshards = false;
  // For a reshard with a `to_mesh`: where the rank is in that, as `coordinate` is for the first.
  bool has_to_mesh = false;
  std::optional<IntList> to_coordinate;
  // The mesh had no routing, so ragged pieces are those of a balanced one, and fit no other data.
  bool assumes_routing = false;
};

struct SolveAnswer {
  Mesh mesh;
  std::shared_ptr<const Decision> decision;
  std::optional<LocalAnswer> local;
  Notation notation = Notation::kPlacements;
};

// The cheapest strategy on the whole mesh, from the engine's cache if it is there.
absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, CallDescription description,
                                        const SolveSettings& settings = {});

// ---- reshard

struct ReshardSettings {
  Objective objective = Objective::kSeconds;
  Features features;
  std::optional<int64_t> rank;  // Whose program to add.
  Notation notation = Notation::kPlacements;
  std::shared_ptr<const Cluster> cluster;
};

struct ReshardAnswer {
  ReshardDescription description;
  ReshardPlan plan;
  std::optional<LocalAnswer> local;  // Its two slots are the tensor before and after.
  Notation notation = Notation::kPlacements;
  std::optional<Crossing> crossing;  // If the last step goes to the description's `to_mesh`.

  // These two are for a step of `plan` itself, and not a copy.
  bool Crosses(const Step& step) const { return crossing && &step == &plan.steps.back(); }
  const Mesh& MeshAfter(const Step& step) const {
    return Crosses(step) && description.to_mesh ? *description.to_mesh : description.mesh;
  }
};

// The cheapest collectives between two layouts, on one mesh or on two.
absl::StatusOr<ReshardAnswer> AnswerReshard(ReshardDescription description,
                                            const ReshardSettings& settings = {});

// ---- explain

using ExplainSettings = SolveSettings;

struct ExplainedCall {
  Mesh mesh;
  Objective objective = Objective::kSeconds;
  Explanation explanation;
  // The share of the rank that was asked for; or else, to show a rewrite, of one with offsets.
  std::optional<LocalAnswer> local;
  Notation notation = Notation::kPlacements;
};

using ExplainAnswer = std::variant<ExplainedCall, ReshardAnswer>;

// Why a strategy won, or the steps of a reshard.
absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, CallOrReshard description,
                                            const ExplainSettings& settings = {});

// ---- show

struct ShowSettings {
  Objective objective = Objective::kSeconds;
  bool strict = false;
  bool no_rule = false;
  Features features;
  std::shared_ptr<const Cluster> cluster;
};

using ShowAnswer = std::variant<SolveAnswer, ReshardAnswer>;

// The layouts that each tensor passes through, which Render draws.
absl::StatusOr<ShowAnswer> AnswerShow(const Engine& engine, CallOrReshard description,
                                      const ShowSettings& settings = {});

// ---- plan

struct PlanSettings {
  Objective objective = Objective::kSeconds;
  bool strict = false;
  std::optional<int64_t> rank;  // Whose share of each node to add.
  uint64_t seed = 0;

  // These three replace the description's.
  std::optional<int64_t> memory_limit;
  std::optional<double> device_flops;
  std::optional<double> device_bandwidth;
  double optimizer_state = 0;

  // In seconds. By default kDefaultTimeLimit, or none if there is a limit on the steps of work.
  std::optional<double> time_limit;
  std::optional<int64_t> work_limit;
  int threads = 1;
  ProgressFn on_progress;  // It can stop or cancel the search.
  Features features;
  Notation notation = Notation::kPlacements;
  std::optional<double> load_factor;  // In place of the mesh's.

  std::shared_ptr<const Cluster> cluster;
  bool choose_mesh = false;
  bool recompute = false;
  bool accumulate = false;
  std::optional<bool> uniform_layers;  // By default, on a cluster.
  std::optional<DType> parameter_dtype;
  std::optional<DType> compute_dtype;  // The graph must have been traced in it.
  std::optional<DType> reduce_dtype;
};

struct PlanAnswer {
  Graph graph;
  PlanOptions options;  // What the description and the settings came to.
  Plan plan;
  std::vector<LocalAnswer> locals;  // For each node, if a rank was asked for.
  Notation notation = Notation::kPlacements;
  std::vector<MeshTotals> meshes;  // If the mesh was chosen: all that were tried, the best first.
};

// The cheapest placements for a whole graph. That nothing fits is an answer, and no error.
absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, GraphDescription description,
                                      const PlanSettings& settings = {});

// ---- Answers as the program prints them.

// In each, names are only ever text: control characters are spelled out, and HTML is escaped.
enum class Markup : uint8_t {
  kPlain,
  kTerminal,  // With ANSI colours.
  kHtml,      // A fragment, with no scripts and nothing to fetch.
};

std::string Render(const ExplainAnswer& answer, Markup markup = Markup::kPlain);
std::string Render(const ShowAnswer& answer, Markup markup = Markup::kPlain);

}  // namespace shardwise

#endif  // SHARDWISE_API_QUESTIONS_H_
