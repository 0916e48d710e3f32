#include "cli/plan_summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "cli/name_fold.h"
#include "engine/base/text.h"
#include "engine/plan/roofline.h"

namespace shardwise::cli {
namespace {

constexpr size_t kMostRows = 10;

Cell Figure(std::string text, Style style = Style::kPlain) {
  return {std::move(text), style, true};
}

// Like things, added up.
struct Group {
  Table::Row cells;  // What they have in common.
  NameFold names;
  int64_t count = 0;
  Cost total;
};

// In the order in which they first appear.
class Groups {
 public:
  // Groups by `cells`, and by `name` but for its numbers.
  void Add(std::string_view name, Table::Row cells, const Cost& amount) {
    std::vector<std::string> key = {NameFold::PatternOf(name)};
    for (const Cell& cell : cells) key.push_back(cell.text);
    const auto [place, is_new] = index_.try_emplace(std::move(key), groups_.size());
    if (is_new) groups_.push_back({.cells = std::move(cells)});
    Group& group = groups_[place->second];
    group.names.Add(name);
    ++group.count;
    group.total += amount;
  }

  const std::vector<Group>& all() const { return groups_; }

  std::vector<Group> Largest(Objective by, size_t most) const {
    std::vector<Group> largest = groups_;
    std::ranges::stable_sort(largest, std::greater<>(),
                             [&](const Group& group) { return Measure(group.total, by); });
    largest.resize(std::min(largest.size(), most));
    return largest;
  }

 private:
  std::vector<Group> groups_;
  std::map<std::vector<std::string>, size_t> index_;
};

// The names, what they have in common, their count, their bytes and perhaps their time.
std::vector<Table::Row> RowsOf(const std::vector<Group>& groups, bool with_names, bool with_time) {
  std::vector<Table::Row> rows;
  for (const Group& group : groups) {
    Table::Row& row = rows.emplace_back(group.cells);
    if (with_names) row.insert(row.begin(), {group.names.Text()});
    row.push_back(Figure(absl::StrCat(group.count)));
    row.push_back(Figure(BytesText(group.total.bytes)));
    if (with_time) row.push_back(Figure(SecondsText(group.total.seconds)));
  }
  return rows;
}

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

std::vector<Cell> Sentences(const PlanAnswer& answer) {
  const Plan& plan = answer.plan;
  const PlanOptions& options = answer.options;
  const Totals& totals = plan.totals;
  std::vector<Cell> sentences;
  if (totals.fits) {
    const std::string cost = options.objective == Objective::kSeconds
                                 ? absl::StrCat("takes ", SecondsText(totals.cost.seconds))
                                 : absl::StrCat("sends ", BytesText(totals.cost.bytes));
    const std::string gap = GapText(Measure(totals.cost, options.objective), plan.lower_bound);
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
  if (const std::string experts = ExpertParallelText(answer); !experts.empty()) {
    sentences.push_back({experts});
  }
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

Section Comparison(const Plan& plan) {
  Section section = {"Beside simpler plans",
                     {"plan", "time", "compute", "communication", "bytes sent", "peak memory", ""}};
  for (const auto& [name, totals] : {std::pair("this plan", std::optional(plan.totals)),
                                     std::pair("op-by-op greedy", plan.greedy),
                                     std::pair("data parallel", plan.data_parallel)}) {
    if (!totals) continue;
    const double moving =
        totals->cost.bytes > 0 ? totals->cost.seconds - totals->compute_seconds : 0;
    section.rows.push_back({{name, section.rows.empty() ? Style::kStrong : Style::kPlain},
                            Figure(SecondsText(totals->cost.seconds)),
                            Figure(SecondsText(totals->compute_seconds)),
                            Figure(SecondsText(moving)),
                            Figure(BytesText(totals->cost.bytes)),
                            Figure(BytesText(totals->peak_bytes)),
                            {totals->fits ? "" : "does not fit", Style::kBad}});
  }
  return section;
}

Section Inputs(const Graph& graph, const Plan& plan) {
  Groups groups;
  for (const GraphInput& input : graph.inputs()) {
    const GraphTensor& tensor = graph.tensors()[input.tensor];
    const Layout layout = plan.inputs[input.tensor];
    groups.Add(tensor.name, {{ToString(tensor.spec)}, LayoutCell(layout, graph.mesh().axes())},
               {.bytes = PieceBytes(tensor.spec, layout, graph.mesh())});
  }
  return {"Parameters and other inputs",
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
                               : absl::StrCat("node ", plan.peak_moment, ", ",
                                              graph.nodes()[plan.peak_moment].call.op().name);
  return {absl::StrCat("The largest tensors at the peak (", when, ")"),
          {"tensor", "kind", "type", "placements", "count", "on a rank"},
          RowsOf(groups.Largest(Objective::kBytes, kMostRows), /*with_names=*/true,
                 /*with_time=*/false)};
}

}  // namespace

PlanSummary Summarise(const PlanAnswer& answer) {
  const Graph& graph = answer.graph;
  const Plan& plan = answer.plan;
  const Objective objective = answer.options.objective;
  return {.sentences = Sentences(answer),
          .comparison = Comparison(plan),
          .inputs = Inputs(graph, plan),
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
