#include "engine/wire/notation.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/printed.h"
#include "engine/layout/layout_text.h"
#include "engine/wire/decode.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

absl::StatusOr<int> ReadAxis(Json json, const Mesh& mesh) {
  if (json.is(Kind::kString)) return json.Locate(FindAxis(mesh, json.node().text));
  const absl::StatusOr<int64_t> number = json.Int();
  if (number.ok() && *number >= 0 && *number < mesh.axes()) return *number;
  return json.Expected(absl::StrCat("an axis, by name or by a number below ", mesh.axes()));
}

// One axis, a list of them, or for none: null, -1 or [-1].
absl::StatusOr<std::vector<int>> ReadAxes(Json json, const Mesh& mesh) {
  std::vector<int> axes;
  const Json sole = json.is(Kind::kList) && json.size() == 1 ? json.At(0) : json;
  if (!json.is_given() || (!sole.is(Kind::kString) && sole.Int().value_or(0) == -1)) return axes;
  if (!json.is(Kind::kList)) {
    ASSIGN_OR_RETURN(axes.emplace_back(), ReadAxis(json, mesh));
    return axes;
  }
  for (const Json entry : json) {
    ASSIGN_OR_RETURN(axes.emplace_back(), ReadAxis(entry, mesh));
  }
  return axes;
}

absl::Status AppendAxisNames(Json json, const Mesh& mesh, std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(const std::vector<int> axes, ReadAxes(json, mesh));
  for (const int axis : axes) names.push_back(mesh.name(axis));
  return absl::OkStatus();
}

// A list of the axes that are summed, or an object with a reduction for each axis.
absl::Status ReadPartial(Json json, const Mesh& mesh, DimsMapping& mapping) {
  const auto add = [&](int axis, Reduce reduce) {
    if (mapping.partial.emplace(axis, reduce).second) return absl::OkStatus();
    return json.Error("axis ", Quoted(mesh.name(axis)), " is given twice");
  };
  if (!json.is(Kind::kObject)) {
    ASSIGN_OR_RETURN(const std::vector<int> axes, ReadAxes(json, mesh));
    for (const int axis : axes) RETURN_IF_ERROR(add(axis, Reduce::kSum));
    return absl::OkStatus();
  }
  for (const Json member : json) {
    ASSIGN_OR_RETURN(const int axis, member.Locate(FindAxis(mesh, member.key())));
    ASSIGN_OR_RETURN(const std::string_view name, member.String());
    ASSIGN_OR_RETURN(const Placement pending,
                     member.Locate(ParsePlacement(absl::StrCat("P(", name, ")"), /*dims=*/0)));
    RETURN_IF_ERROR(add(axis, pending.reduce()));
  }
  return absl::OkStatus();
}

absl::Status ReadSplitFactors(Json json, const Mesh& mesh, DimsMapping& mapping) {
  if (json.is_given() && !json.is(Kind::kObject))
    return json.Expected("an object of counts by axis");
  for (const Json member : json) {
    ASSIGN_OR_RETURN(const int axis, member.Locate(FindAxis(mesh, member.key())));
    ASSIGN_OR_RETURN(const int64_t groups, member.Int());
    if (mapping.split_factor.emplace(axis, groups).second) continue;
    return member.Error("axis ", Quoted(mesh.name(axis)), " is given twice");
  }
  return absl::OkStatus();
}

absl::StatusOr<Layout> ReadPaddle(const LayoutMembers& members, const Shape& shape,
                                  const Mesh& mesh) {
  const Json dims = members.dims_mapping;
  if (!dims.is(Kind::kList)) return dims.Expected("a list with the axes of each dim");
  DimsMapping mapping;
  for (const Json entry : dims) {
    ASSIGN_OR_RETURN(mapping.dims.emplace_back(), ReadAxes(entry, mesh));
  }
  RETURN_IF_ERROR(ReadPartial(members.partial, mesh, mapping));
  RETURN_IF_ERROR(ReadSplitFactors(members.split_factor, mesh, mapping));
  return dims.Locate(FromDimsMapping(mapping, shape, mesh));
}

absl::StatusOr<Layout> ReadJax(const LayoutMembers& members, const Shape& shape, const Mesh& mesh) {
  const Json dims = members.partition_spec;
  JaxSpec jax;
  if (dims.is(Kind::kString)) {
    ASSIGN_OR_RETURN(jax, dims.Locate(ParseJaxSpec(dims.node().text, mesh)));
  } else if (!dims.is(Kind::kList)) {
    return dims.Expected("a list with the axes of each dim");
  }
  for (const Json entry : dims) {
    RETURN_IF_ERROR(AppendAxisNames(entry, mesh, jax.spec.dims.emplace_back()));
  }
  RETURN_IF_ERROR(AppendAxisNames(members.unreduced, mesh, jax.spec.unreduced));
  RETURN_IF_ERROR(AppendAxisNames(members.reduced, mesh, jax.reduced));
  return dims.Locate(FromJaxSpec(jax, shape, mesh));
}

absl::StatusOr<Layout> ReadAnySpelling(Json json, const TensorSpec& tensor, const Mesh& mesh) {
  if (json.is(Kind::kString)) return json.Locate(ParseAnyLayout(json.node().text, tensor, mesh));
  // Only _StridedShard needs the sizes, so the plain reading goes first.
  absl::StatusOr<Layout> plain = ReadLayout(json, mesh.axes(), tensor.dims());
  if (plain.ok() || json.is(Kind::kObject)) return plain;
  std::string text;
  for (const Json entry : json) {
    if (!entry.is(Kind::kString)) return plain;
    absl::StrAppend(&text, entry.node().text, ",");
  }
  if (!absl::StrContainsIgnoreCase(text, "_s")) return plain;
  return json.Locate(FromDTensorPlacements(text, tensor.shape, mesh));
}

}  // namespace

absl::StatusOr<Layout> ReadPlacements(Json json, const TensorSpec& tensor, const Mesh& mesh) {
  absl::StatusOr<Layout> layout = ReadAnySpelling(json, tensor, mesh);
  if (!layout.ok() || layout->is_plain()) return layout;
  RETURN_IF_ERROR(json.Locate(CheckLayout(*layout, tensor.shape, mesh)));
  return layout;
}

absl::StatusOr<std::optional<Layout>> ReadAnyLayout(const LayoutMembers& members,
                                                    const TensorSpec& tensor, const Mesh& mesh) {
  const auto [placements, dims_mapping, partial, partition_spec, unreduced, reduced, split_factor] =
      members;
  Json given;
  for (const Json notation : {placements, dims_mapping, partition_spec}) {
    if (!notation.is_given()) continue;
    if (given.exists()) {
      return notation.Error("give ", Quoted(given.key()), " or ", Quoted(notation.key()),
                            ", not both");
    }
    given = notation;
  }
  for (const Json axes : {partial, split_factor}) {
    if (!axes.is_given() || dims_mapping.is_given()) continue;
    return axes.Error(Quoted(axes.key()), " goes with 'dims_mapping'");
  }
  for (const Json axes : {unreduced, reduced}) {
    if (!axes.is_given() || partition_spec.is_given()) continue;
    return axes.Error(Quoted(axes.key()), " goes with 'partition_spec'");
  }
  if (placements.is_given()) return ReadPlacements(placements, tensor, mesh);
  if (dims_mapping.is_given()) return ReadPaddle(members, tensor.shape, mesh);
  if (partition_spec.is_given()) return ReadJax(members, tensor.shape, mesh);
  return std::nullopt;
}

}  // namespace shardwise
