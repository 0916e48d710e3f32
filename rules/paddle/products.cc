// Matrix products and convolutions, and their gradients.
#include <algorithm>
#include <string>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "rules/movement/dims.h"
#include "rules/paddle/arguments.h"
#include "rules/paddle/table.h"

namespace shardwise::paddle {
namespace {

// ---- matmul. A vector is never transposed.

std::string MatmulFactors(const Call& call) {
  const bool has_rows = call.Tensor("x").dims() > 1;
  const bool has_columns = call.Tensor("y").dims() > 1;
  const char* x = call.Bool("transpose_x") ? "...km" : "...mk";
  const char* y = call.Bool("transpose_y") ? "...nk" : "...kn";
  return absl::StrCat(has_rows ? x : "k", ",", has_columns ? y : "k", "->...", has_rows ? "m" : "",
                      has_columns ? "n" : "");
}

absl::Status InferMatmul(Call& call) {
  const DType dtype = call.Tensor("x").dtype;
  if (dtype == DType::kBool) return BadArgument(call, "x", "a dtype other than bool");
  RETURN_IF_ERROR(ExpectDType(call, "y", dtype));
  return InferFactors(call, MatmulFactors(call), dtype == DType::kInt8 ? DType::kInt32 : dtype);
}

void Matmul(const Call& call, Strategies& s) {
  s.Factors(MatmulFactors(call)).LinearInEach({"x", "y"});
}

double MatmulFlops(const Call& call) {
  const TensorSpec& x = call.Tensor("x");
  return 2.0 * call.output().elements() *
         x.size(x.dims() > 1 && call.Bool("transpose_x") ? -2 : -1);
}

// What the forward op cached is laid out as its kernel pleased, so no rank can cut out its share.
void DropCache(const Call& /*call*/, LocalProgram& p) {
  p.Return(p.RunItself({{"inner_cache", Value::List()}}));
}

constexpr Rewrite kDropCache = {"without_cache", DropCache};

const Rewrite* WithoutCache(const Call& call) {
  return call.Tensors("inner_cache").empty() ? nullptr : &kDropCache;
}

// ---- fused_linear_param_grad_add: the gradients of a linear layer's parameters, added to those
// so far.

absl::Status InferParameterGradients(Call& call) {
  const TensorSpec& x = call.Tensor("x");
  RETURN_IF_ERROR(ExpectFloating(call, "x"));
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "x", 2));
  Shape shape = x.shape;
  shape.back() = call.Tensor("dout").size(-1);
  RETURN_IF_ERROR(ExpectShape(call, "dout", shape));
  RETURN_IF_ERROR(ExpectDType(call, "dout", x.dtype));
  RETURN_IF_ERROR(ExpectShape(call, "dweight", {x.size(-1), shape.back()}));
  RETURN_IF_ERROR(ExpectShape(call, "dbias", {shape.back()}));
  for (const std::string_view sum : {"dweight", "dbias"}) {
    if (call.Has(sum)) RETURN_IF_ERROR(ExpectFloating(call, sum));
  }
  const DType dtype = call.Bool("multi_precision") ? Promote(x.dtype, DType::kFloat32) : x.dtype;
  call.AddOutput({x.size(-1), shape.back()}, dtype);
  call.Bool("has_bias") ? call.AddOutput({shape.back()}, dtype) : call.AddUndefinedOutput();
  return absl::OkStatus();
}

void ParameterGradients(const Call& call, Strategies& s) {
  for (int dim = 0; dim + 1 < call.Tensor("x").dims(); ++dim) {
    s.Row().Shard(dim, {"x", "dout"}).Partial(Reduce::kSum, {"dweight", "dbias", "result"});
  }
  s.Row().Shard(-1, {"x"}).Shard(0, {"dweight", "dweight_out"});
  s.Row().Shard(-1, {"dout", "dweight", "dbias", "result"});
  s.LinearIn({"dout", "dweight", "dbias"}).LinearIn({"x", "dweight"}, {"dweight_out"});
}

double ParameterGradientFlops(const Call& call) {
  return 2.0 * call.Tensor("x").elements() * call.Tensor("dout").size(-1);
}

// ---- Convolutions.

constexpr int kFilterSpatial = 2;

absl::Status CheckConvolutionArguments(const Call& call, int spatial) {
  const std::string& input = call.schema().arguments[0].name;
  RETURN_IF_ERROR(ExpectDims(call, input, spatial + 2));
  RETURN_IF_ERROR(ExpectDims(call, "filter", spatial + 2));
  RETURN_IF_ERROR(ExpectFloating(call, input));
  RETURN_IF_ERROR(ExpectDType(call, "filter", First(call).dtype));
  RETURN_IF_ERROR(ExpectFilledFrom(call, "filter", 0));
  RETURN_IF_ERROR(ExpectOneOf(call, "padding_algorithm", {"EXPLICIT", "SAME", "VALID"}));
  RETURN_IF_ERROR(CheckPerDim(call, "strides", spatial, 1));
  RETURN_IF_ERROR(CheckPerDim(call, "dilations", spatial, 1));
  const bool has_pairs = std::ssize(call.Ints("paddings")) == int64_t{2} * spatial;
  RETURN_IF_ERROR(CheckPerDim(call, "paddings", has_pairs ? 2 * spatial : spatial, 0));
  for (const std::string_view name : {"output_padding", "output_size"}) {
    if (call.Has(name) && !call.Ints(name).empty()) {
      RETURN_IF_ERROR(CheckPerDim(call, name, spatial, 0));
    }
  }
  const int64_t groups = call.Int("groups");
  if (groups >= 1 && call.Tensor("filter").shape[0] % groups == 0) return absl::OkStatus();
  return BadArgument(call, "groups", "a divisor of the filter's first size");
}

// The window along spatial dim number `dim`, and the padding on both sides of it together.
std::pair<Window, int64_t> WindowAlong(const Call& call, int dim, int spatial, int64_t length) {
  Window window = {.size = call.Tensor("filter").shape[kFilterSpatial + dim],
                   .stride = PerDim(call.Ints("strides"), dim),
                   .dilation = PerDim(call.Ints("dilations"), dim)};
  if (call.String("padding_algorithm") == "VALID") return {window, 0};
  if (call.String("padding_algorithm") == "SAME") {
    const int64_t covered = (CeilDiv(length, window.stride) - 1) * window.stride + window.size;
    const int64_t both = std::max<int64_t>(covered - length, 0);
    return {{window.size, window.stride, both / 2, /*dilation=*/1}, both};
  }
  const IntList& paddings = call.Ints("paddings");
  const bool has_pairs = std::ssize(paddings) == int64_t{2} * spatial;
  window.padding = PerDim(paddings, has_pairs ? 2 * dim : dim);
  return {window, window.padding + PerDim(paddings, has_pairs ? 2 * dim + 1 : dim)};
}

absl::StatusOr<int64_t> TransposedLength(const Call& call, int dim, Window window, int64_t padding,
                                         int64_t length) {
  window.padding = 0;
  const int64_t least = window.Span(length) - padding;
  const IntList& sizes = call.Ints("output_size");
  const IntList& extra = call.Ints("output_padding");
  if (sizes.empty())
    return std::min(least, kMaxTensorBytes) + (extra.empty() ? 0 : PerDim(extra, dim));
  const int64_t wanted = PerDim(sizes, dim);
  if (wanted >= least && wanted - least < window.stride) return wanted;
  return BadArgument(call, "output_size",
                     absl::StrCat("from ", least, " up to a stride more on spatial dim ", dim));
}

absl::Status InferConvolution(Call& call) {
  ASSIGN_OR_RETURN(Convolution convolution, ConvolutionOf(call));
  call.AddOutput(std::move(convolution.result), First(call).dtype);
  return absl::OkStatus();
}

void CountLocalGroups(const Call& call, LocalProgram& p) {
  const int64_t per_group = call.Tensor("filter").shape[0] / call.Int("groups");
  p.Return(p.RunItself({{"groups", p.PieceOf("filter").shape[0] / per_group}}));
}

constexpr Rewrite kLocalGroups = {"local_channels", CountLocalGroups};

void ConvolutionRule(const Call& call, Strategies& s) {
  const Convolution convolution = *ConvolutionOf(call);
  const Operand input(call.schema().arguments[0].name);
  const int channels = convolution.channel_dim;
  const int made =
      convolution.is_transposed ? 1 : 0;  // The filter's dim for the result's channels.
  s.Row().Shard(0, {input, "out"});
  if (const int64_t groups = call.Int("groups"); groups > 1) {
    s.Row()
        .Shard(channels, {input, "out"})
        .Shard(0, {"filter"})
        .Aligned(input, groups)
        .Aligned("out", groups)
        .NonEmpty("filter")
        .WithRewrite(kLocalGroups);
  } else {
    s.Row().Shard(made, {"filter"}).Shard(channels, {"out"}).NonEmpty("filter");
    s.Row()
        .Shard(channels, {input})
        .Shard(1 - made, {"filter"})
        .Partial(Reduce::kSum, {"out"})
        .NonEmpty("filter");
  }
  s.LinearInEach({input, "filter"});
}

// Each weight meets each position of the tensor that the windows do not slide over.
double ConvolutionFlops(const Call& call) {
  const TensorSpec& filter = call.Tensor("filter");
  const TensorSpec& steps = ConvolutionOf(call)->is_transposed ? First(call) : call.output();
  return 2.0 * steps.elements() / filter.shape[0] * filter.elements();
}

constexpr Line Convolving(std::string_view signature, std::string_view samples) {
  return {.signature = signature,
          .samples = samples,
          .infer = InferConvolution,
          .rule = ConvolutionRule,
          .flops = ConvolutionFlops};
}

constexpr Line kOps[] = {
    {.signature = "matmul(Tensor x, Tensor y, bool transpose_x=False, bool transpose_y=False)",
     .samples = "f32[2,1,3,4], f32[3,4,2]; f32[4,3], f32[2,4], True, True; f32[5], f32[3,5,2], "
                "True; f32[4,3], f32[4], True",
     .infer = InferMatmul,
     .rule = Matmul,
     .flops = MatmulFlops},
    {.signature =
         "fused_linear_param_grad_add(Tensor x, Tensor dout, Tensor? dweight, Tensor? dbias, bool "
         "multi_precision=True, bool has_bias=True) -> (Tensor dweight_out, Tensor dbias_out)",
     .samples =
         "bf16[2,3,4], bf16[2,3,2], f32[4,2], f32[2]; f32[5,2], f32[5,3], None, None, False, False",
     .infer = InferParameterGradients,
     .rule = ParameterGradients,
     .flops = ParameterGradientFlops},
    Convolving("conv2d(Tensor input, Tensor filter, int[] strides=[1,1], int[] paddings=[0,0], str "
               "padding_algorithm=\"EXPLICIT\", int[] dilations=[1,1], int groups=1, str "
               "data_format=\"NCHW\")",
               "f32[2,2,3,2], f32[3,2,2,1], paddings=[1,0]; f32[2,3,2,4], f32[2,2,2,1], [2,1], "
               "padding_algorithm=SAME, groups=2, data_format=NHWC"),
    Convolving("depthwise_conv2d(Tensor input, Tensor filter, int[] strides=[1,1], int[] "
               "paddings=[0,0], str padding_algorithm=\"EXPLICIT\", int groups=1, int[] "
               "dilations=[1,1], str data_format=\"NCHW\")",
               "f32[2,3,3,1], f32[6,1,2,1], groups=3"),
    Convolving("conv3d(Tensor input, Tensor filter, int[] strides=[1,1,1], int[] paddings=[0,0,0], "
               "str padding_algorithm=\"EXPLICIT\", int groups=1, int[] dilations=[1,1,1], str "
               "data_format=\"NCDHW\")",
               "f32[2,2,3,1,2], f32[2,2,2,1,1]"),
    Convolving(
        "conv2d_transpose(Tensor x, Tensor filter, int[] strides=[1,1], int[] paddings=[0,0], "
        "int[] output_padding=[], int[] output_size=[], str padding_algorithm=\"EXPLICIT\", int "
        "groups=1, int[] dilations=[1,1], str data_format=\"NCHW\")",
        "f32[2,2,2,1], f32[2,3,2,1], [2,1], [0,0], [1,0]; f32[2,2,2,1], f32[2,1,2,1], [2,1], "
        "output_size=[5,1], groups=2"),
};

constexpr GradientLine kGradients[] = {
    {"matmul_grad(Tensor x, Tensor y, Tensor out_grad, bool transpose_x=False, bool "
     "transpose_y=False) -> (Tensor x_grad, Tensor y_grad)",
     "f32[2,3,4], f32[4,2], f32[2,3,2]; f32[4,3], f32[2,4], f32[3,2], True, True; f32[3], "
     "f32[2,3,4], f32[2,4]",
     Reads::kFactors},
    {.signature = "einsum_grad(Tensor[] x_shape, Tensor[] inner_cache, Tensor out_grad, str "
                  "equation) -> Tensor[] x_grad",
     .samples = "[f32[2,3,4], f32[4,2]], [], f32[2,3,2], 'bik,kj->bij'; [f32[3,3,4], f32[1]], "
                "[f32[12], f32[1]], f32[3], 'iij,j->i'",
     .forward = "aten.einsum(equation, x_shape)",
     .rewrite = WithoutCache},
    {"conv2d_grad(Tensor input, Tensor filter, Tensor out_grad, int[] strides, int[] paddings, str "
     "padding_algorithm, int[] dilations, int groups, str data_format) -> (Tensor input_grad, "
     "Tensor filter_grad)",
     "f32[2,2,4,1], f32[3,2,2,1], f32[2,3,3,1], [1,1], [1,0,0,0], EXPLICIT, [2,1], 1, NCHW; "
     "f32[2,3,2,4], f32[2,2,2,1], f32[2,2,2,2], [2,1], [0,0], SAME, [1,1], 2, NHWC",
     Reads::kFactors},
    {"depthwise_conv2d_grad(Tensor input, Tensor filter, Tensor out_grad, int[] strides, int[] "
     "paddings, str padding_algorithm, int groups, int[] dilations, str data_format) -> (Tensor "
     "input_grad, Tensor filter_grad)",
     "f32[2,3,3,1], f32[6,1,2,1], f32[2,6,2,1], [1,1], [1,1], VALID, 3, [1,1], NCHW",
     Reads::kFactors},
    {"conv3d_grad(Tensor input, Tensor filter, Tensor out_grad, int[] strides, int[] paddings, str "
     "padding_algorithm, int groups, int[] dilations, str data_format) -> (Tensor input_grad, "
     "Tensor filter_grad)",
     "f32[2,2,3,1,2], f32[2,2,2,1,1], f32[2,2,2,1,2], [1,1,1], [0,0,0], EXPLICIT, 1, [1,1,1], "
     "NCDHW",
     Reads::kFactors},
    {"conv2d_transpose_grad(Tensor x, Tensor filter, Tensor out_grad, int[] strides, int[] "
     "paddings, int[] output_padding, int[] output_size, str padding_algorithm, int groups, int[] "
     "dilations, str data_format) -> (Tensor x_grad, Tensor filter_grad)",
     "f32[2,2,2,1], f32[2,3,3,1], f32[2,3,4,1], [2,1], [1,0], [1,0], [], EXPLICIT, 1, [1,1], NCHW",
     Reads::kFactors},
};

}  // namespace

absl::StatusOr<Convolution> ConvolutionOf(const Call& call) {
  const int spatial = call.schema().name.starts_with("conv3d") ? 3 : 2;
  RETURN_IF_ERROR(CheckConvolutionArguments(call, spatial));
  const std::string& name = call.schema().arguments[0].name;
  const TensorSpec& input = First(call);
  Convolution convolution = {.is_transposed = call.Has("output_size"), .result = input.shape};
  ASSIGN_OR_RETURN(convolution.channel_dim, ChannelDim(call, input));
  if (convolution.channel_dim != 1) convolution.first_spatial_dim = 1;
  // The filter's first dim covers all groups, and its second only one.
  const Shape& filter = call.Tensor("filter").shape;
  IntList channels = {filter[1] * call.Int("groups"), filter[0]};
  if (convolution.is_transposed) std::swap(channels[0], channels[1]);
  if (std::exchange(convolution.result[convolution.channel_dim], channels[1]) != channels[0]) {
    return BadArgument(call, name, Counted(channels[0], "channel"));
  }
  for (int dim = 0; dim < spatial; ++dim) {
    int64_t& length = convolution.result[convolution.first_spatial_dim + dim];
    if (length == 0 || length > kMaxTensorBytes)
      return BadArgument(call, name, "no empty spatial dim");
    const auto [window, padding] = WindowAlong(call, dim, spatial, length);
    convolution.windows.push_back(window);
    if (convolution.is_transposed) {
      ASSIGN_OR_RETURN(length, TransposedLength(call, dim, window, padding, length));
    } else {
      length = window.Steps(length + padding - 2 * window.padding);
    }
    if (length > 0) continue;
    return BadArgument(call, name,
                       absl::StrCat("enough on spatial dim ", dim, " to give a result"));
  }
  return convolution;
}

Family ProductOps() { return {kOps, kGradients}; }

}  // namespace shardwise::paddle
