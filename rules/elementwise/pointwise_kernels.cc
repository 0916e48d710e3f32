#include "rules/elementwise/pointwise_kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/strip.h"
#include "rules/elementwise/kernels.h"
#include "rules/elementwise/ops.h"

namespace shardwise {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

void AddCopyKernels(PointwiseKernels& kernels) {
  kernels.Add({"clone", "alias", "detach", "contiguous", "lift_fresh", "lift_fresh_copy",
               "positive", "_to_copy", "to", "real", "conj", "resolve_conj"},
              ElementFormula([](double x) { return x; }));
  // Every call of these has a complex tensor, which complex_kernels.cc takes over.
  kernels.Add({"complex", "polar", "imag", "_conj"},
              [](const Call&, Tensors&) { Refuse("it needs a kernel for complex numbers"); });
  kernels.Add({"copy", "fill", "full_like"},
              ElementFormula([](double /*self*/, double source) { return source; }));
  kernels.Add({"zero", "zeros_like", "empty_like"},
              ElementFormula([](double /*self*/) { return 0.0; }));
  // The result is no tensor. The prover passes it only on an input that is whole.
  kernels.Add({"_local_scalar_dense"}, [](const Call& /*call*/, Tensors& /*t*/) {});
  kernels.Add({"ones_like"}, ElementFormula([](double /*self*/) { return 1.0; }));
}

}  // namespace

void ElementFormula::operator()(const Call& call, Tensors& t) const {
  std::vector<const Tensor*> arguments;
  for (int position = 0; position < arity_; ++position) {
    const std::string_view name = call.schema().arguments[position].name;
    arguments.push_back(call.Has(name) ? &t.In(name) : nullptr);
  }
  std::vector<double> values(arity_, kNan);
  Tensor& out = t.Out();
  int64_t next = 0;
  ForEachIndex(out.shape(), [&](const IntList& index) {
    for (int i = 0; i < arity_; ++i) {
      if (arguments[i] != nullptr) values[i] = arguments[i]->Broadcast(index);
    }
    out[next++] = evaluate_(values.data());
  });
}

PointwiseKernels::PointwiseKernels(Kernels& kernels) : kernels_(kernels) {
  OpList ops;
  AddPointwiseOps(ops);
  for (const OpDef& op : ops) {
    const std::string_view signature = absl::StripPrefix(op.schema, "aten::");
    ids_by_name_.emplace(signature.substr(0, signature.find_first_of(".(")),
                         signature.substr(0, signature.find('(')));
  }
}

void PointwiseKernels::Add(std::initializer_list<Line> lines) {
  for (const Line& line : lines) Add({line.name}, line.formula);
}

void PointwiseKernels::Add(std::initializer_list<std::string_view> names, const KernelFn& kernel) {
  for (const std::string_view name : names) {
    const auto [first, last] = ids_by_name_.equal_range(name);
    std::for_each(first, last, [&](const auto& entry) { kernels_.Add(entry.second, kernel); });
  }
}

void PointwiseKernels::AddEither(std::string_view name, bool (*test)(const Call&),
                                 const ElementFormula& if_true, const ElementFormula& if_false) {
  Add({name}, [=](const Call& call, Tensors& t) { (test(call) ? if_true : if_false)(call, t); });
}

double Maximum(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }

double Minimum(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

void AddElementwiseKernels(Kernels& kernels) {
  PointwiseKernels pointwise(kernels);
  AddArithmeticKernels(pointwise);
  AddMathKernels(pointwise);
  AddActivationKernels(pointwise);
  AddCopyKernels(pointwise);
  AddCreationKernels(kernels);
  AddRandomKernels(kernels);
}

}  // namespace shardwise
