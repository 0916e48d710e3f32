// Short runs of steps that many rewrites need. Each adds no step where it would change nothing.
#ifndef SHARDWISE_ENGINE_OP_STEPS_H_
#define SHARDWISE_ENGINE_OP_STEPS_H_

#include "engine/op/program.h"

namespace shardwise {

// Of a variable; empty for None, which a step gives after an error.
Shape ShapeOf(const Value& tensor);

Value Converted(LocalProgram& p, const Value& tensor, DType dtype);
Value Reshaped(LocalProgram& p, const Value& tensor, const Shape& shape);
Value Narrowed(LocalProgram& p, const Value& tensor, int dim, Interval part);

// The `box` of `tensor`, with `fill` where it lies past the tensor's edges.
Value Excerpt(LocalProgram& p, const Value& tensor, const Piece& box, const Value& fill = 0);

// The value that no other of `dtype` exceeds, or that exceeds no other.
Value ExtremeOf(DType dtype, bool highest);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_OP_STEPS_H_
