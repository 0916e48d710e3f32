#include "api/render/decision.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/render/display.h"
#include "engine/layout/layout_text.h"

namespace shardwise::render {
namespace {

void PrintTensors(const Decision& decision, Spelling spelling, Printer& out) {
  const Call& call = decision.call;
  // For each slot that has a layout afterwards, the tensor that it then is.
  std::vector<Slot> after(call.inputs().size());
  after.insert(after.end(), call.outputs().begin(), call.outputs().end());
  for (const Write& write : call.writes()) {
    after[write.input] =
        write.output >= 0 ? call.outputs()[write.output] : call.inputs()[write.input];
  }
  Table table({"tensor", "type", "before", "kernel", "after"});
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) {
      table.Add({{call.SlotName(slot)}, {"None", Style::kFaint}});
      continue;
    }
    const bool is_input = slot < call.inputs().size();
    table.Add({{call.SlotName(slot)},
               {ToString(*tensor)},
               is_input ? LayoutCell(tensor->layout, tensor->dims(), spelling) : Cell(),
               LayoutCell(decision.strategy.layouts[slot], tensor->dims(), spelling),
               after[slot] ? LayoutCell(decision.final_layouts[slot], after[slot]->dims(), spelling)
                           : Cell()});
  }
  table.Print(out);
}

std::string ArgumentText(const Value& value, const Call* call) {
  if (const auto* tensor = value.If<TensorSpec>()) return VariableName(call, tensor->id);
  const auto* list = value.If<Value::List>();
  if (list == nullptr) return ToString(value);
  std::vector<std::string> entries;
  for (const Value& entry : *list) entries.push_back(ArgumentText(entry, call));
  return absl::StrCat("[", absl::StrJoin(entries, ", "), "]");
}

// "%1 = sub(%0, 4, alpha=1)".
std::string StepText(const Call& step, const Call* call) {
  std::vector<std::string> results;
  for (const Slot& output : step.outputs()) {
    results.push_back(output ? VariableName(call, output->id) : "_");
  }
  std::vector<std::string> arguments;
  for (const Parameter& parameter : step.schema().arguments) {
    arguments.push_back(absl::StrCat(parameter.is_keyword_only ? parameter.name + "=" : "",
                                     ArgumentText(step.Argument(arguments.size()), call)));
  }
  return absl::StrCat(absl::StrJoin(results, ", "), results.empty() ? "" : " = ", step.op().name,
                      "(", absl::StrJoin(arguments, ", "), ")");
}

// "0, 1, 2, …, 7".
std::string RanksText(absl::Span<const int64_t> ranks) {
  constexpr size_t kMostListed = 8;
  if (ranks.size() <= kMostListed) return absl::StrJoin(ranks, ", ");
  return absl::StrCat(absl::StrJoin(ranks.first(3), ", "), ", …, ", ranks.back());
}

// "%2 = all_reduce(%1, max) among ranks 0, 1".
std::string StepText(const CollectiveStep& step, const Call* call) {
  const Collective kind = step.collective;
  std::string text = absl::StrCat(VariableName(call, step.output.id), " = ", ToString(kind), "(",
                                  VariableName(call, step.input));
  if (kind == Collective::kAllReduce || kind == Collective::kReduceScatter) {
    absl::StrAppend(&text, ", ", ToString(step.reduce));
  }
  if (step.divisor != 1) absl::StrAppend(&text, " / ", step.divisor);
  absl::StrAppend(&text, ") as ", ToString(step.output.shape));
  return IsLocal(kind) ? text : absl::StrCat(text, ", among ranks ", RanksText(step.group));
}

std::string PlaceText(const std::optional<IntList>& coordinate) {
  return coordinate ? absl::StrCat(" at ", ToString(*coordinate)) : " not";
}

void PrintProgram(const Program& program, const Call* call, Printer& out) {
  for (size_t i = 0; i <= program.collectives.size(); ++i) {
    for (const Call& step : program.StepsBefore(i)) out.Text("  ").Line(StepText(step, call));
    if (i == program.collectives.size()) break;
    out.Text("  ").Line(StepText(program.collectives[i], call), Style::kStrong);
  }
  for (const auto [input, variable] : program.updates) {
    if (input == variable) continue;
    out.Text("  ")
        .Text(VariableName(call, input))
        .Text(" takes ")
        .Line(VariableName(call, variable));
  }
  std::vector<std::string> results;
  results.reserve(program.results.size());
  for (const int variable : program.results) {
    results.push_back(variable >= 0 ? VariableName(call, variable) : "None");
  }
  if (!results.empty()) out.Text("  return ").Line(absl::StrJoin(results, ", "));
}

}  // namespace

void PrintDispatches(std::string_view tensor, const ReshardPlan& plan, const Mesh& mesh,
                     Printer& out) {
  for (const Step& step : plan.steps) {
    if (step.collective != Collective::kAllToAll ||
        ((step.from.ragged_axes() | step.to.ragged_axes()) & step.axes) == 0) {
      continue;
    }
    out.Line()
        .Text("  ")
        .Text(tensor, Style::kStrong)
        .Text(" along ")
        .Text(AxesText(step.axes, mesh));
    out.Text(": ").Line(Narrate(step, mesh));
  }
}

void PrintDecision(const Decision& decision, const Mesh& mesh, Notation notation, Printer& out) {
  if (decision.fallback) PrintFallback(out);
  if (const std::string rewrite = RewriteName(decision.strategy); !rewrite.empty()) {
    out.Text("  Each rank runs the rewrite ").Text(rewrite, Style::kWarning).Line(".");
  }
  PrintTensors(decision, {mesh.axes(), notation}, out.Line());
  Table steps = StepsTable();
  for (const When when : {When::kBefore, When::kAfter}) {
    for (const Reshard& reshard : decision.reshards) {
      if (reshard.when != when) continue;
      AddSteps(reshard.plan, decision.call.slots()[reshard.slot]->dims(), mesh, notation, steps,
               when == When::kBefore ? "before" : "after", TensorName(decision.call, reshard.slot));
    }
    if (when == When::kBefore) AddSteps(decision.collectives, mesh, steps);
  }
  if (!decision.reshards.empty() || !decision.collectives.empty()) steps.Print(out.Line());
  for (const Reshard& reshard : decision.reshards) {
    PrintDispatches(TensorName(decision.call, reshard.slot), reshard.plan, mesh, out);
  }
  PrintCost(decision.cost, decision.exact, out.Line());
}

void PrintLocal(const LocalAnswer& local, const Call* call, Printer& out) {
  out.Text(absl::StrCat("rank ", local.rank), Style::kStrong);
  if (!local.coordinate && !local.to_coordinate) {
    out.Text(local.has_to_mesh ? " is outside both meshes" : " is outside the mesh");
    out.Line(": it holds empty tensors and runs nothing.");
    return;
  }
  out.Text(PlaceText(local.coordinate));
  if (local.has_to_mesh) {
    out.Text(" in the first mesh, and").Text(PlaceText(local.to_coordinate)).Text(" in the second");
  }
  out.Line().Line();
  if (local.assumes_routing) {
    out.Line("  Ragged pieces depend on the routing. These are of a balanced one.",
             Style::kWarning);
    out.Line();
  }
  Table table({"tensor", "shape", "offsets"});
  for (int slot = 0; slot < local.pieces.size(); ++slot) {
    if (const std::optional<Piece>& piece = local.pieces[slot]) {
      const bool is_strided = slot < local.stretches.size() && !local.stretches[slot].empty();
      table.Add({{call != nullptr ? call->SlotName(slot)
                  : slot == 0     ? "tensor"
                                  : "result"},
                 {ToString(piece->shape)},
                 {absl::StrCat(ToString(piece->offsets), is_strided ? ", in strides" : "")}});
    }
  }
  table.Print(out);
  PrintProgram(local.program, call, out.Line());
}

}  // namespace shardwise::render
