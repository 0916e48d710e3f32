// Pooling and upsampling. Along each spatial dim, each result element reads a few weighted elements
// of the source, its taps. An op says what they are, and its gradient runs them backwards.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "rules/contraction/kernels.h"
#include "rules/contraction/window.h"

namespace shardwise {
namespace {

struct Tap {
  int64_t position = 0;
  double weight = 1;
};

using Taps = std::vector<Tap>;

// Spatial dim number `dim` of `spatial`, which the op takes from size `from` to size `to`.
struct Line {
  int dim = 0;
  int spatial = 0;
  int64_t from = 0;
  int64_t to = 0;
};

// The taps of result element `i`.
using TapsFn = Taps (*)(const Call& call, const Line& line, int64_t i);

// ---- The taps of pools.

// Weighs by the count of the window's elements, as an average does.
Taps Sliding(const Call& call, const Line& line, int64_t i) {
  const Window window = PoolWindow(call, line.dim);
  const int64_t start = window.Position(i, 0);
  // How many elements of the window lie before `position`.
  const auto before = [&](int64_t position) {
    return std::min(CeilDiv(std::max<int64_t>(position - start, 0), window.dilation), window.size);
  };
  Taps taps;
  for (int64_t offset = before(0); offset < before(line.from); ++offset) {
    taps.push_back({window.Position(i, offset)});
  }
  const bool counts_padding = call.Has("count_include_pad") && call.Bool("count_include_pad");
  double divisor = counts_padding ? before(line.from + window.padding) : taps.size();
  if (call.Has("divisor_override")) divisor = line.dim == 0 ? call.Int("divisor_override") : 1;
  for (Tap& tap : taps) tap.weight = 1 / divisor;
  return taps;
}

Taps Adaptive(const Call& /*call*/, const Line& line, int64_t i) {
  const int64_t start = i * line.from / line.to;
  const int64_t end = CeilDiv((i + 1) * line.from, line.to);
  Taps taps;
  for (int64_t at = start; at < end; ++at) taps.push_back({at, 1.0 / (end - start)});
  return taps;
}

// ---- The taps of resizing.

bool AlignsCorners(const Call& call) {
  return call.Has("align_corners") && call.Bool("align_corners");
}

// Source elements for each result element.
double Ratio(const Call& call, const Line& line) {
  if (AlignsCorners(call)) return line.to > 1 ? (line.from - 1.0) / (line.to - 1.0) : 0;
  const std::string_view name = line.spatial == 1              ? "scales"
                                : line.dim == line.spatial - 1 ? "scales_w"
                                : line.dim == line.spatial - 2 ? "scales_h"
                                                               : "scales_d";
  const double scale = call.FloatOr(name, 0);
  // Any larger ratio reads the same elements, and could overflow.
  constexpr double kLargest = 0x1p40;
  return scale > 0 ? std::min(1 / scale, kLargest) : static_cast<double>(line.from) / line.to;
}

int64_t Clamped(double position, const Line& line) {
  return static_cast<int64_t>(std::clamp<double>(std::floor(position), 0, line.from - 1));
}

// ATen finds the nearest element in float32, whatever the tensor's dtype.
Taps Nearest(const Call& call, const Line& line, int64_t i) {
  if (line.to == line.from || line.to == 2 * line.from) return {{i * line.from / line.to}};
  return {{Clamped(static_cast<float>(i) * static_cast<float>(Ratio(call, line)), line)}};
}

Taps NearestExact(const Call& call, const Line& line, int64_t i) {
  return {{Clamped((static_cast<float>(i) + 0.5F) * static_cast<float>(Ratio(call, line)), line)}};
}

double Triangle(double x) { return std::max(1 - std::abs(x), 0.0); }

// Keys' cubic, whose slope at 1 is `a`.
double Keys(double a, double x) {
  x = std::abs(x);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

double SharpCubic(double x) { return Keys(-0.75, x); }
double SoftCubic(double x) { return Keys(-0.5, x); }

double Lanczos(double x) {
  const auto sinc = [](double y) { return y == 0 ? 1 : std::sin(y) / y; };
  return std::abs(x) < 3 ? sinc(std::numbers::pi * x) * sinc(std::numbers::pi * x / 3) : 0;
}

// Samples `Filter`, which is zero past `kRadius`. The border element repeats outwards.
template <double (*Filter)(double), int kRadius>
Taps Interpolated(const Call& call, const Line& line, int64_t i) {
  if (kRadius == 1 && line.from == line.to) return {{i}};
  const double ratio = Ratio(call, line);
  const double centre =
      std::min<double>(AlignsCorners(call) ? ratio * i : ratio * (i + 0.5) - 0.5, line.from);
  Taps taps;
  for (int offset = 1 - kRadius; offset <= kRadius; ++offset) {
    const double at = std::floor(centre) + offset;
    taps.push_back({Clamped(at, line), Filter(at - centre)});
  }
  return taps;
}

// When shrinking, the filter widens to cover every source element. It is cut off at the border.
template <double (*Filter)(double), int kRadius>
Taps Antialiased(const Call& call, const Line& line, int64_t i) {
  if (line.from == line.to) return {{i}};
  const double centre = Ratio(call, line) * (i + 0.5);
  const double width = std::max(Ratio(call, line), 1.0);
  const int64_t last = Clamped(centre + kRadius * width, line);
  Taps taps;
  double total = 0;
  for (int64_t at = Clamped(centre - kRadius * width, line); at <= last; ++at) {
    taps.push_back({at, Filter((at + 0.5 - centre) / width)});
    total += taps.back().weight;
  }
  for (Tap& tap : taps) tap.weight /= total == 0 ? 1 : total;
  return taps;
}

// ---- Running taps.

// Which taps, on how many spatial dims.
struct Sampler {
  TapsFn taps;
  int spatial;

  int64_t PlaneSize(const Tensor& tensor) const {
    return ElementCount(absl::MakeConstSpan(tensor.shape()).last(spatial));
  }

  // Calls `visit(position in result, start of its plane in source, taps within that plane)`.
  void ForEach(const Call& call, const Tensor& source, const Tensor& result,
               absl::FunctionRef<void(int64_t, int64_t, const Taps&)> visit) const {
    if (result.elements() == 0) return;
    const int64_t source_plane = PlaneSize(source);
    const int64_t result_plane = PlaneSize(result);
    int64_t position = 0;
    ForEachIndex({result.shape().end() - spatial, result.shape().end()}, [&](const IntList& i) {
      Taps combined = {{}};
      for (int dim = 0; dim < spatial; ++dim) {
        const Line line = {dim, spatial, source.size(dim - spatial), result.size(dim - spatial)};
        const Taps along = taps(call, line, i[dim]);
        for (const Tap& outer : std::exchange(combined, {})) {
          for (const Tap& tap : along) {
            combined.push_back(
                {outer.position * line.from + tap.position, outer.weight * tap.weight});
          }
        }
      }
      for (int64_t plane = 0; plane < result.elements() / result_plane; ++plane) {
        visit(plane * result_plane + position, plane * source_plane, combined);
      }
      ++position;
    });
  }
};

// Bytes are pixels, which round and saturate. Other integers truncate, but not for round-off.
double Stored(DType dtype, double sum) {
  if (dtype == DType::kUInt8) return std::clamp(std::round(sum), 0.0, 255.0);
  return IsFloating(dtype) ? sum : sum + std::copysign(1e-9, sum);
}

KernelFn Weigh(Sampler sampler) {
  return [sampler](const Call& call, Tensors& t) {
    const Tensor& self = t.In("self");
    Tensor& out = t.Out();
    sampler.ForEach(call, self, out, [&](int64_t position, int64_t plane, const Taps& taps) {
      double sum = 0;
      for (const Tap& tap : taps) sum += tap.weight * self[plane + tap.position];
      out[position] = Stored(self.dtype(), sum);
    });
  };
}

KernelFn WeighBackward(Sampler sampler) {
  return [sampler](const Call& call, Tensors& t) {
    const Tensor& grad = t.In("grad_output");
    Tensor& out = t.Out();
    sampler.ForEach(call, out, grad, [&](int64_t position, int64_t plane, const Taps& taps) {
      for (const Tap& tap : taps) out[plane + tap.position] += tap.weight * grad[position];
    });
  };
}

// The first of equal maxima wins, and a NaN wins over any number.
KernelFn Max(Sampler sampler) {
  return [sampler](const Call& call, Tensors& t) {
    const Tensor& self = t.In("self");
    sampler.ForEach(call, self, t.Out(), [&](int64_t position, int64_t plane, const Taps& taps) {
      double best = -std::numeric_limits<double>::infinity();
      int64_t index = taps.empty() ? 0 : taps[0].position;
      for (const Tap& tap : taps) {
        const double value = self[plane + tap.position];
        if (value <= best || (std::isnan(best) && !std::isnan(value))) continue;
        best = value;
        index = tap.position;
      }
      t.Out(0)[position] = best;
      if (call.outputs().size() == 2) t.Out(1)[position] = index;
    });
  };
}

KernelFn MaxBackward(Sampler sampler) {
  return [sampler](const Call&, Tensors& t) {
    const Tensor& grad = t.In("grad_output");
    const Tensor& indices = t.In("indices");
    if (grad.elements() == 0) return;
    const int64_t steps = sampler.PlaneSize(grad);
    const int64_t size = sampler.PlaneSize(t.Out());
    Tensor planes = t.Out().View({grad.elements() / steps, size});
    for (int64_t i = 0; i < grad.elements(); ++i) {
      planes.at({i / steps, static_cast<int64_t>(indices[i])}) += grad[i];
    }
  };
}

void AddWithBackward(std::string_view name, Sampler sampler, Kernels& kernels) {
  kernels.Add(name, Weigh(sampler));
  kernels.Add(absl::StrCat(name, "_backward"), WeighBackward(sampler));
}

void AddPools(int spatial, Kernels& kernels) {
  const auto name = [spatial](std::string_view stem, std::string_view suffix = "") {
    return absl::StrCat(stem, "_pool", spatial, "d", suffix);
  };
  const Sampler sliding = {Sliding, spatial};
  const Sampler adaptive = {Adaptive, spatial};
  kernels.Add(name("avg"), Weigh(sliding));
  kernels.Add({name("max"), name("max", "_with_indices")}, Max(sliding));
  kernels.Add(name("adaptive_avg"), Weigh(adaptive));
  kernels.Add(name("adaptive_max"), Max(adaptive));
  if (spatial == 1) return;
  kernels.Add(name("avg", "_backward"), WeighBackward(sliding));
  kernels.Add(name("max", "_with_indices_backward"), MaxBackward(sliding));
  kernels.Add(name("adaptive_max", "_backward"), MaxBackward(adaptive));
  AddWithBackward(name("_adaptive_avg"), adaptive, kernels);
}

}  // namespace

void AddResamplingKernels(Kernels& kernels) {
  for (int spatial = 1; spatial <= 3; ++spatial) {
    AddPools(spatial, kernels);
    AddWithBackward(absl::StrCat("upsample_nearest", spatial, "d"), {Nearest, spatial}, kernels);
    AddWithBackward(absl::StrCat("_upsample_nearest_exact", spatial, "d"), {NearestExact, spatial},
                    kernels);
  }
  AddWithBackward("upsample_linear1d", {Interpolated<Triangle, 1>, 1}, kernels);
  AddWithBackward("upsample_bilinear2d", {Interpolated<Triangle, 1>, 2}, kernels);
  AddWithBackward("upsample_trilinear3d", {Interpolated<Triangle, 1>, 3}, kernels);
  AddWithBackward("upsample_bicubic2d", {Interpolated<SharpCubic, 2>, 2}, kernels);
  AddWithBackward("_upsample_bilinear2d_aa", {Antialiased<Triangle, 1>, 2}, kernels);
  AddWithBackward("_upsample_bicubic2d_aa", {Antialiased<SoftCubic, 2>, 2}, kernels);
  AddWithBackward("_upsample_lanczos2d_aa", {Antialiased<Lanczos, 3>, 2}, kernels);
}

}  // namespace shardwise
