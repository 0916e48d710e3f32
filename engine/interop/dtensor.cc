// DTensor always splits from left to right. _StridedShard(dim, sf) first cuts the dim into `sf`
// parts and then splits each, which may leave the outer cut to axes on its right.
#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/interop/interop.h"
#include "engine/layout/digits.h"
#include "engine/layout/layout_text.h"

namespace shardwise {
namespace {

absl::Status CheckEven(const Shape& shape, Layout layout, int dim, const Mesh& mesh) {
  const int64_t pieces = mesh.GroupSize(layout.AxesSplitting(dim));
  if (shape[dim] % pieces == 0) return absl::OkStatus();
  return Invalid("_StridedShard is an order of turns only on even pieces, but dim ", dim,
                 " of size ", shape[dim], " is cut into ", pieces);
}

// Into how many groups `axis` cuts the piece that the axes to its left have made.
absl::StatusOr<int64_t> SplitFactor(const TensorSpec& tensor, int axis, const Mesh& mesh) {
  const Layout layout = tensor.layout;
  const int dim = layout[axis].dim();
  AxisSet overtaking = 0;  // To its right, and yet earlier.
  bool is_in_order = true;
  for (const int other : EachAxis(layout.AxesSplitting(dim))) {
    if (mesh.size(other) == 1) continue;
    overtaking |= AxisSet{other > axis && layout.turn(other) < layout.turn(axis)} << other;
    is_in_order &= (other > axis) == (layout.turn(other) > layout.turn(axis));
  }
  if (is_in_order) return layout.groups(axis);
  if ((layout.AxesSplitting(dim) & layout.strided_axes()) == 0) {
    if (overtaking != 0) RETURN_IF_ERROR(CheckEven(tensor.shape, layout, dim, mesh));
    return mesh.GroupSize(overtaking);
  }
  AxisSet before = 0;
  for (const Digit digit : DigitsOf(tensor, dim, mesh).value_or(std::vector<Digit>())) {
    if (digit.axis == axis) return digit.runs / mesh.GroupSize(before);
    before |= AxisSet{digit.axis < axis} << digit.axis;
  }
  return Invalid("no splits from left to right give the pieces of ", ToString(layout, mesh),
                 " on dim ", dim, " of size ", tensor.shape[dim]);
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

// The layout in which each factor is the ranks of axes to the right that split the dim first.
// Nothing if there is none, or if its pieces would be uneven.
std::optional<Layout> AsTurns(Layout written, absl::Span<const int64_t> factors, const Shape& shape,
                              const Mesh& mesh) {
  Layout layout = written.Without(written.split_axes());
  for (int axis = mesh.axes() - 1; axis >= 0; --axis) {
    if (!written[axis].is_shard()) continue;
    const int dim = written[axis].dim();
    const int64_t factor = factors.back();
    factors.remove_suffix(1);
    auto order = SplitOrder(layout, dim);
    int turn = 0;
    int64_t pieces = 1;
    while (pieces < factor && turn < order.size()) pieces *= mesh.size(order[turn++]);
    if (pieces != factor || (factor != 1 && !CheckEven(shape, written, dim, mesh).ok())) {
      return std::nullopt;
    }
    order.insert(order.begin() + turn, axis);
    layout = layout.Without(layout.AxesSplitting(dim));
    for (const int next : order) layout = layout.With(next, Placement::Shard(dim));
  }
  return layout;
}

absl::StatusOr<Layout> AsStrides(Layout layout, absl::Span<const int64_t> factors,
                                 const Shape& shape, const Mesh& mesh) {
  for (const int axis : EachAxis(layout.split_axes())) {
    const std::optional<Layout> grouped = layout.WithGroups(axis, factors[0]);
    if (!grouped) return Invalid("_StridedShard's split factor ", factors[0], " is out of range");
    layout = *grouped;
    factors.remove_prefix(1);
  }
  RETURN_IF_ERROR(Within("_StridedShard", CheckLayout(layout, shape, mesh)));
  return layout;
}

}  // namespace

absl::StatusOr<std::string> ToDTensorPlacements(const TensorSpec& tensor, const Mesh& mesh) {
  const Layout layout = tensor.layout;
  RETURN_IF_ERROR(CheckLayout(layout, tensor.shape, mesh));
  if (layout.is_ragged()) return Invalid("no other notation has a ragged split");
  std::string text = "(";
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    const Placement placement = layout[axis];
    if (axis > 0) text += ", ";
    if (placement.is_replicate()) {
      text += "Replicate()";
    } else if (placement.is_partial()) {
      absl::StrAppend(&text, "Partial(", ToString(placement.reduce()), ")");
    } else {
      ASSIGN_OR_RETURN(const int64_t factor, SplitFactor(tensor, axis, mesh));
      text += factor == 1
                  ? absl::StrCat("Shard(dim=", placement.dim(), ")")
                  : absl::StrCat("_StridedShard(dim=", placement.dim(), ", sf=", factor, ")");
    }
  }
  return text + (mesh.axes() == 1 ? ",)" : ")");
}

absl::StatusOr<Layout> FromDTensorPlacements(std::string_view text, const Shape& shape,
                                             const Mesh& mesh) {
  ASSIGN_OR_RETURN(Unstrided plain, Unstride(text));
  ASSIGN_OR_RETURN(const Layout written, ParseLayout(plain.text, mesh.axes(), shape.size()));
  RETURN_IF_ERROR(CheckLayout(written, shape, mesh));
  if (std::ranges::count(plain.factors, 1) == plain.factors.size()) return written;
  if (!written.InDefaultOrder() || !written.is_plain() ||
      plain.factors.size() != Layout::CountAxes(written.split_axes())) {
    return Invalid("beside _StridedShard, write each split as Shard(dim), with no turn");
  }
  if (const std::optional<Layout> turns = AsTurns(written, plain.factors, shape, mesh))
    return *turns;
  return AsStrides(written, plain.factors, shape, mesh);
}

}  // namespace shardwise
