// Layouts and whole tensors.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/printed.h"
#include "engine/interop/repr.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

using Kind = Repr::Kind;
using Names = std::vector<std::string>;

// One axis, a tuple or a set of them, or None. A shell may have taken a name's quotes.
absl::Status ReadAxes(const Repr& axes, Names& names) {
  for (const Repr& axis : axes.items) {
    if (!axis.key.empty()) return Invalid("expected names of axes, found ", Quoted(axes.text));
    RETURN_IF_ERROR(ReadAxes(axis, names));
  }
  if (axes.kind == Kind::kWord && axes.word.ends_with("UNCONSTRAINED")) {
    return Invalid("UNCONSTRAINED is no layout: give that dim's axes, or None");
  }
  if (axes.kind != Kind::kBrackets && axes.text != "None") names.emplace_back(axes.word);
  return absl::OkStatus();
}

absl::Status ReadItem(const Repr& item, JaxSpec& jax) {
  if (item.key.empty()) return ReadAxes(item, jax.spec.dims.emplace_back());
  if (item.key == "unreduced") return ReadAxes(item, jax.spec.unreduced);
  if (item.key == "reduced") return ReadAxes(item, jax.reduced);
  if (item.key != "unreduced_kind") {
    return Invalid("a PartitionSpec has no ", Quoted(item.key),
                   "; it takes unreduced, unreduced_kind and reduced");
  }
  ASSIGN_OR_RETURN(const Placement pending,
                   ParsePlacement(absl::StrCat("P(", item.word, ")"), /*dims=*/0));
  jax.unreduced_kind = pending.reduce();
  return absl::OkStatus();
}

// A spec cuts otherwise on axes of other sizes.
absl::Status CheckSameAxes(std::string_view printed, const Mesh& mesh) {
  ASSIGN_OR_RETURN(const Mesh own, ParseMesh(printed));
  bool is_same = own.shape() == mesh.shape();
  for (int axis = 0; axis < mesh.axes() && is_same; ++axis)
    is_same = own.name(axis) == mesh.name(axis);
  if (is_same) return absl::OkStatus();
  return Invalid("the sharding's ", Quoted(printed), " has other axes than the mesh");
}

// The name before the first parenthesis, without its module.
std::string_view CalledName(std::string_view text) {
  const size_t open = text.find('(');
  const std::string_view name =
      absl::StripAsciiWhitespace(text.substr(0, open == text.npos ? 0 : open));
  return name.substr(name.rfind('.') + 1);
}

// P(...) is also a pending reduction, so it is JAX's only if it holds what no mistyped one would.
bool IsJaxSpec(std::string_view text, const Mesh& mesh) {
  const std::string_view name = CalledName(text);
  if (name != "P") return name == "PartitionSpec" || name == "NamedSharding";
  if (ParsePlacement(text, /*dims=*/0).ok()) return false;
  const absl::StatusOr<Repr> repr = ParseRepr(text);
  return repr.ok() && std::ranges::any_of(repr->items, [&](const Repr& item) {
           return item.kind != Kind::kWord || item.word == "None" ||
                  std::ranges::count(mesh.options().names, item.word) > 0;
         });
}

}  // namespace

absl::StatusOr<JaxSpec> ParseJaxSpec(std::string_view text, const Mesh& mesh) {
  ASSIGN_OR_RETURN(const Repr repr, ParseRepr(text));
  const Repr* spec = &repr;
  if (repr.IsCall("NamedSharding") && repr.Find("mesh") != nullptr &&
      repr.Find("spec") != nullptr) {
    RETURN_IF_ERROR(CheckSameAxes(repr.Find("mesh")->text, mesh));
    spec = repr.Find("spec");
  }
  if (!spec->IsCall("PartitionSpec") && !spec->IsCall("P") && !spec->IsCall("")) {
    return Invalid("expected a spec such as PartitionSpec('dp', None), found ", Quoted(text));
  }
  JaxSpec jax;
  for (const Repr& item : spec->items) RETURN_IF_ERROR(ReadItem(item, jax));
  return jax;
}

absl::StatusOr<Layout> FromJaxSpec(const JaxSpec& jax, const Shape& shape, const Mesh& mesh) {
  ASSIGN_OR_RETURN(Layout layout, FromPartitionSpec(jax.spec, shape, mesh));
  for (const int axis : EachAxis(layout.partial_axes())) {
    layout = layout.Without(1U << axis).With(axis, Placement::Partial(jax.unreduced_kind));
  }
  for (const std::string& name : jax.reduced) {
    ASSIGN_OR_RETURN(const int axis, FindAxis(mesh, name));
    if (layout[axis].is_replicate()) continue;
    return Invalid("axis ", Quoted(mesh.name(axis)), " is 'reduced', which is a replica, and also ",
                   ToString(layout[axis]));
  }
  return layout;
}

bool IsPrintedTensor(std::string_view text) {
  text = absl::StripLeadingAsciiWhitespace(text);
  return text.starts_with("Spec(") || text.starts_with("DTensorSpec(");
}

absl::StatusOr<TensorSpec> ParsePrintedTensor(std::string_view text, const Mesh& mesh) {
  std::string_view rest = absl::StripAsciiWhitespace(text);
  const bool is_spec = absl::ConsumePrefix(&rest, "Spec(") && absl::ConsumeSuffix(&rest, ")");
  const size_t open = rest.find('[');
  const size_t close = rest.find(']');
  if (!is_spec || close == rest.npos || open > close || rest.find('(') < open) {
    return Invalid(
        "expected a dtype, a shape and placements, as in 'Spec(f32[16, 8](S(0)R))', "
        "which is what str(x._spec) gives; found ",
        Quoted(text));
  }
  TensorSpec tensor;
  ASSIGN_OR_RETURN(tensor.dtype, ParseDType(rest.substr(0, open)));
  ASSIGN_OR_RETURN(tensor.shape, ParseSizes(rest.substr(open, close + 1 - open)));
  RETURN_IF_ERROR(CheckShape(tensor.shape, tensor.dtype));
  ASSIGN_OR_RETURN(tensor.layout,
                   FromDTensorPlacements(rest.substr(close + 1), tensor.shape, mesh));
  return tensor;
}

bool IsForeignLayout(std::string_view text, const Mesh& mesh) {
  return IsJaxSpec(text, mesh) || IsPrintedTensor(text) || absl::StrContainsIgnoreCase(text, "_s");
}

absl::StatusOr<Layout> ParseAnyLayout(std::string_view text, const TensorSpec& tensor,
                                      const Mesh& mesh) {
  const Shape& shape = tensor.shape;
  absl::StatusOr<Layout> plain = ParseLayout(text, mesh.axes(), shape.size());
  if (plain.ok()) return plain;
  if (IsJaxSpec(text, mesh)) {
    ASSIGN_OR_RETURN(const JaxSpec jax, ParseJaxSpec(text, mesh));
    return FromJaxSpec(jax, shape, mesh);
  }
  if (IsPrintedTensor(text)) {
    ASSIGN_OR_RETURN(const TensorSpec printed, ParsePrintedTensor(text, mesh));
    if (printed.shape == shape && printed.dtype == tensor.dtype) return printed.layout;
    return Invalid("expected a Spec of ", ToString(tensor), ", found one of ", ToString(printed));
  }
  if (absl::StripAsciiWhitespace(text) == "P()") {
    return Invalid(plain.status().message(),
                   "; 'P()' is one pending sum here, and JAX's replica is 'PartitionSpec()'");
  }
  return IsForeignLayout(text, mesh) ? FromDTensorPlacements(text, shape, mesh) : plain;
}

}  // namespace shardwise
