// Pointwise kernels, each written once as a formula for all the overloads of its op.
#ifndef SHARDWISE_RULES_ELEMENTWISE_POINTWISE_KERNELS_H_
#define SHARDWISE_RULES_ELEMENTWISE_POINTWISE_KERNELS_H_

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "engine/kernel/kernel.h"

namespace shardwise {

// One element of the result, from one element of each of the op's leading arguments, in the order
// of its schema. An argument that is None reads as NaN.
class ElementFormula {
 public:
  // `lambda` takes doubles and captures nothing.
  template <typename Lambda>
  ElementFormula(Lambda lambda) {  // NOLINT(google-explicit-constructor): tables hold lambdas.
    Take(+lambda);
  }

  // Runs as a kernel.
  void operator()(const Call& call, Tensors& t) const;

 private:
  template <typename... Doubles>
  void Take(double (*function)(Doubles...)) {
    arity_ = sizeof...(Doubles);
    evaluate_ = [function](const double* values) {
      return [&]<size_t... Index>(std::index_sequence<Index...>) {
        return function(values[Index]...);
      }(std::index_sequence_for<Doubles...>());
    };
  }

  int arity_ = 0;
  std::function<double(const double*)> evaluate_;
};

// Adds kernels by an op's name without its overload.
class PointwiseKernels {
 public:
  struct Line {
    std::string_view name;
    ElementFormula formula;
  };

  explicit PointwiseKernels(Kernels& kernels);

  void Add(std::initializer_list<Line> lines);
  void Add(std::initializer_list<std::string_view> names, const KernelFn& kernel);
  // For an op with two formulas, of which the call decides.
  void AddEither(std::string_view name, bool (*test)(const Call&), const ElementFormula& if_true,
                 const ElementFormula& if_false);

 private:
  Kernels& kernels_;
  std::multimap<std::string, std::string, std::less<>> ids_by_name_;
};

// A NaN in any argument gives NaN.
double Maximum(double a, double b);
double Minimum(double a, double b);

void AddArithmeticKernels(PointwiseKernels& kernels);
void AddMathKernels(PointwiseKernels& kernels);
void AddActivationKernels(PointwiseKernels& kernels);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_ELEMENTWISE_POINTWISE_KERNELS_H_
