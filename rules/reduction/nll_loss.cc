// The negative log likelihood, which picks one class of `self` for each target.
#include <algorithm>

#include "engine/op/domain.h"
#include "engine/op/steps.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/loss.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {
namespace {

// The dim of `self` that is dim `dim` of `target`.
int DimInSelf(int dim) { return dim == 0 ? 0 : dim + 1; }

int TargetDims(const Call& call) { return call.Tensor("self").dims() - 1; }

// ---- Inference.

// Gives the shape of the loss.
absl::StatusOr<Shape> CheckNll(const Call& call) {
  const TensorSpec& self = call.Tensor("self");
  const TensorSpec& target = call.Tensor("target");
  const bool is_2d = call.schema().name.starts_with("nll_loss2d");
  RETURN_IF_ERROR(CheckReduction(call));
  RETURN_IF_ERROR(ExpectRealFloating(call, "self"));
  if (is_2d ? self.dims() != 4 : self.dims() != 1 && self.dims() != 2) {
    return BadArgument(call, "self", is_2d ? "a tensor of 4 dims" : "a tensor of 1 or 2 dims");
  }
  const Shape targets = ReducedShape(self.shape, 1U << ClassDim(call), /*keepdim=*/false);
  if (!targets.empty() || target.shape != Shape{1}) {
    RETURN_IF_ERROR(ExpectShape(call, "target", targets));
  }
  if (is_2d || target.dtype != DType::kUInt8) {
    RETURN_IF_ERROR(ExpectDType(call, "target", DType::kInt64));
  }
  RETURN_IF_ERROR(ExpectShape(call, "weight", {self.size(ClassDim(call))}));
  RETURN_IF_ERROR(ExpectDType(call, "weight", self.dtype));
  return IsPerTarget(call) ? targets : Shape();
}

absl::Status InferNll(Call& call) {
  ASSIGN_OR_RETURN(const Shape loss, CheckNll(call));
  call.AddOutput(loss, call.Tensor("self").dtype);
  call.AddOutput({}, call.Tensor("self").dtype);
  return absl::OkStatus();
}

absl::Status ExpectOneElement(const Call& call, std::string_view name) {
  if (call.Tensor(name).elements() == 1) return absl::OkStatus();
  return BadArgument(call, name, "one element");
}

absl::Status InferNllBackward(Call& call) {
  ASSIGN_OR_RETURN(const Shape loss, CheckNll(call));
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(IsPerTarget(call) ? ExpectShape(call, "grad_output", loss)
                                    : ExpectOneElement(call, "grad_output"));
  RETURN_IF_ERROR(ExpectDType(call, "grad_output", self.dtype));
  RETURN_IF_ERROR(ExpectOneElement(call, "total_weight"));
  call.AddOutput(self.shape, self.dtype);
  return absl::OkStatus();
}

// ---- Rewrites.

// The part of a whole `tensor` that matches this rank's piece of `self` on one dim.
Value SliceLikeSelf(LocalProgram& p, const Value& tensor, int dim, int dim_in_self) {
  const Piece piece = p.PieceOf("self");
  const int64_t start = piece.offsets[dim_in_self];
  return p.Run("aten.slice.Tensor", {tensor, dim, start, start + piece.shape[dim_in_self]});
}

// The arguments for this rank's classes: a target among the others counts as ignored.
Keywords ForLocalClasses(const Call& call, LocalProgram& p, const Value& targets) {
  constexpr int64_t kIgnored = -100;
  const int dim = ClassDim(call);
  if (p.PieceCount("self", dim) == 1) return {{"target", targets}};
  const Piece piece = p.PieceOf("self");
  const Value shifted = p.Run("aten.sub.Scalar", {targets, piece.offsets[dim]});
  Value local = shifted;
  for (const Value& mask :
       {p.Run("aten.lt.Scalar", {shifted, 0}), p.Run("aten.ge.Scalar", {shifted, piece.shape[dim]}),
        p.Run("aten.eq.Scalar", {targets, call.Int("ignore_index")})}) {
    local = p.Run("aten.masked_fill.Scalar", {local, mask, kIgnored});
  }
  Keywords changed = {{"target", local}, {"ignore_index", kIgnored}};
  if (call.Has("weight")) changed.emplace_back("weight", SliceLikeSelf(p, p.Arg("weight"), 0, dim));
  return changed;
}

DType SumDType(const Call& call) { return Promote(call.output().dtype, DType::kFloat32); }

// Sums the terms that this rank holds. For the divisor of a mean it has every target, unless the
// ranks share their counts.
template <bool SharesCounts>
void LocalNll(const Call& call, LocalProgram& p) {
  const Value given = Converted(p, p.Arg("target"), DType::kInt64);
  Value targets = given;
  for (int dim = 0; TakesMean(call) && dim < TargetDims(call); ++dim) {
    if (p.PieceCount("self", DimInSelf(dim)) > 1 && p.PieceCount("target", dim) == 1) {
      targets = SliceLikeSelf(p, targets, dim, DimInSelf(dim));
    }
  }
  Keywords changed = ForLocalClasses(call, p, targets);
  if (IsPerTarget(call)) return p.Return(p.RunItself(changed));
  // This does the work of the rewrite that splits the classes too, so it must not run that one.
  const auto argument = [&](std::string_view name) {
    const auto found = std::ranges::find(changed, name, &Keywords::value_type::first);
    return found != changed.end() ? found->second : p.Arg(name);
  };
  const Value terms =
      p.Run(call.op().origin().id, {p.Arg("self"), argument("target"), argument("weight"),
                                    kNoReduction, argument("ignore_index")});
  // A 16-bit sum would overflow long before the mean does.
  const DType dtype = call.output().dtype;
  const DType wide = SumDType(call);
  Value loss = p.Run("aten.sum.default", {terms}, {{"dtype", wide}});
  Value total = TotalWeight(call, p, given, wide);
  if (SharesCounts) total = p.AllReduce(total, Reduce::kSum);
  if (TakesMean(call)) loss = p.Run("aten.div.Tensor", {loss, total});
  p.Return({Converted(p, loss, dtype), Converted(p, total, dtype)});
}

void LocalNllBackward(const Call& call, LocalProgram& p) {
  p.Return(p.RunItself(ForLocalClasses(call, p, Converted(p, p.Arg("target"), DType::kInt64))));
}

void StateCounts(const Call& call, Collectives& c) {
  c.AllReduce({.of = "target", .along = ~DimSet{0}, .dtype = SumDType(call)});
}

constexpr Rewrite kLocalNll = {"local_targets", LocalNll<false>, nullptr, /*composes=*/true};
constexpr Rewrite kSharedCounts = {"share_counts", LocalNll<true>, StateCounts, true};
constexpr Rewrite kLocalNllBackward = {"local_targets", LocalNllBackward, nullptr, true};

// ---- Rules.

void Nll(const Call& call, Strategies& s) {
  constexpr Operand kLoss = Result(0);
  for (int dim = 0; dim < TargetDims(call); ++dim) {
    RowBuilder row = s.Row().Shard(DimInSelf(dim), {"self"});
    if (IsPerTarget(call)) {
      row.Shard(dim, {"target", kLoss});
    } else if (TakesMean(call)) {
      // Ignored and weighted targets make the divisor differ from piece to piece, even if the
      // pieces are of one size. So `target`, which is small, stays whole.
      row.Partial(Reduce::kSum, {kLoss}).WithRewrite(kLocalNll);
    } else {
      row.Shard(dim, {"target"}).Partial(Reduce::kSum, kAllResults);
    }
  }
  s.Row().Shard(ClassDim(call), {"self"}).Partial(Reduce::kSum, {kLoss}).WithRewrite(kLocalNll);
  s.LinearIn({"self"}, {kLoss});
  if (!TakesMean(call)) s.LinearIn({"weight"});
  for (int dim = 0; TakesMean(call) && s.features().collectives && dim < TargetDims(call); ++dim) {
    s.Row()
        .Shard(DimInSelf(dim), {"self"})
        .Shard(dim, {"target"})
        .Partial(Reduce::kSum, {kLoss})
        .WithRewrite(kSharedCounts)
        .AlsoStrided();
  }
  if (!IsPerTarget(call)) return;
  s.LinearIn({"weight"}, {kLoss});
  if (!call.Has("weight")) s.MonotoneIn("self", /*slope=*/-1, {kLoss});
  s.AlsoPartial(Result(1));
}

// The divisor of a mean is an argument here, so the targets can always be split.
void NllBackward(const Call& call, Strategies& s) {
  for (int dim = 0; dim < TargetDims(call); ++dim) {
    RowBuilder row = s.Row().Shard(DimInSelf(dim), {"self", "result"}).Shard(dim, {"target"});
    if (IsPerTarget(call)) row.Shard(dim, {"grad_output"});
  }
  s.Row().Shard(ClassDim(call), {"self", "result"}).WithRewrite(kLocalNllBackward);
  s.LinearInEach({"grad_output", "weight"});
  if (!TakesMean(call) && !call.Has("weight")) s.MonotoneIn("grad_output", /*slope=*/-1);
  // Only the shape of `self` is read, and only a mean reads `total_weight`.
  s.IgnoresValuesOf("self");
  if (!TakesMean(call)) s.AlsoPartial("total_weight");
}

void NllDomain(const Call& call, Domains& domains) {
  const TensorSpec& target = call.Tensor("target");
  Domain classes = {.kind = Domain::Kind::kRange,
                    .high = static_cast<double>(call.Tensor("self").size(ClassDim(call)))};
  // A mean over no targets at all is NaN, which a few of them would often draw.
  constexpr int kEnoughTargets = 5;
  if (target.dtype == DType::kInt64 && (target.elements() >= kEnoughTargets || !TakesMean(call))) {
    classes.also = call.Int("ignore_index");
  }
  domains.Set("target", classes).Positive("weight");
  if (call.Has("grad_output")) domains.Positive("total_weight");
}

struct Sample {
  std::string_view grad_output;
  std::string_view arguments;
};

void AddNll(OpList& ops, std::string_view name, absl::Span<const Sample> samples) {
  constexpr std::string_view kArguments =
      "Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index";
  OpDef forward = {.schema = absl::StrCat("aten::", name, "_forward(", kArguments,
                                          ") -> (Tensor output, Tensor total_weight)"),
                   .infer = InferNll,
                   .rule = Nll,
                   .domain = NllDomain};
  OpDef backward = {.schema = absl::StrCat("aten::", name, "_backward(Tensor grad_output, ",
                                           kArguments, ", Tensor total_weight) -> Tensor"),
                    .infer = InferNllBackward,
                    .rule = NllBackward,
                    .domain = NllDomain,
                    .forms = {absl::StrCat(name, "_backward.grad_input")}};
  for (const Sample& sample : samples) {
    forward.samples.emplace_back(sample.arguments);
    backward.samples.push_back(absl::StrCat(sample.grad_output, ", ", sample.arguments, ", f32[]"));
  }
  ops.push_back(std::move(forward));
  ops.push_back(std::move(backward));
}

}  // namespace

Value TotalWeight(const Call& call, LocalProgram& p, const Value& targets, DType dtype) {
  if (!call.Has("weight")) {
    const Value counted = p.Run("aten.ne.Scalar", {targets, call.Int("ignore_index")});
    return p.Run("aten.sum.default", {counted}, {{"dtype", dtype}});
  }
  const Value ignored = p.Run("aten.eq.Scalar", {targets, call.Int("ignore_index")});
  const Value classes = p.Run("aten.masked_fill.Scalar", {targets, ignored, 0});
  const Value weights = p.Run("aten.index.Tensor", {p.Arg("weight"), Value::List{classes}});
  return p.Run("aten.sum.default", {p.Run("aten.masked_fill.Scalar", {weights, ignored, 0})},
               {{"dtype", dtype}});
}

}  // namespace reduction

void AddNllLossOps(OpList& ops) {
  reduction::AddNll(ops, "nll_loss",
                    {{"f32[]", "f32[9,5], int64[9], None, 1, -100"},
                     {"f32[]", "f32[12,3], int64[12], f32[3], 1, -100"},
                     {"f32[]", "f32[5,4], int64[5], f32[4], 2, 1"},
                     {"f32[6]", "f32[6,4], int64[6], None, 0, 2"},
                     {"f32[3]", "f32[3,4], uint8[3], f32[4], 0, -100"},
                     {"f32[]", "f32[5], int64[], f32[5], 0, -100"}});
  reduction::AddNll(ops, "nll_loss2d",
                    {{"f32[]", "f32[2,3,3,2], int64[2,3,2], f32[3], 1, -100"},
                     {"f32[2,1,3]", "f32[2,4,1,3], int64[2,1,3], None, 0, 1"}});
}

}  // namespace shardwise
