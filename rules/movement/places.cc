#include "rules/movement/places.h"

namespace shardwise {
namespace {

// The same index on each dim, flattened for `to` in place of `from`.
Value Renumbered(LocalProgram& p, const Value& indices, const Shape& from, const Shape& to) {
  Value places = indices;
  int64_t from_stride = 1;
  int64_t to_stride = 1;
  for (size_t dim = from.size(); dim-- > 1;) {
    // Each step along the dim before passes over what `to` has more of this one.
    const int64_t skipped = (to[dim] - from[dim]) * to_stride;
    from_stride *= from[dim];
    to_stride *= to[dim];
    if (skipped == 0) continue;
    const Value steps =
        p.Run("aten.div.Tensor_mode", {indices, from_stride}, {{"rounding_mode", "floor"}});
    places = p.Run("aten.add.Tensor", {places, steps}, {{"alpha", skipped}});
  }
  return places;
}

int64_t FirstPlace(const Piece& box, const Shape& whole) {
  int64_t place = 0;
  for (size_t dim = 0; dim < whole.size(); ++dim) place = place * whole[dim] + box.offsets[dim];
  return place;
}

}  // namespace

Value Shifted(LocalProgram& p, const Value& indices, int64_t offset) {
  return offset == 0 ? indices : p.Run("aten.add.Scalar", {indices, offset});
}

Value PlacesInWhole(LocalProgram& p, const Value& in_box, const Piece& box, const Shape& whole) {
  return Shifted(p, Renumbered(p, in_box, box.shape, whole), FirstPlace(box, whole));
}

Value PlacesInBox(LocalProgram& p, const Value& in_whole, const Piece& box, const Shape& whole) {
  const Value places =
      Renumbered(p, Shifted(p, in_whole, -FirstPlace(box, whole)), whole, box.shape);
  return p.Run("aten.clamp.default", {places, 0, ElementCount(box.shape) - 1});
}

}  // namespace shardwise
