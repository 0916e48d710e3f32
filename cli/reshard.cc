// shardwise reshard
#include "api/render/reshard.h"

#include "api/render/decision.h"
#include "cli/answer_loop.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "engine/base/status.h"

namespace shardwise::cli {
namespace {

void Print(Json description, const ReshardAnswer& answer, Objective objective, Printer& out) {
  const ReshardDescription& reshard = answer.description;
  render::PrintTitle(ToString(reshard.tensor), reshard.mesh, reshard.to_mesh,
                     PrintId(description, out));
  if (!answer.plan.steps.empty()) render::StepsTable(answer).Print(out.Line());
  PrintCost(answer.plan.cost, answer.plan.exact, out.Line());
  if (const auto other = AnswerReshard(answer.description, {objective, Features::All()});
      other.ok()) {
    SuggestFeatures(answer.plan.cost, other->plan.cost, objective, out);
  }
  if (answer.local) render::PrintLocal(*answer.local, nullptr, out.Line());
}

absl::StatusOr<Exit> Run(const Arguments& arguments, Context& context) {
  ASSIGN_OR_RETURN(const auto settings, ReadSettings<ReshardSettings>(arguments));
  const auto ask = [&](Json json) { return AnswerReshard(json, settings); };
  const auto print = [&](Json json, const ReshardAnswer& answer, Printer& out) {
    Print(json, answer, settings.objective, out);
  };
  return AnswerEach<ReshardAnswer>(arguments, context, ask, print);
}

}  // namespace

Command ReshardCommand() {
  return {.name = "reshard",
          .summary = "Find the cheapest collectives between two placements of a tensor",
          .usages = {"[OPTIONS] FILE...", "[OPTIONS] --mesh MESH TENSOR --to PLACEMENTS"},
          .flags = WithFlagsOf<ReshardSettings>(
              {kJson,
               kMesh,
               {kTo.name, kTo.value, "With --mesh: where the tensor must end up"},
               kToMesh}),
          .examples = {"reshard.json", "--mesh dp=2,tp=4 'bf16[4096,1024]@P,S(1)' --to 'S(0),R'"},
          .run = Run};
}

}  // namespace shardwise::cli
