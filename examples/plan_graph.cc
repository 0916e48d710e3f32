// Plans a perceptron whose weights do not fit on one rank, and explains its second product.
#include <cstdio>
#include <cstdlib>
#include <string>

#include "api/questions.h"
#include "examples/or_exit.h"

namespace shardwise {
namespace {

constexpr int64_t kMemoryLimit = 100'000'000;

Graph Perceptron(const Engine& engine) {
  Graph graph(OrExit(Mesh::Create({.shape = {8}, .names = {"tp"}})));
  OrExit(graph.AddInput("x", {.shape = {64, 4096}}, Layout()));
  OrExit(graph.AddInput("up", {.shape = {4096, 16384}}, std::nullopt, Role::kParameter));
  OrExit(graph.AddInput("down", {.shape = {16384, 4096}}, std::nullopt, Role::kParameter));
  const auto add = [&](const char* result, const char* op, auto... inputs) {
    const Request request = {.op = op, .args = {OrExit(graph.Ref(inputs))...}};
    OrExit(graph.AddNode(OrExit(engine.registry().Bind(request)), {NamedResult{result}}));
  };
  add("hidden", "mm", "x", "up");
  add("active", "relu", "hidden");
  add("y", "mm", "active", "down");
  OrExit(graph.AddOutput("y", Layout()));
  return graph;
}

bool PlanFits() {
  const Engine engine = OrExit(Engine::Create());
  const auto on_progress = [](const PlanProgress& now) {
    const bool is_good_enough = now.cost && *now.cost <= 1.05 * now.lower_bound;
    return is_good_enough ? PlanControl::kStop : PlanControl::kContinue;
  };
  const PlanSettings settings = {.memory_limit = kMemoryLimit, .on_progress = on_progress};
  const PlanAnswer answer = OrExit(AnswerPlan(engine, {Perceptron(engine)}, settings));

  const CallDescription last = {.mesh = answer.graph.mesh(),
                                .call = answer.plan.nodes.back().decision.call,
                                .to = {Layout()}};
  std::fputs(Render(OrExit(AnswerExplain(engine, last))).c_str(), stdout);
  return answer.plan.totals.fits && answer.plan.inputs[1] == Layout{Placement::Shard(1)};
}

}  // namespace
}  // namespace shardwise

int main() { return shardwise::PlanFits() ? EXIT_SUCCESS : EXIT_FAILURE; }
