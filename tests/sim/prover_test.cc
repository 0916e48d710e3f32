// Validation and discovery, through the prover.
#include <algorithm>
#include <stdexcept>

#include "absl/strings/match.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/op/infer.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

using absl::StrContains;

constexpr std::string_view kUnpermuteGrad =
    "f32[4,6], i32[8], 8, float32, f32[4,2], permuted_tokens=f32[8,6]";

void Doubles(const Call& /*call*/, Tensors& t) {
  for (int64_t i = 0; i < t.Out().elements(); ++i) t.Out()[i] = 2 * t.In("x")[i];
}

void AddOwnOp(Proving& p, RuleFn rule, KernelFn kernel) {
  Must(p.engine.Register({.schema = "own(Tensor x) -> Tensor",
                          .infer = InferLikeFirst,
                          .rule = std::move(rule),
                          .samples = {"f32[4,3]"}}));
  if (kernel) Must(p.prover.AddKernel("own", std::move(kernel)));
}

std::vector<std::string> Texts(const Proving& p, const Request& request,
                               const std::vector<Strategy>& strategies) {
  const Call call = Must(p.engine.registry().Bind(request));
  std::vector<std::string> texts;
  texts.reserve(strategies.size());
  for (const Strategy& strategy : strategies) texts.push_back(ToString(strategy, call, Mesh()));
  std::ranges::sort(texts);
  return texts;
}

TEST_CASE("Wrong strategies are refuted and their right neighbours pass, on every seed") {
  struct Case {
    std::string op;
    std::string_view arguments, wrong, right;
  };
  const Proving p;
  for (const Case& c : std::initializer_list<Case>{
           {"moe_token_unpermute_grad_v2", kUnpermuteGrad, "S(1) R R S(1) S(1) R",
            "S(1) R R S(1) S(1) P"},
           {"add", "f32[4,6], f32[4,6]", "P R P", "P(avg) R P(avg)"},
           {"add", "i64[4,6], i64[4,6]", "P R P", "P P P"},
           {"add", "f32[], 0.000001", "P P", "P(avg) P(avg)"},
           {"abs", "f32[4,6]", "P P", "S(0) S(0)"},
           {"relu", "f32[4,6]", "P(avg) P(avg)", "P(max) P(max)"},
           {"neg", "f32[4,6]", "P(max) P(max)", "P(max) P(min)"},
           {"mul", "f32[4,6], f32[4,6]", "P P P", "P(product) P(product) P(product)"},
           {"mul", "f32[4,6], 1e-11", "P P(avg)", "P P"},
           {"_to_copy", "f32[4,6], dtype=bool", "P P", "S(1) S(1)"},
           {"_to_copy", "f32[4,6], dtype=int64", "P P", "P(max) P(max)"},
           {"gt", "f32[4,6], 100", "P P(max)", "P(max) P(max)"},
           {"mm", "f32[4,6], f32[6,2]", "S(1) S(0) R", "S(1) S(0) P"},
           {"mean", "f32[5,4], [0]", "S(0) P(avg)", "S(1) S(0)"},
           {"all", "bool[4,6]", "S(0) P(max)", "S(0) P(min)"},
           {"any", "f32[4,6]", "S(0) P(min)", "S(0) P(max)"},
           {"cumsum", "f32[4,6], 0", "S(0) S(0)", "S(1) S(1)"},
           {"view", "f32[6,4], [4,6]", "S(1) S(1)", "S(0) S(0)"},
           {"add_", "f32[4,6], f32[4,6]", "R P R", "P P P"},
           // Extremes that only one piece holds.
           {"max", "f32[64,64]", "S(0) R", "S(0) P(max)"},
           {"min", "int8[64,64]", "S(1) R", "S(1) P(min)"},
           {"median", "i32[64,64]", "S(1) R", "R R"},
           {"any", "bool[64,64]", "P(max) P(product)", "P(max) P(max)"},
           // Scalars of any size, and the ranges of integers.
           {"clamp_min", "f32[4], -1e30", "P P", "P(min) P(min)"},
           {"hardshrink", "f32[4], 1e-12", "P P", "P(max) P(max)"},
           {"add", "f32[4], 1e-14", "P P", "P(avg) P(avg)"},
           {"mul", "f32[4], 1e-20", "P P(max)", "P P"},
           {"eq", "f32[], 123456789.3", "P(max) P(max)", "R R"},
           {"round", "f32[4], decimals=12", "P P", "P(max) P(max)"},
           {"_to_copy", "i64[4], dtype=int32", "P(max) P(max)", "P P"},
           {"_to_copy", "f32[4], dtype=int16", "P(min) P(min)", "S(0) S(0)"},
           {"clamp_max", "f16[4], 1e4", "P P", "P(max) P(max)"},
           // Values that are not finite.
           {"isnan", "f32[4,6]", "P R", "S(0) S(0)"},
           {"nansum", "f32[4,6]", "P P", "S(0) P"},
           {"isinf", "f32[4,6]", "P(max) P(max)", "S(1) S(1)"},
           // Products that overflow.
           {"prod", "f32[64,64]", "S(0) P(max)", "S(0) P(product)"},
           {"prod", "f32[64,64]", "P(product) P", "P(product) P(product)"},
           {"prod", "i64[64,64]", "S(0) R", "S(0) P(product)"}}) {
    const Request request = RequestOf(c.op, c.arguments);
    for (uint64_t seed = 0; seed < 10; ++seed) {
      const auto run = [&](std::string_view claim) {
        return Must(p.prover.ValidateClaim(request, StrategyOf(claim), MeshOf({2}),
                                           ClaimRuns::kAsStated, {.seed = seed}));
      };
      const Report right = run(c.right);
      INFO(c.op << "(" << c.arguments << "), seed " << seed << ": " << Complaints(right));
      CHECK(right.verdict == Verdict::kOk);
      CHECK(run(c.wrong).verdict == Verdict::kFailed);
    }
  }
}

TEST_CASE("A failure names the strategy, tensor, rank, index and both values") {
  const Proving p;
  const Mesh mesh = Must(Mesh::Create({.shape = {2}, .ranks = {5, 9}}));
  const Report report = Must(p.prover.ValidateClaim(
      RequestOf("cumsum", "f32[4], 0"), StrategyOf("S(0) S(0)"), mesh, ClaimRuns::kAsStated,
      {.seed = 3, .hints = {{.kind = Domain::Kind::kValues, .values = {1, 2, 3, 4.5}}}}));
  CHECK(report.seed == 3);
  CHECK(report.checked == 1);
  CHECK(Complaints(report) == "S(0) -> S(0): result at [2] on rank 9 is 3, expected 6\n");
  CHECK(report.failures.at(0).rank == 9);
  CHECK(report.failures.at(0).mismatch->index == IntList{2});

  const Report unfit = Must(
      p.prover.ValidateClaim(RequestOf("mm", "f32[4,6], f32[6,2]"), StrategyOf("S(1) R P"), mesh));
  CHECK(StrContains(Complaints(unfit), "S(1), R -> P(sum): rank 5 cannot run: mm"));
  CHECK(unfit.failures.at(0).rank == 5);
}

TEST_CASE("A bare claim means the unchanged op, unless the caller asks for the rule's rewrite") {
  const Proving p;
  const Request request = RequestOf("embedding", "f32[6,4], i64[5]");
  const Strategy claim = StrategyOf("S(0),S(1) R,R P,S(1)", 2);
  const Mesh mesh = MeshOf({2, 2});
  CHECK(Must(p.prover.ValidateClaim(request, claim, mesh)).verdict == Verdict::kFailed);
  CHECK(Must(p.prover.ValidateClaim(request, claim, mesh, ClaimRuns::kWithRulesRewrite)).verdict ==
        Verdict::kOk);
  CHECK_FALSE(p.prover.ValidateClaim(request, StrategyOf("R R"), mesh).ok());
  CHECK_FALSE(p.prover.ValidateClaim(request, StrategyOf("S(2) R R"), mesh).ok());
}

TEST_CASE("A rule that is wrong only on two axes is refuted there") {
  Proving p;
  // Six rows divide by 2, but not by 2 and 2 together.
  Must(p.engine.SetRule("mean.dim", [](const Call& /*call*/, Strategies& s) {
    s.Row().Shard(0, {"self"}).Partial(Reduce::kAvg, {"result"});
  }));
  const Request request = RequestOf("mean.dim", "f32[6,4], [0]");
  const Report one_axis = Must(p.prover.ValidateCall(request, MeshOf({2})));
  CHECK(one_axis.verdict == Verdict::kOk);
  CHECK(one_axis.checked == 3);
  const Report two_axes = Must(p.prover.ValidateCall(request, MeshOf({2, 2})));
  CHECK(two_axes.verdict == Verdict::kFailed);
  CHECK(StrContains(Complaints(two_axes), "[S(0), S(0)] -> [P(avg), P(avg)]: result at"));
}

TEST_CASE("A kernel that writes an input that it may only read fails") {
  Proving p;
  AddOwnOp(p, nullptr, [](const Call& /*call*/, Tensors& t) { t.Mutable("x")[1] += 1; });
  const Report report = Must(p.prover.ValidateCall(RequestOf("own", "f32[3]"), MeshOf({2})));
  CHECK(StrContains(Complaints(report), "x at [1] on rank 0"));
  CHECK(StrContains(Complaints(report), "may only read it"));
}

TEST_CASE("What cannot be run is not checked, and the reason says why") {
  Proving p;
  const auto reason = [&](const Request& request, IntList mesh = {2}, Hints hints = {}) {
    const Report report = Must(
        p.prover.ValidateCall(request, MeshOf(std::move(mesh)), {}, {.hints = std::move(hints)}));
    CHECK(report.verdict == Verdict::kNotChecked);
    CHECK(report.checked == 0);
    return report.reason;
  };
  const Domain negative = {.kind = Domain::Kind::kRange, .low = -2, .high = -1};
  const Domain nine = {.kind = Domain::Kind::kValues, .values = {9}};
  CHECK(StrContains(reason(RequestOf("mm", "complex64[4,2], complex64[2,2]")), "complex"));
  CHECK(StrContains(reason(RequestOf("add", "i64[4], 1152921504606846976")), "past 2^53"));
  CHECK(StrContains(reason(RequestOf("log", "f32[4]"), {2}, {negative}), "NaN"));
  CHECK(StrContains(reason(RequestOf("embedding", "f32[4,2], i64[3]"), {2}, {{}, nine}),
                    "the unsharded run fails"));
  CHECK(StrContains(reason(RequestOf("neg", "f32[4]"), {1000, 100}), "limit of 1024 ranks"));
  CHECK(
      StrContains(reason(RequestOf("neg", "f32[99999,99999]"), {2}, {nine}), "limit of 134217728"));

  AddOwnOp(p, nullptr, nullptr);
  CHECK(reason(RequestOf("own", "f32[4]")) == "own has no reference kernel");
  CHECK(Must(p.prover.ValidateAll({.ops = {"own"}})).at(0).report.verdict == Verdict::kNotChecked);
  CHECK(Must(p.prover.Discover(RequestOf("own", "f32[4]"), MeshOf({2}))).not_checked ==
        "own has no reference kernel");
  Must(p.prover.AddKernel("own", [](const Call&, Tensors&) { throw std::runtime_error("oops"); }));
  CHECK(StrContains(reason(RequestOf("own", "f32[4]")), "the kernel threw: oops"));
}

TEST_CASE("What an op's domain or rewrite throws does not escape a proof") {
  static constexpr Rewrite kThrows = {
      "throws", [](const Call&, LocalProgram&) { throw std::runtime_error("oops"); }};
  Proving p;
  OpDef op = {.schema = "own(Tensor x) -> Tensor", .infer = InferLikeFirst, .samples = {"f32[4]"}};
  std::string expected;
  SECTION("the domain") {
    op.rule = [](const Call&, Strategies& s) { s.Pointwise(); };
    op.domain = [](const Call&, Domains&) { throw std::runtime_error("oops"); };
    expected = "its domain function threw: oops";
  }
  SECTION("a rewrite") {
    op.rule = [](const Call&, Strategies& s) {
      s.Row().Shard(0, {"x", "result"}).WithRewrite(kThrows);
    };
    expected = "rewrite throws: it threw: oops";
  }
  Must(p.engine.Register(op));
  Must(p.prover.AddKernel("own", Doubles));
  const absl::StatusOr<Report> one = p.prover.ValidateCall(RequestOf("own", "f32[4]"), MeshOf({2}));
  CHECK(StrContains(one.ok() ? Complaints(*one) : one.status().message(), expected));
  const std::vector<OpReport> all = Must(p.prover.ValidateAll({.ops = {"own"}, .threads = 2}));
  CHECK(StrContains(Complaints(all.at(0).report), expected));
}

TEST_CASE("Validating all ops finds a wrong rule, the same on any number of threads") {
  Proving p;
  AddOwnOp(
      p, [](const Call& /*call*/, Strategies& s) { s.Pointwise().MonotoneIn("x", -1); }, Doubles);
  int calls = 0;
  ValidateAllOptions options = {.ops = {"own", "neg"}, .threads = 1};
  options.progress = [&](const OpReport& /*finished*/, int done, int /*total*/) { calls = done; };
  const std::vector<OpReport> reports = Must(p.prover.ValidateAll(options));
  CHECK(calls == reports.size());
  CHECK(reports.size() > 2);  // With the forms of neg.
  CHECK(reports.front().report.verdict == Verdict::kOk);
  CHECK(StrContains(Complaints(reports.back().report),
                    "own(float32[4, 3]) on mesh [2]: P(max) -> P(min): result at"));
  options.threads = 3;
  CHECK(Complaints(Must(p.prover.ValidateAll(options)).back().report) ==
        Complaints(reports.back().report));
  CHECK_FALSE(p.prover.ValidateAll({.ops = {"no_such_op"}}).ok());
}

TEST_CASE("Discovery finds the right rows, and what a rule has wrong or lacks") {
  Proving p;
  const Request request = RequestOf("mm", "f32[4,6], f32[6,5]");
  Must(p.engine.SetRule("mm", [](const Call& /*call*/, Strategies& s) {
    s.Factors("mk,kn->mn").LinearInEach({"self"}).LinearIn({"self", "mat2"});
  }));
  const Discovery found = Must(p.prover.Discover(request, MeshOf({2})));
  CHECK(Texts(p, request, found.valid) ==
        std::vector<std::string>{"P(avg), R -> P(avg)", "P(sum), R -> P(sum)",
                                 "R, P(avg) -> P(avg)", "R, P(sum) -> P(sum)", "R, R -> R",
                                 "R, S(1) -> S(1)", "S(0), R -> S(0)", "S(1), S(0) -> P(sum)"});
  CHECK(Texts(p, request, found.unsound) ==
        std::vector<std::string>{"P(avg), P(avg) -> P(avg)", "P(sum), P(sum) -> P(sum)"});
  CHECK(Texts(p, request, found.missing) == std::vector<std::string>{"R, P(sum) -> P(sum)"});
}

TEST_CASE("Discovery makes sizes local, judges rewrites, and copes with many tensors") {
  const Proving p;
  const auto finds = [&](const std::string& op, std::string_view arguments, std::string_view row) {
    const Request request = RequestOf(op, arguments);
    const Discovery found = Must(p.prover.Discover(request, MeshOf({2})));
    INFO(op << ": " << found.not_checked);
    CHECK(found.not_checked.empty());
    CHECK(found.unsound.empty());
    return std::ranges::count(Texts(p, request, found.valid), row) == 1;
  };
  CHECK(finds("view", "f32[6,4], [6,2,2]", "S(0) -> S(0)"));
  CHECK_FALSE(finds("embedding", "f32[6,4], i64[5]", "S(0), R -> P(sum)"));
  CHECK(finds("_foreach_neg", "[f32[4], f32[3,2]]", "R, P(max) -> R, P(min)"));
  CHECK(finds("adamw_", "f32[4,3], f32[4,3], f32[1], f32[4,3], f32[4,3], None, f32[1], f32[1]",
              "S(1), S(1), R, S(1), S(1), None, R, R, None, None -> "
              "S(1), S(1), S(1), None, R, R, None"));

  const Value::List many(16, TensorSpec{{2, 2, 2}});
  CHECK(StrContains(Must(p.prover.Discover({"cat", {many}}, MeshOf({2}))).not_checked,
                    "discovery's limit"));
}

}  // namespace
}  // namespace shardwise
