// Indices into a flattened box, and into the flattened tensor that it is a box of.
#ifndef SHARDWISE_RULES_MOVEMENT_PLACES_H_
#define SHARDWISE_RULES_MOVEMENT_PLACES_H_

#include "engine/op/program.h"

namespace shardwise {

Value Shifted(LocalProgram& p, const Value& indices, int64_t offset);

// The box has elements.
Value PlacesInWhole(LocalProgram& p, const Value& in_box, const Piece& box, const Shape& whole);
// An index outside the box gives some place in it.
Value PlacesInBox(LocalProgram& p, const Value& in_whole, const Piece& box, const Shape& whole);

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_PLACES_H_
