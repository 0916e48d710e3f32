// The engine's side of the benchmark. Run it from the repository's root.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "api/engine.h"
#include "benchmark/benchmark.h"
#include "engine/json/reader.h"
#include "engine/wire/description.h"

namespace shardwise {
namespace {

// An unbound call, as a framework would state it.
struct Question {
  Request request;
  Mesh mesh;
  SolveOptions options;
};

void ExitUnlessOk(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::exit(2);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  ExitUnlessOk(result.status());
  return *std::move(result);
}

void TimeDecisions(benchmark::State& state, const Engine* engine,
                   const std::vector<Question>& questions) {
  for (const Question& question : questions)
    OrExit(engine->Solve(question.request, question.mesh, question.options));
  while (state.KeepRunningBatch(static_cast<int64_t>(questions.size()))) {
    for (const Question& question : questions) {
      benchmark::DoNotOptimize(engine->Solve(question.request, question.mesh, question.options));
    }
  }
}

// All threads' decisions over the wall time.
void TimeThroughput(benchmark::State& state, const Engine* engine,
                    const std::vector<Question>& questions) {
  TimeDecisions(state, engine, questions);
  state.SetItemsProcessed(state.iterations());
}

void TimeReshard(benchmark::State& state, const ReshardDescription& reshard) {
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(PlanReshard(reshard.tensor, reshard.to, reshard.mesh));
  }
}

// Parameters of many sizes and placements, each with a gradient that is still to be summed.
Question ForeachAdd(int tensors) {
  Value::List parameters;
  Value::List gradients;
  for (int i = 0; i < tensors; ++i) {
    const Shape shape = {64 * (1 + i), 1024};
    const Placement split = Placement::Shard(i % 2);
    parameters.emplace_back(TensorSpec{.shape = shape, .layout = {Placement::Shard(0), split}});
    gradients.emplace_back(TensorSpec{.shape = shape, .layout = {Placement::Partial(), split}});
  }
  return {{.op = "aten._foreach_add_.List", .args = {parameters, gradients}},
          OrExit(Mesh::Create({.shape = {8, 8}}))};
}

// Registers the reshards of a file, and returns its calls by id.
std::vector<std::pair<std::string, Question>> Load(const std::string& path, const Engine& engine) {
  std::vector<std::pair<std::string, Question>> calls;
  JsonReader reader(OrExit(TextInput::Open(path)));
  for (JsonDocument document; reader.Next(document);) {
    ExitUnlessOk(document.status());
    const Json json = document.root();
    const std::string id(OrExit(json.Find("id").String()));
    if (DescribesReshard(json)) {
      benchmark::RegisterBenchmark("reshard/" + id, TimeReshard,
                                   OrExit(ReadReshardDescription(json)));
      continue;
    }
    const CallDescription description = OrExit(ReadCallDescription(engine.registry(), json));
    Request request = description.call.ToRequest();
    request.op = OrExit(json.Find("op").String());
    calls.emplace_back(id, Question{std::move(request), description.mesh});
  }
  return calls;
}

void RunBenchmarks() {
  const Engine uncached = OrExit(Engine::Create({.cache_capacity = 0}));
  const Engine cached = OrExit(Engine::Create());
  const auto add = [](const std::string& name, const Engine& engine, const Question& question) {
    benchmark::RegisterBenchmark(name, TimeDecisions, &engine, std::vector{question});
  };
  std::vector<Question> all;
  for (const auto& [id, question] : Load("bench/calls.jsonl", cached)) {
    add("uncached/" + id, uncached, question);
    add("cached/" + id, cached, question);
    add("features/" + id, uncached,
        {question.request, question.mesh, {.features = Features::All()}});
    all.push_back(question);
  }
  for (const auto& [id, question] : Load("bench/many_axes.jsonl", cached)) {
    add("many_axes/" + id, uncached, question);
  }
  add("foreach/100", uncached, ForeachAdd(100));
  add("foreach/1000", uncached, ForeachAdd(1000));
  benchmark::RegisterBenchmark("threads/uncached", TimeThroughput, &uncached, all)
      ->UseRealTime()
      ->ThreadRange(1, 2);
  benchmark::RegisterBenchmark("threads/cached", TimeThroughput, &cached, all)
      ->UseRealTime()
      ->ThreadRange(1, 2);
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace shardwise

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  shardwise::RunBenchmarks();
  benchmark::Shutdown();
  return 0;
}
