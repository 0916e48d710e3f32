// Ops that make a tensor of a stated shape. A rank makes only its own piece.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/numeric/int128.h"
#include "engine/op/infer.h"
#include "engine/op/program.h"
#include "rules/elementwise/ops.h"
#include "rules/elementwise/pointwise.h"

namespace shardwise {
namespace {

// ---- One value throughout.

DType DefaultDType(const Call& call) {
  if (call.Has("self")) return call.Tensor("self").dtype;
  return call.Has("fill_value") ? call.Tensor("fill_value").dtype : DType::kFloat32;
}

absl::Status CheckStrides(const Call& call) {
  const IntList& strides = call.Ints("stride");
  if (strides.size() == call.Ints("size").size() &&
      std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; })) {
    return absl::OkStatus();
  }
  return BadArgument(call, "stride", "a stride of at least 0 for each size");
}

absl::Status InferFilled(Call& call) {
  const DType dtype = call.DTypeOr("dtype", DefaultDType(call));
  const Shape shape = call.Has("size") ? call.Ints("size") : Shape();
  RETURN_IF_ERROR(Within("argument 'size'", CheckShape(shape, dtype)));
  if (call.Has("stride")) RETURN_IF_ERROR(CheckStrides(call));
  RETURN_IF_ERROR(ExpectFits(call, call.Has("s") ? "s" : "fill_value", dtype));
  call.AddOutput(shape, dtype);
  return CheckMemoryFormat(call);
}

// Strides that lay `shape` out with no gaps, its dims in the order that `strides` gives them.
IntList DenseStrides(const Shape& shape, const IntList& strides) {
  IntList order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t dim) { return strides[dim]; });
  IntList dense(shape.size());
  int64_t next = 1;
  for (const int64_t dim : order) {
    dense[dim] = next;
    next = ElementCount({next, std::max<int64_t>(shape[dim], 1)});
  }
  return dense;
}

void MakeOwnPiece(const Call& call, LocalProgram& p) {
  if (!call.Has("stride")) return p.Return(p.RunItself());
  const IntList strides = DenseStrides(p.PieceOf("result").shape, call.Ints("stride"));
  p.Return(p.RunItself({{"stride", strides}}));
}

constexpr Rewrite kLocalSize = {"local_size", MakeOwnPiece};

enum class Contents : uint8_t { kZeros, kOnes, kGiven, kUnset };

bool IsZero(const Call& call, Contents contents) {
  if (call.output().dtype == DType::kBool) return false;
  if (contents != Contents::kGiven) return contents == Contents::kZeros;
  return call.Float(call.Has("s") ? "s" : "fill_value") == 0;
}

// Only the dtype of `self` is read, so its placement and the result's are independent.
void Filled(const Call& call, Strategies& s, Contents contents) {
  // Frameworks make the size of new_zeros, new_ones and new_full local without being told.
  const bool names_rewrite = !call.Has("self") || contents == Contents::kUnset;
  const bool is_zero = IsZero(call, contents);
  const auto add_rows = [&](std::optional<Placement> self) {
    const auto row = [&] { return self ? s.Row().Set(*self, {"self"}) : s.Row(); };
    row();
    if (is_zero) row().Partial(Reduce::kSum, kAllResults);
    for (int dim = 0; dim < call.output().dims(); ++dim) {
      RowBuilder split = row().Shard(dim, kAllResults);
      if (names_rewrite) split.WithRewrite(kLocalSize);
    }
  };
  add_rows(std::nullopt);
  if (call.inputs().empty()) return;
  s.IgnoresValuesOf("self");
  for (int dim = 0; dim < call.Tensor("self").dims(); ++dim) add_rows(Placement::Shard(dim));
}

struct FilledOp {
  std::string_view signature;
  Contents contents;
  std::string_view sample;
  std::string_view other_sample;
};

constexpr FilledOp kFilledOps[] = {
    {"zeros(SymInt[] size, *, OPTIONS)", Contents::kZeros, "[5,4]", "[], dtype=bool"},
    {"ones(SymInt[] size, *, OPTIONS)", Contents::kOnes, "[5,4]", "[0,3], dtype=int64"},
    {"full(SymInt[] size, Scalar fill_value, *, OPTIONS)", Contents::kGiven, "[5,4], 2.5",
     "[3], 0"},
    {"scalar_tensor(Scalar s, *, OPTIONS)", Contents::kGiven, "2", "0, dtype=int64"},
    {"empty.memory_format(SymInt[] size, *, OPTIONS, MemoryFormat? memory_format=None)",
     Contents::kUnset, "[5,4]", "[3], dtype=int64"},
    {"empty_strided(SymInt[] size, SymInt[] stride, *, OPTIONS)", Contents::kUnset, "[5,4], [1,5]",
     "[], []"},
    {"new_zeros(Tensor self, SymInt[] size, *, OPTIONS)", Contents::kZeros, "f32[3], [5,4]",
     "f32[], [3], dtype=int64"},
    {"new_ones(Tensor self, SymInt[] size, *, OPTIONS)", Contents::kOnes, "f32[3], [5,4]",
     "i64[3,2], []"},
    {"new_full(Tensor self, SymInt[] size, Scalar fill_value, *, OPTIONS)", Contents::kGiven,
     "f32[3], [5,4], 2", "i64[], [3], 0"},
    {"new_empty(Tensor self, SymInt[] size, *, OPTIONS)", Contents::kUnset, "f32[3], [5,4]",
     "i64[], []"},
    {"new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, OPTIONS)", Contents::kUnset,
     "f32[3], [5,4], [4,1]", "i64[], [3,2], [1,3]"},
};

// ---- Values that follow from positions.

// arange's `start` and `step`, which some overloads lack.
Value ArgumentOr(const Call& call, std::string_view name, int64_t otherwise) {
  if (!call.Has(name)) return otherwise;
  const auto* flag = call.Get(name).If<bool>();
  return flag != nullptr ? Value(*flag ? 1 : 0) : call.Get(name);
}

absl::StatusOr<int64_t> CountSteps(const Call& call, const Value& start, const Value& end,
                                   const Value& step) {
  const double stride = *step.number();
  if (stride == 0 || std::isnan(stride)) return BadArgument(call, "step", "a step other than zero");
  if (!std::isfinite(*start.number())) return BadArgument(call, "start", "a finite number");
  const double count = std::ceil((*end.number() - *start.number()) / stride);
  if (stride > 0 ? *end.number() < *start.number() : *end.number() > *start.number()) {
    return BadArgument(call, "end", "a bound that the steps lead towards");
  }
  if (std::isnan(count) || count > kMaxTensorBytes) {
    return BadArgument(call, "end", "a bound within reach of the steps");
  }
  if (!start.If<int64_t>() || !end.If<int64_t>() || !step.If<int64_t>()) {
    return static_cast<int64_t>(count);
  }
  // Doubles do not count large integers exactly.
  const absl::int128 span = absl::int128(*end.If<int64_t>()) - *start.If<int64_t>();
  const absl::int128 exact_step = *step.If<int64_t>();
  return static_cast<int64_t>((span + exact_step - (stride > 0 ? 1 : -1)) / exact_step);
}

absl::Status InferArange(Call& call) {
  const Value start = ArgumentOr(call, "start", 0);
  const Value end = ArgumentOr(call, "end", 0);
  const Value step = ArgumentOr(call, "step", 1);
  const bool has_float = start.If<double>() || end.If<double>() || step.If<double>();
  const DType dtype = call.DTypeOr("dtype", has_float ? DType::kFloat32 : DType::kInt64);
  if (dtype == DType::kBool || IsComplex(dtype)) {
    return BadArgument(call, "dtype", "an integer or floating dtype");
  }
  if (IsInteger(dtype)) {
    RETURN_IF_ERROR(ExpectFits(call, "start", DType::kInt64));
    RETURN_IF_ERROR(ExpectFits(call, "step", DType::kInt64));
  }
  ASSIGN_OR_RETURN(const int64_t count, CountSteps(call, start, end, step));
  call.AddOutput({count}, dtype);
  return absl::OkStatus();
}

absl::Status InferEye(Call& call) {
  for (const std::string_view name : {"n", "m"}) {
    if (call.IntOr(name, 0) < 0) return BadArgument(call, name, "a size of at least 0");
  }
  const int64_t rows = call.Int("n");
  call.AddOutput({rows, call.IntOr("m", rows)}, call.DTypeOr("dtype", DType::kFloat32));
  return absl::OkStatus();
}

// The indices along `dim` of the rank's piece of the result.
Value OwnIndices(LocalProgram& p, int dim, DType dtype) {
  const Piece piece = p.PieceOf("result");
  return p.Run("aten.arange.start", {piece.offsets[dim], piece.offsets[dim] + piece.shape[dim]},
               {{"dtype", dtype}, {"device", p.Arg("device")}});
}

void ReturnAsResult(const Call& call, LocalProgram& p, const Value& values) {
  p.Return({p.Run("aten._to_copy.default", {values}, {{"dtype", call.output().dtype}})});
}

// Moving the bounds instead could round to another count of elements.
void OffsetArange(const Call& call, LocalProgram& p) {
  const bool is_integer = IsInteger(call.output().dtype);
  const auto term = [&](std::string_view name, int64_t otherwise) {
    Value value = ArgumentOr(call, name, otherwise);
    return is_integer && value.If<double>() ? static_cast<int64_t>(*value.number()) : value;
  };
  const Value indices = OwnIndices(p, 0, is_integer ? DType::kInt64 : DType::kFloat64);
  const Value steps = p.Run("aten.mul.Scalar", {indices, term("step", 1)});
  ReturnAsResult(call, p, p.Run("aten.add.Scalar", {steps, term("start", 0)}));
}

void OffsetEye(const Call& call, LocalProgram& p) {
  const Value rows = p.Run("aten.unsqueeze.default", {OwnIndices(p, 0, DType::kInt64), 1});
  ReturnAsResult(call, p, p.Run("aten.eq.Tensor", {rows, OwnIndices(p, 1, DType::kInt64)}));
}

constexpr Rewrite kOffsetArange = {"offset_range", OffsetArange};
constexpr Rewrite kOffsetEye = {"offset_diagonal", OffsetEye};

void Arange(const Call& /*call*/, Strategies& s) {
  s.Row().Shard(0, kAllResults).WithRewrite(kOffsetArange);
}

void Eye(const Call& /*call*/, Strategies& s) {
  for (const int dim : {0, 1}) s.Row().Shard(dim, kAllResults).WithRewrite(kOffsetEye);
}

}  // namespace

void AddCreationOps(OpList& ops) {
  for (const FilledOp& op : kFilledOps) {
    ops.push_back({
        .schema = AtenSchema(op.signature),
        .infer = InferFilled,
        .rule = [&op](const Call& call, Strategies& s) { Filled(call, s, op.contents); },
        .size_argument = op.signature.starts_with("scalar_tensor") ? "" : "size",
        .samples = {std::string(op.sample), std::string(op.other_sample)},
    });
  }
  const auto add = [&ops](std::string_view signature, InferFn infer, RuleFn rule,
                          std::vector<std::string> samples) {
    ops.push_back({.schema = AtenSchema(signature),
                   .infer = std::move(infer),
                   .rule = std::move(rule),
                   .samples = std::move(samples)});
  };
  add("arange(Scalar end, *, OPTIONS)", InferArange, Arange, {"5", "2.5", "0"});
  add("arange.start(Scalar start, Scalar end, *, OPTIONS)", InferArange, Arange,
      {"-2, 4", "1, 6, dtype=float32"});
  add("arange.start_step(Scalar start, Scalar end, Scalar step=1, *, OPTIONS)", InferArange, Arange,
      {"9, -4, -3", "0, 1.1, 0.25", "0.5, 8, 1.5, dtype=int32"});
  add("eye(SymInt n, *, OPTIONS)", InferEye, Eye, {"5"});
  add("eye.m(SymInt n, SymInt m, *, OPTIONS)", InferEye, Eye, {"3, 6, dtype=int64"});
}

}  // namespace shardwise
