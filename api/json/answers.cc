#include "api/json/answers.h"

#include "engine/wire/encode.h"

namespace shardwise {
namespace {

void WriteStretches(const Intervals& stretches, JsonWriter& out) {
  out.List(stretches, [&](Interval stretch) { out.Ints({stretch.start, stretch.end()}); });
}

void WritePieces(const LocalAnswer& local, size_t first, size_t end, JsonWriter& out) {
  out.BeginList();
  for (size_t slot = first; slot < end; ++slot) {
    const std::optional<Piece>& piece = local.pieces[slot];
    if (!piece) {
      out.Null();
      continue;
    }
    out.BeginObject().Key("shape").Ints(piece->shape).Key("offsets").Ints(piece->offsets);
    if (slot < local.stretches.size() && !local.stretches[slot].empty()) {
      out.Key("stretches").List(local.stretches[slot], [&](const Intervals& of_dim) {
        WriteStretches(of_dim, out);
      });
    }
    out.EndObject();
  }
  out.EndList();
}

// `call` is null for a reshard.
void WriteShare(const LocalAnswer& local, const Call* call, JsonWriter& out) {
  out.BeginObject().Key("rank").Int(local.rank).Key("coordinate");
  local.coordinate ? out.Ints(*local.coordinate) : out.Null();
  if (local.has_to_mesh) {
    out.Key("to_coordinate");
    local.to_coordinate ? out.Ints(*local.to_coordinate) : out.Null();
  }
  if (local.assumes_routing) out.Key("assumes_routing").Bool(true);
  const size_t inputs = call != nullptr ? call->inputs().size() : 1;
  WritePieces(local, 0, inputs, out.Key("inputs"));
  WritePieces(local, inputs, local.pieces.size(), out.Key("outputs"));
  WriteProgramMembers(local.program, call, out);
  if (local.has_reshards) WriteUpdates(local.program, call, out.Key("updates"));
  out.EndObject();
}

}  // namespace

void WriteLocal(const LocalAnswer& local, const Call& call, JsonWriter& out) {
  WriteShare(local, &call, out);
}

void WriteMembers(const Op& op, JsonWriter& out) {
  out.Key("name").String(op.name);
  out.Key("aliases").List(op.aliases, [&](const std::string& alias) { out.String(alias); });
  out.Key("schema").String(ToString(op.schema));
}

void WriteMembers(const StrategiesAnswer& answer, JsonWriter& out) {
  out.Key("op").String(answer.call.op().name).Key("fallback").Bool(answer.fallback);
  out.Key("strategies").List(answer.strategies, [&](const Strategy& strategy) {
    WriteStrategy(strategy, answer.call, {kFirstAxisOnly, answer.notation}, out);
  });
}

void WriteMembers(const SolveAnswer& answer, JsonWriter& out) {
  WriteDecisionMembers(*answer.decision, {answer.mesh.axes(), answer.notation}, out);
  if (answer.local) WriteLocal(*answer.local, answer.decision->call, out.Key("local"));
}

void WriteMembers(const ReshardAnswer& answer, JsonWriter& out) {
  WriteSteps(answer.plan, answer.description.tensor.dims(),
             {answer.description.mesh.axes(), answer.notation}, out.Key("steps"),
             answer.crossing ? &answer.MeshAfter(answer.plan.steps.back()) : nullptr);
  WriteCost(answer.plan.cost, out.Key("cost"));
  if (!answer.plan.exact) out.Key("exact").Bool(false);
  if (answer.local) WriteShare(*answer.local, nullptr, out.Key("local"));
}

void WriteMembers(const absl::Status& error, JsonWriter& out) {
  out.Key("error").BeginObject().Key("message").String(error.message()).EndObject();
}

}  // namespace shardwise
