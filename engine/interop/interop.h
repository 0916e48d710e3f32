// Layouts as Paddle, JAX and DTensor write them. Each function refuses what its target cannot
// express, and names it.
#ifndef SHARDWISE_ENGINE_INTEROP_INTEROP_H_
#define SHARDWISE_ENGINE_INTEROP_INTEROP_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/layout/tensor_spec.h"

namespace shardwise {

// The axis of this name, or else of this number.
absl::StatusOr<int> FindAxis(const Mesh& mesh, std::string_view name);

// The same elements in the same order, under the shape in which their strided splits are plain
// ones: [32, 8] placed S(0/4) is [4, 8, 8] placed S(1).
absl::StatusOr<TensorSpec> WithoutStrides(const TensorSpec& tensor, const Mesh& mesh);

// ---- Paddle.

struct DimsMapping {
  // For each dim, the axes that split it, outermost first. None may also be written {-1}.
  std::vector<std::vector<int>> dims;
  std::map<int, Reduce> partial;        // By axis.
  std::map<int, int64_t> split_factor;  // The groups of each strided axis.

  friend bool operator==(const DimsMapping&, const DimsMapping&) = default;
};

// For a layout that fits a tensor of `dims` dims.
DimsMapping DimsMappingOf(Layout layout, int dims);
absl::StatusOr<DimsMapping> ToDimsMapping(const TensorSpec& tensor, const Mesh& mesh);
absl::StatusOr<Layout> FromDimsMapping(const DimsMapping& mapping, const Shape& shape,
                                       const Mesh& mesh);

// "[1, -1] partial [0]". Each dim has a list, as in "[[1, 0], []]", if any has several axes.
std::string ToString(const DimsMapping& mapping);
bool HasSharedDim(const DimsMapping& mapping);
bool HasOnlySums(const DimsMapping& mapping);

// How an answer writes its layouts.
enum class Notation : uint8_t {
  kPlacements,  // One for each axis.
  kPaddle,      // As a DimsMapping.
};

struct Spelling {
  // NOLINTNEXTLINE(google-explicit-constructor): placements need only the count of axes.
  Spelling(int axes, Notation notation = Notation::kPlacements) : axes(axes), notation(notation) {}

  int axes;
  Notation notation;
};

// ---- JAX. Its only pending reduction is the sum. It cuts a dim once for all its axes, so a dim
// whose pieces differ when it is cut axis by axis is refused. So are strides, unless
// they come to another order of axes; the error gives the shape to convert with WithoutStrides.

struct PartitionSpec {
  // For each dim, the axes that split it, major to minor. Dims past the end are whole.
  std::vector<std::vector<std::string>> dims;
  std::vector<std::string> unreduced;

  friend bool operator==(const PartitionSpec&, const PartitionSpec&) = default;
};

absl::StatusOr<PartitionSpec> ToPartitionSpec(const TensorSpec& tensor, const Mesh& mesh);
absl::StatusOr<Layout> FromPartitionSpec(const PartitionSpec& spec, const Shape& shape,
                                         const Mesh& mesh);

// ---- DTensor, as the repr of its placements: "(_StridedShard(dim=0, sf=2), Shard(dim=0))". A dim
// that is not split from left to right needs _StridedShard, and must divide evenly. Any other
// _StridedShard is S(d/k). The turn of an
// axis of one rank changes no piece, and may be lost.

absl::StatusOr<std::string> ToDTensorPlacements(const TensorSpec& tensor, const Mesh& mesh);
// Also reads whatever ParseLayout does.
absl::StatusOr<Layout> FromDTensorPlacements(std::string_view text, const Shape& shape,
                                             const Mesh& mesh);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_INTEROP_INTEROP_H_
