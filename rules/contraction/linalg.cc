// Linear algebra on batches of matrices. A square matrix stays whole; right-hand sides may be
// split.
#include <cmath>
#include <string_view>
#include <utility>

#include "engine/op/domain.h"
#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"

namespace shardwise {
namespace {

// Matrices whose diagonal outweighs the rest: they, their triangles and the symmetric matrices made
// of either triangle are all far from singular.
DomainFn WellConditioned(std::string_view name) {
  return [name](const Call& call, Domains& domains) {
    const TensorSpec& matrices = call.Tensor(name);
    const int64_t n = matrices.size(-1);
    constexpr int64_t kMostListed = int64_t{1} << 24;
    if (matrices.elements() == 0 || matrices.elements() > kMostListed) return;
    Domain domain = {.kind = Domain::Kind::kValues};
    for (int64_t i = 0; i < matrices.elements(); ++i) {
      domain.values.push_back(std::sin(i * i) + (i / n % n == i % n ? n + 1 : 0));
    }
    domains.Set(name, domain);
  };
}

// For an op of one matrix, which may also return a status for each.
OpDef OfSquare(std::string_view name, bool has_status, OpDef def) {
  def.infer = [name, has_status](Call& call) {
    RETURN_IF_ERROR(ExpectFloating(call, name));
    RETURN_IF_ERROR(InferFactors(call, "...NN->...NN", call.Tensor(name).dtype));
    const Shape& shape = call.Tensor(name).shape;
    if (has_status) call.AddOutput({shape.begin(), shape.end() - 2}, DType::kInt32);
    return absl::OkStatus();
  };
  def.rule = [has_status](const Call&, Strategies& s) {
    s.Factors(has_status ? "...NN->...NN,..." : "...NN->...NN");
  };
  def.domain = WellConditioned(name);
  def.flops = [](const Call& call) {
    return static_cast<double>(call.output().elements()) * call.output().size(-1);
  };
  return def;
}

// For an op that solves `matrix` for the right-hand `sides`.
OpDef Solving(std::string_view matrix, std::string_view sides,
              std::string_view (*factors)(const Call&), OpDef def) {
  def.infer = [=](Call& call) {
    const DType dtype = call.Tensor(matrix).dtype;
    RETURN_IF_ERROR(ExpectFloating(call, matrix));
    RETURN_IF_ERROR(ExpectDType(call, sides, dtype));
    return InferFactors(call, factors(call), dtype);
  };
  def.rule = [=](const Call& call, Strategies& s) { s.Factors(factors(call)).LinearIn({sides}); };
  def.domain = WellConditioned(matrix);
  def.flops = [matrix](const Call& call) {
    return static_cast<double>(call.output().elements()) * call.Tensor(matrix).size(-1);
  };
  return def;
}

std::string_view TriangularFactors(const Call& call) {
  return call.Bool("left") ? "...NN,...Nk->...Nk" : "...NN,...kN->...kN";
}

std::string_view CholeskyFactors(const Call& /*call*/) { return "...Nk,...NN->...Nk"; }

absl::Status InferCross(Call& call) {
  const TensorSpec& self = call.Tensor("self");
  if (self.dtype == DType::kBool) return BadArgument(call, "self", "a dtype other than bool");
  RETURN_IF_ERROR(ExpectDims(call, "other", self.dims()));
  RETURN_IF_ERROR(ExpectDType(call, "other", self.dtype));
  ASSIGN_OR_RETURN(const int dim, CheckDim(call, "dim", self.dims()));
  for (const std::string_view name : {"self", "other"}) {
    if (call.Tensor(name).size(dim) == 3) continue;
    return BadArgument(call, name, absl::StrCat("size 3 on dim ", dim));
  }
  ASSIGN_OR_RETURN(Shape shape, Broadcast(call, {"self", "other"}));
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

void CrossRule(const Call& call, Strategies& s) {
  const TensorSpec& result = call.output();
  for (int dim = 0; dim < result.dims(); ++dim) {
    if (dim == WrapDim(call.Int("dim"), result.dims())) continue;
    s.Row().ShardBroadcast(dim, result.shape, {"self", "other", "result"});
  }
  s.LinearInEach({"self", "other"});
}

}  // namespace

void AddLinalgOps(OpList& ops) {
  ops.push_back({
      .schema = "aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor",
      .infer = InferCross,
      .rule = CrossRule,
      .forms = {"linalg_cross.out"},
      .samples = {"f32[4,5,3], f32[1,5,3]", "i64[3,6], i64[3,6], dim=0"},
  });
  ops.push_back(OfSquare("self", /*has_status=*/true,
                         {.schema = "aten::linalg_cholesky_ex(Tensor self, *, bool upper=False, "
                                    "bool check_errors=False) -> (Tensor L, Tensor info)",
                          .samples = {"f32[4,3,2,2]", "f32[3,3,3], upper=True"}}));
  ops.push_back(OfSquare("A", /*has_status=*/true,
                         {.schema = "aten::linalg_inv_ex(Tensor A, *, bool check_errors=False) "
                                    "-> (Tensor inverse, Tensor info)",
                          .samples = {"f32[4,3,3,3]", "f32[2,2]"}}));
  ops.push_back(
      OfSquare("self", /*has_status=*/false,
               {.schema = "aten::cholesky_inverse(Tensor self, bool upper=False) -> Tensor",
                .forms = {"cholesky_inverse.out"},
                .samples = {"f32[4,3,3]", "f32[3,2,2], True"}}));
  ops.push_back(
      Solving("self", "B", TriangularFactors,
              {.schema = "aten::linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, "
                         "bool left=True, bool unitriangular=False) -> Tensor",
               .forms = {"linalg_solve_triangular.out"},
               .samples = {"f32[4,3,3], f32[1,3,5], upper=True",
                           "f32[3,3], f32[2,4,3], upper=False, left=False, unitriangular=True"}}));
  ops.push_back(Solving(
      "input2", "self", CholeskyFactors,
      {.schema = "aten::cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
       .forms = {"cholesky_solve.out"},
       .samples = {"f32[4,3,5], f32[4,3,3]", "f32[3,2,4], f32[2,2], True"}}));
}

}  // namespace shardwise
