// Validation, discovery and shrinking, through the prover.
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
           {"add_", "f32[4,6], f32[4,6]", "R P R", "P P P"}}) {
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
  CHECK(StrContains(reason(RequestOf("add", "complex64[4], complex64[4]")), "complex"));
  CHECK(StrContains(reason(RequestOf("add", "i64[4], 1152921504606846976")), "past 2^53"));
  CHECK(StrContains(reason(RequestOf("log", "f32[4]"), {2}, {negative}), "NaN"));
  CHECK(StrContains(reason(RequestOf("embedding", "f32[4,2], i64[3]"), {2}, {{}, nine}),
                    "the unsharded run fails"));
  CHECK(StrContains(reason(RequestOf("neg", "f32[4]"), {1000, 100}), "limit of 1024 ranks"));
  CHECK(StrContains(reason(RequestOf("neg", "f32[99999,99999]"), {2}, {nine}), "limit of 8388608"));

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

TEST_CASE("A large call is shrunk, keeping what divides and what does not") {
  const Proving p;
  const Mesh mesh = MeshOf({2, 4});
  const Request request = RequestOf("mm", "f32[8192,4098]@S(0),S(1), f32[4098,50257]@R,S(1)", 2);
  const Report report = Must(p.prover.ValidateCall(request, mesh));
  CHECK(report.verdict == Verdict::kOk);
  REQUIRE(report.shrunk);
  CHECK(report.shrunk->keeps_all_divisors);
  const std::vector<Slot>& slots = report.shrunk->slots;
  CHECK(slots[0]->elements() < 10000);
  CHECK(slots[0]->size(0) % 8 == 0);
  CHECK(slots[0]->size(1) % 4 == 2);
  CHECK(slots[1]->size(1) % 2 == 1);

  const auto mean_by_rows = [&](std::string_view arguments) {
    const Report claim = Must(p.prover.ValidateClaim(RequestOf("mean.dim", arguments),
                                                     StrategyOf("S(0) P(avg)"), MeshOf({4})));
    CHECK(claim.shrunk);
    return claim.verdict;
  };
  CHECK(mean_by_rows("f32[100000,4096], [0]") == Verdict::kOk);
  CHECK(mean_by_rows("f32[100002,4096], [0]") == Verdict::kFailed);

  // Five rows leave the last of four ranks none, which the unchanged op refuses.
  const Report empty = Must(p.prover.ValidateClaim(RequestOf("amax", "f32[5,1000000], [0]"),
                                                   StrategyOf("S(0) P(max)"), MeshOf({4})));
  CHECK(empty.shrunk);
  CHECK(StrContains(Complaints(empty), "rank 3 cannot run"));
}

TEST_CASE("The calls of real models shrink, with the arguments that state their sizes") {
  const Proving p;
  const Hints token_ids = {{}, {.kind = Domain::Kind::kRange, .low = 0, .high = 128256}};
  for (const auto& [op, arguments] : std::initializer_list<std::pair<std::string, const char*>>{
           {"view", "bf16[8,512,4096]@S(0),S(2), [8,512,32,128]"},
           {"view", "bf16[4096,4096]@S(0),R, [8,512,4096]"},
           {"embedding", "bf16[128256,4096]@R,S(0), i64[8,512]@S(0),R"},
           {"split", "f32[8,1024,2304]@S(0),S(2), 768, 2"},
           {"native_layer_norm", "f32[128,1024,4096]@S(2),S(0), [4096], f32[4096], None, 1e-5"},
           {"_scaled_dot_product_flash_attention_for_cpu",
            "bf16[8,32,2048,128]@S(0),S(2), bf16[8,8,2048,128], bf16[8,8,2048,128], 0.0, True"}}) {
    const Report report = Must(p.prover.ValidateCall(
        RequestOf(op, arguments, 2), MeshOf({2, 2}), {},
        {.hints = op == "embedding" ? token_ids : Hints(), .trials = 1, .combinations = 0}));
    INFO(op << ": " << Complaints(report));
    CHECK(report.verdict == Verdict::kOk);
    CHECK(report.shrunk);
  }
}

TEST_CASE("On many ranks a shrunk call keeps less, and the report says what") {
  const Proving p;
  const Request request = RequestOf("neg", "f32[4096,4096,64]@S(0),S(1)", 2);
  const Report report =
      Must(p.prover.ValidateCall(request, MeshOf({8, 8}), {}, {.trials = 1, .combinations = 0}));
  CHECK(report.verdict == Verdict::kOk);
  REQUIRE(report.shrunk);
  CHECK_FALSE(report.shrunk->keeps_all_divisors);
  CHECK(report.shrunk->keeps_plan);

  // The plan cuts each of three dims in 64, which no small call can follow.
  const Request crossed =
      RequestOf("add", "f32[256,256,256]@S(0),S(0), f32[256,256,256]@S(1),S(1)", 2);
  const Report solved_anew = Must(p.prover.ValidateCall(
      crossed, MeshOf({8, 8}), {.to = {StrategyOf("S(2),S(2)", 2).layouts[0]}},
      {.trials = 1, .combinations = 0}));
  CHECK(solved_anew.verdict == Verdict::kOk);
  REQUIRE(solved_anew.shrunk);
  CHECK_FALSE(solved_anew.shrunk->keeps_plan);
}

TEST_CASE("A reshard is validated, and shrunk unless its values are given") {
  const Mesh mesh = MeshOf({2, 3});
  const Strategy ends = StrategyOf("P,S(0) S(1),S(1)", 2);
  const auto validate = [&](Shape shape, Hints hints = {}) {
    return Must(Prover::ValidateReshard({std::move(shape), DType::kFloat32, ends.layouts[0], 0},
                                        ends.layouts[1], mesh, Objective::kSeconds,
                                        {.hints = std::move(hints)}));
  };
  const Report small = validate({6, 12});
  CHECK(small.verdict == Verdict::kOk);
  CHECK_FALSE(small.shrunk);
  const Report large = validate({100000, 600000});
  CHECK(large.verdict == Verdict::kOk);
  REQUIRE(large.shrunk);
  CHECK(large.shrunk->slots[0]->size(0) % 3 != 0);
  CHECK(large.shrunk->slots[0]->size(1) % 6 == 0);
  CHECK(validate({100000, 600000}, {{.kind = Domain::Kind::kValues, .values = {1}}}).verdict ==
        Verdict::kNotChecked);
}

}  // namespace
}  // namespace shardwise
