// The answer of explain.
#include <string>

#include "api/json/answers.h"
#include "api/render/reshard.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

void WriteRunnerUp(const RunnerUp& runner_up, Spelling spelling, JsonWriter& out) {
  const Decision& decision = runner_up.decision;
  WriteStrategy(decision.strategy, decision.call, spelling, out.BeginObject().Key("strategy"));
  WriteCost(decision.cost, out.Key("cost"));
  out.Key("lost").String(ToString(runner_up.loss)).EndObject();
}

void WriteRuledOut(const RuledOut& ruled_out, const Call& call, Notation notation,
                   JsonWriter& out) {
  WriteStrategy(ruled_out.row, call, {kFirstAxisOnly, notation}, out.BeginObject().Key("row"));
  out.Key("axes").List(ruled_out.axes, [&](AxisSet axes) {
    out.BeginList();
    for (const int axis : EachAxis(axes)) out.Int(axis);
    out.EndList();
  });
  out.Key("reason").String(ruled_out.reason).EndObject();
}

void WriteExplanationMembers(const Explanation& why, Spelling spelling, JsonWriter& out) {
  WriteDecisionMembers(why.decision, spelling, out);
  out.Key("runners_up").List(why.runners_up.best, [&](const RunnerUp& other) {
    WriteRunnerUp(other, spelling, out);
  });
  if (!why.runners_up.exact) out.Key("runners_up_exact").Bool(false);
  out.Key("ruled_out").List(why.ruled_out, [&](const RuledOut& ruled_out) {
    WriteRuledOut(ruled_out, why.decision.call, spelling.notation, out);
  });
  out.Key("restrictions").List(why.restrictions, [&](const std::string& text) {
    out.String(text);
  });
  if (why.entries.empty()) return;
  out.Key("entries").List(why.entries, [&](const Explanation& entry) {
    WriteExplanationMembers(entry, spelling, out.BeginObject());
    out.EndObject();
  });
}

void WriteWalk(const ReshardAnswer& answer, JsonWriter& out) {
  const Mesh& mesh = answer.description.mesh;
  const Shape& shape = answer.description.tensor.shape;
  out.List(answer.plan.steps, [&](const Step& step) {
    out.BeginObject().Key("action").String(render::Narrate(answer, step));
    out.Key("before").Ints(LargestPiece(shape, step.from, mesh));
    out.Key("after").Ints(LargestPiece(shape, step.to, answer.MeshAfter(step)));
    WriteCost(step.cost, out.Key("cost"));
    out.EndObject();
  });
}

}  // namespace

void WriteMembers(const ExplainAnswer& answer, JsonWriter& out) {
  if (const auto* reshard = std::get_if<ReshardAnswer>(&answer)) {
    WriteMembers(*reshard, out);
    return WriteWalk(*reshard, out.Key("walk"));
  }
  const auto& call = std::get<ExplainedCall>(answer);
  WriteExplanationMembers(call.explanation, {call.mesh.axes(), call.notation}, out);
  if (call.local) WriteLocal(*call.local, call.explanation.decision.call, out.Key("local"));
}

}  // namespace shardwise
