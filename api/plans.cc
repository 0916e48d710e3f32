#include "api/plans.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/base/status.h"
#include "engine/wire/encode.h"

namespace shardwise {
namespace {

constexpr size_t kMostPeakTensors = 20;

absl::Status RefuseFallbacks(const Graph& graph, Json description) {
  for (int i = 0; i < graph.nodes().size(); ++i) {
    const Op& op = graph.nodes()[i].call.op();
    if (op.def().rule) continue;
    return description.Find("nodes").At(i).Error(
        op.name, " has no rule, and strict mode refuses to replicate it");
  }
  return absl::OkStatus();
}

void WriteNode(const PlanAnswer& answer, size_t index, JsonWriter& out) {
  const PlannedNode& node = answer.plan.nodes[index];
  const Decision& decision = node.decision;
  const auto write_reshard = [&](size_t i) {
    const int tensor = decision.call.slots()[decision.reshards[i].slot]->id;
    out.Key("ref").String(answer.graph().tensors()[tensor].name);
    if (node.shared_with[i]) out.Key("shared_with").Int(*node.shared_with[i]);
  };
  WriteDecisionMembers(decision, answer.graph().mesh().axes(), out.BeginObject(), write_reshard);
  out.Key("compute_seconds").Float(node.compute_seconds);
  if (!answer.locals.empty()) WriteLocal(answer.locals[index], decision.call, out.Key("local"));
  out.EndObject();
}

void WriteEnds(const Graph& graph, const Plan& plan, JsonWriter& out) {
  const int axes = graph.mesh().axes();
  out.Key("inputs").BeginObject();
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    WriteLayout(plan.inputs[i], axes, out.Key(graph.tensors()[i].name));
  }
  out.EndObject().Key("outputs").BeginList();
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    out.BeginObject().Key("ref").String(graph.tensors()[graph.outputs()[i].tensor].name);
    WriteLayout(plan.outputs[i].layout, axes, out.Key("placements"));
    WriteSteps(plan.outputs[i].reshard, axes, out.Key("steps"));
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

absl::StatusOr<PlanQuestion> ReadPlanQuestion(const Registry& registry, Json description,
                                              const PlanSettings& settings) {
  const auto started = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(GraphDescription read,
                   ReadGraphDescription(registry, description, settings.mesh));
  if (settings.strict) RETURN_IF_ERROR(RefuseFallbacks(read.graph, description));
  PlanOptions options = settings.options;
  if (!options.memory_limit) options.memory_limit = read.memory_limit;
  options.device = {settings.flops.value_or(read.device.flops),
                    settings.memory_bandwidth.value_or(read.device.memory_bandwidth)};
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started;
  options.time_limit_seconds -= std::min(spent.count(), std::max(options.time_limit_seconds, 0.0));
  return PlanQuestion{std::move(read), std::move(options)};
}

absl::StatusOr<PlanAnswer> AnswerPlan(const Engine& engine, Json description,
                                      const PlanSettings& settings) {
  ASSIGN_OR_RETURN(PlanQuestion question,
                   ReadPlanQuestion(engine.registry(), description, settings));
  PlanAnswer answer = {.question = std::move(question)};
  ASSIGN_OR_RETURN(answer.plan, description.Locate(PlanGraph(engine.registry(), answer.graph(),
                                                             answer.question.options)));
  if (!settings.rank) return answer;
  for (const PlannedNode& node : answer.plan.nodes) {
    ASSIGN_OR_RETURN(
        answer.locals.emplace_back(),
        description.Locate(ShareOf(engine, node.decision, answer.graph().mesh(), *settings.rank)));
  }
  return answer;
}

std::string MisfitText(const Plan& plan, int64_t memory_limit) {
  return absl::StrCat("no plan was found that fits the memory limit of ", memory_limit,
                      " bytes; the smallest peak found is ", plan.totals.peak_bytes, " bytes");
}

void WriteMembers(const PlanAnswer& answer, JsonWriter& out) {
  const Plan& plan = answer.plan;
  const PlanOptions& options = answer.question.options;
  WriteMesh(answer.graph().mesh(), out.Key("mesh"));
  out.Key("nodes").BeginList();
  for (size_t i = 0; i < plan.nodes.size(); ++i) WriteNode(answer, i, out);
  WriteEnds(answer.graph(), plan, out.EndList());
  WriteTotals(plan.totals, out);
  out.Key("lower_bound");
  options.objective == Objective::kBytes ? out.Int(static_cast<int64_t>(plan.lower_bound))
                                         : out.Float(plan.lower_bound);
  if (!plan.totals.fits) out.Key("message").String(MisfitText(plan, *options.memory_limit));
  WritePeakTensors(answer.graph(), plan, out.Key("peak_tensors"));
  WriteBaseline(plan.greedy, out.Key("greedy"));
  WriteBaseline(plan.data_parallel, out.Key("data_parallel"));
}

void WriteProblemAnswer(const optimise::Result& result, std::string& text) {
  JsonWriter out(text);
  out.BeginObject().Key("solution").List(result.solution, [&](int index) { out.Int(index); });
  out.Key("cost").Raw(absl::StrCat(result.cost));
  out.Key("lower_bound").Raw(absl::StrCat(result.lower_bound));
  out.Key("peak_usage").Raw(absl::StrCat(result.peak_usage));
  out.Key("fits").Bool(result.feasible).EndObject();
}

}  // namespace shardwise
