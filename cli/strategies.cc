// shardwise strategies
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"

namespace shardwise::cli {
namespace {

void Print(Json description, const StrategiesAnswer& answer, Printer& out) {
  PrintTitle(description, answer.call.op().name, answer.mesh, out);
  if (answer.mesh.axes() > 1) out.Text("  Along axis ").Text(answer.mesh.name(0)).Line(":");
  if (answer.fallback) PrintFallback(out);
  PrintStrategies(answer.strategies, answer.call, out.Line(), answer.notation);
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<StrategiesSettings>(arguments));
  const auto ask = [&](Json json) { return AnswerStrategies(context.engine(), json, settings); };
  return AnswerEach<StrategiesAnswer>(arguments, context, ask, Print);
}

}  // namespace

Command StrategiesCommand() {
  return {.name = "strategies",
          .summary = "List the placements that are right for a call on one mesh axis",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT..."},
          .flags = WithFlagsOf<StrategiesSettings>({kJson, kMesh}),
          .examples = {"call.json", "mm --mesh 4 'f32[64,32]' 'f32[32,16]'"},
          .run = Run};
}

}  // namespace shardwise::cli
