// Kernels of creation.cc and random.cc.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "rules/elementwise/kernels.h"
#include "rules/elementwise/random.h"

namespace shardwise {
namespace {

void Fill(Tensors& t, double value) { std::ranges::fill(t.Out().values(), value); }

void Arange(const Call& call, Tensors& t) {
  Tensor& out = t.Out();
  const auto term = [&](std::string_view name, double otherwise) {
    const double value = call.FloatOr(name, otherwise);
    return IsInteger(out.dtype()) ? std::trunc(value) : value;
  };
  const double start = term("start", 0);
  const double step = term("step", 1);
  for (int64_t i = 0; i < out.elements(); ++i) out[i] = start + i * step;
}

void Eye(const Call& /*call*/, Tensors& t) {
  Tensor& out = t.Out();
  for (int64_t i = 0; i < std::min(out.size(0), out.size(1)); ++i) out.at({i, i}) = 1;
}

// ---- Random numbers.

// SplitMix64's output function.
uint64_t Mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Number `counter` of the seed's stream, strictly between 0 and 1.
double UniformAt(uint64_t seed, uint64_t counter) {
  return ((Mix(Mix(seed) + (counter + 1) * 0x9e3779b97f4a7c15) >> 12) + 0.5) * 0x1p-52;
}

// The least count whose cumulative probability reaches `u`.
double PoissonCount(double u, double rate) {
  if (rate > 500) Refuse("a Poisson rate is too large to simulate");
  int count = 0;
  double chance = std::exp(-rate);
  while (u > chance && chance > 0) {
    u -= chance;
    chance *= rate / ++count;
  }
  return count;
}

// From the two uniform numbers `u` and `v`, and the parameters `a` and `b`.
double Sample(std::string_view distribution, double u, double v, double a, double b) {
  using std::numbers::pi;
  if (distribution == "bernoulli") return u < a ? 1 : 0;
  if (distribution == "uniform") return a + (b - a) * u;
  if (distribution == "randint") return a + std::floor((b - a) * u);
  if (distribution == "exponential") return -std::log(u) / a;
  if (distribution == "geometric") return std::ceil(std::log(u) / std::log1p(-a));
  if (distribution == "poisson") return PoissonCount(u, a);
  if (distribution == "cauchy") return a + b * std::tan(pi * (u - 0.5));
  const double normal = a + b * std::sqrt(-2 * std::log(u)) * std::cos(2 * pi * v);
  return distribution == "log_normal" ? std::exp(normal) : normal;
}

Tensor Draw(std::string_view distribution, const Tensor& first, const Tensor& second,
            const Piece& piece, const Shape& whole, uint64_t seed) {
  Tensor values(piece.shape);
  ForEachIndex(piece.shape, [&](const IntList& index) {
    uint64_t position = 0;
    for (int dim = 0; dim < index.size(); ++dim) {
      position = position * whole[dim] + piece.offsets[dim] + index[dim];
    }
    values.at(index) =
        Sample(distribution, UniformAt(seed, 2 * position), UniformAt(seed, 2 * position + 1),
               first.Broadcast(index), second.Broadcast(index));
  });
  return values;
}

Tensor DrawWhole(std::string_view distribution, const Tensor& first, const Tensor& second,
                 Tensors& t) {
  const Shape& shape = t.Out().shape();
  return Draw(distribution, first, second, {IntList(shape.size(), 0), shape}, shape, t.seed());
}

Tensor Number(double value) { return {{}, DType::kFloat64, {value}}; }

void Random(const Call& call, Tensors& t, const Distribution& distribution) {
  const auto read = [&](const Distribution::Argument& argument) {
    return call.Has(argument.name) ? t.In(argument.name) : Number(argument.otherwise);
  };
  t.Out() = DrawWhole(distribution.name, read(distribution.first), read(distribution.second), t);
}

void Dropout(const Call& call, Tensors& t) {
  const bool drops = DropsAtRandom(call);
  const double scale = drops ? DropoutScale(call) : 1;
  const Tensor mask = DrawWhole("bernoulli", Number(drops ? 1 - call.Float("p") : 1), Number(0), t);
  const Tensor& input = t.In("input");
  for (int64_t i = 0; i < mask.elements(); ++i) t.Out(0)[i] = input[i] * mask[i] * scale;
  t.Out(1) = mask;
}

void DrawPiece(const Call& call, Tensors& t) {
  t.Out() = Draw(call.String("distribution"), t.In("first"), t.In("second"),
                 {call.Ints("offsets"), call.Ints("size")}, call.Ints("whole_size"), t.seed());
}

}  // namespace

void AddCreationKernels(Kernels& kernels) {
  kernels.Add({"zeros", "new_zeros", "empty.memory_format", "empty_strided", "new_empty",
               "new_empty_strided"},
              [](const Call& /*call*/, Tensors& t) { Fill(t, 0); });
  kernels.Add({"ones", "new_ones"}, [](const Call& /*call*/, Tensors& t) { Fill(t, 1); });
  kernels.Add({"full", "new_full"},
              [](const Call& call, Tensors& t) { Fill(t, call.Float("fill_value")); });
  kernels.Add("scalar_tensor", [](const Call& call, Tensors& t) { Fill(t, call.Float("s")); });
  kernels.Add({"arange", "arange.start", "arange.start_step"}, Arange);
  kernels.Add({"eye", "eye.m"}, Eye);
}

void AddRandomKernels(Kernels& kernels) {
  for (const RandomOp& op : RandomOps()) {
    kernels.Add(op.id, [&op](const Call& call, Tensors& t) { Random(call, t, *op.distribution); });
  }
  kernels.Add("native_dropout", Dropout);
  kernels.Add("shardwise.draw", DrawPiece);
}

}  // namespace shardwise
