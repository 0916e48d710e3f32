// Softmax, logsumexp, variances and norms of lanes that are split over ranks.
#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/match.h"
#include "rules/reduction/split_lanes.h"

namespace shardwise::reduction {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool NameHas(const Call& call, std::string_view word) {
  return absl::StrContains(call.op().origin().schema.name, word);
}

// States `Count` all_reduces, each of a number for every lane of the first argument.
template <int Count>
void PerLane(const Call& call, Collectives& c) {
  const Statistic statistic = {.of = Operand(call.schema().arguments[0].name),
                               .along = LaneDims(call),
                               .dtype = Widened(call.output().dtype)};
  for (int i = 0; i < Count; ++i) c.AllReduce(statistic);
}

// Takes statistics of whole lanes, in the dtype that PerLane states.
class WholeLanes {
 public:
  WholeLanes(const Call& call, LocalProgram& p)
      : call_(call), p_(p), along_(LaneDims(call)), dtype_(Widened(call.output().dtype)) {}

  Value Wide(const Value& tensor) { return Converted(p_, tensor, dtype_); }
  Value Sum(const Value& tensor) { return p_.AllReduce(SumOver(p_, tensor, along_), Reduce::kSum); }

  Value Max(const Value& tensor) {
    const Shape shape = ShapeOf(tensor);
    const Value own = LaneLength(shape, along_) > 0
                          ? p_.Run("aten.amax.default", {tensor, ListOf(along_), true})
                          : p_.Run("aten.new_full.default",
                                   {tensor, ReducedShape(shape, along_, true), -kInfinity});
    return p_.AllReduce(own, Reduce::kMax);
  }

  // With the shape and dtype of result `index`.
  Value AsResult(const Value& tensor, int index = 0) {
    return Converted(p_, Reshaped(p_, tensor, p_.PieceOf(Result(index)).shape),
                     call_.output(index).dtype);
  }

 private:
  const Call& call_;
  LocalProgram& p_;
  DimSet along_;
  DType dtype_;
};

void Softmax(const Call& call, LocalProgram& p) {
  WholeLanes lanes(call, p);
  const Value x =
      lanes.Wide(Converted(p, p.Arg("self"), call.DTypeOr("dtype", call.Tensor("self").dtype)));
  const Value largest = lanes.Max(x);
  const Value shifted = p.Run("aten.sub.Tensor", {x, largest});
  const Value powers = p.Run("aten.exp.default", {shifted});
  const Value total = lanes.Sum(powers);
  Value y = NameHas(call, "log")
                ? p.Run("aten.sub.Tensor", {shifted, p.Run("aten.log.default", {total})})
                : p.Run("aten.div.Tensor", {powers, total});
  if (NameHas(call, "safe")) {
    y = p.Run("aten.masked_fill.Scalar", {y, p.Run("aten.eq.Scalar", {largest, -kInfinity}), 0});
  }
  p.Return({lanes.AsResult(y)});
}

void SoftmaxBackward(const Call& call, LocalProgram& p) {
  WholeLanes lanes(call, p);
  const Value grad = lanes.Wide(p.Arg("grad_output"));
  const Value y = lanes.Wide(p.Arg("output"));
  if (NameHas(call, "log")) {
    const Value spread =
        p.Run("aten.mul.Tensor", {p.Run("aten.exp.default", {y}), lanes.Sum(grad)});
    return p.Return({lanes.AsResult(p.Run("aten.sub.Tensor", {grad, spread}))});
  }
  const Value dot = lanes.Sum(p.Run("aten.mul.Tensor", {grad, y}));
  p.Return({lanes.AsResult(p.Run("aten.mul.Tensor", {y, p.Run("aten.sub.Tensor", {grad, dot})}))});
}

void LogSumExp(const Call& call, LocalProgram& p) {
  WholeLanes lanes(call, p);
  const Value x = lanes.Wide(p.Arg("self"));
  const Value largest = lanes.Max(x);
  // Taking an infinity from itself would give NaN.
  const Value shift =
      p.Run("aten.masked_fill.Scalar", {largest, p.Run("aten.isinf.default", {largest}), 0});
  const Value total = lanes.Sum(p.Run("aten.exp.default", {p.Run("aten.sub.Tensor", {x, shift})}));
  p.Return({lanes.AsResult(p.Run("aten.add.Tensor", {p.Run("aten.log.default", {total}), shift}))});
}

// Two passes: the mean of squares less the square of the mean would cancel.
void Variance(const Call& call, LocalProgram& p) {
  WholeLanes lanes(call, p);
  const auto length = static_cast<double>(LaneLength(call.Tensor("self").shape, LaneDims(call)));
  const double correction =
      call.Has("unbiased") ? call.Float("unbiased") : call.FloatOr("correction", 1);
  const Value x = lanes.Wide(p.Arg("self"));
  const Value mean = p.Run("aten.div.Scalar", {lanes.Sum(x), length});
  const Value deviation = p.Run("aten.sub.Tensor", {x, mean});
  const Value squares = lanes.Sum(p.Run("aten.mul.Tensor", {deviation, deviation}));
  Value spread = p.Run("aten.div.Scalar", {squares, std::max(length - correction, 0.0)});
  if (NameHas(call, "std")) spread = p.Run("aten.sqrt.default", {spread});
  std::vector<Value> results = {lanes.AsResult(spread)};
  if (call.outputs().size() == 2) results.push_back(lanes.AsResult(mean, 1));
  p.Return(results);
}

// The norm of the piece, raised to its order, needs no tensor of the piece's size.
void Norm(const Call& call, LocalProgram& p) {
  const double order = NormOrder(call);
  const DimSet along = LaneDims(call);
  const Shape piece = p.PieceOf("self").shape;
  const Value powers =
      ElementCount(piece) == 0
          ? p.Run("aten.new_zeros.default", {p.Arg("self"), ReducedShape(piece, along, true)},
                  {{"dtype", Widened(call.output().dtype)}})
          : p.Run("aten.pow.Tensor_Scalar",
                  {p.Run("aten.linalg_vector_norm.default",
                         {p.Arg("self"), order, ListOf(along), true},
                         {{"dtype", Widened(call.DTypeOr("dtype", call.Tensor("self").dtype))}}),
                   order});
  const Value norm =
      p.Run("aten.pow.Tensor_Scalar", {p.AllReduce(powers, Reduce::kSum), 1 / order});
  p.Return({WholeLanes(call, p).AsResult(norm)});
}

}  // namespace

constexpr Rewrite kSplitSoftmax = {"share_max_and_sum", Softmax, PerLane<2>, /*composes=*/true};
constexpr Rewrite kSplitSoftmaxBackward = {"share_sum", SoftmaxBackward, PerLane<1>, true};
constexpr Rewrite kSplitLogSumExp = {"share_max_and_sum", LogSumExp, PerLane<2>, true};
constexpr Rewrite kSplitVariance = {"share_moments", Variance, PerLane<2>, true};
constexpr Rewrite kSplitNorm = {"share_power_sum", Norm, PerLane<1>, true};

}  // namespace shardwise::reduction
