#include <algorithm>
#include <string_view>

#include "rules/contraction/einsum.h"
#include "rules/contraction/kernels.h"
#include "rules/contraction/scaled_mm.h"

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

// A tile interleaves its four bands of 32 lines.
double FlatScale(const Tensor& scales, int64_t line, int64_t step, int64_t depth) {
  constexpr int64_t kBand = 32;
  constexpr int64_t kLines = Scaling::kBlock;
  constexpr int64_t kWidth = Scaling::kTileWidth;
  const int64_t tile = line / kLines * CeilDiv(depth, Scaling::kFlatDepth * kWidth) + step / kWidth;
  const int64_t place = line % kBand * (kLines / kBand) + line % kLines / kBand;
  return scales[(tile * kLines + place) * kWidth + step % kWidth];
}

// `scale_result` bears only on how a float8 result is stored.
void ScaledMm(const Call& call, Tensors& t) {
  const Scaling scaling = *ScalingOf(call);
  const bool is_flat = scaling.kind == Scaling::Kind::kFlat;
  const Tensor& left = t.In("self");
  const Tensor& right = t.In("mat2");
  const Tensor& of_left = t.In("scale_a");
  const Tensor& of_right = t.In("scale_b");
  const int64_t depth = left.size(1);
  const int64_t columns = right.size(1);
  Tensor& out = t.Out();
  ForEachIndex(out.shape(), [&](const IntList& i) {
    for (int64_t first = 0, step = 0; first < depth; first += scaling.depth, ++step) {
      double sum = 0;
      for (int64_t k = first; k < std::min(first + scaling.depth, depth); ++k) {
        sum += left[i[0] * depth + k] * right[k * columns + i[1]];
      }
      const double scale =
          is_flat ? FlatScale(of_left, i[0], step, depth) * FlatScale(of_right, i[1], step, depth)
                  : of_left[i[0] / scaling.rows * of_left.size(1) + step] *
                        of_right[step * of_right.size(1) + i[1] / scaling.columns];
      out.at(i) += scale * sum;
    }
  });
  if (call.Has("bias")) AddBroadcast(t.In("bias"), 1, out);
}

// It visits every combination of labels, which many operands make far more than the op's flops.
void Contract(const Call& call, Tensors& t) {
  constexpr int64_t kMostTerms = int64_t{1} << 26;
  const Contraction contraction = *ContractionOf(call);
  const int64_t terms = ElementCount(contraction.sizes);
  if (terms < 0 || terms > kMostTerms) Refuse("the sum has too many terms to simulate");
  Tensor& out = t.Out();
  ForEachIndex(contraction.sizes, [&](const IntList& index) {
    double product = 1;
    for (int input = 0; input < contraction.labels.size(); ++input) {
      IntList place = contraction.labels[input];
      for (int64_t& label : place) label = index[label];
      product *= t.inputs()[input]->Broadcast(place);
    }
    out.at(Index(index).first(contraction.result_dims)) += product;
  });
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
  kernels.Add({"einsum", "tensordot"}, Contract);
}

}  // namespace shardwise
