// The data that is drawn, the terms that it is dealt out as, and the collectives that move it.
#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/match.h"
#include "catch2/catch_test_macros.hpp"
#include "engine/layout/layout_text.h"
#include "engine/sim/collectives.h"
#include "engine/sim/compare.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

constexpr std::array kDTypes = {DType::kFloat32, DType::kBFloat16, DType::kInt64,
                                DType::kInt8,    DType::kUInt8,    DType::kBool};

Layout LayoutOf(std::string_view text, int axes) { return StrategyOf(text, axes).layouts[0]; }

TensorSpec DrawSpec(const Mesh& mesh, Random& random) {
  TensorSpec spec = {.shape = Shape(random.Below(4)), .dtype = random.Pick(kDTypes)};
  for (int64_t& size : spec.shape) size = random.Below(8);
  spec.layout = DrawLayout(spec, mesh, random);
  return spec;
}

TEST_CASE("The generator gives SplitMix64's published sequence") {
  Random random(1234567);
  CHECK(random.Next() == 6457827717110365317U);
  CHECK(random.Next() == 3203168211198807973U);
}

TEST_CASE("Inputs follow from the seed, and like entries of a list differ") {
  const Proving p;
  const Call call = Must(p.engine.registry().Bind(RequestOf("cat", "[f32[4,4], f32[4,4]]")));
  const SlotData inputs = Must(DrawInputs(call, 7));
  CHECK(ValuesOf(*inputs[0]) == ValuesOf(*Must(DrawInputs(call, 7))[0]));
  CHECK(ValuesOf(*inputs[0]) != ValuesOf(*Must(DrawInputs(call, 8))[0]));
  CHECK(ValuesOf(*inputs[0]) != ValuesOf(*inputs[1]));
}

TEST_CASE("A hint overrides the op's domain, and the domain the defaults") {
  const Proving p;
  const Call call = Must(p.engine.registry().Bind(RequestOf("embedding", "f32[9,2], i64[40]")));
  const auto drawn = [&](int slot, const Hints& hints) {
    std::set<double> values;
    for (int trial = 0; trial < kTrialCharacters; ++trial) {
      const SlotData inputs = Must(DrawInputs(call, 0, trial, hints));
      values.insert(inputs[slot]->values().begin(), inputs[slot]->values().end());
    }
    return values;
  };
  const Domain range = {.kind = Domain::Kind::kRange, .low = 2, .high = 5};
  CHECK(drawn(1, {}) == std::set<double>{0, 1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(drawn(1, {{}, range}) == std::set<double>{2, 3, 4});
  CHECK(drawn(1, {{}, {.kind = Domain::Kind::kValues, .values = {6}}}) == std::set<double>{6});
  CHECK(*drawn(0, {range}).begin() >= 2);
  CHECK(*drawn(0, {range}).rbegin() < 5);

  const auto refusal = [&](const Domain& hint) {
    return std::string(DrawInputs(call, 0, 0, {{}, hint}).status().message());
  };
  CHECK(refusal({.kind = Domain::Kind::kValues, .values = {1, 2}}) ==
        "embedding: indices: expected 1 or 40 values, found 2");
  CHECK(refusal({.kind = Domain::Kind::kRange, .low = 0.25, .high = 0.75}) ==
        "embedding: indices: no int64 lies in [0.25, 0.75)");
}

TEST_CASE("Masks range from empty through one-hot to full, and scalars are met exactly") {
  const Proving p;
  const Call call =
      Must(p.engine.registry().Bind(RequestOf("masked_fill", "f32[64], bool[64], 37.3")));
  std::set<int64_t> set_counts;
  bool meets_scalar = false;
  for (int trial = 0; trial < kTrialCharacters; ++trial) {
    const SlotData inputs = Must(DrawInputs(call, 0, trial));
    set_counts.insert(std::ranges::count(inputs[1]->values(), 1));
    meets_scalar |= std::ranges::count(inputs[0]->values(), 37.3) > 0;
  }
  CHECK(std::ranges::includes(set_counts, std::array{0, 1, 63, 64}));
  CHECK(meets_scalar);
}

TEST_CASE("Terms of a sum are unequal and of mixed sign, with exact zeros") {
  Random random(1);
  const Tensor ones({200}, DType::kFloat32, std::vector<double>(200, 1));
  const DistributedTensor tensor = Distribute(ones, {Placement::Partial()}, MeshOf({3}), random);
  for (const Tensor& term : tensor.pieces) {
    CHECK(std::ranges::min(term.values()) < 0);
    CHECK(std::ranges::max(term.values()) > 1);
    CHECK(std::ranges::count(term.values(), 0) > 0);
  }
}

TEST_CASE("Random reshards on random meshes keep the value exactly") {
  Random random(2);
  std::set<Collective> seen;
  for (int i = 0; i < 3000; ++i) {
    const Mesh mesh = DrawMesh(random);
    const TensorSpec spec = DrawSpec(mesh, random);
    const Layout to = DrawLayout(spec, mesh, random);
    INFO(ToString(spec) << " on " << ToString(mesh.shape()) << " from "
                        << ToString(spec.layout, mesh) << " to " << ToString(to, mesh));
    const Tensor whole = Must(DrawTensor(spec, i, i));
    DistributedTensor tensor = Distribute(whole, spec.layout, mesh, random);
    REQUIRE(ValuesOf(Assemble(tensor, mesh)) == ValuesOf(whole));
    const ReshardPlan plan =
        Must(PlanReshard(spec, to, mesh, i % 2 ? Objective::kBytes : Objective::kSeconds));
    for (const Step& step : plan.steps) {
      const int64_t bytes = Must(RunStep(step, mesh, tensor));
      if (step.collective != Collective::kAllReduce) REQUIRE(bytes <= step.cost.bytes);
      REQUIRE_FALSE(Compare(tensor, whole, mesh));
      seen.insert(step.collective);
    }
    REQUIRE(tensor.spec.layout == to);
  }
  CHECK(seen.size() == 7);
}

TEST_CASE("On even shapes the bytes counted are the bytes predicted") {
  Random random(3);
  std::set<Collective> seen;
  for (int i = 0; i < 600; ++i) {
    const Mesh mesh = DrawMesh(random);
    if (mesh.rank_count() > 16) continue;
    const int64_t size = mesh.rank_count();
    TensorSpec spec = {{size, 2 * size}, random.Pick(kDTypes)};
    spec.layout = DrawLayout(spec, mesh, random);
    DistributedTensor tensor = Distribute(Must(DrawTensor(spec, i)), spec.layout, mesh, random);
    const ReshardPlan plan = Must(PlanReshard(spec, DrawLayout(spec, mesh, random), mesh));
    for (const Step& step : plan.steps) {
      INFO(ToString(step.collective) << " on " << ToString(mesh.shape()));
      REQUIRE(Must(RunStep(step, mesh, tensor)) == step.cost.bytes);
      seen.insert(step.collective);
    }
  }
  CHECK(seen.size() == 7);
}

TEST_CASE("A partition leaves the first rank the value and the others what changes nothing") {
  const Mesh mesh = MeshOf({3});
  const auto terms = [&](Reduce reduce) {
    Random random(0);
    DistributedTensor tensor = Distribute(Tensor({}, DType::kInt64, {7}), {}, mesh, random);
    CHECK(Must(RunStep({Collective::kPartition, 1, {}, {Placement::Partial(reduce)}}, mesh,
                       tensor)) == 0);
    return std::array{tensor.pieces[0][0], tensor.pieces[1][0], tensor.pieces[2][0]};
  };
  CHECK(terms(Reduce::kSum) == std::array<double, 3>{7, 0, 0});
  CHECK(terms(Reduce::kProduct) == std::array<double, 3>{7, 1, 1});
  CHECK(terms(Reduce::kMax) == std::array<double, 3>{7, 7, 7});
}

TEST_CASE("A step that its collective cannot take is refused, and changes nothing") {
  struct Case {
    Collective collective;
    AxisSet axes;
    std::string_view from, to, cause;
  };
  const Mesh mesh = MeshOf({2, 2});
  for (const Case& c : std::initializer_list<Case>{
           {Collective::kAllGather, 1, "P,R", "R,R", "cannot take axis 0 from P(sum) to R"},
           {Collective::kSlice, 1, "S(0),R", "S(1),R", "cannot take axis 0"},
           {Collective::kPartition, 1, "S(0),R", "P,R", "cannot take axis 0"},
           {Collective::kAllGather, 1, "S(0),S(1)", "R,R", "an axis that it does not run over"},
           {Collective::kAllGather, 1, "S(0),S(0)", "R,S(0)", "an axis that it does not run over"},
           {Collective::kAllToAll, 3, "S(0),S(1)", "S(1),S(0)", "both left and entered"},
           {Collective::kPermute, 3, "S(2),R", "R,S(2)", "not all of one size"},
           {Collective::kPermute, 1, "S(0),R", "S(1),R", "not all of one size"},
           {Collective::kPermute, 3, "P,R", "R,P", "cannot take axis 0"},
           {Collective::kAllReduce, 4, "P,R", "R,R", "no axes of the mesh"}}) {
    Random random(0);
    const Tensor whole = Must(DrawTensor({{4, 4, 3}}, 0));
    DistributedTensor tensor = Distribute(whole, LayoutOf(c.from, 2), mesh, random);
    const Step step = {c.collective, c.axes, tensor.spec.layout, LayoutOf(c.to, 2)};
    const absl::Status status = RunStep(step, mesh, tensor).status();
    INFO(c.from << " to " << c.to << ": " << status.message());
    CHECK(absl::StrContains(status.message(), c.cause));
    CHECK_FALSE(Compare(tensor, whole, mesh));
  }
}

TEST_CASE("A comparison finds one wrong element of one replica") {
  Random random(0);
  const Mesh mesh = MeshOf({2, 2});
  const Tensor whole({2, 3}, DType::kFloat32, {0, 1, 2, 3, 4, 5});
  DistributedTensor tensor = Distribute(whole, LayoutOf("R,S(1)", 2), mesh, random);
  tensor.pieces[3][1] = 9;
  const std::optional<Difference> difference = Compare(tensor, whole, mesh);
  REQUIRE(difference);
  CHECK(difference->position == 3);
  CHECK(difference->mismatch.index == IntList{1, 2});
  CHECK(difference->mismatch.expected == 5);
  CHECK(difference->mismatch.actual == 9);
}

}  // namespace
}  // namespace shardwise
