// Every ability through the public headers alone, in a host that has error macros of its own.
#define RETURN_IF_ERROR(status) REQUIRE((status).ok())
#define ASSIGN_OR_RETURN "the host's"

#include "api/questions.h"

#include <string>
#include <string_view>
#include <variant>

#include "api/layouts.h"
#include "api/rules.h"
#include "api/validation.h"
#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"

namespace shardwise {
namespace {

using ::Catch::Matchers::ContainsSubstring;

static_assert(std::string_view(ASSIGN_OR_RETURN) == "the host's");

absl::Status InferMatrix(Call& call) {
  SHARDWISE_RETURN_IF_ERROR(ExpectDims(call, "x", 2));
  SHARDWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call, {"x"}));
  call.AddOutput(shape, call.Tensor("x").dtype);
  return absl::OkStatus();
}

class Host {
 public:
  CallDescription Describe(const Request& request) const {
    return {mesh, *engine.registry().Bind(request)};
  }

  Engine engine = *Engine::Create();
  const Mesh mesh = *Mesh::Create({.shape = {2}, .names = {"<tp>"}});
  const Layout rows = *ParseLayout("S(0)", /*axes=*/1, /*dims=*/2);
  const TensorSpec tall = {.shape = {40, 6}, .layout = rows};
  const TensorSpec small = {.shape = {6, 2}, .layout = rows};
  const Request mm = {.op = "mm", .args = {tall, small}};
};

TEST_CASE_METHOD(Host, "a call and a reshard are answered") {
  CHECK(AnswerOps(engine, {.names = {"aten.mm.default"}})->at(0)->name == "mm");
  CHECK(AnswerStrategies(engine, Describe(mm))->strategies.size() ==
        engine.Candidates(mm, mesh)->size());
  const SolveAnswer solved = *AnswerSolve(engine, Describe(mm), {.rank = 1});
  CHECK(solved.decision->cost.bytes == 24);
  CHECK(solved.local->pieces[0]->offsets == IntList{20, 0});
  CHECK(AnswerReshard({mesh, small, Layout()})->plan.cost.bytes == 24);

  const ExplainAnswer why = *AnswerExplain(engine, Describe(mm), {.objective = Objective::kBytes});
  CHECK(std::get<ExplainedCall>(why).explanation.runners_up.best[0].decision.cost.bytes == 240);
  CHECK_THAT(Render(why),
             ContainsSubstring("mm on mesh <tp>=2") && ContainsSubstring("Why it won"));
  const ShowAnswer drawn = *AnswerShow(engine, ReshardDescription{mesh, small, Layout()});
  CHECK_THAT(Render(drawn, Markup::kHtml),
             ContainsSubstring("&lt;tp&gt;") && ContainsSubstring("ranks 0, 1"));
}

TEST_CASE_METHOD(Host, "a graph is planned and proven") {
  Graph graph(mesh);
  RETURN_IF_ERROR(graph.AddInput("x", tall, rows));
  RETURN_IF_ERROR(graph.AddInput("w", small, rows));
  const Request product = {.op = "mm", .args = {*graph.Ref("x"), *graph.Ref("w")}};
  RETURN_IF_ERROR(graph.AddNode(*engine.registry().Bind(product), {NamedResult{"y"}}));
  RETURN_IF_ERROR(graph.AddOutput("y", rows));
  PlanSettings settings = {.objective = Objective::kBytes, .work_limit = 100'000};
  CHECK(AnswerPlan(engine, {graph}, settings)->plan.totals.cost.bytes == 24);
  CHECK(
      AnswerValidate(Prover(engine), GraphDescription{graph}, {.plan = settings})->report.verdict ==
      Verdict::kOk);
  settings.memory_limit = 1;
  CHECK_FALSE(AnswerPlan(engine, {graph}, settings)->plan.totals.fits);
}

TEST_CASE_METHOD(Host, "a kernel stands in for one question") {
  RETURN_IF_ERROR(
      engine.Register({.schema = "own(Tensor x) -> Tensor",
                       .infer = InferMatrix,
                       .rule = [](const Call&, Strategies& s) { s.Pointwise().LinearIn({"x"}); }}));
  const KernelFn square = [](const Call&, Tensors& t) {
    ForEachIndex(t.Out().shape(),
                 [&](const IntList& i) { t.Out().at(i) = t.In("x").at(i) * t.In("x").at(i); });
  };
  const Prover prover(engine);
  const CallDescription call = Describe({.op = "own", .args = {small}});
  CHECK(AnswerValidate(prover, call, {.kernel = square})->report.verdict == Verdict::kFailed);
  CHECK_FALSE(AnswerDiscover(prover, call, {.kernel = square})->discovery.unsound.empty());
  CHECK(AnswerValidate(prover, call)->report.verdict == Verdict::kNotChecked);
}

TEST_CASE_METHOD(Host, "a decision is remembered for its whole question, until the rules change") {
  const auto decide = [&](const CallDescription& call, const SolveSettings& settings = {}) {
    return AnswerSolve(engine, call, settings)->decision;
  };
  const auto first = decide(Describe(mm));
  CHECK(decide(Describe(mm)) == first);
  CHECK(decide(Describe(mm), {.no_rule = true})->fallback);
  CallDescription gathered = Describe(mm);
  gathered.to = {Layout()};
  CHECK(decide(gathered)->final_layouts.back() == Layout());

  Request unknown = {.op = "f", .args = {small}, .schema = "f(Tensor x) -> ()"};
  CHECK(decide(Describe(unknown))->call.writes().empty());
  unknown.schema = "f(Tensor(a!) x) -> ()";
  CHECK(decide(Describe(unknown))->call.writes().size() == 1);

  RETURN_IF_ERROR(engine.SetRule("mm", [](const Call&, Strategies&) {}));
  CHECK(decide(Describe(mm))->cost.bytes > first->cost.bytes);
}

}  // namespace
}  // namespace shardwise
