// Adds an op to the engine, with its shapes, its rule and a kernel. It solves a call of the op, and
// proves the rule. docs/writing-a-rule.md goes through it.
#include <cstdio>
#include <cstdlib>

#include "api/layouts.h"
#include "api/rules.h"
#include "api/validation.h"
#include "examples/or_exit.h"

namespace shardwise {
namespace {

absl::Status InferColumnMean(Call& call) {
  SHARDWISE_RETURN_IF_ERROR(ExpectDims(call, "x", 2));
  SHARDWISE_RETURN_IF_ERROR(ExpectFloating(call, "x"));
  call.AddOutput({call.Tensor("x").size(1)}, call.Tensor("x").dtype);
  return absl::OkStatus();
}

// The mean of the ranks' means is the whole mean only if their pieces are equal.
void ColumnMeanRule(const Call& /*call*/, Strategies& s) {
  s.Row().Shard(1, {"x"}).Shard(0, {"result"});
  s.Row().Shard(0, {"x"}).Partial(Reduce::kAvg, {"result"}).Even("x");
  s.LinearIn({"x"});
}

void ColumnMeanKernel(const Call& /*call*/, Tensors& t) {
  const Tensor& x = t.In("x");
  const auto rows = static_cast<double>(x.size(0));
  ForEachIndex({x.size(0), x.size(1)},
               [&](const IntList& i) { t.Out().at({i[1]}) += x.at(i) / rows; });
}

bool RuleIsRight() {
  Engine engine = OrExit(Engine::Create());
  OrExit(engine.Register({.schema = "acme::column_mean(Tensor x) -> Tensor",
                          .infer = InferColumnMean,
                          .rule = ColumnMeanRule,
                          .samples = {"f32[6,4]"}}));

  const Mesh mesh = OrExit(Mesh::Create({.shape = {2, 4}}));
  const TensorSpec x = {.shape = {64, 32}, .layout = {Placement::Shard(0), Placement::Shard(1)}};
  const auto decision = OrExit(engine.Solve({.op = "column_mean", .args = {x}}, mesh));
  const ReshardPlan gather = OrExit(PlanReshard(x, Layout(), mesh));
  std::printf("the result is %s for %ld bytes, where gathering x takes %ld\n",
              ToString(decision->final_layouts.back(), mesh).c_str(), decision->cost.bytes,
              gather.cost.bytes);

  Prover prover(engine);
  OrExit(prover.AddKernel("column_mean", ColumnMeanKernel));
  const Report report = OrExit(prover.ValidateAll({.ops = {"column_mean"}})).front().report;
  std::printf("%ld strategies ran, and %zu failed\n", report.checked, report.failures.size());
  for (const Failure& failure : report.failures) std::puts(failure.message.c_str());
  return decision->cost.bytes == 0 && report.verdict == Verdict::kOk;
}

}  // namespace
}  // namespace shardwise

int main() { return shardwise::RuleIsRight() ? EXIT_SUCCESS : EXIT_FAILURE; }
