#include "cli/plan_summary.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "cli/groups.h"
#include "cli/plan_recipe.h"
#include "engine/base/text.h"
#include "engine/plan/roofline.h"

namespace shardwise::cli {
namespace {

constexpr size_t kMostRows = 10;

// Empty if no rows go to their experts.
std::string ExpertParallelText(const PlanAnswer& answer) {
  AxisSet axes = 0;
  std::set<std::optional<int>> routings;
  for (const PlannedNode& node : answer.plan.nodes) {
    for (const Layout layout : node.decision.strategy.layouts) {
      for (const int axis : EachAxis(layout.ragged_axes())) {
        if (layout.pattern(axis) == Pattern::ByToken()) continue;
        axes |= 1U << axis;
        routings.insert(node.routing);
      }
    }
  }
  if (axes == 0) return "";
  const Mesh& mesh = answer.graph.mesh();
  return absl::StrCat("Tokens go to their experts along ", AxesText(axes, mesh), " in ",
                      Counted(routings.size(), "layer"), ", priced at a load factor of ",
                      mesh.options().load_factor, ".");
}

// Empty if nothing runs again.
std::string RecomputationText(const Plan& plan) {
  int64_t nodes = 0;
  double seconds = 0;
  for (size_t i = 0; i < plan.nodes.size(); ++i) {
    nodes += plan.IsRepeat(i);
    seconds += plan.IsRepeat(i) ? plan.nodes[i].decision.cost.seconds : 0;
  }
  if (nodes == 0) return "";
  return absl::StrCat("The backward pass recomputes ", Counted(nodes, "node"), ", in ",
                      SecondsText(seconds), ".");
}

std::string UniformityText(const Plan& plan, Objective objective) {
  if (!plan.unlike_layers || !plan.totals.fits) return "";
  const double free = Measure(*plan.unlike_layers, objective);
  const double percent =
      free > 0 ? std::round(1e3 * (Measure(plan.totals, objective) / free - 1)) / 10 : 0;
  return absl::StrCat("Repeated layers have one layout, which costs ",
                      percent > 0 ? absl::StrCat(percent, "%") : "under 0.1%",
                      " beside the best plan found with --layers free.");
}

// What a training engineer would take for granted, and the options have left out.
std::vector<Cell> Caveats(const PlanAnswer& answer) {
  const Graph& graph = answer.graph;
  const PlanOptions& options = answer.options;
  std::optional<DType> narrow;
  bool trains = false;
  for (const GraphOutput& output : graph.outputs()) {
    if (output.role != Role::kGradient) continue;
    trains = true;
    const DType dtype = options.reduce_dtype.value_or(graph.tensors()[output.tensor].spec.dtype);
    if (ByteSize(dtype) < 4) narrow = dtype;
  }
  std::vector<Cell> caveats;
  if (trains && options.optimizer_state == 0) {
    caveats.push_back(
        {"Optimizer state is not counted: for Adam, give --optimizer-state 8.", Style::kWarning});
  }
  if (narrow && answer.plan.schedule) {
    caveats.push_back({absl::StrCat("Gradients are reduced in ", ToString(*narrow),
                                    "; --reduce-dtype float32 loses less."),
                       Style::kWarning});
  }
  return caveats;
}

std::vector<Cell> Sentences(const PlanAnswer& answer) {
  const Plan& plan = answer.plan;
  const PlanOptions& options = answer.options;
  const Totals& totals = plan.totals;
  std::vector<Cell> sentences;
  if (totals.fits) {
    const bool is_timed = options.objective == Objective::kSeconds;
    const double measure = Measure(totals, options.objective);
    const std::string cost = is_timed ? absl::StrCat("takes ", SecondsText(measure))
                                      : absl::StrCat("sends ", BytesText(totals.cost.bytes));
    const std::string gap =
        GapText(measure, is_timed && plan.schedule ? plan.step_lower_bound : plan.lower_bound);
    const std::string limit =
        options.memory_limit ? absl::StrCat(" of its ", BytesText(*options.memory_limit)) : "";
    sentences.push_back({absl::StrCat("The plan ", cost, ", ", gap, ". A rank holds at most ",
                                      BytesText(totals.peak_bytes), limit, "."),
                         Style::kGood});
  } else {
    sentences.push_back(
        {absl::StrCat("No plan was found that fits the memory limit of ",
                      BytesText(*options.memory_limit), ". The smallest peak found is ",
                      BytesText(totals.peak_bytes), " (", totals.peak_bytes, " bytes)."),
         Style::kBad});
  }
  if (totals.saved.bytes > 0) {
    sentences.push_back(
        {absl::StrCat("Of its cost, shared reshards save ", BytesText(totals.saved.bytes), " and ",
                      SecondsText(totals.saved.seconds), ".")});
  }
  for (const std::string& text :
       {options.uniform_layers ? AxisRolesText(answer) : "", ExpertParallelText(answer),
        RecomputationText(plan), UniformityText(plan, options.objective)}) {
    if (!text.empty()) sentences.push_back({text});
  }
  std::ranges::move(Caveats(answer), std::back_inserter(sentences));
  std::set<std::string> fallbacks;
  for (const PlannedNode& node : plan.nodes) {
    if (node.decision.fallback) fallbacks.insert(node.decision.call.op().name);
  }
  if (!fallbacks.empty()) {
    sentences.push_back({absl::StrCat("Fallback: with no rule, these run on whole tensors: ",
                                      absl::StrJoin(fallbacks, ", "), "."),
                         Style::kWarning});
  }
  return sentences;
}

Section TotalsSection(std::string title, std::string subject) {
  return {std::move(title),
          {std::move(subject), "step", "time", "compute", "communication", "bytes sent",
           "peak memory", ""}};
}

// A plan that is scheduled has a step's time, beside that of all its work in a row.
void AddTotals(std::string name, const Totals& totals, Section& section) {
  const double moving = totals.cost.bytes > 0 ? totals.cost.seconds - totals.compute_seconds : 0;
  if (totals.step_seconds) section.headings[2] = "with no overlap";
  section.rows.push_back({{std::move(name), section.rows.empty() ? Style::kStrong : Style::kPlain},
                          Figure(totals.step_seconds ? SecondsText(*totals.step_seconds) : ""),
                          Figure(SecondsText(totals.cost.seconds)),
                          Figure(SecondsText(totals.compute_seconds)),
                          Figure(SecondsText(moving)),
                          Figure(BytesText(totals.cost.bytes)),
                          Figure(BytesText(totals.peak_bytes)),
                          {totals.fits ? "" : "does not fit", Style::kBad}});
}

Section Comparison(const Plan& plan) {
  Section section = TotalsSection("Beside simpler plans", "plan");
  for (const auto& [name, totals] : {std::pair("this plan", std::optional(plan.totals)),
                                     std::pair("op-by-op greedy", plan.greedy),
                                     std::pair("data parallel", plan.data_parallel)}) {
    if (totals) AddTotals(name, *totals, section);
  }
  return section;
}

Section Meshes(const std::vector<MeshTotals>& tried) {
  Section section = TotalsSection("The meshes that were tried", "mesh");
  for (const auto& [mesh, totals] : tried) {
    const bool is_reordered = !mesh.options().ranks.empty();
    AddTotals(absl::StrCat(MeshText(mesh), is_reordered ? ", first axis innermost" : ""), totals,
              section);
  }
  return section;
}

Section Inputs(const Graph& graph, const Plan& plan, bool with_parameters) {
  Groups groups;
  for (const GraphInput& input : graph.inputs()) {
    if (input.role == Role::kParameter && !with_parameters) continue;
    const GraphTensor& tensor = graph.tensors()[input.tensor];
    const Layout layout = plan.inputs[input.tensor];
    groups.Add(tensor.name, {{ToString(tensor.spec)}, LayoutCell(layout, graph.mesh().axes())},
               {.bytes = PieceBytes(tensor.spec, layout, graph.mesh())});
  }
  return {with_parameters ? "Parameters and other inputs" : "Other inputs",
          {"name", "type", "placements", "count", "on a rank"},
          RowsOf(groups.all(), /*with_names=*/true, /*with_time=*/false)};
}

// Visits the reshards that communicate, but not again those that are shared.
void ForEachReshard(const Graph& graph, const Plan& plan,
                    absl::FunctionRef<void(const GraphTensor&, const ReshardPlan&)> visit) {
  const auto offer = [&](int tensor, const ReshardPlan& reshard) {
    if (reshard.cost.bytes > 0) visit(graph.tensors()[tensor], reshard);
  };
  for (const PlannedNode& node : plan.nodes) {
    for (size_t i = 0; i < node.shared_with.size(); ++i) {
      const Reshard& reshard = node.decision.reshards[i];
      if (!node.shared_with[i]) offer(node.decision.call.slots()[reshard.slot]->id, reshard.plan);
    }
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    offer(graph.outputs()[i].tensor, plan.outputs[i].reshard);
  }
}

Section CollectivesByAxis(const Graph& graph, const Plan& plan, Objective objective) {
  Groups groups;
  const auto add = [&](Collective collective, AxisSet axes, const Cost& cost) {
    if (IsLocal(collective) || cost.bytes == 0) return;
    groups.Add("", {{AxesText(axes, graph.mesh())}, {std::string(ToString(collective))}}, cost);
  };
  ForEachReshard(graph, plan, [&](const GraphTensor&, const ReshardPlan& reshard) {
    for (const Step& step : reshard.steps) add(step.collective, step.axes, step.cost);
  });
  for (const PlannedNode& node : plan.nodes) {
    for (const auto& [collective, axes, cost] : node.decision.collectives)
      add(collective, axes, cost);
  }
  std::vector<Group> sorted = groups.Largest(objective, groups.all().size());
  std::ranges::stable_sort(sorted, {}, [](const Group& group) { return group.cells[0].text; });
  return {"Collectives by axis",
          {"axes", "collective", "count", "bytes", "time"},
          RowsOf(sorted, /*with_names=*/false, /*with_time=*/true)};
}

Section Reshards(const Graph& graph, const Plan& plan, Objective objective) {
  const int axes = graph.mesh().axes();
  Groups groups;
  ForEachReshard(graph, plan, [&](const GraphTensor& tensor, const ReshardPlan& reshard) {
    groups.Add(tensor.name,
               {{ToString(tensor.spec)},
                LayoutCell(reshard.steps.front().from, axes),
                LayoutCell(reshard.steps.back().to, axes)},
               reshard.cost);
  });
  return {"The dearest reshards",
          {"tensor", "type", "from", "to", "count", "bytes", "time"},
          RowsOf(groups.Largest(objective, kMostRows), /*with_names=*/true, /*with_time=*/true)};
}

Section Peak(const Graph& graph, const Plan& plan) {
  Groups groups;
  for (const Holding& holding : plan.at_peak) {
    const GraphTensor& tensor = graph.tensors()[holding.tensor];
    groups.Add(tensor.name,
               {{std::string(kMemoryKindNames[static_cast<int>(holding.kind)])},
                {ToString(tensor.spec)},
                LayoutCell(holding.layout, graph.mesh().axes())},
               {.bytes = holding.bytes});
  }
  const std::string when = plan.peak_moment == graph.nodes().size()
                               ? "after the last node"
                               : absl::StrCat("node ", plan.OriginOf(plan.peak_moment), ", ",
                                              graph.nodes()[plan.peak_moment].call.op().name);
  return {absl::StrCat("The largest tensors at the peak (", when, ")"),
          {"tensor", "kind", "type", "placements", "count", "on a rank"},
          RowsOf(groups.Largest(Objective::kBytes, kMostRows), /*with_names=*/true,
                 /*with_time=*/false)};
}

}  // namespace

PlanSummary Summarise(const PlanAnswer& answer) {
  const Plan& plan = answer.plan;
  const Graph& graph = plan.GraphOf(answer.graph);
  const bool has_recipe = answer.options.uniform_layers;
  const Objective objective = answer.options.objective;
  return {.sentences = Sentences(answer),
          .comparison = Comparison(plan),
          .meshes = Meshes(answer.meshes),
          .recipe = has_recipe ? Recipe(answer) : Section(),
          .inputs = Inputs(graph, plan, /*with_parameters=*/!has_recipe),
          .collectives = CollectivesByAxis(graph, plan, objective),
          .reshards = Reshards(graph, plan, objective),
          .peak = Peak(graph, plan)};
}

std::string GapText(double cost, double lower_bound) {
  if (cost <= lower_bound * (1 + 1e-8)) return "which meets the lower bound";
  if (lower_bound == 0) return "with no lower bound but 0";
  return absl::StrCat("within ", std::ceil(1e4 * (cost / lower_bound - 1)) / 100,
                      "% of the lower bound");
}

}  // namespace shardwise::cli
