// Every built-in rule, proven by execution.
#include <cstdlib>

#include "catch2/catch_test_macros.hpp"
#include "engine/op/samples.h"
#include "engine/sim/trials.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

// The builds with sanitizers are many times slower, and .bazelrc sets this for them.
bool IsLight() { return std::getenv("SHARDWISE_SANITIZED") != nullptr; }

TEST_CASE("Every op of the registry is proven on its samples") {
  const Proving p;
  const std::vector<OpReport> reports =
      Must(p.prover.ValidateAll({.threads = 2, .light = IsLight()}));
  CHECK(reports.size() == p.engine.registry().ops().size());
  for (const auto& [op, report] : reports) {
    INFO(op->name << ": " << Complaints(report));
    CHECK(report.verdict == Verdict::kOk);
  }
}

SolveOptions DrawOptions(const Call& call, const Mesh& mesh, Random& random) {
  SolveOptions options = {.objective = random.OneIn(2) ? Objective::kBytes : Objective::kSeconds,
                          .inplace = random.OneIn(3) ? InPlace::kFollow : InPlace::kKeep,
                          .no_rule = random.OneIn(10)};
  for (const Slot& output : call.outputs()) {
    options.to.emplace_back();
    if (output && random.OneIn(2)) options.to.back() = DrawLayout(*output, mesh, random);
  }
  return options;
}

TEST_CASE("Random calls on random meshes are solved, and then simulated") {
  const Proving p;
  const Runtime runtime = p.prover.runtime();
  Random random(11);
  for (int i = 0; i < (IsLight() ? 300 : 4000); ++i) {
    const std::vector<Call> samples = Must(SampleCalls(*random.Pick(runtime.registry.ops())));
    REQUIRE_FALSE(samples.empty());
    Call call = random.Pick(samples);
    const Mesh mesh = DrawMesh(random);
    for (int slot = 0; slot < call.inputs().size(); ++slot) {
      if (call.inputs()[slot]) call.SetLayout(slot, DrawLayout(*call.inputs()[slot], mesh, random));
    }
    INFO(i << ": " << call.op().name << "(" << ArgumentsText(call) << ") on "
           << ToString(mesh.shape()));
    const SolveOptions options = DrawOptions(call, mesh, random);
    const Decision decision = Must(Solve(call, mesh, options));
    for (int output = 0; output < options.to.size(); ++output) {
      if (!options.to[output]) continue;
      CHECK(decision.final_layouts[call.inputs().size() + output] == *options.to[output]);
    }
    const std::vector<Trial> trials = Must(DrawTrials(runtime.kernels, call, 2, i, {}));
    const std::optional<Failure> failure = Must(Refute(runtime, decision, mesh, trials, random));
    if (failure) FAIL_CHECK(failure->message);
  }
}

}  // namespace
}  // namespace shardwise
