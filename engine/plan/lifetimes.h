// When each item and each buffer holds memory.
//
// A view keeps its base alive. But if the view was made from a resharded copy, it is the copy that
// must stay. So once nothing but its longest-lived view needs the base, that view's piece is
// counted instead, which is right either way.
#ifndef SHARDWISE_ENGINE_PLAN_LIFETIMES_H_
#define SHARDWISE_ENGINE_PLAN_LIFETIMES_H_

#include "engine/plan/model.h"

namespace shardwise {

// Sets Item::counted and Use::buffer. It also pins each view whose memory is written while the view
// is in use, since a copy would miss the write, or keep it from the base.
void SetLifetimes(Model& model);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_LIFETIMES_H_
