#include "rules/reduction/norm_collectives.h"

#include <limits>

#include "absl/strings/match.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise::reduction {
namespace {

constexpr int kChannels = 1;

enum class Layer : uint8_t { kLayer, kRms, kGroup, kBatch };

Layer LayerOf(const Call& call) {
  if (call.Has("group") || call.Has("num_groups")) return Layer::kGroup;
  if (absl::StrContains(call.schema().name, "rms")) return Layer::kRms;
  return call.Has("normalized_shape") ? Layer::kLayer : Layer::kBatch;
}

// Back ends name the same arguments in two ways.
const char* Either(const Call& call, const char* usual, const char* other) {
  return call.Has(other) ? other : usual;
}
const char* WeightName(const Call& call) { return Either(call, "weight", "gamma"); }

// The dims of the input that a statistic is summed over. That of a group is then summed over its
// channels too.
DimSet SummedDims(const Call& call) {
  const int dims = call.Tensor("input").dims();
  switch (LayerOf(call)) {
    case Layer::kGroup:
      return DimRange(kChannels + 1, dims);
    case Layer::kBatch:
      return DimRange(0, dims) & ~(1U << kChannels);
    default:
      const size_t count = call.Has("gamma") ? call.Tensor("gamma").shape.size()
                                             : call.Ints("normalized_shape").size();
      return DimRange(dims - static_cast<int>(count), dims);
  }
}

Operand GroupMean(const Call& call) { return call.Has("grad_out") ? "mean" : Result(1); }

Statistic StatisticOf(const Call& call, int64_t count = 1) {
  Statistic statistic = {
      .of = "input", .dtype = Widened(call.Tensor("input").dtype), .count = count};
  if (call.Has("num_groups")) {
    statistic.along = DimRange(kChannels, call.Tensor("input").dims());
    statistic.count *= call.Int("num_groups");
  } else if (LayerOf(call) == Layer::kGroup) {
    statistic.like = GroupMean(call);
  } else {
    statistic.along = SummedDims(call);
  }
  return statistic;
}

// How a rank's piece of the input lines up with the statistics and the parameters.
class NormPiece {
 public:
  NormPiece(const Call& call, LocalProgram& p)
      : call_(call),
        p_(p),
        is_grouped_(LayerOf(call) == Layer::kGroup),
        piece_(p.PieceOf("input")),
        summed_(SummedDims(call)),
        of_parameter_(is_grouped_ || LayerOf(call) == Layer::kBatch ? 1U << kChannels : summed_) {}

  Value Wide(const Value& tensor) {
    return Converted(p_, tensor, Widened(call_.Tensor("input").dtype));
  }

  // The elements that one statistic spans.
  double length() const {
    return static_cast<double>(LaneLength(call_.Tensor("input").shape, summed_)) * PerGroup();
  }

  // This rank's terms of the statistics' sums.
  Value Fold(const Value& tensor) {
    Value sums = SumOver(p_, tensor, summed_);
    if (!is_grouped_) return sums;
    const Piece groups = Groups();
    const Value by_channel = Reshaped(p_, sums, {piece_.shape[0], piece_.shape[kChannels]});
    const Piece all = {{0, -FirstChannel()}, {groups.shape[0], groups.shape[1] * PerGroup()}};
    return SumOver(p_, Reshaped(p_, Excerpt(p_, by_channel, all), ByGroup(PerGroup())), 1U << 2);
  }

  // Statistics in any shape, so that they broadcast over the piece.
  Value Spread(Value statistics) {
    if (is_grouped_) {
      const Shape repeated = ByGroup(PerGroup());
      statistics = p_.Run("aten.expand.default", {Reshaped(p_, statistics, ByGroup(1)), repeated});
      statistics = Narrowed(p_, Reshaped(p_, statistics, {repeated[0], repeated[1] * PerGroup()}),
                            1, {FirstChannel(), piece_.shape[kChannels]});
    }
    return Reshaped(p_, statistics, ReducedShape(piece_.shape, summed_, /*keepdim=*/true));
  }

  // `tensor` times or plus a parameter, if the call has it.
  Value With(const char* op, const Value& tensor, std::string_view parameter) {
    if (!call_.Has(parameter)) return tensor;
    const Shape shape = ReducedShape(piece_.shape, ~of_parameter_, /*keepdim=*/true);
    return p_.Run(op, {tensor, Reshaped(p_, Wide(p_.Arg(parameter)), shape)});
  }

  // This rank's term of a parameter's gradient.
  Value FoldToParameter(const Value& tensor) {
    return SumOver(p_, tensor, DimRange(0, static_cast<int>(piece_.shape.size())) & ~of_parameter_);
  }

  // With the shape and dtype of result `index`.
  Value AsResult(const Value& tensor, int index) {
    return Converted(p_, Reshaped(p_, tensor, p_.PieceOf(Result(index)).shape),
                     call_.output(index).dtype);
  }

 private:
  int64_t PerGroup() const {
    if (!is_grouped_) return 1;
    return call_.Tensor("input").size(kChannels) / call_.Int(Either(call_, "group", "num_groups"));
  }
  // The samples and groups whose statistics this rank has. Where they are no result, it has all
  // groups.
  Piece Groups() {
    if (!call_.Has("num_groups")) return p_.PieceOf(GroupMean(call_));
    return {{piece_.offsets[0], 0}, {piece_.shape[0], call_.Int("num_groups")}};
  }
  // The piece's first, among the channels of those groups.
  int64_t FirstChannel() { return piece_.offsets[kChannels] - Groups().offsets[1] * PerGroup(); }
  Shape ByGroup(int64_t last) {
    Shape shape = Groups().shape;
    shape.push_back(last);
    return shape;
  }

  const Call& call_;
  LocalProgram& p_;
  bool is_grouped_;
  Piece piece_;
  DimSet summed_;
  DimSet of_parameter_;  // The dims that a parameter has.
};

// ---- Forward.

void StateForward(const Call& call, Collectives& c) {
  c.AllReduce(StatisticOf(call));
  if (LayerOf(call) != Layer::kRms) c.AllReduce(StatisticOf(call));
}

double Epsilon(const Call& call) {
  const bool is_double = call.Tensor("input").dtype == DType::kFloat64;
  return call.FloatOr(Either(call, "eps", "epsilon"), is_double
                                                          ? std::numeric_limits<double>::epsilon()
                                                          : std::numeric_limits<float>::epsilon());
}

// Moves a running statistic towards that of the batch. A functional form returns the new one.
void UpdateRunning(const Call& call, LocalProgram& p, std::string_view name, const Value& of_batch,
                   std::vector<Value>& results) {
  if (!call.Has(name)) return;
  const Value running = p.Arg(name);
  const Value target =
      Converted(p, Reshaped(p, of_batch, ShapeOf(running)), call.Tensor(name).dtype);
  const bool is_functional = call.schema().name.ends_with("_functional");
  const Value updated = p.Run(is_functional ? "aten.lerp.Scalar" : "aten.lerp_.Scalar",
                              {running, target, call.Float("momentum")});
  if (is_functional) results.push_back(updated);
}

void Forward(const Call& call, LocalProgram& p) {
  NormPiece piece(call, p);
  const auto mean_of = [&](const Value& tensor) {
    return p.Run("aten.div.Scalar",
                 {p.AllReduce(piece.Fold(tensor), Reduce::kSum), piece.length()});
  };
  const bool centres = LayerOf(call) != Layer::kRms;
  Value x = piece.Wide(p.Arg("input"));
  const Value mean = centres ? mean_of(x) : Value();
  if (centres) x = p.Run("aten.sub.Tensor", {x, piece.Spread(mean)});
  const Value variance = mean_of(p.Run("aten.mul.Tensor", {x, x}));
  const Value rstd =
      p.Run("aten.rsqrt.default", {p.Run("aten.add.Scalar", {variance, Epsilon(call)})});
  const Value unit = p.Run("aten.mul.Tensor", {x, piece.Spread(rstd)});
  const Value y =
      piece.With("aten.add.Tensor", piece.With("aten.mul.Tensor", unit, WeightName(call)), "bias");

  std::vector<Value> results = {piece.AsResult(y, 0)};
  if (centres && call.outputs().size() > 1) results.push_back(piece.AsResult(mean, 1));
  if (call.outputs().size() > 1) results.push_back(piece.AsResult(rstd, centres ? 2 : 1));
  if (call.schema().name.starts_with("_batch_norm")) {
    results.push_back(p.Run("aten.new_zeros.default", {y, Shape{0}}, {{"dtype", DType::kUInt8}}));
  }
  if (call.Has("running_mean")) {
    const double unbiasing = piece.length() / (piece.length() - 1);
    UpdateRunning(call, p, "running_mean", mean, results);
    UpdateRunning(call, p, "running_var", p.Run("aten.mul.Scalar", {variance, unbiasing}), results);
  }
  p.Return(results);
}

// ---- Backward.

// A batch norm's sums are the gradients of its parameters, so it always needs them.
bool NeedsSums(const Call& call) { return LayerOf(call) == Layer::kBatch || call.outputs()[0]; }

void StateBackward(const Call& call, Collectives& c) {
  if (NeedsSums(call)) c.AllReduce(StatisticOf(call, LayerOf(call) == Layer::kRms ? 1 : 2));
}

// The sums over whole lanes of `grad` times the normalised input and, but for RMS norm, of `grad`.
std::vector<Value> SharedSums(const Call& call, LocalProgram& p, NormPiece& piece,
                              const Value& grad, const Value& unit) {
  const Value stretch = piece.Fold(p.Run("aten.mul.Tensor", {grad, unit}));
  if (LayerOf(call) == Layer::kRms) return {p.AllReduce(stretch, Reduce::kSum)};
  const Value both = p.Run("aten.stack.default", {Value::List{stretch, piece.Fold(grad)}});
  return p.RunAll("aten.unbind.int", {p.AllReduce(both, Reduce::kSum)});
}

void Backward(const Call& call, LocalProgram& p) {
  NormPiece piece(call, p);
  const Layer layer = LayerOf(call);
  const bool is_batch = layer == Layer::kBatch;
  const auto saved = [&](const char* name) { return piece.Spread(piece.Wide(p.Arg(name))); };
  const Value grad = piece.Wide(p.Arg(Either(call, "grad_out", "dy")));
  const Value rstd = saved(is_batch ? "save_invstd" : "rstd");
  Value x = piece.Wide(p.Arg("input"));
  if (layer != Layer::kRms)
    x = p.Run("aten.sub.Tensor", {x, saved(is_batch ? "save_mean" : "mean")});
  const Value unit = p.Run("aten.mul.Tensor", {x, rstd});
  // A batch norm's weight is the same all along a lane, and so can wait until the end.
  Value flow =
      is_batch || !NeedsSums(call) ? grad : piece.With("aten.mul.Tensor", grad, WeightName(call));
  const std::vector<Value> sums =
      NeedsSums(call) ? SharedSums(call, p, piece, flow, unit) : Value::List();

  std::vector<Value> results(call.outputs().size());
  if (call.outputs()[0]) {
    Value through = p.Run("aten.mul.Tensor", {unit, piece.Spread(sums[0])});
    if (layer != Layer::kRms) through = p.Run("aten.add.Tensor", {through, piece.Spread(sums[1])});
    flow = p.Run("aten.sub.Tensor", {flow, p.Run("aten.div.Scalar", {through, piece.length()})});
    if (is_batch) flow = piece.With("aten.mul.Tensor", flow, "weight");
    results[0] = piece.AsResult(p.Run("aten.mul.Tensor", {flow, rstd}), 0);
  }
  for (int i = 1; i < results.size(); ++i) {
    if (!call.outputs()[i]) continue;
    const Value sum =
        is_batch ? sums[i - 1]
                 : piece.FoldToParameter(i == 1 ? p.Run("aten.mul.Tensor", {grad, unit}) : grad);
    results[i] = piece.AsResult(sum, i);
  }
  p.Return(results);
}

}  // namespace

constexpr Rewrite kSplitNormLayer = {"share_moments", Forward, StateForward, /*composes=*/true};
constexpr Rewrite kSplitNormLayerBackward = {"share_sums", Backward, StateBackward, true};

}  // namespace shardwise::reduction
