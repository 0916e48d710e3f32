// The cheapest paths from one layout to all others, by Dijkstra's search, taken as far as each
// question needs. It beats one search for each goal where there are many goals and weak bounds.
#ifndef SHARDWISE_ENGINE_RESHARD_PATH_TREE_H_
#define SHARDWISE_ENGINE_RESHARD_PATH_TREE_H_

#include <utility>
#include <vector>

#include "engine/reshard/moves.h"
#include "engine/reshard/reached.h"
#include "engine/reshard/search.h"

namespace shardwise {

class PathTree {
 public:
  // It knows no exchange and no pattern, and the layouts of many dims are too many.
  static bool Suits(const LayoutGraph& graph, Layout from);

  // `graph` must outlive it.
  PathTree(const LayoutGraph& graph, Layout from);

  // As the function of that name, for a plain `to`. Of equally cheap paths it may take another.
  void Improve(Layout to, Price ceiling, Budget& budget, Path& path);

 private:
  void ExpandNearest(Budget& budget);

  const LayoutGraph& graph_;
  const MoveGenerator moves_;
  Reached reached_;
  std::vector<std::pair<Price, int>> open_;  // A heap of nodes, by their price when they came.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_RESHARD_PATH_TREE_H_
