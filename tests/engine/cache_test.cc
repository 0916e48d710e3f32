// The engine's cache, alone and between threads.
#include <atomic>
#include <set>
#include <thread>

#include "api/engine.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/layout/cluster.h"
#include "engine/layout/layout_text.h"
#include "engine/op/value_text.h"

namespace shardwise {
namespace {

struct Question {
  Request request;
  Mesh mesh;
  SolveOptions options;
};

Question Ask(std::string op, std::string_view arguments, MeshOptions mesh = {.shape = {2}},
             SolveOptions options = {}) {
  Question question = {{.op = std::move(op)}, *Mesh::Create(std::move(mesh)), std::move(options)};
  REQUIRE(ParseArguments(arguments, question.mesh.axes(), question.request).ok());
  return question;
}

std::string Answer(const Engine& engine, const Question& question) {
  const auto solved = engine.Solve(question.request, question.mesh, question.options);
  if (!solved.ok()) return solved.status().ToString();
  const Decision& decision = **solved;
  std::string text =
      absl::StrCat(decision.cost.bytes, " ", decision.cost.seconds, " ", decision.fallback);
  for (int slot = 0; slot < decision.call.slots().size(); ++slot) {
    const Slot& tensor = decision.call.slots()[slot];
    absl::StrAppend(&text, " ", tensor ? ToString(*tensor) : "None",
                    ToString(decision.strategy.layouts[slot], question.mesh),
                    ToString(decision.final_layouts[slot], question.mesh));
  }
  return text;
}

// Neighbours differ in one thing, and no two have the same answer.
std::vector<Question> NearTwins() {
  const auto h100 = std::make_shared<const Cluster>(*ClusterPreset("h100"));
  const std::string_view clash = "f32[8,8]@R, f32[8,8]@S(0)";
  return {
      Ask("mul.Scalar", "f32[4]@P(max), 3.0"),
      Ask("mul.Scalar", "f32[4]@P(max), -3.0"),
      Ask("add.Scalar", "i64[4]@P, 0"),
      Ask("add.Scalar", "i64[4]@P, 0.0"),
      Ask("add.Scalar", "i64[4]@P, 1"),
      Ask("_to_copy", "f32[4]@P, dtype=float64"),
      Ask("_to_copy", "f32[4]@P, dtype=int64"),
      Ask("_to_copy", "f16[4]@P, dtype=int64"),
      Ask("clamp.Tensor", "f32[4,6]@S(1), None, f32[6]"),
      Ask("clamp.Tensor", "f32[4,6]@S(1), f32[6], None"),
      Ask("sum", "f32[4,6]@S(1), [0]"),
      Ask("sum", "f32[4,6]@S(1), [1]"),
      Ask("sum", "f32[4,6]@S(1), [1], True"),
      Ask("add_", clash),
      Ask("add_", clash, {.shape = {4}}),
      Ask("add_", clash, {.shape = {2}, .bandwidth = {1e3}}),
      Ask("add_", clash, {.shape = {2}, .latency = {1}}),
      Ask("add_", clash, {.shape = {2}, .cluster = h100}),
      Ask("add_", clash, {.shape = {2}, .ranks = {0, 8}, .cluster = h100}),
      Ask("add_", clash, {.shape = {2}}, {.inplace = InPlace::kFollow}),
      Ask("add_", clash, {.shape = {2}}, {.to = {Layout{Placement::Shard(1)}}}),
      Ask("add_", clash, {.shape = {2}}, {.no_rule = true}),
      Ask("add_", clash, {.shape = {2}}, {.strict = true, .no_rule = true}),
  };
}

TEST_CASE("Cached and uncached answers agree where calls differ in one thing") {
  const Engine cached = *Engine::Create();
  const Engine uncached = *Engine::Create({.cache_capacity = 0});
  std::set<std::string> distinct;
  for (int round = 0; round < 2; ++round) {
    for (const Question& question : NearTwins()) {
      CHECK(Answer(cached, question) == Answer(uncached, question));
      distinct.insert(Answer(uncached, question));
    }
  }
  CHECK(distinct.size() == NearTwins().size());
}

TEST_CASE("The cache lets old decisions go") {
  const Engine engine = *Engine::Create({.cache_capacity = 8});
  const auto solve = [&](int size) {
    const Question question = Ask("neg", absl::StrCat("f32[", size, "]"));
    return *engine.Solve(question.request, question.mesh);
  };
  const std::weak_ptr<const Decision> first = solve(1);
  CHECK(solve(1) == first.lock());
  for (int size = 2; size <= 9; ++size) solve(size);
  CHECK(first.expired());
}

TEST_CASE("A new rule ends the answers of the old one") {
  Engine engine = *Engine::Create();
  const Question question = Ask("neg_", "f32[4]@S(0)");
  CHECK((*engine.Solve(question.request, question.mesh))->cost.bytes == 0);
  REQUIRE(engine.SetRule("neg", [](const Call&, Strategies&) {}).ok());
  CHECK((*engine.Solve(question.request, question.mesh))->cost.bytes == 8);
}

TEST_CASE("Threads that share an engine get the answers of one") {
  const Engine engine = *Engine::Create({.cache_capacity = 8});
  const std::vector<Question> questions = NearTwins();
  std::vector<std::string> expected;
  expected.reserve(questions.size());
  for (const Question& question : questions) expected.push_back(Answer(engine, question));
  std::atomic<int> wrong = 0;
  {
    // More than the cache has shares, so that some must share one.
    std::vector<std::jthread> threads(48);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (size_t i = 0; i < 8 * questions.size(); ++i) {
          const size_t index = i / 2 % questions.size();
          wrong += Answer(engine, questions[index]) != expected[index];
        }
      });
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace shardwise
