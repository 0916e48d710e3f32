// shardwise solve
#include "api/render/decision.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "engine/base/status.h"

namespace shardwise::cli {
namespace {

void Print(Json description, const SolveAnswer& answer, const Engine& engine,
           SolveSettings settings, Printer& out) {
  const Decision& decision = *answer.decision;
  PrintTitle(description, decision.call.op().name, answer.mesh, out);
  PrintDecision(decision, answer.mesh, answer.notation, out);
  settings = {settings.objective, settings.strict, settings.no_rule, std::nullopt, Features::All()};
  if (const auto other = AnswerSolve(engine, description, settings); other.ok()) {
    SuggestFeatures(decision.cost, other->decision->cost, settings.objective, out);
  }
  if (answer.local) PrintLocal(*answer.local, &decision.call, out.Line());
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<SolveSettings>(arguments));
  const auto ask = [&](Json json) { return AnswerSolve(context.engine(), json, settings); };
  const auto print = [&](Json json, const SolveAnswer& answer, Printer& out) {
    Print(json, answer, context.engine(), settings, out);
  };
  return AnswerEach<SolveAnswer>(arguments, context, ask, print);
}

}  // namespace

Command SolveCommand() {
  return {.name = "solve",
          .summary = "Find the strategy that reshards least",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH OP ARGUMENT..."},
          .flags = WithFlagsOf<SolveSettings>({kJson, kMesh, kTo}),
          .examples = {"call.json --objective bytes --rank 3",
                       "mm --mesh dp=2,tp=4 'bf16[4096,1024]@S(0),R' 'bf16[1024,8192]@R,S(1)'"},
          .run = Run};
}

}  // namespace shardwise::cli
