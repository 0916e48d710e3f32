// What Paddle's forward ops compute: beside ATen's where those agree, and else by worked examples.
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "catch2/catch_test_macros.hpp"
#include "engine/sim/draw.h"
#include "tests/sim/support.h"

namespace shardwise {
namespace {

using Values = std::vector<double>;
using Data = std::vector<Values>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// "op(arguments)".
Call CallOf(const Proving& p, std::string_view space, std::string_view text) {
  const size_t open = text.find('(');
  const Request request = RequestOf(absl::StrCat(space, text.substr(0, open)),
                                    text.substr(open + 1, text.size() - open - 2));
  return Must(p.engine.registry().Bind(request));
}

// Both the data and the results leave out what is None.
Data Run(const Proving& p, const Call& call, const Data& data) {
  SlotData inputs;
  auto next = data.begin();
  for (const Slot& input : call.inputs()) {
    inputs.emplace_back();
    if (!input) continue;
    REQUIRE(next->size() == input->elements());
    inputs.back().emplace(input->shape, input->dtype, *next++);
  }
  Data results;
  for (const auto& result : Must(RunKernel(p.prover.runtime().kernels, call, inputs))) {
    if (result) results.push_back(ValuesOf(*result));
  }
  return results;
}

void CheckClose(const Values& found, const Values& expected) {
  REQUIRE(found.size() == expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    CAPTURE(i, found[i], expected[i]);
    CHECK((found[i] == expected[i] || std::abs(found[i] - expected[i]) <= 1e-9));
  }
}

TEST_CASE("Paddle's own kernels agree with ATen's on the same data") {
  const Proving p;
  const std::pair<std::string_view, std::string_view> pairs[] = {
      {"matmul(f32[2,1,3,4], f32[3,4,2])", "matmul(f32[2,1,3,4], f32[3,4,2])"},
      {"matmul(f32[4,3], f32[2,2,4], True, True)", "einsum('km,bnk->bmn', [f32[4,3], f32[2,2,4]])"},
      {"matmul(f32[4], f32[3,4], True, True)", "linear(f32[4], f32[3,4])"},
      {"conv2d(f32[2,4,5,4], f32[6,2,3,2], [2,1], [1,2], EXPLICIT, [1,2], 2)",
       "conv2d(f32[2,4,5,4], f32[6,2,3,2], None, [2,1], [1,2], [1,2], 2)"},
      {"conv2d(f32[1,2,4,4], f32[2,2,2,3], padding_algorithm=SAME)",
       "conv2d.padding(f32[1,2,4,4], f32[2,2,2,3], padding='same')"},
      {"conv2d(f32[2,4,3,1], f32[1,1,2,2], data_format=NHWC)",
       "conv2d(f32[2,1,4,3], f32[1,1,2,2])"},
      {"conv3d(f32[1,2,3,3,2], f32[2,2,2,1,2])", "conv3d(f32[1,2,3,3,2], f32[2,2,2,1,2])"},
      {"conv2d_transpose(f32[2,4,3,2], f32[4,3,3,2], [2,2], [1,0], [1,0], groups=2)",
       "conv_transpose2d(f32[2,4,3,2], f32[4,3,3,2], None, [2,2], [1,0], [1,0], 2)"},
      {"layer_norm(f32[3,2,4], f32[4], f32[4], 0.5, 2)",
       "layer_norm(f32[3,2,4], [4], f32[4], f32[4], 0.5)"},
      {"group_norm(f32[3,4,2], f32[4], f32[4], 0.5, 2)",
       "group_norm(f32[3,4,2], 2, f32[4], f32[4], 0.5)"},
      {"instance_norm(f32[2,3,4], f32[3], f32[3], 0.5)",
       "group_norm(f32[2,3,4], 3, f32[3], f32[3], 0.5)"},
      {"batch_norm(f32[4,3,2], f32[3], f32[3], None, None, True, 0.9, 0.5, NCHW, False, False)",
       "batch_norm(f32[4,3,2], None, None, f32[3], f32[3], False, 0.1, 0.5, False)"},
      {"batch_norm(f32[4,3,2], f32[3], f32[3], None, None, False, 0.9, 0.5, NCHW, False, False)",
       "batch_norm(f32[4,3,2], None, None, f32[3], f32[3], True, 0.1, 0.5, False)"},
      {"flash_attn(f32[2,3,1,2], f32[2,3,1,2], f32[2,3,1,4], None, None, 0, True)",
       "scaled_dot_product_attention(f32[2,3,2], f32[2,3,2], f32[2,3,4], is_causal=True)"},
      {"flash_attn(f32[2,1,4,2], f32[2,3,1,2], f32[2,3,1,2], None, f32[2,4,1,3])",
       "scaled_dot_product_attention(f32[2,4,1,2], f32[2,1,3,2], f32[2,1,3,2], f32[2,4,1,3])"},
      {"gather(f32[2,5,3], i64[4,1], 1)", "index_select(f32[2,5,3], 1, i64[4])"},
      {"put_along_axis(f32[3,2], i64[4,2], f32[4,2], 0, mean, False)",
       "scatter_reduce.two(f32[3,2], 0, i64[4,2], f32[4,2], mean, include_self=False)"},
      {"put_along_axis(f32[3,2], i64[4,2], f32[4,2], 0, amin)",
       "scatter_reduce.two(f32[3,2], 0, i64[4,2], f32[4,2], amin)"},
      {"strided_slice(f32[7,2], [0], [-6], [99], [2])", "slice(f32[7,2], 0, -6, 99, 2)"},
      {"prod(f32[3,4], [-1], False, False)", "prod.dim_int(f32[3,4], 1)"},
      {"argmax(f32[3,4], 0, dtype=int32)", "argmax(f32[3,4], 0)"},
      {"mish(f32[9], 20)", "mish(f32[9])"},
      {"selu(f32[9])", "selu(f32[9])"},
      {"hardsigmoid(f32[9], 0.16666666666666667)", "hardsigmoid(f32[9])"},
  };
  for (const auto& [paddles, atens] : pairs) {
    INFO(paddles);
    const Call call = CallOf(p, "paddle.", paddles);
    Data data;
    for (const auto& input : Must(DrawInputs(call, /*seed=*/3))) {
      if (input) data.push_back(ValuesOf(*input));
    }
    CheckClose(Run(p, call, data)[0], Run(p, CallOf(p, "aten.", atens), data)[0]);
  }
}

TEST_CASE("Paddle's ops mean what Paddle means by them") {
  const Proving p;
  struct Example {
    std::string_view call;
    Data inputs;
    Data results;  // The first ones.
  };
  const double c = std::cos(1);
  const double s = std::sin(1);
  const Example examples[] = {
      {"scale(f32[2], 2, 1, False)", {{1, 2}}, {{4, 6}}},
      {"divide(i64[2], i64[2])", {{7, -7}, {2, 2}}, {{3, -3}}},
      {"thresholded_relu(f32[2], 1, -5)", {{1, 2}}, {{-5, 2}}},
      {"swiglu(f32[2,2], None)", {{0, 3, 40, 2}}, {{0, 80}}},
      {"squared_l2_norm(f32[2])", {{3, 4}}, {{25}}},
      {"cumsum(f32[3], 0, False, True, True)", {{1, 2, 4}}, {{6, 4, 0}}},
      {"cumsum(f32[2,2], -1, True)", {{1, 2, 3, 4}}, {{1, 3, 6, 10}}},
      {"max_grad(f32[3], f32[], f32[])", {{5, 1, 5}, {5}, {2}}, {{2, 0, 2}}},
      {"maximum_grad(f32[1], f32[1], f32[1])", {{1}, {1}, {2}}, {{0}, {2}}},
      {"fmax_grad(f32[1], f32[1], f32[1])", {{1}, {1}, {2}}, {{2}, {0}}},
      {"pad(f32[1,2], [1,0,0,1], 9)", {{1, 2}}, {{9, 9, 9, 1, 2, 9}}},
      {"strided_slice(f32[5], [0], [-1], [-9], [-2])", {{0, 1, 2, 3, 4}}, {{4, 2, 0}}},
      {"split(f32[4], [1,-1], 0)", {{1, 2, 3, 4}}, {{1}, {2, 3, 4}}},
      {"embedding(i64[2], f32[2,2], 1)", {{1, 0}, {1, 2, 3, 4}}, {{0, 0, 1, 2}}},
      {"one_hot(i64[2], 3)", {{2, 0}}, {{0, 0, 1, 1, 0, 0}}},
      {"gather_nd(f32[2,3], i64[2,2])", {{0, 1, 2, 3, 4, 5}, {1, 0, 0, 2}}, {{3, 2}}},
      {"scatter(f32[3], i64[2], f32[2], False)", {{1, 1, 1}, {2, 2}, {3, 4}}, {{1, 1, 7}}},
      {"scatter(f32[3], i64[2], f32[2])", {{1, 1, 1}, {2, 2}, {3, 4}}, {{1, 1, 4}}},
      {"label_smooth(f32[2], None, 0.5)", {{1, 0}}, {{0.75, 0.25}}},
      {"dropout(f32[1], None, 0.25, True, downgrade_in_infer, 0, False)", {{4}}, {{3}, {1}}},
      {"layer_norm(f32[1,2], None, None, 0)", {{1, 5}}, {{-1, 1}, {3}, {4}}},
      {"instance_norm(f32[1,1,2], None, None, 0)", {{1, 5}}, {{-1, 1}, {3}, {0.5}}},
      {"batch_norm(f32[2,1], f32[1], f32[1], None, None, False, 0.75, 0, NCHW, False, False)",
       {{1, 5}, {7}, {8}},
       {{-1, 1}, {6}, {7}, {3}, {0.5}}},
      {"cross_entropy_with_softmax(f32[2,2], i64[2,1])",
       {{0, 0, 1, 1}, {1, -100}},
       {{0.5, 0.5, 0.5, 0.5}, {std::log(2), 0}}},
      {"c_softmax_with_cross_entropy_grad(f32[2,2], i64[2,1], f32[2,1], rank=1, nranks=2)",
       {{0.25, 0.25, 0.25, 0.25}, {3, 0}, {1, 2}},
       {{0.25, -0.75, 0.5, 0.5}}},
      // The second query sees only itself, as key 0 is hidden from row 1 on.
      {"flashmask_attention(f32[1,2,1,1], f32[1,2,1,1], f32[1,2,1,1], i32[1,1,2,1], None, 0, True)",
       {{0, 0}, {0, 0}, {3, 5}, {1, 2}},
       {{3, 5}}},
      // The first query sees key 0 alone, as key 1 is hidden before row 1.
      {"flashmask_attention(f32[1,2,1,1], f32[1,2,1,1], f32[1,2,1,1], i32[1,1,2,2], None)",
       {{0, 0}, {0, 0}, {3, 5}, {2, 0, 2, 1}},
       {{3, 4}}},
      {"fused_rotary_position_embedding(f32[1,2,1,2], None, None, None, None, None)",
       {{1, 2, 1, 0}},
       {{1, 2, c, s}}},
      {"fused_rotary_position_embedding(f32[1,1,1,4], None, None, f32[1,4], f32[1,4], None, False)",
       {{1, 2, 3, 4}, {1, 1, 1, 1}, {0, 0, 0, 0}},
       {{-3, -4, 1, 2}}},
      {"roi_align(f32[1,1,2,2], f32[1,4], None, 1, 2, 1, 1)",
       {{0, 4, 8, 12}, {0, 0, 1, 1}},
       {{5, 7}}},
      {"fused_linear_param_grad_add(f32[2,1], f32[2,2], f32[1,2], None)",
       {{1, 2}, {1, 2, 3, 4}, {10, 20}},
       {{17, 30}, {4, 6}}},
      {"sgd_(f32[2], f32[1], f32[2], None)", {{1, 2}, {0.5}, {2, 2}}, {{0, 1}}},
      // The first step moves by the learning rate, with no decay.
      {"adam_(f32[1], f32[1], f32[1], f32[1], f32[1], f32[1], f32[1], None, None, 0.5, 0.75, 0)",
       {{3}, {2}, {0.5}, {0}, {0}, {0.5}, {0.75}},
       {{2.5}, {1}, {1}, {0.25}, {0.5625}}},
      {"check_finite_and_unscale_([f32[1], f32[1]], f32[1])", {{4}, {6}, {2}}, {{2}, {3}, {0}}},
      {"check_finite_and_unscale_([f32[2]], f32[1])", {{4, kInfinity}, {2}}, {{2, kInfinity}, {1}}},
      {"update_loss_scaling_([f32[1]], bool[1], f32[1], i32[1], i32[1], 3, 2, 2, 0.5)",
       {{7}, {1}, {8}, {2}, {1}},
       {{0}, {4}, {0}, {0}}},
      {"update_loss_scaling_([f32[1]], bool[1], f32[1], i32[1], i32[1], 3, 2, 2, 0.5)",
       {{7}, {0}, {8}, {2}, {1}},
       {{7}, {16}, {0}, {0}}},
  };
  for (const auto& [call, inputs, results] : examples) {
    INFO(call);
    const Data found = Run(p, CallOf(p, "paddle.", call), inputs);
    REQUIRE(found.size() >= results.size());
    for (size_t i = 0; i < results.size(); ++i) CheckClose(found[i], results[i]);
  }
}

TEST_CASE("poisson's counts have their rate as their mean and as their variance") {
  const Proving p;
  const Values counts = Run(p, CallOf(p, "paddle.", "poisson(f32[4000])"), {Values(4000, 3)})[0];
  double mean = 0;
  double variance = 0;
  for (const double count : counts) {
    mean += count / 4000;
    variance += (count - 3) * (count - 3) / 4000;
  }
  CHECK(std::abs(mean - 3) < 0.1);
  CHECK(std::abs(variance - 3) < 0.3);
}

}  // namespace
}  // namespace shardwise
