#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/op/infer.h"
#include "rules/contraction/kernels.h"

namespace shardwise {
namespace {

Shape BatchOf(const Tensor& matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - 2};
}

IntList Joined(IntList batch, const IntList& element) {
  batch.insert(batch.end(), element.begin(), element.end());
  return batch;
}

// A copy of one matrix of a batch, which broadcasts.
Tensor MatrixAt(const Tensor& matrices, const IntList& batch) {
  Tensor matrix({matrices.size(-2), matrices.size(-1)});
  ForEachIndex(matrix.shape(),
               [&](const IntList& i) { matrix.at(i) = matrices.Broadcast(Joined(batch, i)); });
  return matrix;
}

// Fills each matrix of `out` with `compute(its batch index)`.
void FillMatrices(Tensor& out, absl::FunctionRef<Tensor(const IntList&)> compute) {
  if (out.elements() == 0) return;
  ForEachIndex(BatchOf(out), [&](const IntList& batch) {
    const Tensor matrix = compute(batch);
    ForEachIndex(matrix.shape(),
                 [&](const IntList& i) { out.at(Joined(batch, i)) = matrix.at(i); });
  });
}

Tensor TransposedIf(bool wanted, const Tensor& matrix) {
  return wanted ? Transposed(matrix) : matrix;
}

Tensor Identity(int64_t n) {
  Tensor matrix({n, n});
  for (int64_t i = 0; i < n; ++i) matrix.at({i, i}) = 1;
  return matrix;
}

// Solves `a` x = `b` in the storage of `b`, reading one triangle of `a`.
Tensor Substitute(const Tensor& a, Tensor b, bool upper, bool unit_diagonal = false) {
  const int64_t n = a.size(0);
  ForEachIndex({b.size(1), n}, [&](const IntList& i) {
    const int64_t row = upper ? n - 1 - i[1] : i[1];
    double& x = b.at({row, i[0]});
    for (int64_t known = upper ? row + 1 : 0; known < (upper ? n : row); ++known) {
      x -= a.at({row, known}) * b.at({known, i[0]});
    }
    if (!unit_diagonal) x /= a.at({row, row});
  });
  return b;
}

// Solves L L^T x = `b`, given L or with `upper` its transpose.
Tensor SolveFactored(const Tensor& factor, Tensor b, bool upper) {
  const Tensor lower = TransposedIf(upper, factor);
  return Substitute(Transposed(lower), Substitute(lower, std::move(b), /*upper=*/false),
                    /*upper=*/true);
}

// Notes, counting from 1, the step at which the factoring of one matrix broke down.
void ReportBreakdown(const Call& call, const IntList& batch, int64_t step, Tensors& t) {
  if (call.Bool("check_errors")) Refuse(absl::StrCat("factoring breaks down at row ", step));
  t.Out(1).at(batch) = step + 1;
}

void Cholesky(const Call& call, Tensors& t) {
  FillMatrices(t.Out(), [&](const IntList& batch) {
    const Tensor a = TransposedIf(call.Bool("upper"), MatrixAt(t.In("self"), batch));
    Tensor lower(a.shape());
    for (int64_t row = 0; row < a.size(0) && t.Out(1).at(batch) == 0; ++row) {
      for (int64_t column = 0; column <= row; ++column) {
        double rest = a.at({row, column});
        for (int64_t k = 0; k < column; ++k) rest -= lower.at({row, k}) * lower.at({column, k});
        if (column < row) {
          lower.at({row, column}) = rest / lower.at({column, column});
        } else if (rest > 0) {
          lower.at({row, row}) = std::sqrt(rest);
        } else {
          ReportBreakdown(call, batch, row, t);
        }
      }
    }
    return TransposedIf(call.Bool("upper"), lower);
  });
}

// Makes `a` upper triangular by row operations, and does the same to `b`. Returns the first column
// that has no pivot, or the count of columns.
int64_t Eliminate(Tensor& a, Tensor& b) {
  const int64_t n = a.size(0);
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t row = k; row < n; ++row) {
      if (std::abs(a.at({row, k})) > std::abs(a.at({pivot, k}))) pivot = row;
    }
    if (a.at({pivot, k}) == 0) return k;
    for (int64_t column = 0; column < n; ++column) {
      std::swap(a.at({k, column}), a.at({pivot, column}));
      std::swap(b.at({k, column}), b.at({pivot, column}));
    }
    for (int64_t row = k + 1; row < n; ++row) {
      const double multiple = a.at({row, k}) / a.at({k, k});
      for (int64_t column = 0; column < n; ++column) {
        a.at({row, column}) -= multiple * a.at({k, column});
        b.at({row, column}) -= multiple * b.at({k, column});
      }
    }
  }
  return n;
}

void Inverse(const Call& call, Tensors& t) {
  FillMatrices(t.Out(), [&](const IntList& batch) {
    Tensor a = MatrixAt(t.In("A"), batch);
    Tensor b = Identity(a.size(0));
    const int64_t reached = Eliminate(a, b);
    if (reached < a.size(0)) ReportBreakdown(call, batch, reached, t);
    return Substitute(a, b, /*upper=*/true);
  });
}

// x A = B is A^T x^T = B^T.
void SolveTriangular(const Call& call, Tensors& t) {
  const bool flips = !call.Bool("left");
  FillMatrices(t.Out(), [&](const IntList& batch) {
    return TransposedIf(flips, Substitute(TransposedIf(flips, MatrixAt(t.In("self"), batch)),
                                          TransposedIf(flips, MatrixAt(t.In("B"), batch)),
                                          call.Bool("upper") != flips, call.Bool("unitriangular")));
  });
}

void CholeskySolve(const Call& call, Tensors& t) {
  FillMatrices(t.Out(), [&](const IntList& batch) {
    return SolveFactored(MatrixAt(t.In("input2"), batch), MatrixAt(t.In("self"), batch),
                         call.Bool("upper"));
  });
}

void CholeskyInverse(const Call& call, Tensors& t) {
  FillMatrices(t.Out(), [&](const IntList& batch) {
    return SolveFactored(MatrixAt(t.In("self"), batch), Identity(t.Out().size(-1)),
                         call.Bool("upper"));
  });
}

void Cross(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  const int dim = WrapDim(call.Int("dim"), out.dims());
  ForEachIndex(out.shape(), [&](const IntList& i) {
    const auto ahead = [&](Operand name, int steps) {
      IntList at = i;
      at[dim] = (i[dim] + steps) % 3;
      return t.In(name).Broadcast(at);
    };
    out.at(i) = ahead("self", 1) * ahead("other", 2) - ahead("self", 2) * ahead("other", 1);
  });
}

}  // namespace

void AddLinalgKernels(Kernels& kernels) {
  kernels.Add("linalg_cross", Cross);
  kernels.Add("linalg_cholesky_ex", Cholesky);
  kernels.Add("linalg_inv_ex", Inverse);
  kernels.Add("linalg_solve_triangular", SolveTriangular);
  kernels.Add("cholesky_solve", CholeskySolve);
  kernels.Add("cholesky_inverse", CholeskyInverse);
}

}  // namespace shardwise
