#include <algorithm>
#include <string_view>

#include "rules/contraction/kernels.h"

namespace shardwise {
namespace {

// Adds `scale` times the product of two batches of matrices to `out`, summed over the batch if
// `out` is one matrix. Batch dims broadcast; a vector is a row on the left and a column on the
// right.
void AddProduct(Tensor left, Tensor right, double scale, Tensor& out) {
  if (left.elements() == 0 || right.elements() == 0) return;
  if (left.dims() == 1) left = left.View({1, left.size(0)});
  if (right.dims() == 1) right = right.View({right.size(0), 1});
  Shape batch;
  for (int dim = -std::max(left.dims(), right.dims()); dim < -2; ++dim) {
    batch.push_back(left.size(dim) == 1 ? right.size(dim) : left.size(dim));
  }
  const int64_t rows = left.size(-2);
  const int64_t depth = left.size(-1);
  const int64_t columns = right.size(-1);
  int64_t position = 0;
  ForEachIndex(batch, [&](const IntList& index) {
    const auto start = [&index](const Tensor& matrices) {
      int64_t matrix = 0;
      for (int dim = -matrices.dims(); dim < -2; ++dim) {
        matrix = matrix * matrices.size(dim) + (matrices.size(dim) == 1 ? 0 : index.end()[dim + 2]);
      }
      return matrix * matrices.size(-2) * matrices.size(-1);
    };
    const int64_t a = start(left);
    const int64_t b = start(right);
    for (int64_t m = 0; m < rows; ++m) {
      for (int64_t n = 0; n < columns; ++n) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum += left[a + m * depth + k] * right[b + k * columns + n];
        }
        out[position++ % out.elements()] += scale * sum;
      }
    }
  });
}

void AddBroadcast(const Tensor& addend, double scale, Tensor& out) {
  ForEachIndex(out.shape(), [&](const IntList& i) { out.at(i) += scale * addend.Broadcast(i); });
}

KernelFn Product(std::string_view right) {
  return [right](const Call&, Tensors& t) { AddProduct(t.In("self"), t.In(right), 1, t.Out()); };
}

KernelFn ScaledSum(std::string_view left, std::string_view right) {
  return [left, right](const Call& call, Tensors& t) {
    const double beta = StoredAs(t.Out().dtype(), call.Float("beta"));
    const double alpha = StoredAs(t.Out().dtype(), call.Float("alpha"));
    // With a zero beta, not even a NaN in `self` reaches the result.
    if (beta != 0) AddBroadcast(t.In("self"), beta, t.Out());
    AddProduct(t.In(left), t.In(right), alpha, t.Out());
  };
}

void Addmv(const Call& call, Tensors& t) {
  if (t.In("mat").elements() == 0 && t.In("self").shape() != t.Out().shape()) {
    Refuse("on an empty matrix, ATen gives a result of the shape of 'self'");
  }
  ScaledSum("mat", "vec")(call, t);
}

void Linear(const Call& call, Tensors& t) {
  const Tensor& weight = t.In("weight");
  AddProduct(t.In("input"), weight.dims() == 2 ? Transposed(weight) : weight, 1, t.Out());
  if (call.Has("bias")) AddBroadcast(t.In("bias"), 1, t.Out());
}

// `scale_result` bears only on how a float8 result is stored.
void ScaledMm(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  AddProduct(t.In("self"), t.In("mat2"), 1, out);
  const auto scale = [](const Tensor& scales, int64_t i) {
    return scales[scales.elements() == 1 ? 0 : i];
  };
  ForEachIndex(out.shape(), [&](const IntList& i) {
    out.at(i) *= scale(t.In("scale_a"), i[0]) * scale(t.In("scale_b"), i[1]);
  });
  if (call.Has("bias")) AddBroadcast(t.In("bias"), 1, out);
}

}  // namespace

Tensor Transposed(const Tensor& matrix) {
  Tensor result({matrix.size(1), matrix.size(0)});
  ForEachIndex(result.shape(), [&](const IntList& i) { result.at(i) = matrix.at({i[1], i[0]}); });
  return result;
}

void AddMatmulKernels(Kernels& kernels) {
  kernels.Add({"mm", "bmm", "_int_mm"}, Product("mat2"));
  kernels.Add("mv", Product("vec"));
  kernels.Add("dot", Product("tensor"));
  kernels.Add("matmul", Product("other"));
  kernels.Add("addmm", ScaledSum("mat1", "mat2"));
  kernels.Add({"baddbmm", "addbmm"}, ScaledSum("batch1", "batch2"));
  kernels.Add("addmv", Addmv);
  kernels.Add("linear", Linear);
  kernels.Add("_scaled_mm", ScaledMm);
}

}  // namespace shardwise
