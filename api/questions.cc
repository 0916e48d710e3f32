#include "api/questions.h"

#include <algorithm>
#include <utility>

#include "api/settings.h"
#include "engine/base/status.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

absl::StatusOr<LocalAnswer> ShareOf(const Engine& engine, const Decision& decision,
                                    const Mesh& mesh, int64_t rank) {
  LocalAnswer local = {.rank = rank};
  ASSIGN_OR_RETURN(local.program, engine.ProgramOf(decision, mesh, rank));
  const std::optional<int64_t> position = mesh.PositionOfRank(rank);
  const Coordinate coordinate = mesh.CoordinateAt(position.value_or(0));
  if (position) local.coordinate.emplace(coordinate.begin(), coordinate.begin() + mesh.axes());
  const Call& call = decision.call;
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    std::optional<Piece>& piece = local.pieces.emplace_back();
    if (!call.slots()[slot]) continue;
    const bool is_input = slot < call.inputs().size();
    const Layout layout = (is_input ? decision.strategy.layouts : decision.final_layouts)[slot];
    piece = position ? PieceAt(call.slots()[slot]->shape, layout, mesh, coordinate)
                     : Piece{.offsets = {0}, .shape = {0}};
  }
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
                                                  const StrategiesSettings& /*settings*/) {
  ASSIGN_OR_RETURN(std::vector<Strategy> strategies,
                   Candidates(description.call, description.mesh));
  const bool fallback = !description.call.op().def().rule;
  return StrategiesAnswer{std::move(description.mesh), std::move(description.call),
                          std::move(strategies), fallback};
}

absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, CallDescription description,
                                        const SolveSettings& settings) {
  const SolveOptions options = SolveOptionsFor(description, settings);
  SolveAnswer answer = {.mesh = std::move(description.mesh)};
  ASSIGN_OR_RETURN(answer.decision,
                   engine.SolveBound(std::move(description.call), answer.mesh, options));
  if (settings.rank) {
    ASSIGN_OR_RETURN(answer.local, ShareOf(engine, *answer.decision, answer.mesh, *settings.rank));
  }
  return answer;
}

absl::StatusOr<ReshardAnswer> AnswerReshard(ReshardDescription description,
                                            const ReshardSettings& settings) {
  ASSIGN_OR_RETURN(ReshardPlan plan, PlanReshard(description.tensor, description.to,
                                                 description.mesh, settings.objective));
  return ReshardAnswer{std::move(description), std::move(plan)};
}

absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, CallOrReshard description,
                                            const ExplainSettings& settings) {
  if (auto* reshard = std::get_if<ReshardDescription>(&description)) {
    return AnswerReshard(std::move(*reshard), {.objective = settings.objective});
  }
  auto& described = std::get<CallDescription>(description);
  const SolveOptions options = SolveOptionsFor(described, settings);
  ASSIGN_OR_RETURN(Explanation why, Explain(std::move(described.call), described.mesh, options));
  std::optional<LocalAnswer> local;
  if (settings.rank || why.decision.strategy.rewrite != nullptr) {
    const int64_t rank = settings.rank.value_or(SecondAlongEachAxis(described.mesh));
    ASSIGN_OR_RETURN(local, ShareOf(engine, why.decision, described.mesh, rank));
  }
  return ExplainedCall{std::move(described.mesh), settings.objective, std::move(why),
                       std::move(local)};
}

absl::StatusOr<ShowAnswer> AnswerShow(const Engine& engine, CallOrReshard description,
                                      const ShowSettings& settings) {
  if (auto* reshard = std::get_if<ReshardDescription>(&description)) {
    return AnswerReshard(std::move(*reshard), {.objective = settings.objective});
  }
  return AnswerSolve(
      engine, std::get<CallDescription>(std::move(description)),
      {.objective = settings.objective, .strict = settings.strict, .no_rule = settings.no_rule});
}

absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, GraphDescription description,
                                      const PlanSettings& settings) {
  ASSIGN_OR_RETURN(PlanOptions options, PlanOptionsFor(description, settings));
  ASSIGN_OR_RETURN(Plan plan, PlanGraph(engine.registry(), description.graph, options));
  std::vector<LocalAnswer> locals(settings.rank ? plan.nodes.size() : 0);
  for (size_t i = 0; i < locals.size(); ++i) {
    ASSIGN_OR_RETURN(locals[i], ShareOf(engine, plan.nodes[i].decision, description.graph.mesh(),
                                        *settings.rank));
  }
  options.on_progress = nullptr;  // The answer may outlive what that refers to.
  return PlanAnswer{std::move(description.graph), std::move(options), std::move(plan),
                    std::move(locals)};
}

}  // namespace shardwise
