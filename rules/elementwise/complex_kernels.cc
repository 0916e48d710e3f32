// The kernels that take complex numbers. Any other refuses one as soon as it reads or writes it.
#include <algorithm>
#include <array>
#include <complex>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_split.h"
#include "rules/elementwise/kernels.h"

namespace shardwise {
namespace {

using Complex = std::complex<double>;

constexpr Complex kI(0, 1);

bool HasComplex(const Call& call) {
  return std::ranges::any_of(call.slots(),
                             [](const Slot& slot) { return slot && IsComplex(slot->dtype); });
}

// The real parts with 0, and the imaginary ones with 1.
Tensor PartOf(const Tensor& tensor, int part) {
  Tensor result(tensor.shape());
  if (!IsComplex(tensor.dtype())) return part == 0 ? tensor : result;
  for (int64_t i = 0; i < result.elements(); ++i) result[i] = tensor.parts()[2 * i + part];
  return result;
}

// A real tensor keeps the real part alone.
void Store(Complex value, int64_t position, Tensor& tensor) {
  if (IsComplex(tensor.dtype())) {
    tensor.parts()[2 * position] = value.real();
    tensor.parts()[2 * position + 1] = value.imag();
  } else {
    tensor[position] = tensor.dtype() == DType::kBool ? std::abs(value) : value.real();
  }
}

// ---- Pointwise ops.

// One element of each of the op's leading arguments.
using Arguments = std::array<Complex, 3>;

struct Formula {
  std::string_view names;  // Without overloads, between spaces.
  int arity;
  Complex (*evaluate)(const Arguments& x);
};

constexpr Formula kFormulas[] = {
    {"clone alias detach contiguous lift_fresh lift_fresh_copy positive _to_copy to resolve_conj",
     1, [](const Arguments& x) { return x[0]; }},
    {"copy fill full_like", 2, [](const Arguments& x) { return x[1]; }},
    {"zero zeros zeros_like new_zeros", 0, [](const Arguments& /*x*/) { return Complex(0); }},
    {"ones ones_like new_ones", 0, [](const Arguments& /*x*/) { return Complex(1); }},
    {"where", 3, [](const Arguments& x) { return x[0] != 0.0 ? x[1] : x[2]; }},
    {"complex", 2, [](const Arguments& x) { return Complex(x[0].real(), x[1].real()); }},
    {"polar", 2, [](const Arguments& x) { return x[0].real() * std::exp(kI * x[1].real()); }},
    {"real", 1, [](const Arguments& x) { return Complex(x[0].real()); }},
    {"imag", 1, [](const Arguments& x) { return Complex(x[0].imag()); }},
    {"abs", 1, [](const Arguments& x) { return Complex(std::abs(x[0])); }},
    {"conj _conj conj_physical", 1, [](const Arguments& x) { return std::conj(x[0]); }},
    {"neg", 1, [](const Arguments& x) { return -x[0]; }},
    {"exp", 1, [](const Arguments& x) { return std::exp(x[0]); }},
    {"add", 3, [](const Arguments& x) { return x[0] + x[2].real() * x[1]; }},
    {"sub", 3, [](const Arguments& x) { return x[0] - x[2].real() * x[1]; }},
    {"mul", 2, [](const Arguments& x) { return x[0] * x[1]; }},
    {"div", 2, [](const Arguments& x) { return x[0] / x[1]; }},
};

void RunFormula(const Formula& formula, const Call& call, Tensors& t) {
  std::array<std::array<Tensor, 2>, std::tuple_size_v<Arguments>> parts;
  for (int i = 0; i < formula.arity; ++i) {
    const Tensor& argument = t.In(Operand(call.schema().arguments[i].name));
    parts[i] = {PartOf(argument, 0), PartOf(argument, 1)};
  }
  int64_t next = 0;
  ForEachIndex(t.Out().shape(), [&](const IntList& index) {
    Arguments x;
    for (int i = 0; i < formula.arity; ++i) {
      x[i] = {parts[i][0].Broadcast(index), parts[i][1].Broadcast(index)};
    }
    Store(formula.evaluate(x), next++, t.Out());
  });
}

// ---- Ops that only move or add up the elements of their floating inputs, and so treat the real
// and the imaginary parts alike and apart.

constexpr std::string_view kPartwise =
    "expand expand_copy permute transpose transpose_ t t_ slice slice_backward narrow select "
    "select_backward split split_with_sizes unbind stack cat repeat repeat_interleave flip roll "
    "index index_select gather sum";

void RunOnEachPart(const KernelFn& kernel, const Call& call, Tensors& t) {
  // Integers are indices to some of these ops, and values to others.
  const bool takes_indices = call.Has("index") || call.Has("indices");
  std::array<SlotData, 2> results;
  for (int part = 0; part < 2; ++part) {
    SlotData inputs = t.inputs();
    for (std::optional<Tensor>& input : inputs) {
      if (input && (IsFloating(input->dtype()) || !takes_indices)) input = PartOf(*input, part);
    }
    Tensors apart(call, inputs, t.seed());
    for (std::optional<Tensor>& output : apart.outputs()) {
      if (!IsComplex(output->dtype())) Refuse("this kernel makes no real numbers of complex ones");
      output = Tensor(output->shape());
    }
    kernel(call, apart);
    results[part] = std::move(apart.outputs());
  }
  for (int result = 0; result < call.outputs().size(); ++result) {
    for (int64_t i = 0; i < t.Out(result).elements(); ++i) {
      Store({(*results[0][result])[i], (*results[1][result])[i]}, i, t.Out(result));
    }
  }
}

}  // namespace

void ExtendToComplexNumbers(Kernels& kernels) {
  const auto real = std::make_shared<const Kernels>(kernels);
  std::map<std::string_view, const Formula*> formulas;  // Null for an op that works part by part.
  for (const std::string_view name : absl::StrSplit(kPartwise, ' ')) formulas[name] = nullptr;
  for (const Formula& formula : kFormulas) {
    for (const std::string_view name : absl::StrSplit(formula.names, ' '))
      formulas[name] = &formula;
  }
  for (const std::string_view id : real->ids()) {
    const auto found = formulas.find(id.substr(0, id.find('.')));
    if (found == formulas.end()) continue;
    kernels.Add(id, [real, formula = found->second](const Call& call, Tensors& t) {
      const KernelFn& kernel = *real->Find(call.op());
      if (!HasComplex(call)) return kernel(call, t);
      formula != nullptr ? RunFormula(*formula, call, t) : RunOnEachPart(kernel, call, t);
    });
  }
}

}  // namespace shardwise
