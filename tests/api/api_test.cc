// How the C++ API and the C ABI meet their callers' mistakes.
#include <shardwise.h>

#include <cmath>
#include <stdexcept>
#include <string>
#include <vector>

#include "api/engine.h"
#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "engine/op/infer.h"

// NOLINTBEGIN(*-exception-baseclass): a user's code may throw anything.
namespace shardwise {
namespace {

using ::Catch::Matchers::ContainsSubstring;

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

TEST_CASE("what a user's function throws becomes an error") {
  Engine engine = *Engine::Create();
  const Mesh mesh = *Mesh::Create({.shape = {2}});
  const TensorSpec x = {.shape = {4}, .layout = {Placement::Shard(0)}};
  const Request request = {.op = "demo::f", .args = {x}};
  OpDef op = {.schema = "demo::f(Tensor x) -> Tensor", .infer = InferLikeFirst};
  std::string expected;
  SECTION("a rule") {
    op.rule = [](const Call&, Strategies& s) {
      s.Row().Shard(0, {"x"});
      throw std::runtime_error("no luck");
    };
    expected = "it threw: no luck";
  }
  SECTION("a rule that throws no std::exception") {
    op.rule = [](const Call&, Strategies&) { throw 1; };
    expected = "it threw";
  }
  SECTION("shape inference") {
    op.infer = [](Call&) -> absl::Status { throw std::runtime_error("no luck"); };
    expected = "shape inference threw: no luck";
  }
  REQUIRE(engine.Register(op).ok());
  CHECK_THAT(ErrorOf(engine.Solve(request, mesh)), ContainsSubstring(expected));
  CHECK_THAT(ErrorOf(engine.Candidates(request, mesh)), ContainsSubstring(expected));
  CHECK(engine.Solve({.op = "relu", .args = {x}}, mesh).ok());
}

TEST_CASE("a replaced rule and a rewrite may throw too") {
  Engine engine = *Engine::Create();
  const Mesh mesh = *Mesh::Create({.shape = {2}});
  const Request request = {.op = "relu",
                           .args = {TensorSpec{.shape = {4}, .layout = {Placement::Shard(0)}}}};
  REQUIRE(engine.SetRule("relu", [](const Call&, Strategies&) { throw 1; }).ok());
  CHECK(ErrorOf(engine.Solve(request, mesh)) == "the rule of relu: it threw");

  static constexpr Rewrite kThrows = {"throws", [](const Call&, LocalProgram&) { throw 1; }};
  const RuleFn rule = [](const Call&, Strategies& s) {
    s.Row().Shard(0, {"self", "result"}).WithRewrite(kThrows);
  };
  REQUIRE(engine.SetRule("relu", rule).ok());
  const auto decision = engine.Solve(request, mesh);
  REQUIRE(decision.ok());
  CHECK(ErrorOf(engine.ProgramOf(**decision, mesh, 0)) == "rewrite throws: it threw");
}

constexpr const char* kOp = R"json({"schema": "demo::f(Tensor x) -> Tensor"})json";
constexpr const char* kCall = R"({"op": "demo::f", "mesh": [2], "args": [{"shape": [4]}]})";

class Client {
 public:
  Client() { REQUIRE(shardwise_create(SHARDWISE_ABI_VERSION, &engine, nullptr) == SHARDWISE_OK); }
  Client(const Client&) = delete;
  ~Client() { shardwise_destroy(engine); }

  // The message of a call, which must have ended in `expected`.
  std::string Said(shardwise_status status, shardwise_status expected = SHARDWISE_BAD_INPUT) const {
    std::string text = message != nullptr ? message : "";
    shardwise_free(message);
    CAPTURE(text);
    CHECK(status == expected);
    return text;
  }

  shardwise_engine* engine = nullptr;
  char* message = nullptr;
};

TEST_CASE_METHOD(Client, "another ABI version is refused") {
  CHECK(shardwise_abi_version() == SHARDWISE_ABI_VERSION);
  shardwise_engine* other = engine;
  CHECK_THAT(Said(shardwise_create(99, &other, &message)), ContainsSubstring("ABI version 99"));
  CHECK(other == nullptr);
}

TEST_CASE_METHOD(Client, "NULL is refused or ignored") {
  const auto is_null = ContainsSubstring("is NULL");
  CHECK_THAT(Said(shardwise_create(SHARDWISE_ABI_VERSION, nullptr, &message)), is_null);
  CHECK_THAT(Said(shardwise_ask(nullptr, "ops", nullptr, nullptr, &message)), is_null);
  CHECK_THAT(Said(shardwise_load_rules(nullptr, "{}", &message)), is_null);
  CHECK_THAT(Said(shardwise_define(nullptr, kOp, nullptr, &message)), is_null);
  CHECK_THAT(Said(shardwise_ask(engine, nullptr, kCall, nullptr, &message)),
             ContainsSubstring("unknown command"));
  CHECK(!Said(shardwise_ask(engine, "solve", nullptr, nullptr, &message)).empty());
  CHECK(!Said(shardwise_load_rules(engine, nullptr, &message)).empty());
  CHECK(!Said(shardwise_define(engine, nullptr, nullptr, &message)).empty());
  CHECK(shardwise_ask(engine, "solve", "{", nullptr, nullptr) == SHARDWISE_BAD_INPUT);
  CHECK(shardwise_define(engine, kOp, nullptr, nullptr) == SHARDWISE_OK);
  shardwise_set_reply(nullptr, "text");
  shardwise_clear_cache(nullptr);
  shardwise_free(nullptr);
  shardwise_destroy(nullptr);
}

int LikeX(void* /*context*/, const char* /*call*/, shardwise_reply* reply) {
  shardwise_set_reply(reply, R"([{"like": "x"}])");
  return 0;
}

int Fails(void* reason, const char* /*call*/, shardwise_reply* reply) {
  shardwise_set_reply(reply, static_cast<const char*>(reason));
  return 7;
}

TEST_CASE_METHOD(Client, "a callback's failure is the call's error") {
  std::string reason = "no luck";
  std::string expected = reason;
  shardwise_callbacks callbacks = {.context = reason.data(), .outputs = LikeX, .rule = Fails};
  SECTION("a rule") {}
  SECTION("shape inference") { callbacks = {.context = reason.data(), .outputs = Fails}; }
  SECTION("with no reason") {
    callbacks.context = nullptr;
    expected = "the callback returned 7";
  }
  SECTION("a reply of the wrong form") {
    callbacks.rule = LikeX;
    expected = "rule: expected an object";
  }
  SECTION("an exception") {
    callbacks.rule = [](void*, const char*, shardwise_reply*) -> int { throw 1; };
    expected = "threw";
  }
  Said(shardwise_define(engine, kOp, &callbacks, &message), SHARDWISE_OK);
  CHECK_THAT(Said(shardwise_ask(engine, "solve", kCall, nullptr, &message)),
             ContainsSubstring(expected));
}

TEST_CASE_METHOD(Client, "a kernel that fails proves nothing") {
  const shardwise_callbacks callbacks = {
      .outputs = LikeX,
      .kernel = [](void*, const char*, const shardwise_tensor*, size_t, const shardwise_tensor*,
                   size_t, shardwise_reply* reply) {
        shardwise_set_reply(reply, "no luck");
        return 1;
      }};
  Said(shardwise_define(engine, kOp, &callbacks, &message), SHARDWISE_OK);
  CHECK_THAT(Said(shardwise_ask(engine, "validate", kCall, nullptr, &message), SHARDWISE_OK),
             ContainsSubstring("no luck") && ContainsSubstring(R"("ok":null)"));
}

TEST_CASE_METHOD(Client, "a decision is remembered until ops are added or it is told to forget") {
  int calls = 0;
  const shardwise_callbacks callbacks = {
      .context = &calls,
      .outputs = LikeX,
      .rule = [](void* count, const char*, shardwise_reply* reply) {
        ++*static_cast<int*>(count);
        shardwise_set_reply(reply, R"({"pointwise": true})");
        return 0;
      }};
  const auto runs_the_rule = [&] {
    calls = 0;
    Said(shardwise_ask(engine, "solve", kCall, nullptr, &message), SHARDWISE_OK);
    return calls > 0;
  };
  Said(shardwise_define(engine, kOp, &callbacks, &message), SHARDWISE_OK);
  CHECK(runs_the_rule());
  CHECK_FALSE(runs_the_rule());
  shardwise_clear_cache(engine);
  CHECK(runs_the_rule());
  Said(shardwise_define(engine, R"({"op": "neg", "rule": {}})", nullptr, &message), SHARDWISE_OK);
  CHECK(runs_the_rule());
}

constexpr const char* kNeg = R"({"op": "neg", "mesh": [2], "args": [{"shape": [4]}]})";

TEST_CASE_METHOD(Client, "explain and show give text and a page") {
  const auto ask = [&](const char* command, const char* options) {
    return Said(shardwise_ask(engine, command, kNeg, options, &message), SHARDWISE_OK);
  };
  CHECK_THAT(ask("explain", nullptr),
             ContainsSubstring("runners_up") && !ContainsSubstring("html"));
  CHECK_THAT(ask("explain", R"({"render": true})"), ContainsSubstring("Why it won"));
  CHECK_THAT(ask("show", nullptr), ContainsSubstring("ranks 0, 1") && ContainsSubstring("<table"));
}

TEST_CASE_METHOD(Client, "options are checked, but the first nine go with any command") {
  const auto ask = [&](const char* options, shardwise_status expected = SHARDWISE_BAD_INPUT) {
    return Said(shardwise_ask(engine, "solve", kNeg, options, &message), expected);
  };
  CHECK_THAT(ask(R"({"rank": 1.0, "seed": 3, "threads": 2, "strict": null})", SHARDWISE_OK),
             ContainsSubstring(R"("rank":1)"));
  CHECK_THAT(ask(R"({"rnak": 1})"), ContainsSubstring("did you mean 'rank'?"));
  CHECK_THAT(ask(R"({"work_limit": 1})"), ContainsSubstring("unknown key"));
  CHECK_THAT(ask(R"({"rank": 1.5})"), ContainsSubstring("options: rank: expected an integer"));
  CHECK_THAT(ask(R"({"rank": "1"})"), ContainsSubstring("options: rank: expected"));
  CHECK_THAT(ask(R"({"strict": "false"})"), ContainsSubstring("options: strict: expected"));
}

TEST_CASE_METHOD(Client, "a progress callback hears of a search, and can stop or cancel it") {
  constexpr const char* kGraph = R"({"mesh": [2], "inputs": [{"name": "x", "shape": [4]}],
      "nodes": [{"op": "neg", "args": [{"ref": "x"}], "outputs": [{"name": "y"}]}]})";
  struct Listener {
    shardwise_control wish;
    std::vector<double> costs;
  };
  const auto plan = [&](shardwise_control wish, shardwise_status expected) {
    Listener listener = {wish};
    const auto hear = [](void* context, const shardwise_progress* progress) -> int {
      static_cast<Listener*>(context)->costs.push_back(progress->cost);
      return static_cast<Listener*>(context)->wish;
    };
    Said(shardwise_ask_with_progress(engine, "plan", kGraph, R"({"work_limit": 100000})", hear,
                                     &listener, &message),
         expected);
    return listener.costs;
  };
  const std::vector<double> costs = plan(SHARDWISE_CONTINUE, SHARDWISE_OK);
  CHECK(std::isinf(costs.front()));
  CHECK(std::isfinite(costs.back()));
  CHECK(plan(SHARDWISE_STOP, SHARDWISE_OK).back() >= costs.back());
  CHECK(plan(SHARDWISE_CANCEL, SHARDWISE_CANCELLED).size() == 1);
}

TEST_CASE_METHOD(Client, "engines share no ops") {
  Client other;
  Said(shardwise_define(other.engine, kOp, nullptr, &message), SHARDWISE_OK);
  CHECK_THAT(Said(shardwise_ask(engine, "solve", kCall, nullptr, &message)),
             ContainsSubstring("unknown op"));
}

}  // namespace
}  // namespace shardwise
// NOLINTEND(*-exception-baseclass)
