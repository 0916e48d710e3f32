#include "api/engine.h"

#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/solve/cache.h"
#include "engine/solve/candidates.h"
#include "engine/solve/routed.h"
#include "engine/solve/whole_program.h"
#include "moe/ops.h"
#include "rules/builtin.h"
#include "rules/paddle/ops.h"

namespace shardwise {
namespace {

InferFn Guarded(InferFn infer) {
  if (!infer) return nullptr;
  return [infer = std::move(infer)](Call& call) {
    return Contained("shape inference", [&] { return infer(call); });
  };
}

RuleFn Guarded(RuleFn rule) {
  if (!rule) return nullptr;
  return [rule = std::move(rule)](const Call& call, Strategies& s) {
    s.Fail(Contained("it", [&] { rule(call, s); }));
  };
}

}  // namespace

Engine::Engine(const EngineOptions& options)
    : cache_(std::make_unique<DecisionCache>(options.cache_capacity)) {}
Engine::Engine(Engine&& other) noexcept = default;
Engine& Engine::operator=(Engine&& other) noexcept = default;
Engine::~Engine() = default;

absl::StatusOr<Engine> Engine::Create(const EngineOptions& options) {
  if (options.cache_capacity < 0) {
    return Invalid("cache_capacity cannot be negative, found ", options.cache_capacity);
  }
  OpList ops;
  AddBuiltinOps(ops);
  AddMoeOps(ops);
  Engine engine(options);
  engine.registry_.Defer(std::move(ops), AddPaddleOps);
  return engine;
}

absl::Status Engine::Register(OpDef op) {
  cache_->Clear();
  op.infer = Guarded(std::move(op.infer));
  op.rule = Guarded(std::move(op.rule));
  return registry_.Replace(std::move(op));
}

absl::Status Engine::SetRule(std::string_view op, RuleFn rule) {
  ASSIGN_OR_RETURN(const absl::Span<const Op* const> overloads, registry_.Find(op));
  cache_->Clear();
  return registry_.SetRule(*overloads[0], Guarded(std::move(rule)));
}

void Engine::ClearCache() const { cache_->Clear(); }

absl::StatusOr<std::vector<Strategy>> Engine::Candidates(const Request& request, const Mesh& mesh,
                                                         Features features) const {
  ASSIGN_OR_RETURN(const Call call, registry_.Bind(request));
  return shardwise::Candidates(call, mesh, features);
}

absl::StatusOr<std::shared_ptr<const Decision>> Engine::Solve(const Request& request,
                                                              const Mesh& mesh,
                                                              const SolveOptions& options) const {
  return cache_->Solve(registry_, request, mesh, options);
}

absl::StatusOr<std::shared_ptr<const Decision>> Engine::SolveBound(
    Call&& call, const Mesh& mesh, const SolveOptions& options) const {
  return cache_->Solve(std::move(call), mesh, options);
}

absl::StatusOr<Program> Engine::ProgramOf(const Decision& decision, const Mesh& mesh,
                                          int64_t rank) const {
  if (rank < 0) return Invalid("a rank cannot be negative, found ", rank);
  const std::optional<int64_t> position = mesh.PositionOfRank(rank);
  if (!position) return Program();
  RETURN_IF_ERROR(CheckRouted(decision, mesh));
  return ProgramAt(registry_, decision.call, decision.strategy, mesh, mesh.CoordinateAt(*position));
}

absl::StatusOr<Program> Engine::WholeProgramOf(const Decision& decision, const Mesh& mesh,
                                               int64_t rank) const {
  const std::optional<int64_t> position = mesh.PositionOfRank(rank);
  if (!position) return ProgramOf(decision, mesh, rank);
  RETURN_IF_ERROR(CheckRouted(decision, mesh));
  return WholeProgramAt(registry_, decision, mesh, mesh.CoordinateAt(*position));
}

}  // namespace shardwise
