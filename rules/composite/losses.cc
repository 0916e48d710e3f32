// Cross entropy, which is the negative log likelihood of a log softmax, and the latter's own names.
//
// `target` holds a class for each sample or, if it has the shape of `self`, their probabilities.
#include <cmath>
#include <string>
#include <utility>

#include "engine/op/adapter.h"
#include "engine/op/collectives.h"
#include "engine/op/domain.h"
#include "rules/composite/ops.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/loss.h"

namespace shardwise {
namespace reduction {
namespace {

bool HasProbabilities(const Call& call) {
  return call.Tensor("target").shape == call.Tensor("self").shape;
}

// Ignored and weighted classes make a mean's divisor differ from piece to piece. So their tensor,
// which is small, stays whole.
bool KeepsTargetWhole(const Call& call) { return TakesMean(call) && !HasProbabilities(call); }

DimSet Classes(const Call& call) { return 1U << ClassDim(call); }
Shape SampleShape(const Call& call) {
  return ReducedShape(call.Tensor("self").shape, Classes(call), /*keepdim=*/false);
}
// A 16-bit sum would overflow long before the mean does.
DType WideDType(const Call& call) { return Promote(call.output().dtype, DType::kFloat32); }

absl::Status InferCrossEntropy(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(CheckReduction(call));
  RETURN_IF_ERROR(ExpectRealFloating(call, "self"));
  if (self.dims() == 0 || self.size(ClassDim(call)) == 0) {
    return BadArgument(call, "self", "a dim of at least one class");
  }
  RETURN_IF_ERROR(ExpectShape(call, "weight", {self.size(ClassDim(call))}));
  if (HasProbabilities(call)) {
    RETURN_IF_ERROR(ExpectRealFloating(call, "target"));
  } else {
    RETURN_IF_ERROR(ExpectShape(call, "target", SampleShape(call)));
    RETURN_IF_ERROR(ExpectDType(call, "target", DType::kInt64));
    RETURN_IF_ERROR(ExpectDType(call, "weight", self.dtype));
  }
  const double smoothing = call.Float("label_smoothing");
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1) {
    return BadArgument(call, "label_smoothing", "a number from 0 to 1");
  }
  call.AddOutput(call.Int("reduction") == kNoReduction ? SampleShape(call) : Shape(),
                 ResultType(call, {"self", "target", "weight"}));
  return absl::OkStatus();
}

// ---- Rewrites.

// The targets of this rank's samples.
Value OwnTargets(const Call& call, LocalProgram& p) {
  Value targets = p.Arg("target");
  const Piece piece = p.PieceOf("self");
  for (int dim = 0; KeepsTargetWhole(call) && dim < call.Tensor("target").dims(); ++dim) {
    const int in_self = dim == 0 ? 0 : dim + 1;
    const int64_t start = piece.offsets[in_self];
    if (p.PieceCount("self", in_self) == 1) continue;
    targets = p.Run("aten.slice.Tensor", {targets, dim, start, start + piece.shape[in_self]});
  }
  return targets;
}

Value Blanked(LocalProgram& p, const Value& tensor, const Value& mask) {
  return p.Run("aten.masked_fill.Scalar", {tensor, mask, 0});
}

// That of the whole call.
Value Divisor(const Call& call, LocalProgram& p) {
  if (HasProbabilities(call)) return ElementCount(SampleShape(call));
  const Value ignored = p.Run("aten.eq.Scalar", {p.Arg("target"), call.Int("ignore_index")});
  Value weights;
  if (call.Has("weight")) {
    const Value::List classes = {Blanked(p, p.Arg("target"), ignored)};
    weights = Blanked(p, p.Run("aten.index.Tensor", {p.Arg("weight"), classes}), ignored);
  } else {
    weights = p.Run("aten.logical_not.default", {ignored});
  }
  return p.Run("aten.sum.default", {weights}, {{"dtype", WideDType(call)}});
}

// `losses` has this rank's term for each of its samples.
void ReturnReduced(const Call& call, LocalProgram& p, Value losses) {
  if (call.Int("reduction") != kNoReduction) {
    losses = p.Run("aten.sum.default", {losses}, {{"dtype", WideDType(call)}});
  }
  if (TakesMean(call)) losses = p.Run("aten.div.Tensor", {losses, Divisor(call, p)});
  p.Return({p.Run("aten.to.dtype", {losses, call.output().dtype})});
}

void MeanOfOwnSamples(const Call& call, LocalProgram& p) {
  const Keywords changed = {{"target", OwnTargets(call, p)}, {"reduction", kNoReduction}};
  ReturnReduced(call, p, p.RunItself(changed)[0]);
}

void StatePeakAndTotal(const Call& call, Collectives& c) {
  const Statistic of_samples = {.of = "self", .along = Classes(call), .dtype = WideDType(call)};
  c.AllReduce(of_samples).AllReduce(of_samples);
}

// The log softmax of this rank's classes, times their weights.
Value WeightedLogs(const Call& call, LocalProgram& p) {
  const int dim = ClassDim(call);
  const Value x = p.Run("aten.to.dtype", {p.Arg("self"), WideDType(call)});
  const Value peak = p.AllReduce(p.Run("aten.amax.default", {x, IntList{dim}, true}), Reduce::kMax);
  const Value shifted = p.Run("aten.sub.Tensor", {x, peak});
  const Value powers = p.Run("aten.exp.default", {shifted});
  const Value total =
      p.AllReduce(p.Run("aten.sum.dim_IntList", {powers, IntList{dim}, true}), Reduce::kSum);
  Value logs = p.Run("aten.sub.Tensor", {shifted, p.Run("aten.log.default", {total})});
  if (!call.Has("weight")) return logs;
  const Piece piece = p.PieceOf("self");
  Shape shape(piece.shape.size(), 1);
  shape[dim] = piece.shape[dim];
  const Value own =
      p.Run("aten.narrow.default", {p.Arg("weight"), 0, piece.offsets[dim], piece.shape[dim]});
  return p.Run("aten.mul.Tensor", {logs, p.Run("aten.reshape.default", {own, shape})});
}

// Each sample's entry of `logs`, or zero if another rank has its class.
Value PickOwn(const Call& call, LocalProgram& p, const Value& logs, const Value& targets) {
  const int dim = ClassDim(call);
  const Piece piece = p.PieceOf("self");
  const Value shifted = p.Run("aten.sub.Scalar", {targets, piece.offsets[dim]});
  const Value places = p.Run("aten.clamp.default", {shifted, 0, piece.shape[dim] - 1});
  const Value picked =
      p.Run("aten.gather.default", {logs, dim, p.Run("aten.unsqueeze.default", {places, dim})});
  const Value losses = p.Run("aten.squeeze.dim", {picked, dim});
  return Blanked(p, losses, p.Run("aten.ne.Tensor", {shifted, places}));
}

void LossOfOwnClasses(const Call& call, LocalProgram& p) {
  const auto over_classes = [&](const Value& terms) {
    return p.Run("aten.sum.dim_IntList", {terms, IntList{ClassDim(call)}});
  };
  const double smoothing = call.Float("label_smoothing");
  const Value logs = WeightedLogs(call, p);
  const Value targets = OwnTargets(call, p);
  Value losses = HasProbabilities(call) ? over_classes(p.Run("aten.mul.Tensor", {logs, targets}))
                                        : PickOwn(call, p, logs, targets);
  losses = p.Run("aten.mul.Scalar", {losses, smoothing - 1});
  if (smoothing > 0) {
    const double share = smoothing / call.Tensor("self").size(ClassDim(call));
    losses = p.Run("aten.sub.Tensor", {losses, over_classes(logs)}, {{"alpha", share}});
  }
  if (!HasProbabilities(call)) {
    losses = Blanked(p, losses, p.Run("aten.eq.Scalar", {targets, call.Int("ignore_index")}));
  }
  ReturnReduced(call, p, losses);
}

constexpr Rewrite kOwnSamples = {"local_targets", MeanOfOwnSamples};
constexpr Rewrite kOwnClasses = {"local_classes", LossOfOwnClasses, StatePeakAndTotal};

// ---- The rule.

void CrossEntropy(const Call& call, Strategies& s) {
  const bool has_probabilities = HasProbabilities(call);
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) {
    const int in_samples = dim == 0 ? 0 : dim - 1;
    const auto start = [&] {
      RowBuilder row = s.Row().Shard(dim, {"self"}).Partial(Reduce::kSum, kAllResults);
      if (has_probabilities) return row.Shard(dim, {"target"});
      const bool splits_target = dim != ClassDim(call) && !KeepsTargetWhole(call);
      return splits_target ? row.Shard(in_samples, {"target"}) : row;
    };
    if (dim == ClassDim(call)) {
      start().NonEmpty("self").WithRewrite(kOwnClasses);
    } else if (TakesMean(call)) {
      start().WithRewrite(kOwnSamples);
      // For where another axis splits the classes.
      start().WithRewrite(kOwnClasses);
    } else if (call.Int("reduction") == kNoReduction) {
      start().Shard(in_samples, kAllResults);
    } else {
      start();
    }
  }
  if (!KeepsTargetWhole(call)) s.LinearIn({"weight"});
  if (!has_probabilities) return;
  call.Float("label_smoothing") == 0 ? s.LinearIn({"target"}) : s.AffineIn({"target"});
}

void CrossEntropyDomain(const Call& call, Domains& domains) {
  domains.Positive("weight");
  if (HasProbabilities(call)) return;
  Domain classes = {.kind = Domain::Kind::kRange,
                    .high = static_cast<double>(call.Tensor("self").size(ClassDim(call)))};
  // A mean over no targets at all is NaN, which a few of them would often draw.
  constexpr int kEnoughTargets = 5;
  if (call.Tensor("target").elements() >= kEnoughTargets || !TakesMean(call)) {
    classes.also = call.Int("ignore_index");
  }
  domains.Set("target", classes);
}

}  // namespace
}  // namespace reduction

void AddCompositeLossOps(OpList& ops) {
  constexpr std::string_view kArguments =
      "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100";
  ops.push_back({
      .schema = absl::StrCat("aten::cross_entropy_loss", kArguments,
                             ", float label_smoothing=0.) -> Tensor"),
      .infer = reduction::InferCrossEntropy,
      .rule = reduction::CrossEntropy,
      .domain = reduction::CrossEntropyDomain,
      .samples = {"f32[9,5], i64[9]", "f32[3,4,3], i64[3,3], f32[4], 1, 2, 0.25",
                  "f32[4,3], i64[4], f32[3], 0", "f32[4,3], f32[4,3], label_smoothing=0.5",
                  "f32[3,4], f32[3,4], f32[4], 2", "f32[5], i64[], reduction=2"},
  });
  ops.push_back(Adapted(absl::StrCat("aten::nll_loss", kArguments, ") -> Tensor"),
                        "nll_loss_forward[0]",
                        {"f32[9,5], i64[9]", "f32[4,3], i64[4], f32[3], 2"}));
}

}  // namespace shardwise
