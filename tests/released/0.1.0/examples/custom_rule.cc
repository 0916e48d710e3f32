// Adds an op to the engine, with its shapes, its rule and a kernel, and proves the rule.
// docs/writing-a-rule.md goes through it.
#include <cstdio>
#include <cstdlib>
#include <string>

#include "api/engine.h"
#include "api/prover.h"
#include "engine/base/status.h"
#include "engine/op/infer.h"

namespace shardwise {
namespace {

absl::Status InferColumnMean(Call& call) {
  RETURN_IF_ERROR(ExpectDims(call, "x", 2));
  RETURN_IF_ERROR(ExpectFloating(call, "x"));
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

absl::Status Prove() {
  ASSIGN_OR_RETURN(Engine engine, Engine::Create());
  RETURN_IF_ERROR(engine.Register({.schema = "acme::column_mean(Tensor x) -> Tensor",
                                   .infer = InferColumnMean,
                                   .rule = ColumnMeanRule,
                                   .samples = {"f32[6,4]"}}));
  Prover prover(engine);
  RETURN_IF_ERROR(prover.AddKernel("column_mean", ColumnMeanKernel));
  ASSIGN_OR_RETURN(const auto reports, prover.ValidateAll({.ops = {"column_mean"}}));
  const Report& report = reports.front().report;
  if (report.verdict == Verdict::kOk) return absl::OkStatus();
  return Invalid(report.failures.empty() ? report.reason : report.failures.front().message);
}

}  // namespace
}  // namespace shardwise

int main() {
  const absl::Status status = shardwise::Prove();
  std::puts(status.ok() ? "column_mean is proven" : std::string(status.message()).c_str());
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
