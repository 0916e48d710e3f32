// shardwise explain
#include "api/render/answers.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "engine/base/status.h"

namespace shardwise::cli {
namespace {

void Print(Json description, const ExplainAnswer& answer, Printer& out) {
  render::PrintAnswer(answer, PrintId(description, out));
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<ExplainSettings>(arguments));
  const auto ask = [&](Json json) { return AnswerExplain(context.engine(), json, settings); };
  return AnswerEach<ExplainAnswer>(arguments, context, ask, Print);
}

}  // namespace

Command ExplainCommand() {
  return {.name = "explain",
          .summary = "Say why a strategy won, or walk through a reshard",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT...",
                     "[OPTIONS] --mesh MESH TENSOR --to PLACEMENTS"},
          .flags = WithFlagsOf<ExplainSettings>({kJson, kMesh, kTo, kToMesh}),
          .examples = {"view --mesh tp=4 'f32[8,24]@S(1)' '[8,6,4]'",
                       "--mesh dp=2,tp=4 'bf16[4096,1024]@P,S(1)' --to 'S(0),R'"},
          .run = Run};
}

}  // namespace shardwise::cli
