#include "api/json/answers.h"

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

void WriteLocal(const LocalAnswer& local, const Call& call, JsonWriter& out) {
  out.BeginObject().Key("rank").Int(local.rank).Key("coordinate");
  local.coordinate ? out.Ints(*local.coordinate) : out.Null();
  const absl::Span<const std::optional<Piece>> pieces = local.pieces;
  WritePieces(pieces.first(call.inputs().size()), out.Key("inputs"));
  WritePieces(pieces.subspan(call.inputs().size()), out.Key("outputs"));
  WriteProgramMembers(local.program, call, out);
  out.EndObject();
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
  WriteDecisionMembers(*answer.decision, answer.mesh.axes(), out);
  if (answer.local) WriteLocal(*answer.local, answer.decision->call, out.Key("local"));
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
