// A coarser mesh as a restriction of a finer one: axes that are merged place every tensor alike.
#ifndef SHARDWISE_ENGINE_PLAN_COARSENING_H_
#define SHARDWISE_ENGINE_PLAN_COARSENING_H_

#include <vector>

#include "engine/plan/graph.h"

namespace shardwise {

// The axes of two or more ranks, as two runs. The default merges nothing.
struct Coarsening {
  AxisSet outer = 0;
  AxisSet inner = 0;

  bool is_given() const { return outer != 0; }
  bool Has(Layout layout) const { return IsAlike(layout, outer) && IsAlike(layout, inner); }

  static bool IsAlike(Layout layout, AxisSet axes) {
    return axes == 0 || (layout.AxesWith(layout[*EachAxis(axes)]) & axes) == axes;
  }
};

// Those that have all the layouts which the graph fixes. None on fewer than three axes.
std::vector<Coarsening> CoarseningsOf(const Graph& graph);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_COARSENING_H_
