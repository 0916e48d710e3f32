// Ops that trade the pixels of each patch of an image for channels, or the reverse.
#include <string>
#include <utility>

#include "rules/movement/dims.h"
#include "rules/movement/ops.h"

namespace shardwise {
namespace {

// The channels, the height and the width.
constexpr int kImageDims = 3;

bool Enlarges(const Call& call) { return call.Has("upscale_factor"); }

absl::Status InferShuffle(Call& call) {
  constexpr int64_t kLargestFactor = int64_t{1} << 20;
  const std::string& name = call.schema().arguments[1].name;
  const int64_t factor = call.Int(name);
  RETURN_IF_ERROR(ExpectAtLeastDims(call, "self", kImageDims));
  if (factor < 1 || factor > kLargestFactor) {
    return BadArgument(call, name, absl::StrCat("a factor from 1 to ", kLargestFactor));
  }
  Shape shape = call.Tensor("self").shape;
  for (int dim = -kImageDims; dim < 0; ++dim) {
    const bool is_channels = dim == -kImageDims;
    const int64_t ratio = is_channels ? factor * factor : factor;
    int64_t& size = shape.end()[dim];
    if (is_channels != Enlarges(call)) {
      size = ElementCount({size, ratio});
    } else if (size % ratio == 0) {
      size /= ratio;
    } else {
      return BadArgument(call, "self", absl::StrCat("a multiple of ", ratio, " on dim ", dim));
    }
  }
  call.AddOutput(std::move(shape), call.Tensor("self").dtype);
  return absl::OkStatus();
}

void Shuffle(const Call& call, Strategies& s) {
  for (int dim = 0; dim < call.output().dims(); ++dim) {
    RowBuilder row = CarrySplit(s, dim, dim).Aligned("self", call.output().shape[dim]);
    // ATen's pixel_unshuffle leaves an empty tensor in the shape that it had.
    if (!Enlarges(call)) row.NonEmpty("self");
  }
  s.Selects({"self"});
}

}  // namespace

void AddPatchOps(OpList& ops) {
  ops.push_back({.schema = "aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor",
                 .infer = InferShuffle,
                 .rule = Shuffle,
                 .samples = {"f32[2,8,3,2], 2"}});
  ops.push_back({.schema = "aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor",
                 .infer = InferShuffle,
                 .rule = Shuffle,
                 .samples = {"f32[3,2,4,6], 2"}});
}

}  // namespace shardwise
