#include "api/questions.h"

#include <algorithm>
#include <utility>

#include "api/settings.h"
#include "engine/base/status.h"
#include "engine/solve/candidates.h"
#include "engine/solve/routed.h"
#include "engine/solve/whole_program.h"
#include "engine/transfer/program.h"

namespace shardwise {
namespace {

// Where the rank is, and its pieces of `tensors`, which have their layouts.
absl::StatusOr<LocalAnswer> PiecesOfRank(absl::Span<const Slot> tensors, const Mesh& mesh,
                                         int64_t rank, std::optional<Coordinate>& at) {
  if (rank < 0) return Invalid("a rank cannot be negative, found ", rank);
  LocalAnswer local = {.rank = rank,
                       .assumes_routing = mesh.routing() != nullptr && mesh.routing()->is_assumed};
  if (const std::optional<int64_t> position = mesh.PositionOfRank(rank)) {
    at = mesh.CoordinateAt(*position);
    local.coordinate.emplace(at->begin(), at->begin() + mesh.axes());
  }
  for (const Slot& tensor : tensors) {
    std::optional<Piece>& piece = local.pieces.emplace_back();
    std::vector<Intervals>& stretches = local.stretches.emplace_back();
    if (!tensor) continue;
    piece = at ? PieceAt(tensor->shape, tensor->layout, mesh, *at)
               : Piece{.offsets = {0}, .shape = {0}};
    for (int dim = 0; at && !tensor->layout.is_plain() && dim < tensor->dims(); ++dim) {
      stretches.push_back(IntervalsAt(tensor->shape[dim], tensor->layout, dim, mesh, *at));
    }
  }
  return local;
}

absl::StatusOr<LocalAnswer> ShareOf(const Engine& engine, const Decision& decision,
                                    const Mesh& unrouted, int64_t rank,
                                    bool with_reshards = false) {
  ASSIGN_OR_RETURN(const Mesh mesh, Routed(unrouted, decision));
  const Call& call = decision.call;
  std::vector<Slot> tensors(call.slots().begin(), call.slots().end());
  for (size_t slot = with_reshards ? call.inputs().size() : 0; slot < tensors.size(); ++slot) {
    const bool is_input = slot < call.inputs().size();
    if (!tensors[slot]) continue;
    tensors[slot]->layout = (is_input ? decision.strategy.layouts : decision.final_layouts)[slot];
  }
  std::optional<Coordinate> at;
  ASSIGN_OR_RETURN(LocalAnswer local, PiecesOfRank(tensors, mesh, rank, at));
  local.has_reshards = with_reshards;
  ASSIGN_OR_RETURN(local.program, with_reshards ? engine.WholeProgramOf(decision, mesh, rank)
                                                : engine.ProgramOf(decision, mesh, rank));
  return local;
}

absl::StatusOr<LocalAnswer> ShareOf(const ReshardAnswer& answer, const Mesh& to_mesh,
                                    int64_t rank) {
  const ReshardDescription& reshard = answer.description;
  const TensorSpec moved = {reshard.tensor.shape, reshard.tensor.dtype, reshard.to};
  std::optional<Coordinate> at;
  std::optional<Coordinate> to_at;
  ASSIGN_OR_RETURN(LocalAnswer local, PiecesOfRank({reshard.tensor}, reshard.mesh, rank, at));
  ASSIGN_OR_RETURN(LocalAnswer after, PiecesOfRank({moved}, to_mesh, rank, to_at));
  local.pieces.push_back(std::move(after.pieces[0]));
  local.stretches.push_back(std::move(after.stretches[0]));
  local.has_to_mesh = true;
  local.to_coordinate = std::move(after.coordinate);
  ASSIGN_OR_RETURN(local.program, TransferProgramOf(reshard.tensor, {answer.plan, answer.crossing},
                                                    reshard.mesh, to_mesh, rank));
  return local;
}

absl::StatusOr<LocalAnswer> ShareOf(const ReshardAnswer& answer, int64_t rank) {
  const ReshardDescription& reshard = answer.description;
  if (reshard.to_mesh) return ShareOf(answer, *reshard.to_mesh, rank);
  const TensorSpec moved = {reshard.tensor.shape, reshard.tensor.dtype, reshard.to};
  ASSIGN_OR_RETURN(const Mesh mesh, Routed(reshard.mesh, reshard.tensor, answer.plan));
  std::optional<Coordinate> at;
  ASSIGN_OR_RETURN(LocalAnswer local, PiecesOfRank({reshard.tensor, moved}, mesh, rank, at));
  if (!at) return local;
  ASSIGN_OR_RETURN(local.program, WholeProgramAt(reshard.tensor, answer.plan, mesh, *at));
  return local;
}

// The first rank's offsets are all zero, and the last one's pieces may be empty.
int64_t SecondAlongEachAxis(const Mesh& mesh) {
  Coordinate coordinate = {};
  for (int axis = 0; axis < mesh.axes(); ++axis) coordinate[axis] = mesh.size(axis) > 1 ? 1 : 0;
  return mesh.RankAt(mesh.PositionOf(coordinate));
}

}  // namespace

absl::StatusOr<OpsAnswer> AnswerOps(const Engine& engine, const OpsSettings& settings) {
  const Registry& registry = engine.registry();
  OpsAnswer ops;
  for (const std::string& name : settings.names) {
    ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, registry.Find(name));
    ops.insert(ops.end(), overloads.begin(), overloads.end());
  }
  if (settings.names.empty()) {
    ops.assign(registry.ops().begin(), registry.ops().end());
    std::ranges::sort(ops, {}, &Op::name);
  }
  return ops;
}

absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& /*engine*/,
                                                  CallDescription description,
                                                  const StrategiesSettings& settings) {
  ASSIGN_OR_RETURN(
      std::vector<Strategy> strategies,
      Candidates(description.call, description.mesh, description.features | settings.features));
  const bool fallback = !description.call.op().def().rule;
  return StrategiesAnswer{std::move(description.mesh), std::move(description.call),
                          std::move(strategies), fallback, settings.notation};
}

absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, CallDescription description,
                                        const SolveSettings& settings) {
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, description.mesh));
  const SolveOptions options = SolveOptionsFor(description, settings);
  SolveAnswer answer = {.mesh = std::move(description.mesh), .notation = settings.notation};
  ASSIGN_OR_RETURN(answer.decision,
                   engine.SolveBound(std::move(description.call), answer.mesh, options));
  if (settings.rank) {
    ASSIGN_OR_RETURN(answer.local, ShareOf(engine, *answer.decision, answer.mesh, *settings.rank,
                                           settings.with_reshards));
  } else if (settings.with_reshards) {
    return Invalid("a program with its reshards is that of one rank: give a rank too");
  }
  return answer;
}

absl::StatusOr<ReshardAnswer> AnswerReshard(ReshardDescription description,
                                            const ReshardSettings& settings) {
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, description));
  const Features features = description.features | settings.features;
  TransferPlan planned;
  if (description.to_mesh) {
    ASSIGN_OR_RETURN(planned, PlanTransfer(description.tensor, description.mesh, description.to,
                                           *description.to_mesh, settings.objective, features));
  } else {
    ASSIGN_OR_RETURN(planned.plan, PlanReshard(description.tensor, description.to, description.mesh,
                                               settings.objective, features));
  }
  ReshardAnswer answer = {.description = std::move(description),
                          .plan = std::move(planned.plan),
                          .notation = settings.notation,
                          .crossing = planned.crossing};
  if (settings.rank) {
    ASSIGN_OR_RETURN(answer.local, ShareOf(answer, *settings.rank));
  }
  return answer;
}

absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, CallOrReshard description,
                                            const ExplainSettings& settings) {
  if (auto* reshard = std::get_if<ReshardDescription>(&description)) {
    return AnswerReshard(std::move(*reshard), {.objective = settings.objective,
                                               .features = settings.features,
                                               .notation = settings.notation,
                                               .cluster = settings.cluster});
  }
  auto& described = std::get<CallDescription>(description);
  RETURN_IF_ERROR(PutOnCluster(settings.cluster, described.mesh));
  const SolveOptions options = SolveOptionsFor(described, settings);
  ASSIGN_OR_RETURN(Explanation why, Explain(std::move(described.call), described.mesh, options));
  std::optional<LocalAnswer> local;
  if (settings.rank || why.decision.strategy.rewrite != nullptr) {
    const int64_t rank = settings.rank.value_or(SecondAlongEachAxis(described.mesh));
    ASSIGN_OR_RETURN(local,
                     ShareOf(engine, why.decision, described.mesh, rank, settings.with_reshards));
  }
  return ExplainedCall{std::move(described.mesh), settings.objective, std::move(why),
                       std::move(local), settings.notation};
}

absl::StatusOr<ShowAnswer> AnswerShow(const Engine& engine, CallOrReshard description,
                                      const ShowSettings& settings) {
  if (auto* reshard = std::get_if<ReshardDescription>(&description)) {
    return AnswerReshard(std::move(*reshard), {.objective = settings.objective,
                                               .features = settings.features,
                                               .cluster = settings.cluster});
  }
  return AnswerSolve(engine, std::get<CallDescription>(std::move(description)),
                     {.objective = settings.objective,
                      .strict = settings.strict,
                      .no_rule = settings.no_rule,
                      .features = settings.features,
                      .cluster = settings.cluster});
}

absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, GraphDescription description,
                                      const PlanSettings& settings) {
  RETURN_IF_ERROR(SettleMesh(settings, description.graph));
  ASSIGN_OR_RETURN(PlanOptions options, PlanOptionsFor(description, settings));
  std::vector<MeshTotals> meshes;
  ASSIGN_OR_RETURN(Plan plan,
                   settings.choose_mesh
                       ? PlanOnBestMesh(engine.registry(), description.graph, options, meshes)
                       : PlanGraph(engine.registry(), description.graph, options));
  std::vector<LocalAnswer> locals(settings.rank ? plan.nodes.size() : 0);
  for (size_t i = 0; i < locals.size(); ++i) {
    ASSIGN_OR_RETURN(locals[i], ShareOf(engine, plan.nodes[i].decision, description.graph.mesh(),
                                        *settings.rank));
  }
  options.on_progress = nullptr;  // The answer may outlive what that refers to.
  return PlanAnswer{std::move(description.graph),
                    std::move(options),
                    std::move(plan),
                    std::move(locals),
                    settings.notation,
                    std::move(meshes)};
}

}  // namespace shardwise
