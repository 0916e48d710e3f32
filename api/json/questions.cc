#include "api/json/questions.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "api/settings.h"
#include "engine/base/status.h"
#include "engine/wire/description.h"
#include "engine/wire/graph.h"

namespace shardwise {
namespace {

template <typename Variant>
absl::StatusOr<Variant> ReadCallOrReshard(const Registry& registry, Json json,
                                          WithoutTarget without_target = WithoutTarget::kRefuse) {
  if (DescribesReshard(json)) {
    ASSIGN_OR_RETURN(ReshardDescription reshard, ReadReshardDescription(json, without_target));
    return Variant(std::move(reshard));
  }
  ASSIGN_OR_RETURN(CallDescription call, ReadCallDescription(registry, json));
  return Variant(std::move(call));
}

// Takes the time that reading took off the limit of `settings`.
absl::StatusOr<GraphDescription> ReadGraph(const Registry& registry, Json json,
                                           const std::optional<Mesh>& mesh,
                                           PlanSettings& settings) {
  const auto started = std::chrono::steady_clock::now();
  absl::StatusOr<GraphDescription> graph = ReadGraphDescription(registry, json, mesh);
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started;
  if (const double limit = SearchOptionsFor(settings).time_limit_seconds; limit > 0) {
    settings.time_limit = std::max(0.0, limit - spent.count());
  }
  return graph;
}

}  // namespace

absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& engine, Json description,
                                                  const StrategiesSettings& settings) {
  ASSIGN_OR_RETURN(CallDescription call, ReadCallDescription(engine.registry(), description));
  return description.Locate(AnswerStrategies(engine, std::move(call), settings));
}

absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, Json description,
                                        const SolveSettings& settings) {
  absl::StatusOr<CallDescription> call = ReadCallDescription(engine.registry(), description);
  if (!call.ok()) return call.status();
  return description.Locate(AnswerSolve(engine, *std::move(call), settings));
}

absl::StatusOr<ReshardAnswer> AnswerReshard(Json description, const ReshardSettings& settings) {
  ASSIGN_OR_RETURN(ReshardDescription reshard, ReadReshardDescription(description));
  return description.Locate(AnswerReshard(std::move(reshard), settings));
}

absl::StatusOr<ExplainAnswer> AnswerExplain(const Engine& engine, Json description,
                                            const ExplainSettings& settings) {
  ASSIGN_OR_RETURN(CallOrReshard read,
                   ReadCallOrReshard<CallOrReshard>(engine.registry(), description));
  return description.Locate(AnswerExplain(engine, std::move(read), settings));
}

absl::StatusOr<ShowAnswer> AnswerShow(const Engine& engine, Json description,
                                      const ShowSettings& settings) {
  ASSIGN_OR_RETURN(CallOrReshard read, ReadCallOrReshard<CallOrReshard>(
                                           engine.registry(), description, WithoutTarget::kStay));
  return description.Locate(AnswerShow(engine, std::move(read), settings));
}

absl::StatusOr<DiscoverAnswer> AnswerDiscover(const Prover& prover, Json description,
                                              const DiscoverSettings& settings) {
  ASSIGN_OR_RETURN(CallDescription call,
                   ReadCallDescription(prover.runtime().registry, description));
  return description.Locate(AnswerDiscover(prover, std::move(call), settings));
}

absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, Json description, PlanSettings settings,
                                      const std::optional<Mesh>& mesh) {
  ASSIGN_OR_RETURN(GraphDescription graph,
                   ReadGraph(engine.registry(), description, mesh, settings));
  return description.Locate(AnswerPlan(engine, std::move(graph), settings));
}

absl::StatusOr<ValidateAnswer> AnswerValidate(const Prover& prover, Json description,
                                              ValidateSettings settings,
                                              const std::optional<Mesh>& mesh) {
  const Registry& registry = prover.runtime().registry;
  if (DescribesGraph(description)) {
    ASSIGN_OR_RETURN(GraphDescription graph, ReadGraph(registry, description, mesh, settings.plan));
    return description.Locate(AnswerValidate(prover, std::move(graph), settings));
  }
  ASSIGN_OR_RETURN(AnyDescription read, ReadCallOrReshard<AnyDescription>(registry, description));
  return description.Locate(AnswerValidate(prover, std::move(read), settings));
}

}  // namespace shardwise
