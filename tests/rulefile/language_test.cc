// The rule of every_word.json, written in C++, gives the same strategies and programs as that file
// and as a callback. tests/python/test_rule_language.py sees to it that no word is left out here.
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "api/shardwise.h"
#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "engine/json/reader.h"
#include "engine/op/infer.h"
#include "engine/op/samples.h"
#include "engine/rulefile/callbacks.h"
#include "engine/rulefile/rule_file.h"
#include "engine/solve/candidates.h"
#include "engine/wire/encode.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

using Catch::Matchers::ContainsSubstring;

void Shift(const Call& call, LocalProgram& p) {
  if (p.mesh().size(0) == 5) return p.Fail(Invalid("five ranks are too many"));
  const auto dim = static_cast<int>(call.Int("dim"));
  const TensorSpec& x = call.Tensor("x");
  Value moved = p.Run("add.Scalar", {p.Arg("x"), p.PieceOf("x").offsets[WrapDim(dim, x.dims())]});
  for (int axis = 0; axis < p.mesh().axes(); ++axis) {
    if (p.LayoutOf("x")[axis].is_replicate()) continue;
    moved = p.Run("mul.Scalar", {moved, p.coordinate()[axis]});
  }
  const double share = static_cast<double>(p.PieceCount("x", dim)) / x.size(dim);
  const std::vector<Value> results = p.RunItself({{"x", moved}, {"scale", share}});
  const Value second =
      p.Run("new_zeros", {results[1], p.PieceOf("second").shape}, {{"dtype", x.dtype}});
  p.Return({results[0], p.RunAll("sort", {second})[0]});
}

constexpr Rewrite kShift = {"shift", Shift};

void StateSend(const Call& /*call*/, Collectives& c) {
  c.AllReduce({.of = "x", .along = 1}).AllReducePairs({.of = "x", .along = 1});
  c.Fetch("x", "second", {{.dim = 0, .offset = -1}}).Fail(absl::OkStatus());
  c.AllGather({.of = "x", .along = 1, .dtype = DType::kFloat64, .count = 2});
}

void Send(const Call& call, LocalProgram& p) {
  const Value sums =
      p.AllReduce(p.Run("sum.dim_IntList", {p.Arg("x"), IntList{0}, true}), Reduce::kSum);
  const Value best = p.AllReducePairs(sums, p.Run("argmax", {sums, 0, true}), Reduce::kMax)[0];
  const Value both =
      p.Run("_to_copy", {p.Run("cat", {Value::List{best, sums}})}, {{"dtype", DType::kFloat64}});
  const Value moved = p.Run("add.Scalar", {p.Fetch(1), p.PieceIndex("x", 0)});
  const Value first = p.Run("new_zeros", {p.AllGather(both, 0), p.PieceOf("first").shape},
                            {{"dtype", call.Tensor("x").dtype}});
  p.Return({first, moved});
}

constexpr Rewrite kSend = {"send", Send, StateSend, /*composes=*/true};

void EveryWord(const Call& call, Strategies& s) {
  const TensorSpec& x = call.Tensor("x");
  const auto dim = static_cast<int>(call.Int("dim"));
  const double scale = call.Float("scale");
  for (int d = 0; d < x.dims(); ++d) {
    if (d == WrapDim(dim, x.dims())) continue;
    s.Row()
        .Partial(Reduce::kMax, {"second"})
        .ShardBroadcast(d, x.shape, {"x", "y", "first"})
        .Aligned("x", x.shape[d] / 2);
  }
  s.Row().Shard(dim, {"x", "result"}).Even("x").ElseRewrite(kShift);
  s.Row().Shard(dim, {"x", "first"}).AtLeast("x", 2).WithRewrite(kShift);
  for (int i = 0; i < call.Tensors("more").size(); ++i) {
    s.Row().Set(Placement::Shard(0), {Entry("more", i)}).NonEmpty(Entry("more", i));
  }
  s.Row().Shard(1, {"x"}).Shard(0, {"second"}).Local("count", "x");
  s.Row().Shard(0, {"x", "second"}).WithRewrite(kSend).AlsoStrided();
  s.AlsoPartial("second", Reduce::kMin);
  if (scale > 9) s.Fail(Invalid("the scale is too large"));
  s.Factors("aB,__,_,_->aB,aB", {"bias"}).Pointwise().Reshapes("x").IgnoresValuesOf("bias");
  s.LinearIn({"x", "bias"}, {"first"})
      .LinearInEach({"y", "more"})
      .AffineIn({"y"}, {"second"})
      .Selects({"x", "y"})
      .SelectsOr(scale, {"x"}, {"second"})
      .IncreasingIn({"y"}, {"first"})
      .DecreasingIn({"bias"})
      .MonotoneIn("x", scale, {"first"});
}

// Every strategy on a few meshes, with each rank's program where there is a rewrite.
std::vector<std::string> Transcript(const Engine& engine) {
  std::vector<std::string> lines;
  for (const Call& call : Must(SampleCalls(*Must(engine.registry().Find("every_word"))[0]))) {
    for (const Mesh& mesh : {MeshOf({2}), MeshOf({4}), MeshOf({3, 2})}) {
      std::map<std::string_view, int> programs;
      Must(ForEachStrategy(
          call, mesh,
          [&](const Strategy& strategy) {
            std::string& line = lines.emplace_back(ToString(strategy, call, mesh));
            if (strategy.rewrite == nullptr || ++programs[strategy.rewrite->name] > 12) return true;
            for (int64_t rank = 0; rank < mesh.rank_count(); ++rank) {
              const auto program =
                  ProgramAt(engine.registry(), call, strategy, mesh, mesh.CoordinateAt(rank));
              JsonWriter out(line += '\n');
              program.ok() ? WriteProgramMembers(*program, &call, out) : void(line += "fails");
            }
            return true;
          },
          Features::All()));
    }
  }
  return lines;
}

TEST_CASE("A rule says the same in C++, in a file and through a callback") {
  std::ifstream stream("tests/rulefile/every_word.json");
  JsonDocument file;
  Must(JsonReader::ReadOne(TextInput::FromBytes({std::istreambuf_iterator(stream), {}}), file));
  const Json entry = Must(ReadRuleFile(file.root())).At(0);
  Engine engine = Must(Engine::Create());
  Must(engine.Register(Must(ReadOpEntry(engine.registry(), entry)).def));
  const std::vector<std::string> from_file = Transcript(engine);
  const auto has_program = [](const std::string& line) {
    return line.find("aten.sort") != line.npos;
  };
  REQUIRE(std::ranges::count_if(from_file, has_program) > 20);
  const auto sends = [](const std::string& line) { return line.find("all_gather") != line.npos; };
  REQUIRE(std::ranges::count_if(from_file, sends) > 5);

  std::string reply;
  JsonWriter(reply).Copy(entry.Find("rule"));
  const Request small = RequestOf("every_word", "f32[6,4]@S(0), f32[1,4], [], 0, 1.0");
  const Request large = RequestOf("every_word", "f32[6,4], f32[1,4], [], 0, 10.0");
  const auto held = Must(engine.Solve(small, MeshOf({5})));
  for (const RuleFn& rule :
       {RuleFn(EveryWord), RuleBy([&](const Call&, const std::string&) { return reply; })}) {
    Must(engine.SetRule("every_word", rule));
    const std::vector<std::string> lines = Transcript(engine);
    REQUIRE(lines.size() == from_file.size());
    for (int i = 0; i < lines.size(); ++i) REQUIRE(lines[i] == from_file[i]);
    CHECK_THAT(engine.Solve(large, MeshOf({2})).status().ToString(),
               ContainsSubstring("too large"));
    // A decision keeps its rewrite when the rule that made it is replaced.
    for (const auto& decision : {held, Must(engine.Solve(small, MeshOf({5})))}) {
      CHECK_THAT(engine.ProgramOf(*decision, MeshOf({5}), 0).status().ToString(),
                 ContainsSubstring("five ranks are too many"));
    }
  }
}

// A rule for triu, which works out a rank's diagonal from what it is told of the rank.
int ShiftInC(void* /*context*/, const char* call, shardwise_reply* reply) {
  JsonDocument question;
  Must(JsonReader::ReadOne(TextInput::FromBytes(call), question));
  std::string rule =
      R"json({"rows": [{"self": "S(0)", "result": "S(0)", "with_rewrite": "shift"}]})json";
  if (const Json local = question.root().Find("local"); local.exists()) {
    const int64_t diagonal = Must(local.Find("args").Find("diagonal").Int()) +
                             Must(local.Find("pieces").Find("self").Find("offsets").At(0).Int());
    rule = absl::StrCat(R"({"rewrites": {")", Must(question.root().Find("rewrite").String()),
                        R"(": ["return run_itself(diagonal=)", diagonal, ")\"]}}");
  }
  shardwise_set_reply(reply, rule.c_str());
  return 0;
}

TEST_CASE("A callback in C is asked for each rank's rewrite") {
  shardwise_engine* engine = nullptr;
  REQUIRE(shardwise_create(SHARDWISE_ABI_VERSION, &engine, nullptr) == SHARDWISE_OK);
  const shardwise_callbacks callbacks = {.rule = ShiftInC};
  CHECK(shardwise_define(engine, R"({"op": "triu"})", &callbacks, nullptr) == SHARDWISE_OK);
  char* answer = nullptr;
  shardwise_ask(engine, "validate",
                R"json({"op": "triu", "mesh": [3], "args": [{"shape": [7, 5]}, 1],
    "strategy": {"inputs": ["S(0)"], "outputs": ["S(0)"], "rewrite": "shift"}})json",
                nullptr, &answer);
  CHECK_THAT(answer, ContainsSubstring(R"("ok":true)"));
  shardwise_free(answer);
  shardwise_destroy(engine);
}

}  // namespace
}  // namespace shardwise
