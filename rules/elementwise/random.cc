#include "rules/elementwise/random.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "engine/op/adapter.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

bool IsProbability(double p, double /*unused*/ = 0) { return p >= 0 && p <= 1; }
bool HasSpread(double /*centre*/, double spread) { return spread > 0; }

constexpr Distribution kUniform = {
    "uniform",
    {"from", 0},
    {"to", 1},
    [](double from, double to) { return from <= to && std::isfinite(to - from); },
    "finite bounds with 'from' at most 'to'"};
constexpr Distribution kNormal = {"normal",
                                  {"mean", 0},
                                  {"std", 1},
                                  [](double /*mean*/, double spread) { return spread >= 0; },
                                  "a 'std' of at least 0"};
constexpr Distribution kLogNormal = {
    "log_normal", {"mean", 1}, {"std", 2}, HasSpread, "a 'std' above 0"};
constexpr Distribution kCauchy = {
    "cauchy", {"median", 0}, {"sigma", 1}, HasSpread, "a 'sigma' above 0"};
constexpr Distribution kExponential = {"exponential",
                                       {"lambd", 1},
                                       {},
                                       [](double rate, double /*unused*/) { return rate > 0; },
                                       "a 'lambd' above 0"};
constexpr Distribution kBernoulli = {"bernoulli",   {"p", 0.5},          {},
                                     IsProbability, "a 'p' from 0 to 1", true};
constexpr Distribution kBernoulliOfSelf = {
    "bernoulli", {"self", 0.5}, {}, IsProbability, "a 'self' from 0 to 1"};
constexpr Distribution kGeometric = {"geometric",
                                     {"p", 0.5},
                                     {},
                                     [](double p, double /*unused*/) { return p > 0 && p < 1; },
                                     "a 'p' between 0 and 1",
                                     true};
constexpr Distribution kRandint = {"randint",
                                   {"low", 0},
                                   {"high", 1},
                                   [](double low, double high) { return low < high; },
                                   "a 'high' above 'low'",
                                   true};

// "RNG" stands for the generator, and "LIKE" for the options of an op that copies a tensor's shape.
constexpr RandomOp kRandomOps[] = {
    {"uniform", "Tensor self, float from=0., float to=1., *, RNG", &kUniform, "f32[5,4], -1, 2",
     "uniform_"},
    {"rand", "SymInt[] size, *, OPTIONS", &kUniform, "[5,4]"},
    {"rand_like", "Tensor self, *, LIKE", &kUniform, "f32[5,4]"},
    {"normal_functional", "Tensor self, float mean=0., float std=1., *, RNG", &kNormal,
     "f32[5,4], 1, 2", "normal_"},
    {"normal.Tensor_float", "Tensor mean, float std=1., *, RNG", &kNormal, "f32[5,4], 2"},
    {"normal.float_Tensor", "float mean, Tensor std, *, RNG", &kNormal, "1, f32[5,4]"},
    {"normal.Tensor_Tensor", "Tensor mean, Tensor std, *, RNG", &kNormal, "f32[5,1], f32[4]"},
    {"normal.float_float", "float mean, float std, SymInt[] size, *, RNG, OPTIONS", &kNormal,
     "1, 2, [5,4]"},
    {"randn", "SymInt[] size, *, OPTIONS", &kNormal, "[5,4]"},
    {"randn_like", "Tensor self, *, LIKE", &kNormal, "f32[5,4]"},
    {"log_normal", "Tensor self, float mean=1., float std=2., *, RNG", &kLogNormal, "f32[5,4]",
     "log_normal_"},
    {"cauchy", "Tensor self, float median=0., float sigma=1., *, RNG", &kCauchy, "f32[5,4]",
     "cauchy_"},
    {"exponential", "Tensor self, float lambd=1., *, RNG", &kExponential, "f32[5,4], 2",
     "exponential_"},
    {"geometric", "Tensor self, float p, *, RNG", &kGeometric, "f32[5,4], 0.25", "geometric_"},
    {"bernoulli", "Tensor self, *, RNG", &kBernoulliOfSelf, "f32[5,4]"},
    {"bernoulli.p", "Tensor self, float p, *, RNG", &kBernoulli, "f32[5,4], 0.25",
     "bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None) -> Tensor(a!)"},
    {"bernoulli.Tensor", "Tensor self, Tensor p, *, RNG", &kBernoulli, "f32[5,4], f32[4]",
     "bernoulli_.Tensor"},
    {"randint", "SymInt high, SymInt[] size, *, LONG", &kRandint, "9, [5,4]"},
    {"randint.low", "SymInt low, SymInt high, SymInt[] size, *, LONG", &kRandint, "-3, 9, [5,4]"},
    {"randint_like", "Tensor self, SymInt high, *, LIKE", &kRandint, "i64[5,4], 9"},
    {"randint_like.low_dtype", "Tensor self, SymInt low, SymInt high, *, LIKE", &kRandint,
     "f32[5,4], -3, 9"},
};

std::string SchemaOf(const RandomOp& op) {
  const std::string arguments = absl::StrReplaceAll(
      op.arguments,
      {{"RNG", "Generator? generator=None"},
       {"LIKE", "OPTIONS, MemoryFormat? memory_format=None"},
       {"LONG", absl::StrReplaceAll(kTensorOptions, {{"dtype=None", "dtype=long"}})}});
  return AtenSchema(absl::StrCat(op.id, "(", arguments, ")"));
}

// ---- Inference.

// A tensor's values are not known here, so it passes for the parameter's usual value.
double NumberOr(const Call& call, const Distribution::Argument& argument) {
  return call.Has(argument.name) ? call.Number(argument.name).value_or(argument.otherwise)
                                 : argument.otherwise;
}

absl::StatusOr<Shape> ShapeOfDraw(const Call& call) {
  if (call.Has("size")) return call.Ints("size");
  ASSIGN_OR_RETURN(Shape shape, Broadcast(call, {"self", "mean", "std", "p"}));
  if (!call.Has("self") || call.Tensor("self").shape == shape) return shape;
  return BadArgument(call, "p", "a shape that broadcasts to that of 'self'");
}

absl::Status InferRandom(Call& call, const Distribution& distribution) {
  const double first = NumberOr(call, distribution.first);
  const double second = NumberOr(call, distribution.second);
  if (!distribution.allows(first, second)) {
    return Invalid("expected ", distribution.requirement, ", found ", first,
                   distribution.second.name.empty() ? "" : absl::StrCat(" and ", second));
  }
  ASSIGN_OR_RETURN(Shape shape, ShapeOfDraw(call));
  const DType usual = call.inputs().empty() ? DType::kFloat32 : call.inputs()[0]->dtype;
  const DType dtype = call.DTypeOr("dtype", usual);
  if (!distribution.is_discrete && !IsFloating(dtype)) {
    return BadArgument(call, call.Has("dtype") ? "dtype" : call.SlotName(0), "a floating dtype");
  }
  call.AddOutput(std::move(shape), dtype);
  return CheckMemoryFormat(call);
}

absl::Status InferDropout(Call& call) {
  const TensorSpec& input = call.Tensor("input");
  if (DropsAtRandom(call)) {
    if (!IsProbability(call.Float("p"))) return BadArgument(call, "p", "a number from 0 to 1");
    RETURN_IF_ERROR(ExpectFloating(call, "input"));
  }
  call.AddOutput(input.shape, input.dtype);
  call.AddOutput(input.shape, DType::kBool);
  return absl::OkStatus();
}

absl::Status InferDraw(Call& call) {
  const auto is_named = [&](const RandomOp& op) {
    return op.distribution->name == call.String("distribution");
  };
  // No op of the table draws Poisson's counts, but Paddle's `poisson` does.
  if (std::ranges::none_of(kRandomOps, is_named) && call.String("distribution") != "poisson") {
    return BadArgument(call, "distribution", "the name of one, such as 'uniform' or 'normal'");
  }
  const Shape& size = call.Ints("size");
  const Shape& whole = call.Ints("whole_size");
  const IntList& offsets = call.Ints("offsets");
  RETURN_IF_ERROR(Within("argument 'whole_size'", CheckShape(whole, DType::kBool)));
  bool is_within = size.size() == whole.size() && offsets.size() == whole.size();
  for (int dim = 0; is_within && dim < size.size(); ++dim) {
    is_within = size[dim] >= 0 && offsets[dim] >= 0 && offsets[dim] <= whole[dim] - size[dim];
  }
  if (!is_within) return BadArgument(call, "offsets", "a piece of 'size' within 'whole_size'");
  for (const std::string_view name : {"first", "second"}) {
    if (Broadcast(size, call.Tensor(name).shape).value_or(Shape{-1}) != size) {
      return BadArgument(call, name, "a shape that broadcasts to 'size'");
    }
  }
  call.AddOutput(size, call.DTypeOr("dtype", DType::kFloat32));
  return absl::OkStatus();
}

// ---- Rewrites.

Value DrawOwnPiece(const Call& call, LocalProgram& p, std::string_view distribution,
                   const Value& first, const Value& second, DType dtype) {
  const Piece piece = p.PieceOf(Result(0));
  return p.Run(
      "shardwise.draw.default",
      {std::string(distribution), first, second, piece.shape, piece.offsets, call.output().shape},
      {{"dtype", dtype}, {"generator", call.Has("generator") ? p.Arg("generator") : Value()}});
}

void RandomByPosition(const Call& call, LocalProgram& p) {
  const Distribution& distribution =
      *std::ranges::find(kRandomOps, call.op().origin().id, &RandomOp::id)->distribution;
  const auto local = [&](const Distribution::Argument& argument) {
    return call.Has(argument.name) ? p.Arg(argument.name) : argument.otherwise;
  };
  p.Return({DrawOwnPiece(call, p, distribution.name, local(distribution.first),
                         local(distribution.second), call.output().dtype)});
}

void DropoutByPosition(const Call& call, LocalProgram& p) {
  const Value mask = DrawOwnPiece(call, p, kBernoulli.name, 1 - call.Float("p"), 0.0, DType::kBool);
  const Value kept = p.Run("aten.mul.Tensor", {p.Arg("input"), mask});
  std::vector<Value> results = {p.Run("aten.mul.Scalar", {kept, DropoutScale(call)}), mask};
  results.resize(call.outputs().size());
  p.Return(results);
}

void DrawByPosition(const Call& call, LocalProgram& p) {
  IntList offsets = p.PieceOf("result").offsets;
  for (int dim = 0; dim < offsets.size(); ++dim) offsets[dim] += call.Ints("offsets")[dim];
  p.Return(p.RunItself({{"offsets", offsets}}));
}

constexpr std::string_view kGlobalPosition = "global_position";
constexpr Rewrite kRandomByPosition = {kGlobalPosition, RandomByPosition};
constexpr Rewrite kDropoutByPosition = {kGlobalPosition, DropoutByPosition};
constexpr Rewrite kDrawByPosition = {kGlobalPosition, DrawByPosition};

// ---- Rules.

void SplitsByPosition(const Call& call, Strategies& s, const Rewrite& rewrite) {
  absl::InlinedVector<Operand, 4> tensors = {"result"};
  for (const Parameter& argument : call.schema().arguments) {
    if (argument.is_tensor()) tensors.emplace_back(std::string_view(argument.name));
  }
  for (int dim = 0; dim < call.output().dims(); ++dim) {
    s.Row().ShardBroadcast(dim, call.output().shape, tensors).WithRewrite(rewrite);
  }
}

void Random(const Call& call, Strategies& s, const Distribution& distribution) {
  SplitsByPosition(call, s, kRandomByPosition);
  if (call.Has("self") && distribution.first.name != "self") s.IgnoresValuesOf("self");
}

// Ranks that hold the same positions draw the same mask, so it is a fixed factor to them.
void Dropout(const Call& call, Strategies& s) {
  const bool is_mask_random = DropsAtRandom(call) && call.Float("p") > 0 && call.Float("p") < 1;
  if (is_mask_random) {
    SplitsByPosition(call, s, kDropoutByPosition);
  } else {
    s.Pointwise();
  }
  s.LinearIn({"input"}, {Result(0)}).MonotoneIn("input", 1, {Result(0)});
}

void RandomDomain(const Call& call, Domains& domains, const Distribution& distribution) {
  if (distribution.name == kBernoulli.name) domains.Range(distribution.first.name, 0, 1);
  if (call.Has("std")) domains.Positive("std");
}

}  // namespace

absl::Span<const RandomOp> RandomOps() { return kRandomOps; }

bool DropsAtRandom(const Call& call) { return !call.Has("train") || call.Bool("train"); }

double DropoutScale(const Call& call) {
  return call.Float("p") == 1 ? 0 : 1 / (1 - call.Float("p"));
}

void AddRandomOps(OpList& ops) {
  for (const RandomOp& op : kRandomOps) {
    const Distribution& from = *op.distribution;
    OpDef& def = ops.emplace_back(OpDef{
        .schema = SchemaOf(op),
        .infer = [&from](Call& call) { return InferRandom(call, from); },
        .rule = [&from](const Call& call, Strategies& s) { Random(call, s, from); },
        .domain = [&from](const Call& call, Domains& d) { RandomDomain(call, d, from); },
        .samples = {std::string(op.sample)},
    });
    if (!op.in_place.empty()) def.forms.emplace_back(op.in_place);
  }
  ops.push_back({
      .schema = "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
      .infer = InferDropout,
      .rule = Dropout,
      .samples = {"f32[6,5], 0.25, True", "f32[5], 0.5, None", "f32[5], 0.5, False",
                  "f32[5], 0, True", "f32[5], 1, True"},
  });
  ops.push_back(Adapted("aten::dropout(Tensor input, float p, bool train) -> Tensor",
                        "native_dropout[0]", {"f32[6,5], 0.25, True", "f32[5], 0.5, False"}));
  ops.back().rule = Dropout;
  ops.push_back({
      .schema = "shardwise::draw(str distribution, Tensor first, Tensor second, SymInt[] size, "
                "SymInt[] offsets, SymInt[] whole_size, *, ScalarType? dtype=None, "
                "Generator? generator=None) -> Tensor",
      .infer = InferDraw,
      .rule = [](const Call& call, Strategies& s) { SplitsByPosition(call, s, kDrawByPosition); },
      .size_argument = "size",
      .samples = {R"("normal", f32[4], 2.0, [5,4], [2,1], [8,6])"},
  });
}

}  // namespace shardwise
