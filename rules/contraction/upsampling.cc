// Resizing over one to three spatial dims, and its gradient. `output_size` fixes where every result
// element samples from, so only batch and channels are split.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/op/infer.h"
#include "engine/op/strategies.h"
#include "rules/contraction/ops.h"
#include "rules/contraction/window.h"

namespace shardwise {
namespace {

struct Resize {
  std::string_view name;
  int spatial = 2;
  bool copies = false;  // Takes the nearest element, where the others weigh several.
};

constexpr auto kResizes = std::to_array<Resize>({
    {"upsample_nearest1d", 1, true},
    {"upsample_nearest2d", 2, true},
    {"upsample_nearest3d", 3, true},
    {"_upsample_nearest_exact1d", 1, true},
    {"_upsample_nearest_exact2d", 2, true},
    {"_upsample_nearest_exact3d", 3, true},
    {"upsample_linear1d", 1},
    {"upsample_bilinear2d", 2},
    {"upsample_trilinear3d", 3},
    {"upsample_bicubic2d", 2},
    {"_upsample_bilinear2d_aa", 2},
    {"_upsample_bicubic2d_aa", 2},
    {"_upsample_lanczos2d_aa", 2},
});

// `shape` with its spatial dims resized.
absl::StatusOr<Shape> Resized(const Call& call, int spatial, Shape shape) {
  const IntList& sizes = call.Ints("output_size");
  if (sizes.size() != spatial) {
    return BadArgument(call, "output_size", absl::StrCat("a list of ", spatial));
  }
  RETURN_IF_ERROR(CheckPerDim(call, "output_size", spatial, 1));
  std::copy(sizes.begin(), sizes.end(), shape.end() - spatial);
  return shape;
}

absl::Status InferForward(Call& call, int spatial) {
  const TensorSpec& self = call.Tensor("self");
  RETURN_IF_ERROR(ExpectDims(call, "self", spatial + 2));
  RETURN_IF_ERROR(ExpectFilledFrom(call, "self", 1));
  if (self.dtype != DType::kUInt8) RETURN_IF_ERROR(ExpectFloating(call, "self"));
  ASSIGN_OR_RETURN(Shape shape, Resized(call, spatial, self.shape));
  call.AddOutput(std::move(shape), self.dtype);
  return absl::OkStatus();
}

absl::Status InferBackward(Call& call, int spatial) {
  const IntList& input = call.Ints("input_size");
  if (input.size() != spatial + 2 || *std::min_element(input.begin() + 2, input.end()) < 1) {
    return BadArgument(call, "input_size",
                       absl::StrCat("a batch, channels and ", spatial, " positive sizes"));
  }
  ASSIGN_OR_RETURN(const Shape shape, Resized(call, spatial, input));
  RETURN_IF_ERROR(ExpectShape(call, "grad_output", shape));
  RETURN_IF_ERROR(ExpectFloating(call, "grad_output"));
  call.AddOutput(input, call.Tensor("grad_output").dtype);
  return absl::OkStatus();
}

// The arguments that close the schema of both directions, and the result.
std::string SchemaTail(const Resize& resize) {
  return absl::StrCat(resize.copies ? "" : "bool align_corners, ",
                      resize.spatial == 1
                          ? "float? scales=None"
                          : "{float? scales_d=None,float? scales_h=None,float? scales_w=None}",
                      ") -> Tensor");
}

// Calls that enlarge and shrink, with the scales implied and stated.
std::vector<std::string> Samples(const Resize& resize, std::string_view sizes) {
  return {absl::StrCat(sizes, resize.copies ? "" : ", True"),
          absl::StrCat(sizes, resize.copies ? "" : ", False", ", {1.5,0.75,1.75}")};
}

OpDef Forward(Resize resize) {
  return {
      .schema = absl::StrCat("aten::", resize.name, "(Tensor self, SymInt[#] output_size, ",
                             SchemaTail(resize)),
      .infer = [resize](Call& call) { return InferForward(call, resize.spatial); },
      .rule =
          [resize](const Call& call, Strategies& s) {
            SplitPlanes(call, resize.spatial, /*first_filled=*/1, s);
            if (resize.copies) {
              s.Selects({"self"});
            } else if (IsFloating(call.output().dtype)) {
              s.LinearIn({"self"});
            }
          },
      .forms = {absl::StrCat(resize.name, ".out")},
      .samples = Samples(resize, "f32[3,2,{1,4,3}], [{2,3,5}]"),
  };
}

OpDef Backward(Resize resize) {
  return {
      .schema = absl::StrCat("aten::", resize.name,
                             "_backward(Tensor grad_output, SymInt[#] output_size, SymInt[",
                             resize.spatial + 2, "] input_size, ", SchemaTail(resize)),
      .infer = [resize](Call& call) { return InferBackward(call, resize.spatial); },
      .rule =
          [resize](const Call& call, Strategies& s) {
            SplitPlanes(call, resize.spatial, /*first_filled=*/2, s);
            s.LinearIn({"grad_output"});
          },
      .size_argument = "input_size",
      .samples = Samples(resize, "f32[3,2,{2,3,5}], [{2,3,5}], [3,2,{1,4,3}]"),
  };
}

}  // namespace

void AddUpsamplingOps(OpList& ops) {
  for (const Resize& resize : kResizes) {
    ops.push_back(ForDims(resize.spatial, Forward(resize)));
    ops.push_back(ForDims(resize.spatial, Backward(resize)));
  }
}

}  // namespace shardwise
