// Paddle and JAX, which both list the axes of each dim.
#include <algorithm>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/interop.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

// A split takes the last turn on its dim.
absl::Status Place(int axis, Placement placement, const Mesh& mesh, Layout& layout) {
  if (axis < 0 || axis >= mesh.axes()) {
    return Invalid("axis ", axis, " is out of range for a mesh of ",
                   Counted(mesh.axes(), "axis", "axes"));
  }
  if (!layout[axis].is_replicate()) {
    return Invalid("axis ", Quoted(mesh.name(axis)), " is used twice, as ", ToString(layout[axis]),
                   " and as ", ToString(placement));
  }
  layout = layout.With(axis, placement);
  return absl::OkStatus();
}

// Whether cutting `size` by each of `axes` in turn gives pieces of `piece`, and then what is left.
bool CutsEqually(int64_t size, int64_t piece, absl::Span<const int> axes, const Mesh& mesh) {
  if (axes.empty() || size == 0) return true;
  const absl::Span<const int> later = axes.subspan(1);
  int64_t wanted = piece;
  for (const int axis : later) wanted *= mesh.size(axis);
  const int64_t first = CeilDiv(size, mesh.size(axes[0]));
  return first == std::min(size, wanted) && CutsEqually(first, piece, later, mesh) &&
         CutsEqually(size % first, piece, later, mesh);
}

absl::Status CheckJaxPieces(const Shape& shape, Layout layout, const Mesh& mesh) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int64_t pieces = mesh.GroupSize(layout.AxesSplitting(dim));
    if (CutsEqually(shape[dim], CeilDiv(shape[dim], pieces), SplitOrder(layout, dim), mesh)) {
      continue;
    }
    return Invalid("dim ", dim, " of size ", shape[dim],
                   " is uneven: a PartitionSpec cuts it into ", pieces,
                   " at once, which gives other pieces than a cut for each axis");
  }
  return absl::OkStatus();
}

absl::Status WrongLength(std::string_view expected, const Shape& shape, size_t found) {
  return Invalid("expected ", expected, Counted(shape.size(), "entry", "entries"),
                 ", one for each dim, found ", found);
}

}  // namespace

absl::StatusOr<int> FindAxis(const Mesh& mesh, std::string_view name) {
  std::vector<std::string> names;
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    if (names.emplace_back(mesh.name(axis)) == name) return axis;
  }
  if (int axis = 0; absl::SimpleAtoi(name, &axis) && axis >= 0 && axis < mesh.axes()) return axis;
  return Invalid("the mesh has no axis ", Quoted(name), "; its axes are ",
                 absl::StrJoin(names, ", "));
}

DimsMapping DimsMappingOf(Layout layout, int dims) {
  DimsMapping mapping;
  for (int dim = 0; dim < dims; ++dim) {
    const auto axes = SplitOrder(layout, dim);
    mapping.dims.emplace_back(axes.begin(), axes.end());
  }
  for (const int axis : EachAxis(layout.partial_axes())) {
    mapping.partial[axis] = layout[axis].reduce();
  }
  for (const int axis : EachAxis(layout.strided_axes())) {
    mapping.split_factor[axis] = layout.groups(axis);
  }
  return mapping;
}

absl::StatusOr<DimsMapping> ToDimsMapping(const TensorSpec& tensor, const Mesh& mesh) {
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  RETURN_IF_ERROR(CheckLayout(tensor.layout, tensor.shape, mesh));
  if (tensor.layout.is_ragged()) return Invalid("no other notation has a ragged split");
  return DimsMappingOf(tensor.layout, tensor.dims());
}

bool HasSharedDim(const DimsMapping& mapping) {
  return std::ranges::any_of(mapping.dims, [](const auto& axes) { return axes.size() > 1; });
}

bool HasOnlySums(const DimsMapping& mapping) {
  return std::ranges::all_of(mapping.partial,
                             [](const auto& pending) { return pending.second == Reduce::kSum; });
}

std::string ToString(const DimsMapping& mapping) {
  const auto append_dim = [&](std::string* text, const std::vector<int>& axes) {
    HasSharedDim(mapping) ? absl::StrAppend(text, "[", absl::StrJoin(axes, ", "), "]")
                          : absl::StrAppend(text, axes.empty() ? -1 : axes[0]);
  };
  const bool only_sums = HasOnlySums(mapping);
  const auto append_pending = [&](std::string* text, const std::pair<const int, Reduce>& pending) {
    absl::StrAppend(text, pending.first);
    if (!only_sums) absl::StrAppend(text, ": ", ToString(pending.second));
  };
  std::string text = absl::StrCat("[", absl::StrJoin(mapping.dims, ", ", append_dim), "]");
  if (!mapping.partial.empty()) {
    absl::StrAppend(&text, only_sums ? " partial [" : " partial {",
                    absl::StrJoin(mapping.partial, ", ", append_pending), only_sums ? "]" : "}");
  }
  if (mapping.split_factor.empty()) return text;
  return absl::StrCat(text, " split_factor {",
                      absl::StrJoin(mapping.split_factor, ", ", absl::PairFormatter(": ")), "}");
}

absl::StatusOr<Layout> FromDimsMapping(const DimsMapping& mapping, const Shape& shape,
                                       const Mesh& mesh) {
  RETURN_IF_ERROR(CheckShape(shape, DType::kBool));
  if (mapping.dims.size() != shape.size()) return WrongLength("", shape, mapping.dims.size());
  Layout layout;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const std::vector<int>& axes = mapping.dims[dim];
    if (axes.size() == 1 && axes[0] == -1) continue;
    for (const int axis : axes) RETURN_IF_ERROR(Place(axis, Placement::Shard(dim), mesh, layout));
  }
  for (const auto& [axis, reduce] : mapping.partial) {
    RETURN_IF_ERROR(Place(axis, Placement::Partial(reduce), mesh, layout));
  }
  for (const auto& [axis, groups] : mapping.split_factor) {
    if (axis < 0 || axis >= mesh.axes() || !layout[axis].is_shard()) {
      return Invalid("axis ", axis, " has a split factor, but splits no dim");
    }
    const std::optional<Layout> grouped = layout.WithGroups(axis, groups);
    if (!grouped) return Invalid("a split factor of ", groups, " is out of range");
    layout = *grouped;
  }
  RETURN_IF_ERROR(CheckLayout(layout, shape, mesh));
  return layout;
}

absl::StatusOr<PartitionSpec> ToPartitionSpec(const TensorSpec& tensor, const Mesh& mesh) {
  if (tensor.layout.is_strided()) {
    ASSIGN_OR_RETURN(const TensorSpec plain, WithoutStrides(tensor, mesh));
    if (plain.shape == tensor.shape) return ToPartitionSpec(plain, mesh);
    return Invalid("a PartitionSpec cannot express the strides of ", ToString(tensor.layout, mesh),
                   "; reshaped to ", ToString(plain.shape), " the tensor is placed ",
                   ToString(plain.layout, mesh));
  }
  ASSIGN_OR_RETURN(const DimsMapping mapping, ToDimsMapping(tensor, mesh));
  PartitionSpec spec;
  for (const std::vector<int>& axes : mapping.dims) {
    std::vector<std::string>& names = spec.dims.emplace_back();
    for (const int axis : axes) names.push_back(mesh.name(axis));
  }
  for (const auto& [axis, reduce] : mapping.partial) {
    if (reduce != Reduce::kSum) {
      return Invalid("a PartitionSpec cannot express ", ToString(tensor.layout[axis]), " on axis ",
                     Quoted(mesh.name(axis)), ": an unreduced axis is a sum");
    }
    spec.unreduced.push_back(mesh.name(axis));
  }
  RETURN_IF_ERROR(CheckJaxPieces(tensor.shape, tensor.layout, mesh));
  return spec;
}

absl::StatusOr<Layout> FromPartitionSpec(const PartitionSpec& spec, const Shape& shape,
                                         const Mesh& mesh) {
  RETURN_IF_ERROR(CheckShape(shape, DType::kBool));
  if (spec.dims.size() > shape.size()) return WrongLength("at most ", shape, spec.dims.size());
  Layout layout;
  const auto place = [&](const std::vector<std::string>& names, Placement placement) {
    for (const std::string& name : names) {
      ASSIGN_OR_RETURN(const int axis, FindAxis(mesh, name));
      RETURN_IF_ERROR(Place(axis, placement, mesh, layout));
    }
    return absl::OkStatus();
  };
  for (int dim = 0; dim < spec.dims.size(); ++dim) {
    RETURN_IF_ERROR(place(spec.dims[dim], Placement::Shard(dim)));
  }
  RETURN_IF_ERROR(place(spec.unreduced, Placement::Partial()));
  RETURN_IF_ERROR(CheckJaxPieces(shape, layout, mesh));
  return layout;
}

}  // namespace shardwise
