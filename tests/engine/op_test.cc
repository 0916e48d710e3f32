// Schemas, binding and the rule builder, on ops made for the purpose.
#include "catch2/catch_test_macros.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "engine/layout/layout_text.h"
#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/registry.h"
#include "engine/op/strategies.h"
#include "engine/op/value_text.h"
#include "engine/solve/candidates.h"

namespace shardwise {
namespace {

using Catch::Matchers::ContainsSubstring;
using Texts = std::vector<std::string>;

template <typename T>
std::string Message(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

absl::StatusOr<Call> Bind(const Registry& registry, std::string op, std::string_view arguments) {
  Request request = {.op = std::move(op)};
  RETURN_IF_ERROR(ParseArguments(arguments, 1, request));
  return registry.Bind(request);
}

// Each candidate as "S(0) R -", with a dash for None; or the error.
Texts RowsOf(const Registry& registry, std::string op, std::string_view arguments, int ranks = 2) {
  const absl::StatusOr<Call> call = Bind(registry, std::move(op), arguments);
  if (!call.ok()) return {Message(call)};
  const auto candidates = Candidates(*call, *Mesh::Create({.shape = {ranks}}));
  if (!candidates.ok()) return {Message(candidates)};
  Texts rows;
  for (const Strategy& strategy : *candidates) {
    std::string& row = rows.emplace_back();
    for (int slot = 0; slot < call->slots().size(); ++slot) {
      absl::StrAppend(&row, slot == 0 ? "" : " ",
                      call->slots()[slot] ? ToString(strategy.layouts[slot], 0) : "-");
    }
    if (strategy.rewrite != nullptr) absl::StrAppend(&row, " by ", strategy.rewrite->name);
  }
  return rows;
}

Registry With(OpDef def) {
  Registry registry;
  const absl::Status status = registry.Add(std::move(def));
  INFO(status.ToString());
  REQUIRE(status.ok());
  return registry;
}

OpDef Shift() {
  return {.schema = "lab::shift.Tensor(Tensor self, Tensor? by=None, *, Scalar scale=1) -> Tensor",
          .infer = InferLikeFirst,
          .rule = [](const Call&, Strategies& s) { s.Pointwise().LinearIn({"self", "by"}); },
          .forms = {"shift_.Tensor", "shift.out", "_foreach_shift_.List"}};
}

TEST_CASE("A schema prints as it was read") {
  for (const std::string text : {
           "f(Tensor(a!) x, Tensor? y=None, *, int[2] k=1, str mode=\"a, b\") -> Tensor(a!)",
           "aten::split.Tensor(Tensor(a -> *) self, SymInt size, int dim=0) -> Tensor(a)[]",
           "g(Tensor?[] indices, int[1]? dim=None, float eps=1e-05) -> (Tensor a, Tensor b)",
           "h(Tensor(a!)[] self) -> ()",
       }) {
    CHECK(ToString(*ParseSchema(text)) == text);
  }
}

TEST_CASE("A bad schema is refused with its cause") {
  CHECK_THAT(Message(ParseSchema("f(Tensr x) -> Tensor")),
             ContainsSubstring("did you mean 'Tensor'"));
  CHECK_THAT(Message(ParseSchema("f(Tensor x")), ContainsSubstring("column 11"));
  CHECK_THAT(Message(ParseSchema("f(Tensor x, int x) -> ()")), ContainsSubstring("two arguments"));
  CHECK_THAT(Message(ParseSchema("f(int n=0.5) -> ()")), ContainsSubstring("expected an integer"));
  CHECK_THAT(Message(ParseSchema("f(Tensor x) -> Tensor(a!)")),
             ContainsSubstring("no argument is"));
}

TEST_CASE("An op answers to each of its names") {
  const Registry registry = With(Shift());
  for (const char* name :
       {"shift", "lab.shift", "lab::shift.Tensor", " torch.ops.lab.shift.Tensor "}) {
    CHECK((*registry.Find(name))[0]->id == "lab.shift.Tensor");
  }
  CHECK_THAT(Message(registry.Find("shfit")), ContainsSubstring("did you mean 'shift'"));
}

TEST_CASE("Binding names the op, the argument and what was wrong") {
  const Registry registry = With(Shift());
  const auto error = [&](std::string_view text) {
    return Message(Bind(registry, "lab.shift.Tensor", text));
  };
  CHECK(error("") == "shift: argument 'self' (Tensor) is missing");
  CHECK(error("f32[2], scale=[1]") == "shift: argument 'scale': expected a number, found '[1]'");
  CHECK(error("f32[2], scael=1") == "shift: no argument is named 'scael'; did you mean 'scale'?");
  CHECK(error("f32[2], self=f32[2]") == "shift: argument 'self' is given twice");
  CHECK(error("f32[2], None, 1, 2") == "shift: takes at most 3 arguments, found 4");
}

TEST_CASE("The engine blanks None, and lets a number pass only where it may") {
  const Registry registry = With(Shift());
  CHECK(RowsOf(registry, "shift", "f32[4]") ==
        Texts{"R - R", "S(0) - S(0)", "P(sum) - P(sum)", "P(avg) - P(avg)"});
  CHECK(RowsOf(registry, "shift", "f32[4], 2.5") == Texts{"R R", "S(0) S(0)", "P(avg) P(avg)"});
  CHECK(RowsOf(registry, "shift", "i64[], 0") == Texts{"R R", "P(sum) P(sum)"});
}

TEST_CASE("Forms are derived from the op") {
  const Registry registry = With(Shift());
  CHECK(ToString((*registry.Find("shift_"))[0]->schema) ==
        "lab::shift_.Tensor(Tensor(a!) self, Tensor? by=None, *, Scalar scale=1) -> Tensor(a!)");
  CHECK(RowsOf(registry, "lab.shift.out", "i64[4], out=i64[4]") ==
        Texts{"R - R R", "S(0) - S(0) S(0)", "P(sum) - P(sum) P(sum)"});
  CHECK_THAT(RowsOf(registry, "lab.shift.out", "f32[4], out=i64[4]")[0],
             ContainsSubstring("cannot be stored"));
  CHECK(RowsOf(registry, "_foreach_shift_", "[bool[4], bool[2]], [bool[4], bool[]]") ==
        Texts{"R R R R", "S(0) R S(0) R", "R S(0) R R"});
  CHECK_THAT(RowsOf(registry, "_foreach_shift_", "[f32[4], f32[2]], [f32[4]]")[0],
             ContainsSubstring("expected 2 entries as in 'self', found 1"));
}

TEST_CASE("Factors give shapes and rows") {
  constexpr std::string_view kFactors = "...mk,...kN,N->...mN";
  const Registry registry = With({
      .schema = "f(Tensor a, Tensor b, Tensor? bias=None) -> Tensor",
      .infer = [=](Call& call) { return InferFactors(call, kFactors, DType::kFloat32); },
      .rule = [=](const Call&, Strategies& s) { s.Factors(kFactors, {"bias"}); },
  });
  CHECK(Bind(registry, "f", "f32[1,3,4], f32[7,5,4,6]")->output().shape == Shape{7, 5, 3, 6});
  CHECK(RowsOf(registry, "f", "f32[1,3,4], f32[5,4,6], f32[6]") ==
        Texts{"R R R R", "R S(0) R S(0)", "S(1) R R S(1)", "S(2) S(1) P(sum) P(sum)"});
  CHECK_THAT(RowsOf(registry, "f", "f32[3,4], f32[5,6]")[0],
             ContainsSubstring("'b': expected size 4 on dim 0"));
}

TEST_CASE("A condition is checked on all axes together") {
  const auto holds = [](Condition::Kind kind, int64_t size, int64_t other, const IntList& shape) {
    const Mesh mesh = *Mesh::Create({.shape = shape});
    const std::vector<std::string_view> splits(shape.size(), "S(0)");
    return Condition{kind, 0, 0, size, other}.Holds(*ParseLayout(splits, mesh.axes(), 1), mesh);
  };
  using enum Condition::Kind;
  CHECK(holds(kEven, 6, 0, {2}));
  CHECK_FALSE(holds(kEven, 6, 0, {2, 2}));
  CHECK(holds(kAligned, 6, 18, {2, 3}));
  CHECK_FALSE(holds(kAligned, 5, 20, {4}));
  CHECK(holds(kAligned, 3, 6, {4}));
  CHECK(holds(kAtLeast, 6, 1, {2, 3}));
  CHECK_FALSE(holds(kAtLeast, 7, 1, {2, 3}));
}

TEST_CASE("A rewrite runs always, or where its row's condition fails") {
  static constexpr Rewrite kMend = {"mend", nullptr};
  using Attach = RowBuilder& (RowBuilder::*)(const Rewrite&);
  // The split row on even pieces and on uneven ones, with a condition on `even` if there is one.
  const auto rows = [](Attach attach, const char* even) {
    const Registry registry = With({
        .schema = "f(Tensor x, Tensor? absent=None) -> Tensor",
        .infer = InferLikeFirst,
        .rule =
            [=](const Call&, Strategies& s) {
              RowBuilder row = s.Row().Shard(0, {"x", "absent", "result"});
              if (even != nullptr) row.Even(even);
              (row.*attach)(kMend);
            },
    });
    return Texts{RowsOf(registry, "f", "f32[6]", 3).back(),
                 RowsOf(registry, "f", "f32[6]", 4).back()};
  };
  const std::string plain = "S(0) - S(0)";
  const std::string mended = plain + " by mend";
  CHECK(rows(&RowBuilder::WithRewrite, nullptr) == Texts{mended, mended});
  CHECK(rows(&RowBuilder::WithRewrite, "x") == Texts{mended, "R - R"});
  CHECK(rows(&RowBuilder::ElseRewrite, "x") == Texts{plain, mended});
  CHECK(rows(&RowBuilder::ElseRewrite, "absent") == Texts{plain, plain});
  CHECK_THAT(rows(&RowBuilder::ElseRewrite, nullptr)[0], ContainsSubstring("its row has none"));

  CHECK(rows(&RowBuilder::Rewriting, nullptr) == Texts{mended, mended});
  CHECK(rows(&RowBuilder::Rewriting, "x") == Texts{plain, mended});
  CHECK(rows(&RowBuilder::AlwaysRewriting, "x") == Texts{mended, "R - R"});
}

TEST_CASE("An adapter has its target's shapes and rows, and forms of its own") {
  Registry registry = With(Shift());
  OpDef adapter = Adapted("lab::move(Tensor step, Tensor x) -> Tensor", "shift(x, step, scale=2)");
  adapter.forms = {"move.out", "_foreach_move"};
  REQUIRE(registry.Add(adapter).ok());
  CHECK(Bind(registry, "move", "f32[4], i64[3,4]")->output().shape == Shape{3, 4});
  CHECK(RowsOf(registry, "move", "bool[4], bool[3,4]") ==
        Texts{"R R R", "R S(0) S(0)", "S(0) S(1) S(1)"});
  CHECK(RowsOf(registry, "lab.move.out", "bool[], bool[4], out=bool[4]") ==
        Texts{"R R R R", "R S(0) S(0) S(0)"});
  CHECK(RowsOf(registry, "_foreach_move", "[bool[]], [bool[4]]") == Texts{"R R R", "R S(0) S(0)"});
}

TEST_CASE("A mistake in a rule is an error") {
  const auto error = [](RuleFn rule) {
    return RowsOf(With({"f(Tensor input) -> Tensor", InferLikeFirst, std::move(rule)}), "f",
                  "f32[2]")[0];
  };
  CHECK_THAT(error([](const Call&, Strategies& s) { s.LinearIn({"inptu"}); }),
             ContainsSubstring("no operand is named 'inptu'; did you mean 'input'?"));
  CHECK_THAT(
      error([](const Call& call, Strategies& s) { s.Row().Shard(call.Int("dim"), {"input"}); }),
      ContainsSubstring("reads 'dim'"));
  CHECK_THAT(error([](const Call&, Strategies& s) { s.Factors("a,a->a"); }),
             ContainsSubstring("2 words"));
}

TEST_CASE("A name is taken once, unless the op is replaced") {
  Registry registry = With(Shift());
  CHECK_THAT(std::string(registry.Add(Shift()).message()), ContainsSubstring("exists already"));
  OpDef replacement = Shift();
  replacement.rule = nullptr;
  REQUIRE(registry.Replace(replacement).ok());
  CHECK(registry.ops().size() == 4);
  CHECK(RowsOf(registry, "shift", "f32[4]") == Texts{"R - R"});
}

}  // namespace
}  // namespace shardwise
