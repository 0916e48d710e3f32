// Calls too large for every trial: shrinking them, screening them, and running them at full size.
#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/op/infer.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

using absl::StrContains;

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

TEST_CASE("A built-in adapter is shrunk as its target is") {
  const Proving p;
  const Request request = RequestOf("layer_norm", "f32[64,2048,4096]@S(0), [4096]");
  const Report report = Must(p.prover.ValidateCall(request, MeshOf({4}), {}, {.trials = 1}));
  CHECK(report.verdict == Verdict::kOk);
  REQUIRE(report.shrunk);
  CHECK(report.shrunk->is_faithful);
}

TEST_CASE("Strategies that are too large together are proven apart") {
  Proving p;
  const Request request = RequestOf("convolution",
                                    "f32[32,32,64,128]@S(2), f32[256,32,5,5], None, [1,1], [2,2], "
                                    "[1,1], False, [0,0], 1");
  const auto validate = [&] {
    return Must(
        p.prover.ValidateCall(request, MeshOf({8}), {.features = Features::All()}, {.trials = 1}));
  };
  const Report report = validate();
  INFO(Complaints(report));
  CHECK(report.verdict == Verdict::kOk);
  REQUIRE(report.shrunk);
  CHECK(report.shrunk->keeps_plan);
  CHECK(report.shrunk->slots[0]->size(2) / 8 > 5);

  // The stem of a ResNet, with more channels in than out and more of those than samples.
  const Request stem = RequestOf("convolution",
                                 "f32[16,128,128,128]@S(2),S(3), f32[64,128,7,7], None, [2,2], "
                                 "[3,3], [1,1], False, [0,0], 1",
                                 2);
  CHECK(Must(p.prover.ValidateCall(stem, MeshOf({2, 4}), {.features = Features::All()},
                                   {.trials = 1}))
            .verdict == Verdict::kOk);

  // Its pieces fit, but it has no halo.
  Must(p.engine.SetRule("convolution", [](const Call& /*call*/, Strategies& s) {
    s.Row().Shard(2, {"input", "result"});
    s.Row().Shard(3, {"input", "result"});
    s.Row().Shard(0, {"input", "result"});
    s.Row().Shard(0, {"weight"}).Shard(1, {"result"});
    s.Row().Shard(1, {"input", "weight"}).Partial(Reduce::kSum, {"result"});
  }));
  const Report wrong = validate();
  CHECK(wrong.verdict == Verdict::kFailed);
  // The first two rows, plain and strided, and the plan. One dim is drawn to be ragged as well.
  const auto is_ragged = [](const Failure& failure) {
    return absl::StrContains(failure.message, "/tokens") ||
           absl::StrContains(failure.message, "/experts");
  };
  CHECK(wrong.failures.size() - std::ranges::count_if(wrong.failures, is_ragged) == 5);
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

TEST_CASE("A shrunk call keeps where its arguments fall within the pieces") {
  struct Case {
    std::string op;
    std::string_view arguments, claim;
    Verdict verdict;
  };
  const Proving p;
  for (const Case& c : std::initializer_list<Case>{
           {"tril", "f32[65536,65536], 100", "S(0) S(0)", Verdict::kFailed},
           {"triu", "f32[64,65536], -64", "S(1) S(1)", Verdict::kOk},
           {"roll", "f32[4096,65536], [1024], [0]", "S(0) S(0)", Verdict::kFailed},
           {"roll", "f32[4096,65536], [4096], [0]", "S(0) S(0)", Verdict::kOk},
           {"slice", "f32[6000,65536], 0, 0, 6000, 3", "S(0) S(0)", Verdict::kOk},
           {"slice", "f32[6004,65536], 0, 0, 6004, 3", "S(0) S(0)", Verdict::kFailed},
           {"avg_pool2d", "f32[64,64,448,448], [2,2]", "S(2) S(2)", Verdict::kOk},
           {"kthvalue", "f32[4096,1024], 1000, 1", "P(max) P(max) R", Verdict::kFailed},
           {"view", "f32[4,8,4,65536], [2,32,2,65536]", "S(1) S(1)", Verdict::kFailed}}) {
    const Report report = Must(
        p.prover.ValidateClaim(RequestOf(c.op, c.arguments), StrategyOf(c.claim), MeshOf({4})));
    INFO(c.op << "(" << c.arguments << "): " << Complaints(report));
    CHECK(report.verdict == c.verdict);
    CHECK(report.shrunk);
  }
}

TEST_CASE("Indices that are confined to one piece stay there when the call shrinks") {
  const Proving p;
  const Hints first_rows = {{}, {.kind = Domain::Kind::kRange, .low = 0, .high = 1000}};
  const Report report =
      Must(p.prover.ValidateCall(RequestOf("embedding", "f32[128256,4096], i64[4096]"), MeshOf({2}),
                                 {}, {.hints = first_rows}));
  CHECK(report.verdict == Verdict::kOk);
  REQUIRE(report.shrunk);
  CHECK(report.shrunk->slots[0]->size(0) > 2000);
  CHECK(report.shrunk->slots[0]->size(1) < 100);
}

// Its rule splits any dim. Its kernel clamps, and zeroes the elements from `position` on.
void AddOwnOp(Proving& p, int64_t position, double bound) {
  Must(p.engine.Register({.schema = "own(Tensor x) -> Tensor",
                          .infer = InferLikeFirst,
                          .rule = [](const Call&, Strategies& s) { s.Pointwise(); }}));
  Must(p.prover.AddKernel("own", [=](const Call&, Tensors& t) {
    const absl::Span<const double> x =
        t.In("x").values().first(std::min(position, t.Out().elements()));
    std::ranges::transform(x, t.Out().values().begin(),
                           [&](double v) { return std::min(v, bound); });
  }));
}

TEST_CASE("A user's kernel runs at full size, since no argument need state what it depends on") {
  Proving p;
  AddOwnOp(p, /*position=*/500000, /*bound=*/INFINITY);
  const Request request = RequestOf("own", "f32[524288]");
  const Report report = Must(p.prover.ValidateClaim(request, StrategyOf("S(0) S(0)"), MeshOf({2})));
  CHECK(report.verdict == Verdict::kFailed);
  CHECK_FALSE(report.shrunk);

  const Request smaller = RequestOf("own", "f32[510000]");
  const Discovery found = Must(p.prover.Discover(smaller, MeshOf({3}), {.trials = 3}));
  CHECK(found.unsound.size() == 1);
  CHECK_FALSE(found.valid.empty());
  for (const Strategy& strategy : found.valid) CHECK_FALSE(strategy.layouts[0][0].is_shard());
}

TEST_CASE("A call that gets few trials still meets the data that refutes it") {
  Proving p;
  AddOwnOp(p, /*position=*/INT64_MAX, /*bound=*/1e8);
  const Report report = Must(
      p.prover.ValidateClaim(RequestOf("own", "f32[500000]"), StrategyOf("P P"), MeshOf({16})));
  CHECK(report.trials < 5);
  CHECK(StrContains(report.screened, "on mesh [2]"));
  CHECK(report.verdict == Verdict::kFailed);
}

TEST_CASE("A call that can neither shrink nor run is not checked, whatever a smaller one shows") {
  Proving p;
  AddOwnOp(p, /*position=*/INT64_MAX, /*bound=*/1);
  const Request request = RequestOf("own", "f32[65536,65536]");
  const Report rule = Must(p.prover.ValidateCall(request, MeshOf({2})));
  CHECK(rule.verdict == Verdict::kNotChecked);
  CHECK(StrContains(rule.reason, "the one that ran holds"));
  const Report claim = Must(p.prover.ValidateClaim(request, StrategyOf("P P"), MeshOf({2})));
  CHECK(claim.verdict == Verdict::kNotChecked);
  CHECK(StrContains(claim.reason, "the one that ran fails"));
  CHECK(StrContains(Must(p.prover.Discover(request, MeshOf({2}))).not_checked, "too large"));

  // Pieces that do not fit need no data, and a rule is also held to the smaller call.
  CHECK(Must(p.prover.ValidateClaim(request, StrategyOf("S(0) R"), MeshOf({2}))).verdict ==
        Verdict::kFailed);
  Must(p.engine.SetRule("own", [](const Call&, Strategies& s) { s.LinearIn({"x"}); }));
  CHECK(Must(p.prover.ValidateCall(request, MeshOf({2}))).verdict == Verdict::kFailed);
}

TEST_CASE("Discovery finds no split that only a shrunk call would allow") {
  const Proving p;
  const Discovery found =
      Must(p.prover.Discover(RequestOf("roll", "f32[4096,1024], [1024], [0]"), MeshOf({4})));
  const auto splits = [&](int dim) {
    return std::ranges::count(found.valid, Placement::Shard(dim),
                              [](const Strategy& strategy) { return strategy.layouts[0][0]; });
  };
  CHECK(splits(0) == 0);
  CHECK(splits(1) == 1);
}

}  // namespace
}  // namespace shardwise
