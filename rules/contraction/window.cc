#include "rules/contraction/window.h"

#include <algorithm>
#include <limits>
#include <string>

#include "engine/op/infer.h"
#include "engine/op/strategies.h"

namespace shardwise {
namespace {

// Holds any size times any stride or dilation.
using Wide = __int128_t;

int64_t Saturated(Wide count) {
  return static_cast<int64_t>(std::clamp<Wide>(count, 0, std::numeric_limits<int64_t>::max()));
}

Wide Extent(const Window& window) { return Wide{window.size - 1} * window.dilation + 1; }

void SpellOut(int spatial, std::string& text) {
  std::replace(text.begin(), text.end(), '#', static_cast<char>('0' + spatial));
  for (size_t close = text.find('}'); close != std::string::npos; close = text.find('}')) {
    const size_t open = text.find('{');
    size_t start = close;
    for (int i = 0; i < spatial; ++i) start = text.find_last_of(",{", start - 1);
    text.erase(close, 1).erase(open, start + 1 - open);
  }
}

}  // namespace

int64_t Window::Steps(int64_t length, bool ceil_mode) const {
  const Wide room = Wide{length} + 2 * padding - Extent(*this) + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  const Wide last = room / stride;
  const bool starts_past_the_end = ceil_mode && last * stride >= Wide{length} + padding;
  return Saturated(starts_past_the_end ? last : last + 1);
}

int64_t Window::Span(int64_t steps, int64_t extra) const {
  return Saturated(Wide{steps - 1} * stride - 2 * padding + Extent(*this) + extra);
}

bool Window::Tiles(int64_t length, int64_t steps) const {
  return padding == 0 && Extent(*this) <= stride && Wide{steps} * stride == length;
}

Window ConvolutionWindow(const Call& call, int dim) {
  return {.size = call.Tensor("weight").size(dim + 2),
          .stride = PerDim(call.Ints("stride"), dim),
          .padding = PerDim(call.Ints("padding"), dim),
          .dilation = PerDim(call.Ints("dilation"), dim)};
}

Window PoolWindow(const Call& call, int dim) {
  const IntList& sizes = call.Ints("kernel_size");
  const IntList& strides = call.Ints("stride");
  return {.size = PerDim(sizes, dim),
          .stride = PerDim(strides.empty() ? sizes : strides, dim),
          .padding = PerDim(call.Ints("padding"), dim),
          .dilation = call.Has("dilation") ? PerDim(call.Ints("dilation"), dim) : 1};
}

absl::Status CheckPerDim(const Call& call, std::string_view name, int dims, int64_t least) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  const IntList& list = call.Ints(name);
  if (list.size() != 1 && list.size() != dims) {
    return BadArgument(call, name, dims == 1 ? "1 entry" : absl::StrCat("1 or ", dims, " entries"));
  }
  for (const int64_t entry : list) {
    if (entry >= least && entry <= kMost) continue;
    return BadArgument(call, name, absl::StrCat("entries from ", least, " to ", kMost));
  }
  return absl::OkStatus();
}

absl::Status ExpectFilledFrom(const Call& call, std::string_view tensor, int first) {
  const TensorSpec& spec = call.Tensor(tensor);
  for (int dim = first; dim < spec.dims(); ++dim) {
    if (spec.shape[dim] != 0) continue;
    return BadArgument(call, tensor, absl::StrCat("a size of at least 1 on dim ", dim));
  }
  return absl::OkStatus();
}

void SplitPlanes(const Call& call, int spatial, int first_filled, Strategies& s) {
  for (int dim = 0; dim < call.output().dims() - spatial; ++dim) {
    RowBuilder row = s.Row();
    for (int slot = 0; slot < call.slots().size(); ++slot) row.SetSlot(slot, Placement::Shard(dim));
    if (dim >= first_filled) row.NonEmpty(Result(0));
  }
}

OpDef ForDims(int spatial, OpDef pattern) {
  SpellOut(spatial, pattern.schema);
  for (std::string& form : pattern.forms) SpellOut(spatial, form);
  for (std::string& sample : pattern.samples) SpellOut(spatial, sample);
  return pattern;
}

}  // namespace shardwise
