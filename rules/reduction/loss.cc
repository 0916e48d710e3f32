// Losses that compare `self` with `target` element by element, and may then sum or average.
#include "rules/reduction/loss.h"

#include "engine/op/domain.h"
#include "rules/reduction/lanes.h"
#include "rules/reduction/ops.h"

namespace shardwise {
namespace reduction {

absl::Status CheckReduction(const Call& call) {
  const int64_t reduction = call.Int("reduction");
  if (reduction >= kNoReduction && reduction <= kSumReduction) return absl::OkStatus();
  return BadArgument(call, "reduction", "0 (none), 1 (mean) or 2 (sum)");
}

absl::StatusOr<Shape> TermShape(const Call& call) {
  return Broadcast(call, {"grad_output", "self", "target"});
}

namespace {

absl::Status CheckLoss(const Call& call, const Shape& terms) {
  RETURN_IF_ERROR(CheckReduction(call));
  RETURN_IF_ERROR(CheckShape(terms, DType::kBool));
  if (call.FloatOr("beta", 0) < 0) return BadArgument(call, "beta", "zero or more");
  if (call.FloatOr("delta", 1) <= 0) return BadArgument(call, "delta", "a positive number");
  if (call.schema().name.starts_with("binary_cross_entropy")) {
    RETURN_IF_ERROR(ExpectShape(call, "target", call.Tensor("self").shape));
  }
  for (const std::string_view name : {"weight", "pos_weight"}) {
    if (!call.Has(name)) continue;
    const absl::StatusOr<Shape> joint = Broadcast(terms, call.Tensor(name).shape);
    if (joint.ok() && *joint == terms) continue;
    return BadArgument(call, name, absl::StrCat("a shape that broadcasts to ", ToString(terms)));
  }
  return absl::OkStatus();
}

// The result's dtype is the one that `typed_by` promote to.
InferFn InferLoss(std::vector<std::string_view> typed_by) {
  return [typed_by = std::move(typed_by)](Call& call) -> absl::Status {
    ASSIGN_OR_RETURN(const Shape terms, TermShape(call));
    RETURN_IF_ERROR(CheckLoss(call, terms));
    const DType dtype = ResultType(call, typed_by);
    if (!IsFloating(dtype) || IsComplex(dtype)) {
      return BadArgument(call, typed_by[0], "a real floating dtype");
    }
    const bool has_terms = call.Has("grad_output") || call.Int("reduction") == kNoReduction;
    call.AddOutput(has_terms ? terms : Shape(), dtype);
    return absl::OkStatus();
  };
}

// Starts a row that splits `dim` of the terms in every tensor that the op reads.
RowBuilder TermRow(const Call& call, Strategies& s, int dim, const Shape& terms) {
  RowBuilder row = s.Row();
  for (const Parameter& argument : call.op().origin().schema.arguments) {
    if (argument.is_tensor()) row.ShardBroadcast(dim, terms, {Operand(argument.name)});
  }
  return row;
}

void WeighMean(const Call& call, LocalProgram& p) {
  const Shape local = *Broadcast(p.PieceOf("self").shape, p.PieceOf("target").shape);
  const AxisSet axes = p.LayoutOf("self").split_axes() | p.LayoutOf("target").split_axes();
  ReturnWeighedMean(call, p, ElementCount(local), ElementCount(*TermShape(call)),
                    p.mesh().GroupSize(axes));
}

void DivideByWholeCount(const Call& call, LocalProgram& p) {
  const double local = ElementCount(p.PieceOf("self").shape);
  const double share = local > 0 ? local / call.Tensor("self").elements() : 0;
  p.Return({p.Run("aten.mul.Scalar", {p.RunItself()[0], share})});
}

constexpr Rewrite kWeighMean = {"weigh_mean", WeighMean};
constexpr Rewrite kDivideByWholeCount = {"divide_by_whole_count", DivideByWholeCount};

void Loss(const Call& call, Strategies& s) {
  const Shape terms = *TermShape(call);
  for (int dim = 0; dim < terms.size(); ++dim) {
    RowBuilder row = TermRow(call, s, dim, terms);
    if (call.Int("reduction") == kNoReduction) {
      row.Shard(dim, kAllResults);
    } else if (TakesMean(call)) {
      row.Partial(Reduce::kAvg, kAllResults).Even("self").Even("target").ElseRewrite(kWeighMean);
    } else {
      row.Partial(Reduce::kSum, kAllResults);
    }
  }
  if (call.Has("weight")) s.LinearIn({"weight"});
}

// Unlike binary_cross_entropy, it takes a target outside [0, 1], as a term of an average may be.
void LossWithLogits(const Call& call, Strategies& s) {
  Loss(call, s);
  s.AffineIn({"target"}).AffineIn({"pos_weight"});
}

void KlDiv(const Call& call, Strategies& s) {
  Loss(call, s);
  s.AffineIn({"self"});
  if (call.Int("reduction") == kNoReduction) s.DecreasingIn({"self"});
}

// The gradient of a mean divides by the count of elements in `self`, which a split changes.
void LossBackward(const Call& call, Strategies& s) {
  const Shape& terms = call.output().shape;
  const TensorSpec& self = call.Tensor("self");
  for (int dim = -call.output().dims(); dim < 0; ++dim) {
    RowBuilder row = TermRow(call, s, dim, terms).Shard(dim, kAllResults);
    const bool splits_self = self.dims() >= -dim && self.size(dim) == call.output().size(dim);
    if (TakesMean(call) && splits_self) row.WithRewrite(kDivideByWholeCount);
  }
  s.LinearIn({"grad_output"});
  if (call.Has("weight")) s.LinearIn({"weight"});
}

void MseBackward(const Call& call, Strategies& s) {
  LossBackward(call, s);
  s.LinearIn({"self", "target"});
}

void Probabilities(const Call& /*call*/, Domains& domains) {
  domains.Range("self", 0.0625, 0.9375).Range("target", 0, 1);
}

// A loss of the difference, whose shape one more argument may set.
struct Distance {
  std::string_view name;
  std::string_view argument;
  std::vector<std::string_view> typed_by;
  RuleFn backward;
};

void AddDistance(OpList& ops, const Distance& loss) {
  const bool has_argument = !loss.argument.empty();
  const std::string_view value = has_argument ? ", 1.5" : "";
  OpDef forward = {
      .schema = absl::StrCat("aten::", loss.name, "(Tensor self, Tensor target, int reduction=1",
                             loss.argument, has_argument ? "=1." : "", ") -> Tensor"),
      .infer = InferLoss(loss.typed_by),
      .rule = Loss,
      .forms = {absl::StrCat(loss.name, ".out")}};
  OpDef backward = {
      .schema = absl::StrCat("aten::", loss.name,
                             "_backward(Tensor grad_output, Tensor self, Tensor target, "
                             "int reduction",
                             loss.argument, ") -> Tensor"),
      .infer = InferLoss({"self"}),
      .rule = loss.backward};
  if (loss.name != "huber_loss") backward.forms = {absl::StrCat(loss.name, "_backward.grad_input")};
  for (const auto& [grad, arguments] :
       {std::pair("f32[5,4]", "f32[5,4], f32[5,4], 0"), std::pair("f32[]", "f32[6,3], f32[6,3], 1"),
        std::pair("f32[]", "f32[5,4], f32[4], 2")}) {
    forward.samples.push_back(absl::StrCat(arguments, value));
    backward.samples.push_back(absl::StrCat(grad, ", ", arguments, value));
  }
  ops.push_back(std::move(forward));
  ops.push_back(std::move(backward));
}

void AddCrossEntropies(OpList& ops) {
  ops.push_back(
      {.schema = "aten::kl_div(Tensor self, Tensor target, int reduction=Mean, *, "
                 "bool log_target=False) -> Tensor",
       .infer = InferLoss({"self", "target"}),
       .rule = KlDiv,
       .domain = [](const Call& call,
                    Domains& d) { d.Range("target", call.Bool("log_target") ? -4 : 0, 1); },
       .samples = {"f32[6,3], f32[6,3]", "f32[5,4], f32[4], 0, log_target=True",
                   "f32[5], f32[5], 2"}});
  ops.push_back({.schema =
                     "aten::binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, "
                     "int reduction=1) -> Tensor",
                 .infer = InferLoss({"self"}),
                 .rule = Loss,
                 .domain = Probabilities,

                 .samples = {"f32[6,3], f32[6,3], f32[3]", "f32[5], f32[5], None, 0"}});
  ops.push_back(
      {.schema = "aten::binary_cross_entropy_backward(Tensor grad_output, Tensor self, "
                 "Tensor target, Tensor? weight=None, int reduction=1) -> Tensor",
       .infer = InferLoss({"self"}),
       .rule = LossBackward,
       .domain = Probabilities,
       .forms = {"binary_cross_entropy_backward.grad_input"},
       .samples = {"f32[], f32[6,3], f32[6,3], f32[3]", "f32[5], f32[5], f32[5], None, 0"}});
  ops.push_back(
      {.schema = "aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, "
                 "Tensor? weight=None, Tensor? pos_weight=None, int reduction=1) -> Tensor",
       .infer = InferLoss({"target"}),
       .rule = LossWithLogits,
       .samples = {"f32[6,3], f32[6,3], f32[6,1], f32[3]", "f32[5], f32[5], None, None, 2"}});
}

}  // namespace
}  // namespace reduction

void AddLossOps(OpList& ops) {
  reduction::AddDistance(ops, {"mse_loss", "", {"self", "target"}, reduction::MseBackward});
  reduction::AddDistance(
      ops, {"smooth_l1_loss", ", float beta", {"self", "target"}, reduction::LossBackward});
  reduction::AddDistance(ops, {"huber_loss", ", float delta", {"self"}, reduction::LossBackward});
  reduction::AddCrossEntropies(ops);
}

}  // namespace shardwise
