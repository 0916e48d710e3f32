// Neighbouring axes that place a tensor alike at both ends of a path can move as one. On a mesh
// with too many axes for a full search, that finds the paths of the coarser mesh.
#ifndef SHARDWISE_ENGINE_RESHARD_MERGED_AXES_H_
#define SHARDWISE_ENGINE_RESHARD_MERGED_AXES_H_

#include "engine/reshard/search.h"

namespace shardwise {

// `graph` is that of `tensor`, and its costs are for `objective`. The path's bound stays as it is.
void ImproveOnMergedAxes(const TensorSpec& tensor, const LayoutGraph& graph, Objective objective,
                         Layout from, Layout to, Budget& budget, Path& path);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_MERGED_AXES_H_
