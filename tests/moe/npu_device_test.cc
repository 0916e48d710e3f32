// The rows of torch_npu's gradient of unpermute, against kernels that behave as the device's does.
#include <algorithm>
#include <cmath>
#include <string>

#include "catch2/catch_test_macros.hpp"
#include "catch2/generators/catch_generators.hpp"
#include "catch2/matchers/catch_matchers_string.hpp"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

using Catch::Matchers::ContainsSubstring;

enum class Bound : uint8_t { kPermutedRows, kSlots };

// `unwritten_weight` is what the gradient of a skipped slot's weight is left as.
KernelFn DeviceKernel(Bound bound, double unwritten_weight = NAN) {
  return [=](const Call& call, Tensors& t) {
    const Tensor& grad = t.In("grad_unpermuted_tokens");
    const Tensor& indices = t.In("sorted_indices");
    const int64_t end = bound == Bound::kSlots ? indices.elements() : t.Out(0).size(0);
    if (grad.elements() == 0 || indices.elements() == 0 || end == 0) Refuse("an input is empty");
    if (indices.dtype() != DType::kInt32) Refuse("the indices are not int32");
    const bool has_probs = call.Has("probs");
    std::ranges::fill(t.Out(0).values(), NAN);
    for (int64_t slot = 0; slot < indices.elements(); ++slot) {
      const auto row = static_cast<int64_t>(indices[slot]);
      const int64_t token = slot / (indices.elements() / grad.size(0));
      if (has_probs) t.Out(1)[slot] = row < end ? 0 : unwritten_weight;
      for (int64_t h = 0; row < end && h < grad.size(1); ++h) {
        // A write out of bounds is refused.
        t.Out(0).at({row, h}) = grad.at({token, h}) * (has_probs ? t.In("probs")[slot] : 1);
        if (has_probs) t.Out(1)[slot] += grad.at({token, h}) * t.In("permuted_tokens").at({row, h});
      }
    }
  };
}

struct Sample {
  std::string op;
  std::string arguments;
};

// Under the portable names.
std::vector<Sample> SamplesWith(int rows) {
  const std::string permuted = absl::StrCat("f32[", rows, ",5]");
  const std::string sizes = absl::StrCat(rows, ", float32");
  return {{"moe_token_unpermute_grad", permuted + ", f32[6,5], i32[12], f32[6,2]"},
          {"moe_token_unpermute_grad", permuted + ", f32[12,5], i32[12]"},
          {"moe_token_unpermute_grad_v2",
           "f32[4,5], i32[12], " + sizes + ", f32[4,3], permuted_tokens=" + permuted},
          {"moe_token_unpermute_grad_v2", "f32[12,5], i32[12], " + sizes}};
}

void ProveAll(const KernelFn& kernel, int rows) {
  Proving p;
  for (const auto& [op, arguments] : SamplesWith(rows)) {
    const std::string name = "npu.npu_" + op + ".default";
    Must(p.prover.AddKernel(name, kernel));
    for (const IntList& mesh : {IntList{2}, {3}, {4}, {7}, {2, 2}, {2, 3}}) {
      const Report report = Must(p.prover.ValidateCall(RequestOf(name, arguments), MeshOf(mesh), {},
                                                       {.trials = 2, .combinations = 200}));
      INFO(name << "(" << arguments << ") on " << ToString(mesh) << ": " << Complaints(report));
      CHECK(report.verdict == Verdict::kOk);
    }
  }
}

TEST_CASE("The device runs every row of the npu names, under either bound") {
  ProveAll(DeviceKernel(GENERATE(Bound::kPermutedRows, Bound::kSlots)), /*rows=*/12);
}

// Under the other bound, the unsplit call would write out of bounds.
TEST_CASE("It does so with dropped slots too") {
  ProveAll(DeviceKernel(Bound::kPermutedRows, /*unwritten_weight=*/0), /*rows=*/9);
}

// The portable names have the rows and the rewrite that the npu names once had.
TEST_CASE("The device cannot run the portable rows") {
  const Bound bound = GENERATE(Bound::kPermutedRows, Bound::kSlots);
  Proving p;
  const std::string op = "moe_token_unpermute_grad";
  const auto complaints = [&](std::string_view arguments, std::string_view row, int ranks) {
    return Complaints(Must(p.prover.ValidateClaim(RequestOf(op, arguments), StrategyOf(row),
                                                  MeshOf({ranks}), ClaimRuns::kWithRulesRewrite)));
  };
  constexpr std::string_view kFive = "f32[10,5], f32[5,5], i32[10], f32[5,2]";
  constexpr std::string_view kSix = "f32[12,4], f32[6,4], i32[12], f32[6,2]";
  constexpr std::string_view kByToken = "R S(0) S(0) S(0) P(sum) S(0)";
  constexpr std::string_view kByColumn = "S(1) S(1) R R S(1) P(sum)";
  constexpr std::string_view kByRow = "S(0) R R R S(0) P(sum)";
  for (const std::string_view row : {kByToken, kByColumn, kByRow}) {
    REQUIRE(complaints(kSix, row, 2).empty());
  }
  REQUIRE(complaints(kFive, kByColumn, 4).empty());

  Must(p.prover.AddKernel(op, DeviceKernel(bound, /*unwritten_weight=*/0)));
  CHECK_THAT(complaints(kSix, kByToken, 2), ContainsSubstring("nan", Catch::CaseSensitive::No));
  CHECK_THAT(complaints("f32[5,4], f32[5,4], i32[5], f32[5,1]", kByToken, 4),
             ContainsSubstring("empty"));
  CHECK_THAT(complaints(kFive, kByColumn, 4), ContainsSubstring("empty"));
  CHECK_THAT(complaints(kSix, kByRow, bound == Bound::kSlots ? 2 : 5),
             ContainsSubstring(bound == Bound::kSlots ? "index" : "empty"));
}

TEST_CASE("A piece that is empty only after a second axis is not offered") {
  const Proving p;
  const auto bytes = [&](std::string_view arguments, const IntList& mesh) {
    const Request request = RequestOf("npu_moe_token_unpermute_grad", arguments, /*axes=*/2);
    return Must(p.engine.Solve(request, MeshOf(mesh)))->cost.bytes;
  };
  for (const char* split :
       {"f32[3,4], f32[3,4]@S(0),S(0), i32[3]@S(0),S(0)",
        "f32[3,3]@S(1),S(1), f32[3,3]@S(1),S(1), i32[3]", "f32[3,4]@S(0),S(0), f32[3,4], i32[3]"}) {
    INFO(split);
    CHECK(bytes(split, {3, 1}) == 0);
    CHECK(bytes(split, {2, 2}) > 0);
  }
}

}  // namespace
}  // namespace shardwise
