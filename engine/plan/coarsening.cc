#include "engine/plan/coarsening.h"

namespace shardwise {

std::vector<Coarsening> CoarseningsOf(const Graph& graph) {
  AxisSet active = 0;
  for (int axis = 0; axis < graph.mesh().axes(); ++axis) {
    active |= AxisSet{graph.mesh().size(axis) > 1} << axis;
  }
  std::vector<Coarsening> all;
  if (Layout::CountAxes(active) < 3) return all;
  for (AxisSet inner = active & (active - 1); inner != 0; inner &= inner - 1) {
    const Coarsening coarse = {active & ~inner, inner};
    if (!graph.FixesAny([&](Layout layout) { return !coarse.Has(layout); })) all.push_back(coarse);
  }
  return all;
}

}  // namespace shardwise
