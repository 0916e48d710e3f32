// DTensor always splits from left to right. _StridedShard(dim, sf) first cuts the dim into `sf`
// parts and then splits each, which leaves the outer cut to axes on its right.
#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/interop.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

// The ranks of the axes that are to the right of `axis`, and yet split its dim before it.
int64_t SplitFactor(Layout layout, int axis, const Mesh& mesh) {
  int64_t factor = 1;
  for (const int other : EachAxis(layout.AxesWith(layout[axis]))) {
    if (other > axis && layout.turn(other) < layout.turn(axis)) factor *= mesh.size(other);
  }
  return factor;
}

absl::Status CheckEven(const Shape& shape, Layout layout, int dim, const Mesh& mesh) {
  const int64_t pieces = mesh.GroupSize(layout.AxesSplitting(dim));
  if (shape[dim] % pieces == 0) return absl::OkStatus();
  return Invalid("_StridedShard is an order of turns only on even pieces, but dim ", dim,
                 " of size ", shape[dim], " is cut into ", pieces);
}

// Placements with each _StridedShard written as a plain split.
struct Unstrided {
  std::string text;
  std::vector<int64_t> factors;  // Of each split, from the left.
};

// `arguments` are "dim=0, sf=2" or "0, 2".
absl::Status AddStrided(std::string_view arguments, Unstrided& plain) {
  const size_t comma = arguments.find(',');
  std::string_view factor = comma == arguments.npos ? "" : arguments.substr(comma + 1);
  factor = absl::StripLeadingAsciiWhitespace(factor);
  if (absl::ConsumePrefix(&factor, "sf") || absl::ConsumePrefix(&factor, "split_factor")) {
    factor = absl::StripPrefix(absl::StripLeadingAsciiWhitespace(factor), "=");
  }
  if (!absl::SimpleAtoi(factor, &plain.factors.emplace_back())) {
    return Invalid("_StridedShard takes a dim and a split factor, found ", Quoted(arguments));
  }
  absl::StrAppend(&plain.text, "s(", arguments.substr(0, comma));
  return absl::OkStatus();
}

absl::StatusOr<Unstrided> Unstride(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view rest = lower;
  Unstrided plain;
  for (size_t open = rest.find('('); open != rest.npos; open = rest.find('(')) {
    std::string_view before = absl::StripTrailingAsciiWhitespace(rest.substr(0, open));
    rest.remove_prefix(open + 1);
    if (absl::ConsumeSuffix(&before, "_stridedshard") || absl::ConsumeSuffix(&before, "_s")) {
      const std::string_view arguments = rest.substr(0, rest.find(')'));
      rest.remove_prefix(arguments.size());
      plain.text += before;
      RETURN_IF_ERROR(AddStrided(arguments, plain));
    } else {
      if (before.ends_with("shard") || before.ends_with('s')) plain.factors.push_back(1);
      absl::StrAppend(&plain.text, before, "(");
    }
  }
  plain.text += rest;
  return plain;
}

// Gives `axis` the turn at which the axes that already split `dim` have cut `factor` pieces.
absl::StatusOr<Layout> WithSplit(Layout layout, int axis, int dim, int64_t factor,
                                 const Mesh& mesh) {
  auto order = SplitOrder(layout, dim);
  int turn = 0;
  int64_t pieces = 1;
  while (pieces < factor && turn < order.size()) pieces *= mesh.size(order[turn++]);
  if (pieces != factor) {
    return Invalid("_StridedShard(dim=", dim, ", sf=", factor, ") on axis ",
                   Quoted(mesh.name(axis)), " cannot be expressed: no axes to its right first cut ",
                   "that dim into ", factor, ", so a rank's piece is not one stretch of it");
  }
  order.insert(order.begin() + turn, axis);
  layout = layout.Without(layout.AxesSplitting(dim));
  for (const int next : order) layout = layout.With(next, Placement::Shard(dim));
  return layout;
}

}  // namespace

absl::StatusOr<std::string> ToDTensorPlacements(const TensorSpec& tensor, const Mesh& mesh) {
  const Layout layout = tensor.layout;
  RETURN_IF_ERROR(CheckLayout(layout, mesh.axes(), tensor.dims()));
  std::string text = "(";
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    const Placement placement = layout[axis];
    if (axis > 0) text += ", ";
    if (placement.is_replicate()) {
      text += "Replicate()";
    } else if (placement.is_partial()) {
      absl::StrAppend(&text, "Partial(", ToString(placement.reduce()), ")");
    } else if (const int64_t factor = SplitFactor(layout, axis, mesh); factor == 1) {
      absl::StrAppend(&text, "Shard(dim=", placement.dim(), ")");
    } else {
      RETURN_IF_ERROR(CheckEven(tensor.shape, layout, placement.dim(), mesh));
      absl::StrAppend(&text, "_StridedShard(dim=", placement.dim(), ", sf=", factor, ")");
    }
  }
  return text + (mesh.axes() == 1 ? ",)" : ")");
}

absl::StatusOr<Layout> FromDTensorPlacements(std::string_view text, const Shape& shape,
                                             const Mesh& mesh) {
  ASSIGN_OR_RETURN(Unstrided plain, Unstride(text));
  ASSIGN_OR_RETURN(const Layout written, ParseLayout(plain.text, mesh.axes(), shape.size()));
  if (std::ranges::count(plain.factors, 1) == plain.factors.size()) return written;
  if (!written.InDefaultOrder() ||
      plain.factors.size() != Layout::CountAxes(written.split_axes())) {
    return Invalid("beside _StridedShard, write each split as Shard(dim), with no turn");
  }
  Layout layout = written.Without(written.split_axes());
  for (int axis = mesh.axes() - 1; axis >= 0; --axis) {
    if (!written[axis].is_shard()) continue;
    const int dim = written[axis].dim();
    const int64_t factor = plain.factors.back();
    plain.factors.pop_back();
    ASSIGN_OR_RETURN(layout, WithSplit(layout, axis, dim, factor, mesh));
    if (factor != 1) RETURN_IF_ERROR(CheckEven(shape, written, dim, mesh));
  }
  return layout;
}

}  // namespace shardwise
