// Convolution over one to three spatial dims, plain or transposed, and its gradients.
#include <algorithm>
#include <utility>

#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "engine/op/strategies.h"
#include "rules/contraction/halo.h"
#include "rules/contraction/ops.h"
#include "rules/contraction/window.h"

namespace shardwise {
namespace {

constexpr int kBatch = 0;
constexpr int kChannels = 1;
constexpr int kFirstSpatial = 2;
constexpr int kMostSpatial = 3;

// The dims of the weight that run over the input's channels and over the output's.
int InputChannelDim(const Call& call) { return call.Bool("transposed") ? 0 : 1; }
int OutputChannelDim(const Call& call) { return 1 - InputChannelDim(call); }

// ---- Shapes.

absl::Status CheckOperands(const Call& call) {
  const TensorSpec& input = call.Tensor("input");
  const int spatial = input.dims() - kFirstSpatial;
  if (spatial < 1 || spatial > kMostSpatial) return BadArgument(call, "input", "3 to 5 dims");
  if (input.dtype == DType::kBool) return BadArgument(call, "input", "a dtype other than bool");
  RETURN_IF_ERROR(ExpectDims(call, "weight", input.dims()));
  RETURN_IF_ERROR(ExpectDType(call, "weight", input.dtype));
  RETURN_IF_ERROR(ExpectFilledFrom(call, "input", kChannels));
  RETURN_IF_ERROR(ExpectFilledFrom(call, "weight", 0));
  RETURN_IF_ERROR(CheckPerDim(call, "stride", spatial, 1));
  RETURN_IF_ERROR(CheckPerDim(call, "padding", spatial, 0));
  RETURN_IF_ERROR(CheckPerDim(call, "dilation", spatial, 1));
  return CheckPerDim(call, "output_padding", spatial, 0);
}

absl::StatusOr<int64_t> OutputChannels(const Call& call) {
  const TensorSpec& weight = call.Tensor("weight");
  const int64_t groups = call.Int("groups");
  if (groups < 1 || weight.size(0) % groups != 0) {
    return BadArgument(call, "groups",
                       absl::StrCat("a divisor of the weight's first size, ", weight.size(0)));
  }
  // The weight's first dim covers all groups, and its second only one.
  const IntList channels = {weight.size(0), weight.size(1) * groups};
  const int64_t expected = channels[InputChannelDim(call)];
  if (call.Tensor("input").size(kChannels) != expected) {
    return BadArgument(call, "input", absl::StrCat("size ", expected, " on dim 1"));
  }
  return channels[OutputChannelDim(call)];
}

absl::StatusOr<int64_t> OutputLength(const Call& call, int dim) {
  const Window window = ConvolutionWindow(call, dim);
  const int64_t length = call.Tensor("input").size(kFirstSpatial + dim);
  const int64_t extra = PerDim(call.Ints("output_padding"), dim);
  const bool is_transposed = call.Bool("transposed");
  if (is_transposed && extra >= std::max(window.stride, window.dilation)) {
    return BadArgument(call, "output_padding", "entries below the stride or the dilation");
  }
  const int64_t result = is_transposed ? window.Span(length, extra) : window.Steps(length);
  if (result > 0) return result;
  return BadArgument(call, "input",
                     absl::StrCat("enough on dim ", kFirstSpatial + dim, " to give a result"));
}

absl::StatusOr<Shape> OutputShape(const Call& call) {
  RETURN_IF_ERROR(CheckOperands(call));
  Shape shape = call.Tensor("input").shape;
  ASSIGN_OR_RETURN(shape[kChannels], OutputChannels(call));
  for (int dim = kFirstSpatial; dim < shape.size(); ++dim) {
    ASSIGN_OR_RETURN(shape[dim], OutputLength(call, dim - kFirstSpatial));
  }
  return shape;
}

absl::Status InferForward(Call& call) {
  ASSIGN_OR_RETURN(Shape shape, OutputShape(call));
  const DType dtype = call.Tensor("input").dtype;
  RETURN_IF_ERROR(ExpectShape(call, "bias", {shape[kChannels]}));
  RETURN_IF_ERROR(ExpectDType(call, "bias", dtype));
  call.AddOutput(std::move(shape), dtype);
  return absl::OkStatus();
}

absl::Status InferBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape shape, OutputShape(call));
  const DType dtype = call.Tensor("input").dtype;
  RETURN_IF_ERROR(ExpectFloating(call, "input"));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", shape));
  RETURN_IF_ERROR(ExpectDType(call, "grad_output", dtype));
  int index = 0;
  for (const Shape& gradient :
       {call.Tensor("input").shape, call.Tensor("weight").shape, Shape{shape[kChannels]}}) {
    call.Bool("output_mask", index++) ? call.AddOutput(gradient, dtype) : call.AddUndefinedOutput();
  }
  return absl::OkStatus();
}

// Each weight meets each position of the tensor that the windows do not slide over.
double Flops(const Call& call, const TensorSpec& output) {
  const TensorSpec& steps = call.Bool("transposed") ? call.Tensor("input") : output;
  const int64_t positions = steps.elements() / steps.size(kChannels);
  return 2.0 * positions * call.Tensor("weight").elements();
}

// ---- Rules.

// Restates the arguments that count channels.
void CountLocalChannels(const Call& call, LocalProgram& p) {
  const int64_t per_group = call.Tensor("input").size(kChannels) / call.Int("groups");
  const int64_t groups = CeilDiv(p.PieceOf("input").shape[kChannels], per_group);
  Keywords changed = {{"groups", groups}};
  if (call.Has("grad_output")) {
    changed.emplace_back("bias_sizes", IntList{p.PieceOf("grad_output").shape[kChannels]});
  }
  p.Return(p.RunItself(changed));
}

constexpr Rewrite kLocalChannels = {"local_channels", CountLocalChannels};

constexpr int kWhole = -1;

// One index of the sum, as the dim that it runs over in each of the three tensors.
struct Cut {
  int input = kWhole;
  int weight = kWhole;
  int output = kWhole;
};

// Starts the row of a cut.
using PlaceFn = RowBuilder (*)(Cut, Strategies&);

Placement SplitOr(int dim, Placement otherwise) {
  return dim == kWhole ? otherwise : Placement::Shard(dim);
}

RowBuilder PlaceOperands(Cut cut, Strategies& s) {
  return s.Row()
      .Set(SplitOr(cut.input, Placement::Replicate()), {"input"})
      .Set(SplitOr(cut.weight, Placement::Replicate()), {"weight"});
}

RowBuilder PlaceForward(Cut cut, Strategies& s) {
  RowBuilder row = PlaceOperands(cut, s);
  // Under a pending sum the bias is pending too, or every rank would add it.
  if (cut.output == kWhole) return row.Partial(Reduce::kSum, {"bias", "result"});
  if (cut.output == kChannels) row.Shard(0, {"bias"});
  return row.Shard(cut.output, {"result"});
}

// A gradient sums over every index that its tensor lacks.
RowBuilder PlaceBackward(Cut cut, Strategies& s) {
  RowBuilder row = PlaceOperands(cut, s)
                       .Set(SplitOr(cut.input, Placement::Partial()), {Result(0)})
                       .Set(SplitOr(cut.weight, Placement::Partial()), {Result(1)});
  if (cut.output == kWhole) return row;
  return row.Shard(cut.output, {"grad_output"})
      .Set(cut.output == kChannels ? Placement::Shard(0) : Placement::Partial(), {Result(2)});
}

// ATen refuses a piece with no channels, or with none of a spatial dim.
void CutChannels(const Call& call, Operand output, PlaceFn place, Strategies& s) {
  const int64_t groups = call.Int("groups");
  if (groups == 1) {
    place({.weight = OutputChannelDim(call), .output = kChannels}, s).NonEmpty("weight");
    place({.input = kChannels, .weight = InputChannelDim(call)}, s).NonEmpty("weight");
    return;
  }
  place({.input = kChannels, .weight = 0, .output = kChannels}, s)
      .Aligned("input", groups)
      .Aligned(output, groups)
      .NonEmpty("input")
      .WithRewrite(kLocalChannels);
}

// Tiles can be cut apart, and a lone window cut up.
void CutSpace(const Call& call, const Shape& output, PlaceFn place, Strategies& s) {
  const Shape& input = call.Tensor("input").shape;
  const bool is_transposed = call.Bool("transposed");
  for (int dim = kFirstSpatial; dim < input.size(); ++dim) {
    const Window window = ConvolutionWindow(call, dim - kFirstSpatial);
    const int64_t length = (is_transposed ? output : input)[dim];
    const int64_t steps = (is_transposed ? input : output)[dim];
    if (window.Tiles(length, steps)) {
      place({.input = dim, .output = dim}, s).Aligned("input", output[dim]).NonEmpty("input");
    }
    if (window.IsLone(length, steps)) {
      place(is_transposed ? Cut{.weight = dim, .output = dim} : Cut{.input = dim, .weight = dim}, s)
          .NonEmpty("weight");
    }
  }
}

// Windows that overlap need a halo.
void CutWithHalo(const Call& call, PlaceFn place, Strategies& s) {
  for (DimSet dims = s.features().collectives ? HaloDims(call) : 0; dims != 0; dims &= dims - 1) {
    const int dim = std::countr_zero(dims);
    place({.input = dim, .output = dim}, s).WithRewrite(kHalo);
  }
}

void ForwardRule(const Call& call, Strategies& s) {
  PlaceForward({.input = kBatch, .output = kBatch}, s);
  CutChannels(call, "result", PlaceForward, s);
  CutSpace(call, call.output().shape, PlaceForward, s);
  s.LinearIn({"input", "bias"}).LinearIn({"weight", "bias"}).MonotoneIn("bias");
  CutWithHalo(call, PlaceForward, s);
}

void BackwardRule(const Call& call, Strategies& s) {
  const Shape& output = call.Tensor("grad_output").shape;
  // On an empty batch, and only there, ATen takes the shape of the bias's gradient on trust.
  const bool has_bias = call.Bool("output_mask", 2);
  RowBuilder batch = PlaceBackward({.input = kBatch, .output = kBatch}, s);
  if (has_bias) batch.NonEmpty("input").ElseRewrite(kLocalChannels);
  if (!has_bias || output[kBatch] > 0) CutChannels(call, "grad_output", PlaceBackward, s);
  CutSpace(call, output, PlaceBackward, s);
  // The input bears only on the weight's gradient, and the weight only on the input's.
  s.LinearIn({"grad_output"}).LinearIn({"input"}, {Result(1)}).LinearIn({"weight"}, {Result(0)});
  for (const Reduce of_input : {Reduce::kSum, Reduce::kAvg}) {
    for (const Reduce of_weight : {Reduce::kSum, Reduce::kAvg}) {
      s.Row().Partial(of_input, {"input", Result(1)}).Partial(of_weight, {"weight", Result(0)});
    }
  }
  if (!call.Bool("output_mask", 0)) s.IgnoresValuesOf("weight");
  if (!call.Bool("output_mask", 1)) s.IgnoresValuesOf("input");
  CutWithHalo(call, PlaceBackward, s);
}

}  // namespace

void AddConvolutionOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
                "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
                "SymInt groups) -> Tensor",
      .infer = InferForward,
      .rule = ForwardRule,
      .flops = [](const Call& call) { return Flops(call, call.output()); },
      .forms = {"convolution.out"},
      .samples = {"f32[3,4,4,3], f32[3,4,3,2], f32[3], [2,1], [1,0], [1,2], False, [0], 1",
                  "f32[2,8,5], f32[4,2,2], f32[4], [1], [1], [1], False, [0], 4",
                  "f32[1,2,8,3,1], f32[2,2,2,3,1], None, [2], [0], [1], False, [0], 1",
                  "f32[2,3,4,1], f32[3,2,1,4], f32[2], [2], [0], [1], True, [1,0], 1",
                  "f32[2,3,3], f32[3,2,3], None, [2], [1], [2], True, [1], 3",
                  "f32[1,1,9], f32[1,1,2], f32[1], [3], [4], [1], False, [0], 1"},
  });
  ops.push_back({
      .schema = "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
                "SymInt[]? bias_sizes, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
                "bool transposed, SymInt[] output_padding, SymInt groups, bool[3] output_mask) "
                "-> (Tensor, Tensor, Tensor)",
      .infer = InferBackward,
      .rule = BackwardRule,
      .flops =
          [](const Call& call) {
            const int products = static_cast<int>(call.Bool("output_mask", 0)) +
                                 static_cast<int>(call.Bool("output_mask", 1));
            return products * Flops(call, call.Tensor("grad_output"));
          },
      // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): a sample is longer than a line.
      .samples = {"f32[3,3,2,1], f32[3,4,4,3], f32[3,4,3,2], [3], [2,1], [1,0], [1,2], False, "
                  "[0], 1, [True, True, True]",
                  "f32[2,4,4], f32[2,8,3], f32[4,2,2], [4], [1], [1], [1], False, [0], 4, "
                  "[True, True, True]",
                  "f32[1,2,4,1,1], f32[1,2,8,3,1], f32[2,2,2,3,1], None, [2], [0], [1], False, "
                  "[0], 1, [False, True, False]",
                  "f32[2,2,8,4], f32[2,3,4,1], f32[3,2,1,4], [2], [2], [0], [1], True, [1,0], 1, "
                  "[True, False, True]",
                  "f32[1,2,12], f32[1,1,6], f32[1,2,3], [2], [2], [2], [2], True, [1], 1, "
                  "[True, True, True]"},
  });
}

}  // namespace shardwise
