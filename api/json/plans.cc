// The answer of plan.
#include "api/json/answers.h"
#include "api/settings.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

constexpr size_t kMostPeakTensors = 20;

void WriteNode(const PlanAnswer& answer, size_t index, JsonWriter& out) {
  const PlannedNode& node = answer.plan.nodes[index];
  const Decision& decision = node.decision;
  const auto write_reshard = [&](size_t i) {
    const int tensor = decision.call.slots()[decision.reshards[i].slot]->id;
    out.Key("ref").String(answer.graph.tensors()[tensor].name);
    if (node.shared_with[i]) out.Key("shared_with").Int(*node.shared_with[i]);
    if (node.is_kept[i]) out.Key("kept").Bool(true);
  };
  WriteDecisionMembers(decision, {answer.graph.mesh().axes(), answer.notation}, out.BeginObject(),
                       write_reshard);
  out.Key("compute_seconds").Float(node.compute_seconds);
  if (node.routing) out.Key("routing").Int(*node.routing);
  if (node.reads_routing) out.Key("reads_routing").Bool(true);
  if (node.is_replaced) {
    const auto name_of = [&](int tensor) { return answer.graph.tensors()[tensor].name; };
    WriteCallMembers(decision.call, name_of, out.Key("replacement").BeginObject());
    out.EndObject();
  }
  if (!answer.locals.empty()) WriteLocal(answer.locals[index], decision.call, out.Key("local"));
  out.EndObject();
}

void WriteEnds(const Graph& graph, const Plan& plan, Notation notation, JsonWriter& out) {
  const Spelling spelling(graph.mesh().axes(), notation);
  out.Key("inputs").BeginObject();
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const auto& input = graph.tensors()[i];
    WriteLayout(plan.inputs[i], input.spec.dims(), spelling, out.Key(input.name));
  }
  out.EndObject().Key("outputs").BeginList();
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const auto& output = graph.tensors()[graph.outputs()[i].tensor];
    out.BeginObject().Key("ref").String(output.name);
    WriteLayout(plan.outputs[i].layout, output.spec.dims(), spelling, out.Key("placements"));
    WriteSteps(plan.outputs[i].reshard, output.spec.dims(), spelling, out.Key("steps"));
    if (plan.outputs[i].routing) out.Key("routing").Int(*plan.outputs[i].routing);
    out.EndObject();
  }
  out.EndList();
}

void WriteTotals(const Totals& totals, JsonWriter& out) {
  WriteCost(totals.cost, out.Key("cost"));
  out.Key("compute_seconds").Float(totals.compute_seconds);
  WriteCost(totals.saved, out.Key("saved_by_sharing"));
  out.Key("peak_bytes").Int(totals.peak_bytes).Key("fits").Bool(totals.fits);
}

void WriteBaseline(const std::optional<Totals>& totals, JsonWriter& out) {
  if (!totals) return void(out.Null());
  WriteTotals(*totals, out.BeginObject());
  out.EndObject();
}

void WritePeakTensors(const Graph& graph, const Plan& plan, JsonWriter& out) {
  out.List(absl::MakeSpan(plan.at_peak).subspan(0, kMostPeakTensors), [&](const Holding& holding) {
    out.BeginObject().Key("ref").String(graph.tensors()[holding.tensor].name);
    out.Key("kind").String(kMemoryKindNames[static_cast<int>(holding.kind)]);
    out.Key("bytes").Int(holding.bytes).EndObject();
  });
}

}  // namespace

void WriteMembers(const PlanAnswer& answer, JsonWriter& out) {
  const Plan& plan = answer.plan;
  const PlanOptions& options = answer.options;
  WriteMesh(answer.graph.mesh(), out.Key("mesh"));
  out.Key("nodes").BeginList();
  for (size_t i = 0; i < plan.nodes.size(); ++i) WriteNode(answer, i, out);
  WriteEnds(answer.graph, plan, answer.notation, out.EndList());
  WriteTotals(plan.totals, out);
  out.Key("lower_bound");
  options.objective == Objective::kBytes ? out.Int(static_cast<int64_t>(plan.lower_bound))
                                         : out.Float(plan.lower_bound);
  if (!plan.totals.fits) out.Key("message").String(MisfitText(plan, *options.memory_limit));
  WritePeakTensors(answer.graph, plan, out.Key("peak_tensors"));
  WriteBaseline(plan.greedy, out.Key("greedy"));
  WriteBaseline(plan.data_parallel, out.Key("data_parallel"));
}

}  // namespace shardwise
