#include "rules/movement/kernels.h"

namespace shardwise {
namespace {

// Where the element at `index` of the image with more pixels lies in the one with more channels.
IntList InChannels(IntList index, int64_t factor) {
  int64_t& channel = index.end()[-3];
  for (int64_t* place : {&index.end()[-2], &index.end()[-1]}) {
    channel = channel * factor + *place % factor;
    *place /= factor;
  }
  return index;
}

void PixelShuffle(const Call& call, Tensors& t) {
  ForEachIndex(t.Out().shape(), [&](const IntList& i) {
    t.Out().at(i) = t.In("self").at(InChannels(i, call.Int("upscale_factor")));
  });
}

void PixelUnshuffle(const Call& call, Tensors& t) {
  if (t.Out().elements() == 0 && t.Out().shape() != t.In("self").shape()) {
    Refuse("ATen leaves an empty tensor in the shape that it had");
  }
  ForEachIndex(t.In("self").shape(), [&](const IntList& i) {
    t.Out().at(InChannels(i, call.Int("downscale_factor"))) = t.In("self").at(i);
  });
}

}  // namespace

void AddPatchKernels(Kernels& kernels) {
  kernels.Add("pixel_shuffle", PixelShuffle);
  kernels.Add("pixel_unshuffle", PixelUnshuffle);
}

}  // namespace shardwise
