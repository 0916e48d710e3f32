// Registers an op with its rule, solves a call of it, and proves the rule with a kernel.
#include <cstdio>
#include <cstdlib>

#include "api/engine.h"
#include "api/prover.h"
#include "engine/layout/layout_text.h"
#include "engine/op/infer.h"
#include "examples/or_exit.h"

namespace shardwise {
namespace {

// scale_rows(x, scale)[i, j] = x[i, j] * scale[i]
OpDef ScaleRows() {
  return {
      .schema = "demo::scale_rows(Tensor x, Tensor scale) -> Tensor",
      .infer = [](Call& call) { return InferFactors(call, "ij,i->ij", call.Tensor("x").dtype); },
      .rule = [](const Call&,
                 Strategies& s) { s.Factors("ij,i->ij").LinearInEach({"x", "scale"}); },
  };
}

void ScaleRowsKernel(const Call& /*call*/, Tensors& t) {
  ForEachIndex(t.Out().shape(),
               [&](const IntList& i) { t.Out().at(i) = t.In("x").at(i) * t.In("scale")[i[0]]; });
}

bool RuleIsRight() {
  Engine engine = OrExit(Engine::Create());
  OrExit(engine.Register(ScaleRows()));

  const Mesh mesh = OrExit(Mesh::Create({.shape = {2, 4}}));
  const TensorSpec x = {.shape = {64, 32}, .layout = {Placement::Shard(0), Placement::Shard(1)}};
  const Request request = {.op = "demo::scale_rows", .args = {x, TensorSpec{.shape = {64}}}};
  const auto decision = OrExit(engine.Solve(request, mesh));
  const Layout result = decision->final_layouts.back();
  const ReshardPlan gather = OrExit(PlanReshard(x, Layout(), mesh));

  Prover prover(engine);
  OrExit(prover.AddKernel("demo::scale_rows", ScaleRowsKernel));
  const Report report = OrExit(prover.ValidateCall(request, mesh));

  std::printf("the result is %s for %ld bytes, where gathering x takes %ld; %ld strategies ran\n",
              ToString(result, mesh).c_str(), decision->cost.bytes, gather.cost.bytes,
              report.checked);
  return result == x.layout && decision->cost.bytes == 0 && report.verdict == Verdict::kOk;
}

}  // namespace
}  // namespace shardwise

int main() { return shardwise::RuleIsRight() ? EXIT_SUCCESS : EXIT_FAILURE; }
