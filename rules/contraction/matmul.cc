// Matrix products, with and without an added term.
#include <string>
#include <string_view>
#include <utility>

#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"

namespace shardwise {
namespace {

// `left` times `right`, summed over the last dim of `left`.
struct Product {
  std::string_view left;
  std::string_view right;
  std::string_view factors;
};

// Checks that `addend` has the result's dtype, and broadcasts to its shape.
absl::Status CheckAddend(const Call& call, std::string_view addend) {
  if (!call.Has(addend)) return absl::OkStatus();
  const TensorSpec& term = call.Tensor(addend);
  const TensorSpec& result = call.output();
  RETURN_IF_ERROR(ExpectDType(call, addend, result.dtype));
  bool fits = term.dims() <= result.dims();
  for (int dim = -term.dims(); dim < 0; ++dim) {
    fits &= term.size(dim) == 1 || term.size(dim) == result.size(dim);
  }
  if (fits) return absl::OkStatus();
  return BadArgument(call, addend,
                     absl::StrCat("a shape that broadcasts to ", ToString(result.shape)));
}

absl::Status InferProduct(Call& call, const Product& product) {
  const DType dtype = call.Tensor(product.left).dtype;
  if (dtype == DType::kBool) return BadArgument(call, product.left, "a dtype other than bool");
  RETURN_IF_ERROR(ExpectDType(call, product.right, dtype));
  return InferFactors(call, product.factors, dtype);
}

void ProductRule(const Product& product, Strategies& s) {
  s.Factors(product.factors).LinearInEach({product.left, product.right});
}

double ProductFlops(const Call& call, std::string_view left) {
  return 2.0 * call.output().elements() * call.Tensor(left).size(-1);
}

OpDef PlainProduct(Product product, OpDef def) {
  def.infer = [product](Call& call) { return InferProduct(call, product); };
  def.rule = [product](const Call&, Strategies& s) { ProductRule(product, s); };
  def.flops = [product](const Call& call) { return ProductFlops(call, product.left); };
  return def;
}

// ---- beta * self + alpha * (left times right). The factors start with the word of `self`.

void ScaledSumRule(const Call& call, const Product& product, Strategies& s) {
  const double beta = call.Float("beta");
  s.Factors(product.factors, {"self"});
  s.LinearIn({product.left, "self"}).LinearIn({product.right, "self"}).MonotoneIn("self", beta);
  if (beta != 0) return;
  ProductRule(product, s);
  s.IgnoresValuesOf("self");
}

OpDef ScaledSum(Product product, OpDef def) {
  // To inference `self` is of any shape, since letters do not broadcast there.
  const std::string_view factors = product.factors;
  def.infer = [product,
               loose = absl::StrCat("...", factors.substr(factors.find(',')))](Call& call) {
    RETURN_IF_ERROR(InferProduct(call, {product.left, product.right, loose}));
    return CheckAddend(call, "self");
  };
  def.rule = [product](const Call& call, Strategies& s) { ScaledSumRule(call, product, s); };
  def.flops = [product](const Call& call) {
    const TensorSpec& right = call.Tensor(product.right);
    return 2.0 * call.Tensor(product.left).elements() * (right.dims() > 1 ? right.size(-1) : 1);
  };
  return def;
}

// ATen's addmv gives a result of the shape of `self` when the matrix is empty, so where `self`
// broadcasts, no piece may be.
void AddmvRule(const Call& call, Strategies& s) {
  if (call.Tensor("self").shape == call.output().shape) {
    ScaledSumRule(call, {"mat", "vec", "m,mk,k->m"}, s);
    return;
  }
  ScaledSumRule(call, {"mat", "vec", "M,MK,K->M"}, s);
  s.Row().Shard(0, {"mat", "result"}).NonEmpty("mat");
  s.Row().Shard(-1, {"mat", "vec"}).Partial(Reduce::kSum, {"self", "result"}).NonEmpty("mat");
}

// ---- Products whose factors depend on the operands' dims.

Product Matmul(const Call& call) {
  const bool left_is_vector = call.Tensor("self").dims() <= 1;
  if (call.Tensor("other").dims() <= 1) return {"self", "other", "...k,k->..."};
  return {"self", "other", left_is_vector ? "k,...kn->...n" : "...mk,...kn->...mn"};
}

absl::Status InferLinear(Call& call) {
  const bool is_vector = call.Tensor("weight").dims() <= 1;
  RETURN_IF_ERROR(
      InferProduct(call, {"input", "weight", is_vector ? "...k,k->..." : "...k,nk->...n"}));
  if (is_vector && call.Has("bias") && call.Tensor("input").dims() == 2) {
    return BadArgument(call, "weight", "a tensor of 2 dims, beside a bias and an input of 2 dims");
  }
  return CheckAddend(call, "bias");
}

void LinearRule(const Call& call, Strategies& s) {
  const Shape& shape = call.output().shape;
  const int batch_dims = call.Tensor("input").dims() - 1;
  // ATen flattens the batch under a bias that looks like a vector, as a piece of size 1 can.
  const bool may_flatten = batch_dims > 1 && call.Has("bias") && call.Tensor("bias").dims() > 1;
  for (int dim = 0; dim < shape.size(); ++dim) {
    RowBuilder row = s.Row().ShardBroadcast(dim, shape, {"bias", "result"});
    dim < batch_dims ? row.Shard(dim, {"input"}) : row.Shard(0, {"weight"});
    if (may_flatten) row.AtLeast("bias", 2);
  }
  s.Row().Shard(-1, {"input", "weight"}).Partial(Reduce::kSum, {"bias", "result"});
  s.LinearIn({"input", "bias"}).LinearIn({"weight", "bias"}).MonotoneIn("bias");
}

absl::Status InferIntMm(Call& call) {
  RETURN_IF_ERROR(ExpectDType(call, "self", DType::kInt8));
  RETURN_IF_ERROR(ExpectDType(call, "mat2", DType::kInt8));
  return InferFactors(call, "mk,kn->mn", DType::kInt32);
}

void AddPlainProducts(OpList& ops) {
  ops.push_back(PlainProduct({"self", "mat2", "mk,kn->mn"},
                             {.schema = "aten::mm(Tensor self, Tensor mat2) -> Tensor",
                              .forms = {"mm.out"},
                              .samples = {"f32[6,4], f32[4,5]", "i64[3,5], i64[5,1]"}}));
  ops.push_back(PlainProduct({"self", "mat2", "bmk,bkn->bmn"},
                             {.schema = "aten::bmm(Tensor self, Tensor mat2) -> Tensor",
                              .forms = {"bmm.out"},
                              .samples = {"f32[3,4,5], f32[3,5,2]"}}));
  ops.push_back(PlainProduct({"self", "vec", "mk,k->m"},
                             {.schema = "aten::mv(Tensor self, Tensor vec) -> Tensor",
                              .forms = {"mv.out"},
                              .samples = {"f32[6,5], f32[5]"}}));
  ops.push_back(PlainProduct({"self", "tensor", "k,k->"},
                             {.schema = "aten::dot(Tensor self, Tensor tensor) -> Tensor",
                              .forms = {"dot.out"},
                              .samples = {"f32[6], f32[6]", "f32[3], f32[3]"}}));
  ops.push_back({
      .schema = "aten::matmul(Tensor self, Tensor other) -> Tensor",
      .infer = [](Call& call) { return InferProduct(call, Matmul(call)); },
      .rule = [](const Call& call, Strategies& s) { ProductRule(Matmul(call), s); },
      .flops = [](const Call& call) { return ProductFlops(call, "self"); },
      .forms = {"matmul.out"},
      .samples = {"f32[2,1,3,4], f32[3,4,2]", "f32[5], f32[3,5,2]", "f32[4,3,5], f32[5]",
                  "f32[6], f32[6]"},
  });
  ops.push_back({
      .schema = "aten::_int_mm(Tensor self, Tensor mat2) -> Tensor",
      .infer = InferIntMm,
      .rule = [](const Call&, Strategies& s) { s.Factors("mk,kn->mn"); },
      .flops = [](const Call& call) { return ProductFlops(call, "self"); },
      .forms = {"_int_mm.out"},
      .samples = {"int8[6,4], int8[4,5]"},
  });
}

void AddProductsWithAddends(OpList& ops) {
  const auto schema = [](std::string_view name, std::string_view left, std::string_view right) {
    return absl::StrCat("aten::", name, "(Tensor self, Tensor ", left, ", Tensor ", right,
                        ", *, Scalar beta=1, Scalar alpha=1) -> Tensor");
  };
  ops.push_back(ScaledSum(
      {"mat1", "mat2", "mn,mk,kn->mn"},
      {.schema = schema("addmm", "mat1", "mat2"),
       .forms = {"addmm_", "addmm.out"},
       .samples = {"f32[5], f32[6,4], f32[4,5]", "f32[4,3], f32[4,5], f32[5,3], beta=-0.5, alpha=2",
                   "f32[3,1], f32[3,4], f32[4,2], beta=0"}}));
  ops.push_back(ScaledSum({"batch1", "batch2", "bmn,bmk,bkn->bmn"},
                          {.schema = schema("baddbmm", "batch1", "batch2"),
                           .forms = {"baddbmm_", "baddbmm.out"},
                           .samples = {"f32[3,4,2], f32[3,4,3], f32[3,3,2], beta=2, alpha=-1",
                                       "f32[1,2], f32[2,3,4], f32[2,4,2]"}}));
  ops.push_back(ScaledSum({"batch1", "batch2", "mn,bmk,bkn->mn"},
                          {.schema = schema("addbmm", "batch1", "batch2"),
                           .forms = {"addbmm_", "addbmm.out"},
                           .samples = {"f32[4,2], f32[3,4,3], f32[3,3,2], beta=2, alpha=-1"}}));
  ops.push_back(ScaledSum(
      {"mat", "vec", "m,mk,k->m"},
      {.schema = schema("addmv", "mat", "vec"),
       .forms = {"addmv_", "addmv.out"},
       .samples = {"f32[6], f32[6,5], f32[5], beta=-2, alpha=3", "f32[1], f32[4,3], f32[3]"}}));
  ops.back().rule = AddmvRule;
  ops.push_back({
      .schema = "aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
      .infer = InferLinear,
      .rule = LinearRule,
      .flops = [](const Call& call) { return ProductFlops(call, "input"); },
      .forms = {"linear.out"},
      .samples = {"f32[2,3,4], f32[5,4], f32[5]", "f32[6,5], f32[4,5]", "f32[4], f32[3,4], f32[1]",
                  "f32[3,4], f32[4]"},
  });
}

}  // namespace

void AddMatmulOps(OpList& ops) {
  AddPlainProducts(ops);
  AddProductsWithAddends(ops);
}

}  // namespace shardwise
