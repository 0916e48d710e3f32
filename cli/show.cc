// shardwise show
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/one_line.h"
#include "cli/picture.h"
#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/op/value_text.h"

namespace shardwise::cli {
namespace {

constexpr int kMostTensors = 12;

struct Stage {
  std::string when;
  Layout layout;
};

// Stages in a row that are alike share a drawing.
void DrawStages(std::string_view name, const TensorSpec& tensor, std::vector<Stage> stages,
                const Mesh& mesh, Output& out) {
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

void DrawCall(Json description, const SolveAnswer& answer, Output& out) {
  const Decision& decision = answer.decision;
  const Call& call = decision.call;
  PrintTitle(description, call.op().name, answer.mesh, out);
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
  PrintCost(decision.cost, decision.exact, out.Line());
}

void DrawReshard(Json description, const ReshardAnswer& answer, Output& out) {
  const ReshardDescription& reshard = answer.description;
  PrintTitle(description, ToString(reshard.tensor), reshard.mesh, out);
  if (reshard.to == reshard.tensor.layout) {
    return DrawStages("", reshard.tensor, {{"placements", reshard.to}}, reshard.mesh, out);
  }
  DrawStages("", reshard.tensor, {{"before", reshard.tensor.layout}, {"after", reshard.to}},
             reshard.mesh, out);
  PrintCost(answer.plan.cost, answer.plan.exact, out.Line());
}

// A lone tensor with no --to stays where it is. Faults are left for the reading proper.
Arguments WithDefaultTarget(Arguments arguments) {
  if (!arguments.Has(kMesh) || arguments.Has(kTo) || arguments.operands.size() != 1)
    return arguments;
  const absl::StatusOr<Mesh> mesh = ParseMesh(arguments.Value(kMesh));
  Request request;
  if (!mesh.ok() || !ParseArguments(arguments.operands[0], mesh->axes(), request).ok() ||
      request.args.empty()) {
    return arguments;
  }
  if (const auto* tensor = request.args[0].If<TensorSpec>()) {
    arguments.flags[kTo.name] = {ToString(tensor->layout, *mesh)};
  }
  return arguments;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const SolveOptions options, ReadSolveOptions(arguments));
  bool is_first = true;
  const auto draw_one = [&](Json description, const auto& answer,
                            auto draw) -> absl::StatusOr<Exit> {
    if (!answer.ok()) return answer.status();
    if (!std::exchange(is_first, false)) context.out().Line();
    draw(description, *answer, context.out());
    return Exit::kFine;
  };
  return ForEachDescription(WithDefaultTarget(arguments), context, Exit::kFine, [&](Json json) {
    return DescribesReshard(json)
               ? draw_one(json, AnswerReshard(json, options.objective), DrawReshard)
               : draw_one(json, AnswerSolve(context.engine(), json, options), DrawCall);
  });
}

}  // namespace

Command ShowCommand() {
  return {.name = "show",
          .summary = "Draw which rank holds which piece, before and after",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT...",
                     "[OPTIONS] --mesh MESH TENSOR [--to PLACEMENTS]"},
          .flags = {kMesh, kTo, kObjective, kStrict, kNoRule},
          .examples = {"--mesh dp=2,tp=4 'bf16[4096,1024]@S(0),S(1)'",
                       "mm --mesh 4 'f32[8,6]@S(1)' 'f32[6,8]@S(0)' --to R"},
          .run = Run};
}

}  // namespace shardwise::cli
