#include "api/answers.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/solve/candidates.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

void WritePieces(absl::Span<const std::optional<Piece>> pieces, JsonWriter& out) {
  out.List(pieces, [&](const std::optional<Piece>& piece) {
    if (!piece) return void(out.Null());
    out.BeginObject().Key("shape").Ints(piece->shape).Key("offsets").Ints(piece->offsets);
    out.EndObject();
  });
}

}  // namespace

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

void WriteLocal(const LocalAnswer& local, const Call& call, JsonWriter& out) {
  out.BeginObject().Key("rank").Int(local.rank).Key("coordinate");
  local.coordinate ? out.Ints(*local.coordinate) : out.Null();
  const absl::Span<const std::optional<Piece>> pieces = local.pieces;
  WritePieces(pieces.first(call.inputs().size()), out.Key("inputs"));
  WritePieces(pieces.subspan(call.inputs().size()), out.Key("outputs"));
  WriteProgramMembers(local.program, call, out);
  out.EndObject();
}

absl::StatusOr<StrategiesAnswer> AnswerStrategies(const Engine& engine, Json description) {
  ASSIGN_OR_RETURN(CallDescription read, ReadCallDescription(engine.registry(), description));
  ASSIGN_OR_RETURN(std::vector<Strategy> strategies,
                   description.Locate(Candidates(read.call, read.mesh)));
  const bool fallback = !read.call.op().def().rule;
  return StrategiesAnswer{std::move(read.mesh), std::move(read.call), std::move(strategies),
                          fallback};
}

absl::StatusOr<SolveAnswer> AnswerSolve(const Engine& engine, Json description,
                                        const SolveOptions& options, std::optional<int64_t> rank) {
  absl::StatusOr<CallDescription> read =
      ReadCallDescription(engine.registry(), description, options);
  if (!read.ok()) return read.status();
  absl::StatusOr<Decision> decision = Solve(std::move(read->call), read->mesh, read->options);
  if (!decision.ok()) return description.Locate(decision.status());
  std::optional<LocalAnswer> local;
  if (rank) {
    ASSIGN_OR_RETURN(local, description.Locate(ShareOf(engine, *decision, read->mesh, *rank)));
  }
  return SolveAnswer{std::move(read->mesh), *std::move(decision), std::move(local)};
}

absl::StatusOr<ReshardAnswer> AnswerReshard(Json description, Objective objective) {
  ASSIGN_OR_RETURN(ReshardDescription read, ReadReshardDescription(description));
  ASSIGN_OR_RETURN(ReshardPlan plan,
                   description.Locate(PlanReshard(read.tensor, read.to, read.mesh, objective)));
  return ReshardAnswer{std::move(read), std::move(plan)};
}

void WriteMembers(const Op& op, JsonWriter& out) {
  out.Key("name").String(op.name);
  out.Key("aliases").List(op.aliases, [&](const std::string& alias) { out.String(alias); });
  out.Key("schema").String(ToString(op.schema));
}

void WriteMembers(const StrategiesAnswer& answer, JsonWriter& out) {
  out.Key("op").String(answer.call.op().name).Key("fallback").Bool(answer.fallback);
  out.Key("strategies").List(answer.strategies, [&](const Strategy& strategy) {
    WriteStrategy(strategy, answer.call, kFirstAxisOnly, out);
  });
}

void WriteMembers(const SolveAnswer& answer, JsonWriter& out) {
  WriteDecisionMembers(answer.decision, answer.mesh.axes(), out);
  if (answer.local) WriteLocal(*answer.local, answer.decision.call, out.Key("local"));
}

void WriteMembers(const ReshardAnswer& answer, JsonWriter& out) {
  WriteSteps(answer.plan, answer.description.mesh.axes(), out.Key("steps"));
  WriteCost(answer.plan.cost, out.Key("cost"));
  if (!answer.plan.exact) out.Key("exact").Bool(false);
}

void WriteMembers(const absl::Status& error, JsonWriter& out) {
  out.Key("error").BeginObject().Key("message").String(error.message()).EndObject();
}

}  // namespace shardwise
