#include "rules/composite/convolutions.h"

#include <algorithm>
#include <utility>

#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/composite/ops.h"
#include "rules/contraction/window.h"

namespace shardwise {
namespace {

int SpatialDims(const Call& call) { return call.Tensor("weight").dims() - 2; }
bool IsTransposed(const Call& call) { return call.Has("output_padding"); }
bool NamesPadding(const Call& call) { return call.Get("padding").If<std::string>() != nullptr; }
bool KeepsSizes(const Call& call) { return NamesPadding(call) && call.String("padding") == "same"; }

absl::StatusOr<IntList> PaddingOf(const Call& call) {
  if (!NamesPadding(call)) return call.Ints("padding");
  if (call.String("padding") == "valid") return IntList{0};
  if (!KeepsSizes(call)) return BadArgument(call, "padding", "'valid' or 'same'");
  if (std::ranges::count(call.Ints("stride"), 1) != call.Ints("stride").size()) {
    return BadArgument(call, "stride", "1, as the padding is 'same'");
  }
  RETURN_IF_ERROR(CheckPerDim(call, "dilation", SpatialDims(call), 1));
  IntList padding(SpatialDims(call));
  for (int dim = 0; dim < padding.size(); ++dim) {
    const int64_t gaps = std::max<int64_t>(call.Tensor("weight").size(2 + dim) - 1, 0);
    if (__builtin_mul_overflow(gaps, PerDim(call.Ints("dilation"), dim), &padding[dim])) {
      return BadArgument(call, "dilation", "a window that a tensor has room for");
    }
    padding[dim] -= padding[dim] / 2;
  }
  return padding;
}

absl::Status InferConvolution(Call& call, int spatial) {
  const TensorSpec& input = call.Tensor("input");
  RETURN_IF_ERROR(ExpectDims(call, "weight", spatial + 2));
  if (input.dims() != spatial + 1) RETURN_IF_ERROR(ExpectDims(call, "input", spatial + 2));
  ASSIGN_OR_RETURN(const Call enclosing, EnclosingConvolution(call));
  Shape shape(enclosing.output().shape.end() - input.dims(), enclosing.output().shape.end());
  if (KeepsSizes(call)) std::copy_n(input.shape.rbegin(), spatial, shape.rbegin());
  call.AddOutput(std::move(shape), input.dtype);
  return absl::OkStatus();
}

// For the calls that are no plain `convolution`.
void SplitBatchAndChannels(const Call& call, Strategies& s) {
  const int channels = call.Tensor("input").dims() - SpatialDims(call) - 1;
  const int made = IsTransposed(call) ? 1 : 0;  // The weight's dim for the result's channels.
  if (channels > 0) s.Row().Shard(0, {"input", "result"});
  if (call.Int("groups") == 1) {
    s.Row()
        .Shard(made, {"weight"})
        .Shard(0, {"bias"})
        .Shard(channels, {"result"})
        .NonEmpty("weight");
    s.Row()
        .Shard(channels, {"input"})
        .Shard(1 - made, {"weight"})
        .Partial(Reduce::kSum, {"bias", "result"})
        .NonEmpty("weight");
  }
  s.LinearIn({"input", "bias"}).LinearIn({"weight", "bias"}).MonotoneIn("bias");
}

double ConvolutionFlops(const Call& call) {
  const Call enclosing = *EnclosingConvolution(call);
  return enclosing.op().def().flops(enclosing);
}

// "NAME=[VALUE, VALUE]" for a list with an entry for each spatial dim.
std::string PerDimArgument(std::string_view name, int spatial, int value) {
  return absl::StrCat("SymInt[", spatial, "] ", name, "=", ToString(IntList(spatial, value)));
}

void AddConvolutions(OpList& ops, int spatial, const std::vector<std::string>& plain,
                     const std::vector<std::string>& named,
                     const std::vector<std::string>& transposed) {
  const auto add = [&](std::string_view name, const std::string& arguments, std::string same_as,
                       const std::vector<std::string>& samples) {
    ops.push_back(Composite(
        absl::StrCat("aten::", name, "(Tensor input, Tensor weight, Tensor? bias=None, ",
                     PerDimArgument("stride", spatial, 1), ", ", arguments, ") -> Tensor"),
        std::move(same_as), [spatial](Call& call) { return InferConvolution(call, spatial); },
        samples, SplitBatchAndChannels));
    ops.back().flops = ConvolutionFlops;
  };
  const auto mapping = [](std::string_view padding, std::string_view rest) {
    return absl::StrCat("convolution(input, weight, bias, stride, ", padding, ", dilation, ", rest,
                        ", groups) if input.ndim == weight.ndim");
  };
  const std::string padding = PerDimArgument("padding", spatial, 0);
  const std::string dilation = PerDimArgument("dilation", spatial, 1);
  const std::string name = absl::StrCat("conv", spatial, "d");
  add(name, absl::StrCat(padding, ", ", dilation, ", SymInt groups=1"),
      mapping("padding", "False, [0]"), plain);
  const auto each_span = [](std::string_view operation) {
    return absl::StrCat("[dilation[d % len(dilation)] * (weight.shape[2 + d] - 1) ", operation,
                        " for d in range(weight.ndim - 2)]");
  };
  add(name + ".padding", absl::StrCat("str padding=\"valid\", ", dilation, ", SymInt groups=1"),
      absl::StrCat(mapping("[0] if padding == 'valid' else " + each_span("// 2"), "False, [0]"),
                   " and (padding == 'valid' or 1 not in ", each_span("% 2"), ")"),
      named);
  add(absl::StrCat("conv_transpose", spatial, spatial == 1 ? "d" : "d.input"),
      absl::StrCat(padding, ", ", PerDimArgument("output_padding", spatial, 0),
                   ", SymInt groups=1, ", dilation),
      mapping("padding", "True, output_padding"), transposed);
}

}  // namespace

absl::StatusOr<Call> EnclosingConvolution(const Call& call) {
  TensorSpec input = call.Tensor("input");
  if (input.dims() < call.Tensor("weight").dims()) input.shape.insert(input.shape.begin(), 1);
  ASSIGN_OR_RETURN(IntList padding, PaddingOf(call));
  const bool is_transposed = IsTransposed(call);
  return Call::Bind(
      call.op().origin().adapter->target(),
      {.args = {std::move(input), call.Argument(1), call.Argument(2), call.Ints("stride"),
                std::move(padding), call.Ints("dilation"), is_transposed,
                is_transposed ? call.Ints("output_padding") : IntList{0}, call.Int("groups")}});
}

void AddCompositeConvolutionOps(OpList& ops) {
  AddConvolutions(ops, 1,
                  {"f32[2,4,5], f32[4,2,2], f32[4], 2, 1, groups=2", "f32[3,4], f32[2,3,2]"},
                  {"f32[3,2,4], f32[2,2,2], f32[2], padding='same'",
                   "f32[2,2,4], f32[3,2,2], padding='same', dilation=2"},
                  {"f32[3,2,3], f32[2,3,2], f32[3], 2, 1, 1", "f32[3,2], f32[3,2,2], f32[2]"});
  AddConvolutions(ops, 2, {"f32[3,2,4,3], f32[3,2,3,1], f32[3], padding=[1,0]"},
                  {"f32[2,2,3,2], f32[2,2,2,2]"},
                  {"f32[2,2,2,2], f32[2,1,2,1], None, 2, groups=2"});
  AddConvolutions(ops, 3, {"f32[2,2,4,1,2], f32[2,2,2,1,1], None, [2,1,1]"},
                  {"f32[2,2,1,3], f32[2,2,2,1,3], padding='same'"},
                  {"f32[2,2,2,1,2], f32[2,2,1,2,1]"});
}

}  // namespace shardwise
