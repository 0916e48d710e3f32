// The kernels that PyTorch has no counterpart of: by worked examples and by finite differences.
#include "moe/kernels.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "api/engine.h"
#include "engine/op/value_text.h"
#include "rules/builtin_kernels.h"
#include "rules/paddle/kernels.h"

namespace shardwise {
namespace {

using Values = std::vector<double>;
using Data = std::vector<Values>;

// One call, to run on any data.
class Kernel {
 public:
  Kernel(std::string op, std::string_view arguments)
      : engine_(*Engine::Create()), call_(Bind(std::move(op), arguments)) {
    AddMoeKernels(kernels_);
    AddBuiltinKernels(kernels_);
    AddPaddleKernels(kernels_);
  }

  // Both the inputs and the results leave out what is None.
  Data operator()(const Data& data) const {
    SlotData inputs;
    auto next = data.begin();
    for (const Slot& slot : call_.inputs()) {
      inputs.emplace_back();
      if (slot) inputs.back().emplace(slot->shape, slot->dtype, *next++);
    }
    const absl::StatusOr<SlotData> outputs = RunKernel(kernels_, call_, inputs);
    if (!outputs.ok()) FAIL(outputs.status().message());
    Data results;
    for (const std::optional<Tensor>& output : *outputs) {
      if (output) results.emplace_back(output->values().begin(), output->values().end());
    }
    return results;
  }

 private:
  Call Bind(std::string op, std::string_view arguments) const {
    Request request = {.op = std::move(op)};
    REQUIRE(ParseArguments(arguments, /*axes=*/1, request).ok());
    absl::StatusOr<Call> call = engine_.registry().Bind(request);
    if (!call.ok()) FAIL(call.status().message());
    return *std::move(call);
  }

  Engine engine_;
  Call call_;
  Kernels kernels_;
};

void CheckClose(const Values& actual, const Values& expected, double tolerance = 1e-12) {
  REQUIRE(actual.size() == expected.size());
  for (int i = 0; i < actual.size(); ++i) {
    CAPTURE(i, actual[i], expected[i]);
    CHECK(std::abs(actual[i] - expected[i]) <= tolerance);
  }
}

// Values of mixed sign, with no pattern that a kernel could depend on.
Values Scattered(int count, int seed) {
  Values values(count);
  for (int i = 0; i < count; ++i) values[i] = 2 * std::sin((i + 1) * (i + seed + 0.5));
  return values;
}

// `gradient` must be that of upstream . forward(inputs)[0] with respect to inputs[input].
void CheckGradient(const Kernel& forward, const Data& inputs, int input, const Values& upstream,
                   const Values& gradient) {
  constexpr double kStep = 1e-5;
  const auto loss = [&](int element, double shift) {
    Data shifted = inputs;
    shifted[input][element] += shift;
    return std::inner_product(upstream.begin(), upstream.end(), forward(shifted)[0].begin(), 0.0);
  };
  Values slopes(inputs[input].size());
  for (int i = 0; i < slopes.size(); ++i)
    slopes[i] = (loss(i, kStep) - loss(i, -kStep)) / 2 / kStep;
  CAPTURE(input);
  CheckClose(gradient, slopes, 1e-7);
}

// Three tokens with two experts each.
struct Routing {
  Values indices = {2, 0, 1, 2, 0, 1};
  Values sorted = {4, 0, 2, 5, 1, 3};
  Values probs = {0.5, 0.25, 1, 2, 3, 4};
};

TEST_CASE("Tokens are sorted by expert and put back") {
  const Routing r;
  const Values permuted = {10, 30, 20, 30, 10, 20};
  CHECK(Kernel("moe_token_permute", "f32[3,1], i32[3,2]")({{10, 20, 30}, r.indices}) ==
        Data{permuted, r.sorted});
  CHECK(Kernel("moe_token_unpermute", "f32[6,1], i32[6], f32[3,2]")(
            {permuted, r.sorted, r.probs}) == Data{{7.5, 60, 210}});
  CHECK(Kernel("_moe_token_unpermute", "f32[6,1], i32[6]")({permuted, r.sorted}) ==
        Data{{10, 10, 20, 20, 30, 30}, permuted});
}

TEST_CASE("Slots past the last permuted row are dropped") {
  const Routing r;
  const Values permuted = {10, 30, 20, 30};
  const std::string kept = GENERATE("4", "-2");
  CHECK(Kernel("moe_token_permute", "f32[3,1], i32[3,2], " + kept)({{10, 20, 30}, r.indices}) ==
        Data{permuted, r.sorted});
  CHECK(Kernel("moe_token_unpermute", "f32[4,1], i32[6], f32[3,2]")(
            {permuted, r.sorted, r.probs}) == Data{{2.5, 20, 210}});
  CHECK(Kernel("moe_token_unpermute", "f32[4,1], i32[6]")({permuted, r.sorted}) ==
        Data{{0, 10, 20, 0, 30, 30}});
}

TEST_CASE("The gradients of permute match finite differences") {
  const Routing r;
  const int rows = GENERATE(6, 4);
  const std::string permuted = absl::StrCat("f64[", rows, ",2]");
  const Kernel forward("moe_token_permute", absl::StrCat("f64[3,2], i32[3,2], ", rows));
  const Values tokens = Scattered(6, 1);
  const Values upstream = Scattered(2 * rows, 2);
  const Data gradients =
      Kernel("moe_token_permute_grad", "f64[3,2], " + permuted + ", i32[3,2], i32[6]")(
          {tokens, upstream, r.indices, r.sorted});
  CheckGradient(forward, {tokens, r.indices}, 0, upstream, gradients[0]);
  CHECK(Kernel("moe_token_permute_grad_v2",
               permuted + ", i32[6], 3, float64, 2")({upstream, r.sorted}) == gradients);
}

TEST_CASE("The gradients of unpermute match finite differences") {
  const Routing r;
  const int rows = GENERATE(6, 4);
  const std::string shape = absl::StrCat("f64[", rows, ",2]");
  const std::string v2_arguments = absl::StrCat(", i32[6], ", rows, ", float64");
  const Values permuted = Scattered(2 * rows, 1);
  SECTION("with probs") {
    const Kernel forward("moe_token_unpermute", shape + ", i32[6], f64[3,2]");
    const Values upstream = Scattered(6, 2);
    const Data gradients =
        Kernel("moe_token_unpermute_grad",
               shape + ", f64[3,2], i32[6], f64[3,2]")({permuted, upstream, r.sorted, r.probs});
    CheckGradient(forward, {permuted, r.sorted, r.probs}, 0, upstream, gradients[0]);
    CheckGradient(forward, {permuted, r.sorted, r.probs}, 2, upstream, gradients[1]);
    CHECK(Kernel("moe_token_unpermute_grad_v2",
                 "f64[3,2]" + v2_arguments + ", f64[3,2], permuted_tokens=" + shape)(
              {upstream, r.sorted, r.probs, permuted}) == gradients);
  }
  SECTION("without") {
    const Kernel forward("moe_token_unpermute", shape + ", i32[6]");
    const Values upstream = Scattered(12, 2);
    const Data gradients = Kernel("moe_token_unpermute_grad",
                                  shape + ", f64[6,2], i32[6]")({permuted, upstream, r.sorted});
    REQUIRE(gradients.size() == 1);
    CheckGradient(forward, {permuted, r.sorted}, 0, upstream, gradients[0]);
    CHECK(Kernel("moe_token_unpermute_grad_v2", "f64[6,2]" + v2_arguments)({upstream, r.sorted}) ==
          gradients);
  }
}

TEST_CASE("Combine weighs the rows that each token names") {
  CHECK(Kernel("moe_combine", "f32[3,2], f32[2,2], i32[2,2]")(
            {{1, 2, 10, 20, 100, 200}, {0.5, 2, 3, 1}, {2, 0, 1, 1}}) == Data{{52, 104, 40, 80}});
}

TEST_CASE("Gating picks the likeliest experts, and none for a finished token") {
  const Values logits = {std::log(1), std::log(5), std::log(2), 7, 7, 7, 0, 0, std::log(2)};
  const Data results =
      Kernel("moe_gating_top_k_softmax", "f32[3,3], bool[3], 2")({logits, {0, 0, 1}});
  CheckClose(results[0], {5.0 / 8, 2.0 / 8, 1.0 / 3, 1.0 / 3, 0.5, 0.25});
  CHECK(results[1] == Values{1, 2, 0, 1, 3, 3});
  CHECK(results[2] == Values{0, 3, 1, 4, 2, 5});
}

TEST_CASE("The fused ops give worked values") {
  const Data normed = Kernel("npu_rms_norm", "f32[2,2], f32[2], 11")({{1, 7, -3, 1}, {6, 12}});
  CheckClose(normed[0], {1, 14, -4.5, 3});
  CheckClose(normed[1], {1.0 / 6, 0.25});
  // sigmoid(log 3) is 3/4.
  CheckClose(Kernel("npu_swiglu", "f32[4]")({{std::log(3), 0, 4, 5}})[0], {3 * std::log(3), 0});
  const Data rotated = {{1, 2, 3, 4}, {100, 100, 100, 100}, {1, 1, 2, 2}};
  CHECK(Kernel("npu_rotary_mul", "f32[4], f32[4], f32[4]")(rotated) == Data{{97, 196, 302, 404}});
  CHECK(Kernel("npu_rotary_mul", "f32[4], f32[4], f32[4], 'interleave'")(rotated) ==
        Data{{98, 201, 292, 406}});
}

TEST_CASE("The gradients of the RMS norm match finite differences") {
  const Kernel forward("npu_rms_norm", "f64[3,2,2], f64[2,2], 0.01");
  const Data inputs = {Scattered(12, 1), Scattered(4, 2)};
  const Values upstream = Scattered(12, 3);
  const Data gradients =
      Kernel("npu_rms_norm_backward", "f64[3,2,2], f64[3,2,2], f64[2,2], f64[3,1,1]")(
          {upstream, inputs[0], inputs[1], forward(inputs)[1]});
  for (const int input : {0, 1}) CheckGradient(forward, inputs, input, upstream, gradients[input]);
}

TEST_CASE("The gradient of SwiGLU matches finite differences") {
  const Values input = Scattered(24, 1);
  const Values upstream = Scattered(12, 2);
  const Data gradients =
      Kernel("npu_swiglu_backward", "f64[2,2,3], f64[2,4,3], 1")({upstream, input});
  CheckGradient(Kernel("npu_swiglu", "f64[2,4,3], 1"), {input}, 0, upstream, gradients[0]);
}

TEST_CASE("The gradients of the rotary embedding match finite differences") {
  const std::string arguments = absl::StrCat("f64[2,3,4], f64[2,1,4], f64[2,1,4], ",
                                             GENERATE(as<std::string>(), "half", "interleave"));
  const Kernel forward("npu_rotary_mul", arguments);
  const Data inputs = {Scattered(24, 1), Scattered(8, 2), Scattered(8, 3)};
  const Values upstream = Scattered(24, 4);
  const Data gradients = Kernel("npu_rotary_mul_backward", "f64[2,3,4], " + arguments)(
      {upstream, inputs[0], inputs[1], inputs[2]});
  for (const int input : {0, 1, 2}) {
    CheckGradient(forward, inputs, input, upstream, gradients[input]);
  }
}

// With a gradient of 4, the moments 2 and 2 become 3 and 9 under these betas. The incoming powers
// give the bias corrections 1 - 0.75 = 1/4 and sqrt(1 - 0.36) = 0.8.
TEST_CASE("adamw_ gives worked values") {
  const auto step = [](std::string_view options, const Data& inputs) {
    Values results;
    const Kernel kernel("adamw_",
                        absl::StrCat("param=f32[1], grad=f32[1], learning_rate=f32[1], "
                                     "moment1=f32[1], moment2=f32[1], beta1_pow=f32[1], "
                                     "beta2_pow=f32[1], beta1=0.5, beta2=0.5, epsilon=1.25, ",
                                     options));
    for (const Values& result : kernel(inputs)) results.push_back(result[0]);
    return results;
  };
  const Data plain = {{10}, {4}, {0.5}, {2}, {2}, {0.75}, {0.36}};
  const auto with = [&plain](int position, double value) {
    Data data = plain;
    data.insert(data.begin() + position, Values{value});
    return data;
  };
  // 10 - 0.5 * 0.8 / 0.25 * 3 / (3 + 1.25 * 0.8).
  CheckClose(step("", plain), {8.8, 3, 9, 0.375, 0.18});
  CheckClose(step("use_global_beta_pow=True", plain), {8.8, 3, 9, 0.75, 0.36});
  // The rate halves for the decay and for the step: 10 * (1 - 0.25 * 0.2) - 0.6.
  CheckClose(step("with_decay=True, coeff=0.2, lr_ratio=0.5", plain), {8.9, 3, 9, 0.375, 0.18});
  CheckClose(step("moment2_max=f32[1], amsgrad=True", with(5, 49)), {9.4, 3, 9, 49, 0.375, 0.18});
  CheckClose(step("moment2_max=f32[1], amsgrad=True", with(5, 1)), {8.8, 3, 9, 9, 0.375, 0.18});
  CheckClose(step("moment2_max=f32[1]", with(5, 1)), {8.8, 3, 9, 1, 0.375, 0.18});
  CheckClose(step("master_param=f32[1], multi_precision=True", with(7, 20)),
             {18.8, 3, 9, 0.375, 0.18, 18.8});
  CheckClose(step("master_param=f32[1]", with(7, 20)), {8.8, 3, 9, 0.375, 0.18, 20});
  CheckClose(step("skip_update=bool[1]", with(7, 1)), {10, 2, 2, 0.75, 0.36});
  CheckClose(step("skip_update=bool[1]", with(7, 0)), {8.8, 3, 9, 0.375, 0.18});
}

}  // namespace
}  // namespace shardwise
