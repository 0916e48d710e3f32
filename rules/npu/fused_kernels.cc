// Kernels of torch_npu's fused ops.
#include <cmath>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/op/infer.h"
#include "rules/npu/kernels.h"

namespace shardwise {
namespace {

using npu::kFastGeluSlope;
using npu::Sigmoid;

void Normalise(const Call& call, Tensors& t, const Tensor& x) {
  const Tensor& gamma = t.In("gamma");
  const int64_t width = gamma.elements();
  Tensor& rstd = t.Out(1);
  for (int64_t i = 0; i < x.elements(); ++i) {
    rstd[i / width] += x[i] * x[i] / static_cast<double>(width);
  }
  for (double& value : rstd.values()) value = 1 / std::sqrt(value + call.Float("epsilon"));
  for (int64_t i = 0; i < x.elements(); ++i) {
    t.Out(0)[i] = x[i] * rstd[i / width] * gamma[i % width];
  }
}

void RmsNorm(const Call& call, Tensors& t) { Normalise(call, t, t.In("input")); }

void AddRmsNorm(const Call& call, Tensors& t) {
  for (const char* term : {"x1", "x2"}) npu::AddTimes(1, t.In(term).values(), t.Out(2).values());
  Normalise(call, t, t.Out(2));
}

void RmsNormBackward(const Call& /*call*/, Tensors& t) {
  const Tensor& dy = t.In("dy");
  const Tensor& x = t.In("input");
  const Tensor& gamma = t.In("gamma");
  const Tensor& rstd = t.In("rstd");
  const int64_t width = gamma.elements();
  const auto normalised = [&](int64_t i) { return x[i] * rstd[i / width]; };
  Tensor projection(rstd.shape());
  for (int64_t i = 0; i < x.elements(); ++i) {
    projection[i / width] += dy[i] * gamma[i % width] * normalised(i) / static_cast<double>(width);
    t.Out(1)[i % width] += dy[i] * normalised(i);
  }
  for (int64_t i = 0; i < x.elements(); ++i) {
    t.Out(0)[i] =
        rstd[i / width] * (dy[i] * gamma[i % width] - normalised(i) * projection[i / width]);
  }
}

void FastGelu(const Call& /*call*/, Tensors& t) {
  const Tensor& x = t.In("input");
  for (int64_t i = 0; i < x.elements(); ++i) t.Out()[i] = x[i] * Sigmoid(kFastGeluSlope * x[i]);
}

void FastGeluBackward(const Call& /*call*/, Tensors& t) {
  const Tensor& grad = t.In("grad");
  const Tensor& x = t.In("input");
  for (int64_t i = 0; i < x.elements(); ++i) {
    const double sigmoid = Sigmoid(kFastGeluSlope * x[i]);
    t.Out()[i] = grad[i] * sigmoid * (1 + kFastGeluSlope * x[i] * (1 - sigmoid));
  }
}

// Visits each index of `half`, which is a gate's too, with the index of the gate's value.
void ForEachGate(const Call& call, const Tensor& half,
                 absl::FunctionRef<void(Index gate, Index value)> visit) {
  const int dim = WrapDim(call.Int("dim"), half.dims());
  ForEachIndex(half.shape(), [&](const IntList& gate) {
    IntList value = gate;
    value[dim] += half.size(dim);
    visit(gate, value);
  });
}

void Swiglu(const Call& call, Tensors& t) {
  const Tensor& x = t.In("input");
  ForEachGate(call, t.Out(), [&](Index gate, Index value) {
    t.Out().at(gate) = x.at(gate) * Sigmoid(x.at(gate)) * x.at(value);
  });
}

void SwigluBackward(const Call& call, Tensors& t) {
  const Tensor& x = t.In("input");
  const Tensor& grad = t.In("grad_output");
  ForEachGate(call, grad, [&](Index gate, Index value) {
    const double sigmoid = Sigmoid(x.at(gate));
    t.Out().at(gate) = grad.at(gate) * x.at(value) * sigmoid * (1 + x.at(gate) * (1 - sigmoid));
    t.Out().at(value) = grad.at(gate) * x.at(gate) * sigmoid;
  });
}

// By position: rotate(input)[own] is `sign` * input[partner], and `angle` is its place in r1 and
// r2.
struct Rotation {
  int64_t own;
  int64_t partner;
  int64_t angle;
  double sign;
};

void ForEachRotation(const Call& call, Tensors& t, absl::FunctionRef<void(const Rotation&)> visit) {
  const Tensor& x = t.In("input");
  const Tensor& r1 = t.In("r1");
  const int64_t distance = call.String("rotary_mode") == "half" ? x.size(-1) / 2 : 1;
  ForEachIndex(x.shape(), [&](const IntList& index) {
    const int64_t own = x.PositionOf(index);
    const bool is_first = index.back() / distance % 2 == 0;
    visit({.own = own,
           .partner = is_first ? own + distance : own - distance,
           .angle = npu::BroadcastPosition(r1, index),
           .sign = is_first ? -1.0 : 1.0});
  });
}

void Rotary(const Call& call, Tensors& t) {
  const Tensor& x = t.In("input");
  const Tensor& r1 = t.In("r1");
  const Tensor& r2 = t.In("r2");
  const Tensor* matrix = call.Has("rotate") ? &t.In("rotate") : nullptr;
  ForEachRotation(call, t, [&](const Rotation& r) {
    double rotated = matrix == nullptr ? r.sign * x[r.partner] : 0;
    const int64_t column = r.own % x.size(-1);
    for (int64_t i = 0; matrix != nullptr && i < x.size(-1); ++i) {
      rotated += x[r.own - column + i] * matrix->at({i, column});
    }
    t.Out()[r.own] = x[r.own] * r1[r.angle] + rotated * r2[r.angle];
  });
}

void RotaryBackward(const Call& call, Tensors& t) {
  const Tensor& grad = t.In("grad");
  const Tensor& x = t.In("input");
  const Tensor& r1 = t.In("r1");
  const Tensor& r2 = t.In("r2");
  ForEachRotation(call, t, [&](const Rotation& r) {
    t.Out(0)[r.own] += grad[r.own] * r1[r.angle];
    t.Out(0)[r.partner] += grad[r.own] * r.sign * r2[r.angle];
    t.Out(1)[r.angle] += grad[r.own] * x[r.own];
    t.Out(2)[r.angle] += grad[r.own] * r.sign * x[r.partner];
  });
}

}  // namespace

void AddNpuFusedKernels(Kernels& kernels) {
  kernels.Add("npu.npu_rms_norm", RmsNorm);
  kernels.Add("npu.npu_rms_norm_backward", RmsNormBackward);
  kernels.Add("npu.npu_add_rms_norm", AddRmsNorm);
  kernels.Add({"npu.fast_gelu", "npu.npu_fast_gelu"}, FastGelu);
  kernels.Add("npu.npu_fast_gelu_backward", FastGeluBackward);
  kernels.Add("npu.npu_swiglu", Swiglu);
  kernels.Add("npu.npu_swiglu_backward", SwigluBackward);
  kernels.Add("npu.npu_rotary_mul", Rotary);
  kernels.Add("npu.npu_rotary_mul_backward", RotaryBackward);
}

}  // namespace shardwise
