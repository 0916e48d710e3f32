#include "engine/wire/notation.h"

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/interop.h"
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

absl::StatusOr<std::vector<std::string>> ReadAxisNames(Json json, const Mesh& mesh) {
  ASSIGN_OR_RETURN(const std::vector<int> axes, ReadAxes(json, mesh));
  std::vector<std::string> names;
  names.reserve(axes.size());
  for (const int axis : axes) names.push_back(mesh.name(axis));
  return names;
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

absl::StatusOr<Layout> ReadPaddle(Json dims, Json partial, const Shape& shape, const Mesh& mesh) {
  if (!dims.is(Kind::kList)) return dims.Expected("a list with the axes of each dim");
  DimsMapping mapping;
  for (const Json entry : dims) {
    ASSIGN_OR_RETURN(mapping.dims.emplace_back(), ReadAxes(entry, mesh));
  }
  RETURN_IF_ERROR(ReadPartial(partial, mesh, mapping));
  return dims.Locate(FromDimsMapping(mapping, shape, mesh));
}

absl::StatusOr<Layout> ReadJax(Json dims, Json unreduced, const Shape& shape, const Mesh& mesh) {
  if (!dims.is(Kind::kList)) return dims.Expected("a list with the axes of each dim");
  PartitionSpec spec;
  for (const Json entry : dims) {
    ASSIGN_OR_RETURN(spec.dims.emplace_back(), ReadAxisNames(entry, mesh));
  }
  ASSIGN_OR_RETURN(spec.unreduced, ReadAxisNames(unreduced, mesh));
  return dims.Locate(FromPartitionSpec(spec, shape, mesh));
}

// Only _StridedShard needs the sizes, so the plain reading goes first.
absl::StatusOr<Layout> ReadDTensor(Json json, const Shape& shape, const Mesh& mesh) {
  absl::StatusOr<Layout> plain = ReadLayout(json, mesh.axes(), shape.size());
  if (plain.ok() || json.is(Kind::kObject)) return plain;
  std::string text(json.is(Kind::kString) ? json.node().text : "");
  for (const Json entry : json) {
    if (!entry.is(Kind::kString)) return plain;
    absl::StrAppend(&text, entry.node().text, ",");
  }
  if (!absl::StrContainsIgnoreCase(text, "_s")) return plain;
  return json.Locate(FromDTensorPlacements(text, shape, mesh));
}

}  // namespace

absl::StatusOr<std::optional<Layout>> ReadAnyLayout(const LayoutMembers& members,
                                                    const Shape& shape, const Mesh& mesh) {
  const auto [placements, dims_mapping, partial, partition_spec, unreduced] = members;
  Json given;
  for (const Json notation : {placements, dims_mapping, partition_spec}) {
    if (!notation.is_given()) continue;
    if (given.exists()) {
      return notation.Error("give ", Quoted(given.key()), " or ", Quoted(notation.key()),
                            ", not both");
    }
    given = notation;
  }
  if (partial.is_given() && !dims_mapping.is_given()) {
    return partial.Error("'partial' goes with 'dims_mapping'");
  }
  if (unreduced.is_given() && !partition_spec.is_given()) {
    return unreduced.Error("'unreduced' goes with 'partition_spec'");
  }
  if (placements.is_given()) return ReadDTensor(placements, shape, mesh);
  if (dims_mapping.is_given()) return ReadPaddle(dims_mapping, partial, shape, mesh);
  if (partition_spec.is_given()) return ReadJax(partition_spec, unreduced, shape, mesh);
  return std::nullopt;
}

}  // namespace shardwise
