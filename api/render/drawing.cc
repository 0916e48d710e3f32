// Draws each tensor of a call or a reshard, in each layout that it passes through.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "api/render/answers.h"
#include "api/render/decision.h"
#include "api/render/display.h"
#include "api/render/picture.h"
#include "api/render/reshard.h"

namespace shardwise::render {
namespace {

constexpr int kMostTensors = 12;

struct Stage {
  std::string when;
  Layout layout;
};

// Stages in a row that are alike share a drawing.
void DrawStages(std::string_view name, const TensorSpec& tensor, std::vector<Stage> stages,
                const Mesh& mesh, Printer& out) {
  for (int i = 0; i < stages.size(); ++i) {
    const auto& [when, layout] = stages[i];
    if (i + 1 < stages.size() && stages[i + 1].layout == layout) {
      stages[i + 1].when = absl::StrCat(when, " and ", stages[i + 1].when);
      continue;
    }
    const Cell placements = LayoutCell(layout, mesh.axes());
    out.Line();
    if (!name.empty())
      out.Text(name, Style::kStrong).Text(absl::StrCat(", ", ToString(tensor), ", "));
    out.Text(when, Style::kStrong).Text(": ").Line(placements.text, placements.style).Line();
    DrawPieces(tensor, layout, mesh, out);
  }
}

void DrawCall(const SolveAnswer& answer, Printer& out) {
  const Decision& decision = *answer.decision;
  const Call& call = decision.call;
  PrintTitle(call.op().name, answer.mesh, out);
  if (decision.fallback) PrintFallback(out);
  std::vector<bool> is_written(call.inputs().size());
  for (const Write& write : call.writes()) is_written[write.input] = write.output < 0;
  int tensors = 0;
  for (int slot = 0; slot < call.slots().size(); ++slot) {
    const Slot& tensor = call.slots()[slot];
    if (!tensor || ++tensors > kMostTensors) continue;
    const bool is_input = slot < call.inputs().size();
    std::vector<Stage> stages;
    if (is_input) stages.push_back({"before", tensor->layout});
    stages.push_back({"in the kernel", decision.strategy.layouts[slot]});
    if (!is_input || is_written[slot]) stages.push_back({"after", decision.final_layouts[slot]});
    DrawStages(call.SlotName(slot), *tensor, std::move(stages), answer.mesh, out);
  }
  if (tensors > kMostTensors) {
    out.Line().Line(
        absl::StrCat("Only the first ", kMostTensors, " of ", tensors, " tensors are drawn."));
  }
  for (const Reshard& reshard : decision.reshards) {
    PrintDispatches(TensorName(call, reshard.slot), reshard.plan, answer.mesh, out);
  }
  PrintCost(decision.cost, decision.exact, out.Line());
}

void DrawReshard(const ReshardAnswer& answer, Printer& out) {
  const ReshardDescription& reshard = answer.description;
  PrintTitle(ToString(reshard.tensor), reshard.mesh, reshard.to_mesh, out);
  if (reshard.to_mesh) {
    DrawStages("", reshard.tensor, {{"before", reshard.tensor.layout}}, reshard.mesh, out);
    DrawStages("", reshard.tensor, {{"after", reshard.to}}, *reshard.to_mesh, out);
    return PrintCost(answer.plan.cost, answer.plan.exact, out.Line());
  }
  if (reshard.to == reshard.tensor.layout) {
    return DrawStages("", reshard.tensor, {{"placements", reshard.to}}, reshard.mesh, out);
  }
  DrawStages("", reshard.tensor, {{"before", reshard.tensor.layout}, {"after", reshard.to}},
             reshard.mesh, out);
  PrintDispatches("tensor", answer.plan, reshard.mesh, out);
  PrintCost(answer.plan.cost, answer.plan.exact, out.Line());
}

}  // namespace

void PrintAnswer(const ShowAnswer& answer, Printer& out) {
  const auto* call = std::get_if<SolveAnswer>(&answer);
  call != nullptr ? DrawCall(*call, out) : DrawReshard(std::get<ReshardAnswer>(answer), out);
}

}  // namespace shardwise::render

namespace shardwise {

std::string Render(const ShowAnswer& answer, Markup markup) {
  return render::Printed(markup, [&](render::Printer& out) { PrintAnswer(answer, out); });
}

}  // namespace shardwise
