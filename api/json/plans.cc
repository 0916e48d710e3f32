// The answer of plan.
#include <map>
#include <string>
#include <string_view>

#include "api/json/answers.h"
#include "api/settings.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

constexpr size_t kMostPeakTensors = 20;

// The graph's node that runs at `moment`, or that what runs then is recomputed for.
int NodeAt(const Plan& plan, size_t moment) {
  while (plan.IsRepeat(moment)) ++moment;
  return plan.OriginOf(moment);
}

// The call's tensors that are recomputed ones, by the names that the graph has for them.
void WriteRenamed(const PlanAnswer& answer, const Call& call, JsonWriter& out) {
  const Recomputation& recomputation = *answer.plan.recomputation;
  std::map<std::string_view, std::string_view> renamed;
  for (const Slot& tensor : call.slots()) {
    if (!tensor) continue;
    const std::string& old = answer.graph.tensors()[recomputation.tensor_origins[tensor->id]].name;
    const std::string& name = recomputation.graph.tensors()[tensor->id].name;
    if (name != old) renamed[old] = name;
  }
  if (renamed.empty()) return;
  out.Key("renamed").BeginObject();
  for (const auto& [old, name] : renamed) out.Key(old).String(name);
  out.EndObject();
}

void WriteNodeMembers(const PlanAnswer& answer, size_t moment, JsonWriter& out) {
  const Plan& plan = answer.plan;
  const PlannedNode& node = plan.nodes[moment];
  const Decision& decision = node.decision;
  const auto name_of = [&](int tensor) {
    return plan.GraphOf(answer.graph).tensors()[tensor].name;
  };
  const auto write_reshard = [&](size_t i) {
    out.Key("ref").String(name_of(decision.call.slots()[decision.reshards[i].slot]->id));
    if (node.shared_with[i]) out.Key("shared_with").Int(NodeAt(plan, *node.shared_with[i]));
    if (node.is_kept[i]) out.Key("kept").Bool(true);
    if (node.sent_as[i]) out.Key("dtype").String(ToString(*node.sent_as[i]));
  };
  WriteDecisionMembers(decision, {answer.graph.mesh().axes(), answer.notation}, out, write_reshard);
  out.Key("compute_seconds").Float(node.compute_seconds);
  if (node.routing) out.Key("routing").Int(*node.routing);
  if (node.reads_routing) out.Key("reads_routing").Bool(true);
  if (node.is_replaced) {
    WriteCallMembers(decision.call, name_of, out.Key("replacement").BeginObject());
    out.EndObject();
  }
  if (plan.recomputation) WriteRenamed(answer, decision.call, out);
  if (!answer.locals.empty()) WriteLocal(answer.locals[moment], decision.call, out.Key("local"));
}

// One entry for each of the graph's nodes, with those that run again just before it.
void WriteNodes(const PlanAnswer& answer, JsonWriter& out) {
  const Plan& plan = answer.plan;
  out.BeginList();
  for (size_t moment = 0; moment < plan.nodes.size(); ++moment) {
    out.BeginObject();
    if (plan.IsRepeat(moment)) {
      out.Key("recomputed").BeginList();
      for (; plan.IsRepeat(moment); ++moment) {
        WriteNodeMembers(answer, moment, out.BeginObject().Key("node").Int(plan.OriginOf(moment)));
        out.EndObject();
      }
      out.EndList();
    }
    WriteNodeMembers(answer, moment, out);
    out.EndObject();
  }
  out.EndList();
}

void WriteSchedule(const Schedule& schedule, JsonWriter& out) {
  out.BeginObject().Key("transfers").List(schedule.transfers, [&](const auto& members) {
    out.List(members, [&](Schedule::Member member) { out.Ints({member.node, member.reshard}); });
  });
  out.Key("actions").List(schedule.actions, [&](Schedule::Action action) {
    out.Ints({action.moment, action.transfer});
  });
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
    if (plan.outputs[i].sent_as) out.Key("dtype").String(ToString(*plan.outputs[i].sent_as));
    out.EndObject();
  }
  out.EndList();
}

void WriteTotals(const Totals& totals, JsonWriter& out) {
  WriteCost(totals.cost, out.Key("cost"));
  if (totals.step_seconds) out.Key("step_seconds").Float(*totals.step_seconds);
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
  WriteNodes(answer, out.Key("nodes"));
  WriteEnds(answer.graph, plan, answer.notation, out);
  WriteTotals(plan.totals, out);
  out.Key("lower_bound");
  options.objective == Objective::kBytes ? out.Int(static_cast<int64_t>(plan.lower_bound))
                                         : out.Float(plan.lower_bound);
  if (!plan.totals.fits) out.Key("message").String(MisfitText(plan, *options.memory_limit));
  WritePeakTensors(plan.GraphOf(answer.graph), plan, out.Key("peak_tensors"));
  WriteBaseline(plan.greedy, out.Key("greedy"));
  WriteBaseline(plan.data_parallel, out.Key("data_parallel"));
  if (plan.unlike_layers) WriteBaseline(plan.unlike_layers, out.Key("free_layers"));
  if (options.parameter_dtype)
    out.Key("parameter_dtype").String(ToString(*options.parameter_dtype));
  if (options.reduce_dtype) out.Key("reduce_dtype").String(ToString(*options.reduce_dtype));
  if (plan.schedule) {
    out.Key("step_lower_bound").Float(plan.step_lower_bound);
    WriteSchedule(*plan.schedule, out.Key("schedule"));
  }
  if (answer.meshes.empty()) return;
  out.Key("meshes").List(answer.meshes, [&](const MeshTotals& tried) {
    WriteMesh(tried.mesh, out.BeginObject().Key("mesh"));
    WriteTotals(tried.totals, out);
    out.EndObject();
  });
}

}  // namespace shardwise
