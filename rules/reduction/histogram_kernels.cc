// The kernels of histogram.cc.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "rules/reduction/kernels.h"

namespace shardwise {
namespace {

void Histc(const Call& call, Tensors& t) {
  const absl::Span<const double> values = t.In("self").values();
  double low = call.Float("min");
  double high = call.Float("max");
  if (low == high && !values.empty()) {
    low = std::ranges::min(values);
    high = std::ranges::max(values);
  }
  if (low == high) {
    low -= 1;
    high += 1;
  }
  if (!std::isfinite(high - low)) Refuse("the range of the bins is not finite");
  const int64_t bins = call.Int("bins");
  for (const double x : values) {
    if (x >= low && x <= high) ++t.Out()[std::min(bins - 1.0, (x - low) * bins / (high - low))];
  }
}

void Bincount(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  for (int64_t i = 0; i < self.elements(); ++i) {
    if (!(self[i] >= 0 && self[i] < t.Out().elements())) {
      Refuse(absl::StrCat("the value ", self[i], " is outside the ", t.Out().elements(),
                          " bins; give their count as 'minlength' or in 'outputs'"));
    }
    t.Out()[self[i]] += call.Has("weights") ? t.In("weights")[i] : 1;
  }
}

void Bucketize(const Call& call, Tensors& t) {
  const Tensor& self = t.In("self");
  const bool right = call.Bool("right");
  for (int64_t i = 0; i < self.elements(); ++i) {
    for (const double boundary : t.In("boundaries").values()) {
      const bool is_above = right ? boundary > self[i] : boundary >= self[i];
      if (!is_above) ++t.Out()[i];
    }
  }
}

}  // namespace

void AddHistogramKernels(Kernels& kernels) {
  kernels.Add("histc", Histc);
  kernels.Add("bincount", Bincount);
  kernels.Add("bucketize.Tensor", Bucketize);
}

}  // namespace shardwise
