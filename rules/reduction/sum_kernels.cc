// The kernels of sum.cc and statistic.cc.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "rules/reduction/kernels.h"
#include "rules/reduction/lane_kernels.h"

namespace shardwise {
namespace reduction {
namespace {

using Fold = std::function<double(const Call&, const Lane&)>;

// A kernel with a result for each of `folds`. It first converts the input to the result's dtype.
KernelFn Reducing(std::vector<Fold> folds) {
  return [folds = std::move(folds)](const Call& call, Tensors& t) {
    const std::vector<Lane> lanes = SelfLanes(call, t, call.output().dtype);
    for (int result = 0; result < folds.size(); ++result) {
      for (int64_t i = 0; i < lanes.size(); ++i) t.Out(result)[i] = folds[result](call, lanes[i]);
    }
  };
}

// A fold that reads no argument.
template <double (*Function)(const Lane&)>
double Plain(const Call& /*call*/, const Lane& lane) {
  return Function(lane);
}

double NanSum(const Lane& lane) {
  double sum = 0;
  for (const double x : lane) sum += std::isnan(x) ? 0 : x;
  return sum;
}

double Product(const Lane& lane) {
  return std::accumulate(lane.begin(), lane.end(), 1.0, std::multiplies<>());
}

double CountNonZero(const Lane& lane) { return lane.size() - std::ranges::count(lane, 0.0); }
double Any(const Lane& lane) { return CountNonZero(lane) > 0; }
double All(const Lane& lane) { return CountNonZero(lane) == lane.size(); }

double Var(const Call& call, const Lane& lane) {
  if (call.Has("unbiased")) return Variance(lane, call.Bool("unbiased") ? 1 : 0);
  return Variance(lane, call.FloatOr("correction", 1));
}

double Std(const Call& call, const Lane& lane) { return std::sqrt(Var(call, lane)); }

double PowerSum(const Call& call, const Lane& lane) {
  const double order = NormOrder(call);
  double sum = 0;
  for (const double x : lane) sum += std::pow(std::abs(x), order);
  return sum;
}

double Norm(const Call& call, const Lane& lane) {
  const double order = NormOrder(call);
  if (order == 0) return CountNonZero(lane);
  if (!std::isinf(order)) return std::pow(PowerSum(call, lane), 1 / order);
  double extreme = std::abs(lane[0]);
  for (const double x : lane) {
    if (std::isnan(x) || (order > 0 ? std::abs(x) > extreme : std::abs(x) < extreme)) {
      extreme = std::abs(x);
    }
  }
  return extreme;
}

void AddFolds(Kernels& kernels) {
  kernels.Add({"sum", "sum.dim_IntList"}, Reducing({Plain<Sum>}));
  kernels.Add("nansum", Reducing({Plain<NanSum>}));
  kernels.Add({"mean", "mean.dim"}, Reducing({Plain<Mean>}));
  kernels.Add({"prod", "prod.dim_int"}, Reducing({Plain<Product>}));
  kernels.Add({"any", "any.dim", "any.dims"}, Reducing({Plain<Any>}));
  kernels.Add({"all", "all.dim", "all.dims"}, Reducing({Plain<All>}));
  kernels.Add("logsumexp", Reducing({Plain<LogSumExp>}));
  kernels.Add({"var", "var.dim", "var.correction"}, Reducing({Var}));
  kernels.Add({"std", "std.dim", "std.correction"}, Reducing({Std}));
  kernels.Add({"var_mean", "var_mean.dim", "var_mean.correction"}, Reducing({Var, Plain<Mean>}));
  kernels.Add({"std_mean", "std_mean.dim", "std_mean.correction"}, Reducing({Std, Plain<Mean>}));
  kernels.Add("linalg__powsum", Reducing({PowerSum}));
  kernels.Add({"linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype",
               "norm.ScalarOpt_dim_dtype"},
              Reducing({Norm}));
}

}  // namespace
}  // namespace reduction

void AddSumKernels(Kernels& kernels) { reduction::AddFolds(kernels); }

}  // namespace shardwise
