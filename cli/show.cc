// shardwise show
#include "api/render/answers.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/one_line.h"
#include "cli/operand.h"
#include "engine/base/status.h"
#include "engine/layout/layout_text.h"

namespace shardwise::cli {
namespace {

void Print(Json description, const ShowAnswer& answer, Printer& out) {
  render::PrintAnswer(answer, PrintId(description, out));
}

// A lone tensor with no --to stays where it is. Faults are left for the reading proper.
Arguments WithDefaultTarget(Arguments arguments) {
  if (!arguments.Has(kMesh) || arguments.Has(kTo) || arguments.Has(kToMesh) ||
      arguments.operands.size() != 1)
    return arguments;
  const absl::StatusOr<Mesh> mesh = ParseMesh(arguments.Value(kMesh));
  Request request;
  if (!mesh.ok() || !ParseOperand(arguments.operands[0], *mesh, request).ok() ||
      request.args.empty()) {
    return arguments;
  }
  if (const auto* tensor = request.args[0].If<TensorSpec>()) {
    arguments.flags[kTo.name] = {ToString(tensor->layout, *mesh)};
  }
  return arguments;
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<ShowSettings>(arguments));
  const auto ask = [&](Json json) { return AnswerShow(context.engine(), json, settings); };
  return AnswerEach<ShowAnswer>(WithDefaultTarget(arguments), context, ask, Print);
}

}  // namespace

Command ShowCommand() {
  return {.name = "show",
          .summary = "Draw which rank holds which piece, before and after",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT...",
                     "[OPTIONS] --mesh MESH TENSOR [--to PLACEMENTS]"},
          .flags = WithFlagsOf<ShowSettings>({kJson, kMesh, kTo, kToMesh}),
          .examples = {"--mesh dp=2,tp=4 'bf16[4096,1024]@S(0),S(1)'",
                       "mm --mesh 4 'f32[8,6]@S(1)' 'f32[6,8]@S(0)' --to R"},
          .run = Run};
}

}  // namespace shardwise::cli
