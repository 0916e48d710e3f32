// The ops that move elements.
#ifndef SHARDWISE_RULES_MOVEMENT_OPS_H_
#define SHARDWISE_RULES_MOVEMENT_OPS_H_

#include "engine/op/op.h"

namespace shardwise {

void AddViewOps(OpList& ops);
void AddBitViewOps(OpList& ops);
void AddSliceOps(OpList& ops);
void AddJoinOps(OpList& ops);
void AddRearrangeOps(OpList& ops);
void AddPatchOps(OpList& ops);
void AddLookupOps(OpList& ops);
void AddScatterOps(OpList& ops);
void AddIndexOps(OpList& ops);

inline void AddMovementOps(OpList& ops) {
  AddViewOps(ops);
  AddBitViewOps(ops);
  AddSliceOps(ops);
  AddJoinOps(ops);
  AddRearrangeOps(ops);
  AddPatchOps(ops);
  AddLookupOps(ops);
  AddScatterOps(ops);
  AddIndexOps(ops);
}

}  // namespace shardwise

#endif  // SHARDWISE_RULES_MOVEMENT_OPS_H_
