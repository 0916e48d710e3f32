#include "api/render/decision.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "api/render/display.h"

namespace shardwise::render {
namespace {

void PrintTensors(const Decision& decision, int axes, Printer& out) {
  const Call& call = decision.call;
  std::vector<bool> is_written(call.inputs().size());
  for (const Write& write : call.writes()) is_written[write.input] = true;
  Table table({"tensor", "type", "before", "kernel", "after"});
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor) {
      table.Add({{call.SlotName(slot)}, {"None", Style::kFaint}});
      continue;
    }
    const bool is_input = slot < call.inputs().size();
    table.Add(
        {{call.SlotName(slot)},
         {ToString(*tensor)},
         is_input ? LayoutCell(tensor->layout, axes) : Cell(),
         LayoutCell(decision.strategy.layouts[slot], axes),
         !is_input || is_written[slot] ? LayoutCell(decision.final_layouts[slot], axes) : Cell()});
  }
  table.Print(out);
}

std::string ArgumentText(const Value& value, const Call& call) {
  if (const auto* tensor = value.If<TensorSpec>()) return VariableName(call, tensor->id);
  const auto* list = value.If<Value::List>();
  if (list == nullptr) return ToString(value);
  std::vector<std::string> entries;
  for (const Value& entry : *list) entries.push_back(ArgumentText(entry, call));
  return absl::StrCat("[", absl::StrJoin(entries, ", "), "]");
}

// "%1 = sub(%0, 4, alpha=1)".
std::string StepText(const Call& step, const Call& call) {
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

}  // namespace

void PrintDecision(const Decision& decision, const Mesh& mesh, Printer& out) {
  if (decision.fallback) PrintFallback(out);
  if (const Rewrite* rewrite = decision.strategy.rewrite) {
    out.Text("  Each rank runs the rewrite ").Text(rewrite->name, Style::kWarning).Line(".");
  }
  PrintTensors(decision, mesh.axes(), out.Line());
  Table steps = StepsTable();
  for (const Reshard& reshard : decision.reshards) {
    AddSteps(reshard.plan, mesh, steps, reshard.when == When::kBefore ? "before" : "after",
             TensorName(decision.call, reshard.slot));
  }
  if (!decision.reshards.empty()) steps.Print(out.Line());
  PrintCost(decision.cost, decision.exact, out.Line());
}

void PrintLocal(const LocalAnswer& local, const Call& call, Printer& out) {
  out.Text(absl::StrCat("rank ", local.rank), Style::kStrong);
  if (!local.coordinate) {
    out.Line(" is outside the mesh: it holds empty tensors and runs nothing.");
    return;
  }
  out.Text(" at ").Line(ToString(*local.coordinate)).Line();
  Table table({"tensor", "shape", "offsets"});
  for (int slot = 0; slot < local.pieces.size(); ++slot) {
    if (const std::optional<Piece>& piece = local.pieces[slot]) {
      table.Add({{call.SlotName(slot)}, {ToString(piece->shape)}, {ToString(piece->offsets)}});
    }
  }
  table.Print(out);
  out.Line();
  for (const Call& step : local.program.steps) out.Text("  ").Line(StepText(step, call));
  std::vector<std::string> results;
  results.reserve(local.program.results.size());
  for (const int variable : local.program.results) {
    results.push_back(variable >= 0 ? VariableName(call, variable) : "None");
  }
  if (!results.empty()) out.Text("  return ").Line(absl::StrJoin(results, ", "));
}

}  // namespace shardwise::render
