// Ops that read a window of a tensor, overwrite it, or fill it among zeros. See window.h.
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "rules/movement/dims.h"
#include "rules/movement/fetches.h"
#include "rules/movement/ops.h"
#include "rules/movement/window.h"

namespace shardwise {
namespace {

using Texts = std::vector<std::string>;

// `wholes` have the tensor's shape, and `part` broadcasts to the window's.
void SplitThrough(const ViewWindow& window, Operands wholes, Operand part, Strategies& s) {
  for (int dim = 0; dim < window.runs.size(); ++dim) {
    const ViewWindow::Run& run = window.runs[dim];
    if (!run.is_periodic) continue;
    RowBuilder row = s.Row().Shard(run.dim, wholes).ShardBroadcast(dim, window.shape, {part});
    if (run.step > 1) row.Aligned(wholes[0], window.shape[dim]);
  }
}

// A slice or a narrow along a split dim, whose `part` must not broadcast.
void FetchAlong(const Call& call, const ViewWindow& window, const Shape& part,
                const Rewrite& rewrite, Strategies& s) {
  if (!s.features().collectives || (!call.Has("step") && !call.Has("length")) ||
      part != window.shape)
    return;
  SplitAndFetch(call, s, 1U << WrapDim(call.Int("dim"), static_cast<int>(part.size())), rewrite);
}

absl::Status InferRead(Call& call, WindowFn window_of) {
  const TensorSpec& self = call.Tensor("self");
  ASSIGN_OR_RETURN(ViewWindow window, window_of(call, self.shape));
  call.AddOutput(std::move(window.shape), self.dtype);
  return absl::OkStatus();
}

OpDef Reading(WindowFn window_of, std::string schema, Texts samples) {
  return {.schema = std::move(schema),
          .infer = [window_of](Call& call) { return InferRead(call, window_of); },
          .rule =
              [window_of](const Call& call, Strategies& s) {
                const ViewWindow window = *window_of(call, call.Tensor("self").shape);
                SplitThrough(window, {"self"}, "result", s);
                s.Selects({"self"});
                FetchAlong(call, window, window.shape, kFetchSlice, s);
              },
          .samples = std::move(samples)};
}

OpDef Overwriting(WindowFn window_of, std::string schema, Texts samples) {
  const auto infer = [window_of](Call& call) -> absl::Status {
    ASSIGN_OR_RETURN(const ViewWindow window, window_of(call, call.Tensor("self").shape));
    RETURN_IF_ERROR(ExpectShape(call, "src", window.shape));
    return InferLikeFirst(call);
  };
  const auto rule = [window_of](const Call& call, Strategies& s) {
    const TensorSpec& self = call.Tensor("self");
    const ViewWindow window = *window_of(call, self.shape);
    SplitThrough(window, {"self", "result"}, "src", s);
    if (call.Tensor("src").elements() < self.elements()) {
      s.Selects({"self", "src"});
    } else {
      s.Selects({"src"}).IgnoresValuesOf("self");
    }
    FetchAlong(call, window, window.shape, kFetchIntoSlice, s);
  };
  return {.schema = std::move(schema), .infer = infer, .rule = rule, .samples = std::move(samples)};
}

// The first argument fills the window, and the rest of the result is zero.
RuleFn FillAmongZeros(WindowFn window_of) {
  return [window_of](const Call& call, Strategies& s) {
    const Operand part(call.schema().arguments[0].name);
    const ViewWindow window = *window_of(call, call.output().shape);
    SplitThrough(window, kAllResults, part, s);
    s.SelectsOr(0, {part});
    FetchAlong(call, window, call.Tensor(part.name).shape, kFetchIntoSlice, s);
  };
}

OpDef Gradient(WindowFn window_of, std::string schema, Texts samples) {
  const auto infer = [window_of](Call& call) -> absl::Status {
    const DType dtype = call.Tensor("grad_output").dtype;
    const Shape& shape = call.Ints("input_sizes");
    RETURN_IF_ERROR(Within("argument 'input_sizes'", CheckShape(shape, dtype)));
    ASSIGN_OR_RETURN(const ViewWindow window, window_of(call, shape));
    RETURN_IF_ERROR(ExpectExpandsTo(call, "grad_output", window.shape));
    call.AddOutput(shape, dtype);
    return absl::OkStatus();
  };
  return {.schema = std::move(schema),
          .infer = infer,
          .rule = FillAmongZeros(window_of),
          .size_argument = "input_sizes",
          .samples = std::move(samples)};
}

// The side of the square whose diagonal at the argument `offset` holds the last dim of "self".
absl::StatusOr<int64_t> SquareSide(const Call& call, std::string_view offset) {
  const int64_t distance = call.Int(offset);
  int64_t side = 0;
  if (distance < -kMaxTensorBytes ||
      __builtin_add_overflow(call.Tensor("self").size(-1), std::abs(distance), &side)) {
    return BadArgument(call, offset, "an offset that a tensor has room for");
  }
  return side;
}

absl::Status InferDiagEmbed(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", 1));
  ASSIGN_OR_RETURN(const int64_t side, SquareSide(call, "offset"));
  ASSIGN_OR_RETURN(const ViewWindow window, DiagonalWindow(call, Shape(self.dims() + 1, side)));
  Shape shape(self.dims() + 1, side);
  for (int dim = 0; dim + 1 < self.dims(); ++dim) shape[window.runs[dim].dim] = self.shape[dim];
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

absl::Status InferDiag(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  if (self.dims() == 2) return InferRead(call, MatrixDiagonalWindow);
  if (self.dims() != 1) return BadArgument(call, "self", "a vector or a matrix");
  ASSIGN_OR_RETURN(const int64_t side, SquareSide(call, "diagonal"));
  call.AddOutput({side, side}, self.dtype);
  return absl::OkStatus();
}

void AddSlices(OpList& ops) {
  ops.push_back(Reading(SliceWindow,
                        "aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, "
                        "SymInt? end=None, SymInt step=1) -> Tensor(a)",
                        {"f32[6,5], 1, 1, -1", "f32[12,3], 0, 1, 99, 2", "i64[5,4]",
                         "f32[8], 0, -7, None, 2", "f32[4,3], -1, 2, 1"}));
  ops.push_back(Overwriting(
      SliceWindow,
      "aten::slice_scatter(Tensor self, Tensor src, int dim=0, "
      "SymInt? start=None, SymInt? end=None, SymInt step=1) -> Tensor",
      {"f32[6,5], f32[6,3], 1, 1, -1", "f32[12], f32[6], 0, 1, None, 2", "f32[5], f32[5]"}));
  ops.push_back(Gradient(SliceWindow,
                         "aten::slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, "
                         "SymInt start, SymInt end, SymInt step) -> Tensor",
                         {"f32[6,3], [6,5], 1, 1, -1, 1", "f32[6,1], [12,3], 0, 0, 12, 2",
                          "f32[4], [13], 0, 2, 12, 3"}));
  ops.push_back(
      Reading(NarrowWindow,
              "aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
              {"f32[6,5], 1, -4, 2", "f32[4,3], 0, 0, 4"}));
}

void AddSelects(OpList& ops) {
  ops.push_back(Reading(SelectWindow,
                        "aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)",
                        {"f32[4,3,5], 1, -1", "i64[4], 0, 2"}));
  ops.push_back(
      Overwriting(SelectWindow,
                  "aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
                  {"f32[4,3,5], f32[4,5], 1, -1", "f32[4], f32[], 0, 2"}));
  ops.push_back(Gradient(SelectWindow,
                         "aten::select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, "
                         "SymInt index) -> Tensor",
                         {"f32[4,5], [4,3,5], -2, 1", "f32[], [4], 0, -1"}));
}

void AddDiagonals(OpList& ops) {
  const Texts samples = {"f32[4,5,3], 1, 0, 2", "f32[4,4]", "f32[3,4,2], -1, -1, 0"};
  ops.push_back(
      Reading(DiagonalWindow,
              "aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
              samples));
  ops.push_back(Reading(
      DiagonalWindow,
      "aten::diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor", samples));
  ops.push_back(Overwriting(DiagonalWindow,
                            "aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, "
                            "int dim1=0, int dim2=1) -> Tensor",
                            {"f32[4,5,3], f32[5,2], 1, 0, 2", "f32[4,4], f32[4]"}));
  ops.push_back(Gradient(DiagonalWindow,
                         "aten::diagonal_backward(Tensor grad_output, SymInt[] input_sizes, "
                         "int offset, int dim1, int dim2) -> Tensor",
                         {"f32[5,2], [4,5,3], 1, 0, 2"}));
  ops.push_back(
      {.schema = "aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
       .infer = InferDiagEmbed,
       .rule = FillAmongZeros(DiagonalWindow),
       .samples = {"f32[5,3]", "f32[4,2], -1, 2, 0"}});
  ops.push_back({.schema = "aten::diag(Tensor self, int diagonal=0) -> Tensor",
                 .infer = InferDiag,
                 .rule = [](const Call& /*call*/, Strategies& s) { s.SelectsOr(0, {"self"}); },
                 .forms = {"diag.out"},
                 .samples = {"f32[4], -1", "f32[4,5], 2"}});
}

}  // namespace

void AddSliceOps(OpList& ops) {
  AddSlices(ops);
  AddSelects(ops);
  AddDiagonals(ops);
}

}  // namespace shardwise
