// A graph as the choices that make a plan, and what each choice pays for and holds.
//
// A decision variable takes one option of its strategy set. There is one for each graph input, one
// for each node (or each entry of a node over lists), and a target for each result that must end in
// a given layout. An item is a tensor in the layout that its producer gave it. A use brings an item
// to the layout that another variable wants, in a buffer of its own if the two differ.
//
// Node i runs at moment i. One more moment follows the last, for outputs that move late.
#ifndef SHARDWISE_ENGINE_PLAN_MODEL_H_
#define SHARDWISE_ENGINE_PLAN_MODEL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/plan/graph.h"
#include "engine/plan/monitor.h"
#include "engine/plan/options.h"
#include "engine/plan/parameters.h"
#include "engine/plan/strategy_set.h"

namespace shardwise {

// An option for each variable.
using Assignment = std::vector<int>;

// The moments from `start` up to but not `end`.
struct Lifetime {
  int start = 0;
  int end = 0;

  int length() const { return end - start; }
};

// A slot of a variable's strategies.
struct SlotRef {
  int variable = -1;
  int slot = 0;
};

struct DecisionVariable {
  const StrategySet* set = nullptr;
  int moment = 0;
  bool is_target = false;
  absl::InlinedVector<int, 4> uses;
  absl::InlinedVector<int, 2> items;
};

struct Item {
  int tensor = 0;
  SlotRef producer;
  int base_use = -1;  // For a view, a target's result or a kept copy, the use that it is made from.
  Role role = Role::kNone;
  bool outlives_graph = false;
  // While its piece is counted. Memory that several items share is counted for one at a time.
  Lifetime counted;
  Companions beside = {};
};

struct Use {
  int item = 0;
  SlotRef at;
  // For an item that is written in place: the variable's slot from which it is restored.
  int restored_slot = -1;
  bool is_pinned = false;  // The two layouts must agree.
  bool is_viewed = false;  // The variable's results are views of the item.
  bool is_kept = false;    // Later nodes read the tensor as this use leaves it.
  Lifetime buffer;
  std::optional<DType> sent_as;  // In place of the tensor's own.
  bool may_reduce = true;
  bool may_overlap = false;  // It moves a parameter or its gradient, which compute can hide.
};

// How a node's slot is planned.
struct Binding {
  SlotRef at;
  int use = -1;         // Of an input.
  int target_use = -1;  // Of a result: the use that moves it at once.
};

struct Model {
  const Graph* graph = nullptr;
  Features features;
  AxisSet idle_axes = 0;  // Those of one rank.
  std::shared_ptr<StrategySetPool> pool;
  Routings routings;  // Empty without Features::ragged.
  // Each of these three lists is in the order of execution. The graph's inputs are the first
  // variables and the first items.
  std::vector<DecisionVariable> variables;
  std::vector<Item> items;
  std::vector<Use> uses;
  std::vector<std::vector<Binding>> bindings;  // For each node and slot.
  std::vector<int> output_items;
  // Empty, or for each variable the first that must take the same option, which may be itself.
  std::vector<int> leaders;

  int moments() const { return static_cast<int>(graph->nodes().size()) + 1; }
  // Whether it is small enough to search without short cuts, and to the very optimum.
  bool is_small() const { return moments() <= 100; }
  const TensorSpec& SpecOf(int item) const { return graph->tensors()[items[item].tensor].spec; }
  const Column& ColumnAt(SlotRef at) const { return *variables[at.variable].set->columns[at.slot]; }
  Layout LayoutAt(SlotRef at, const Assignment& assignment) const {
    return ColumnAt(at).layouts[assignment[at.variable]];
  }
  // Whether some rank's piece differs between the two.
  bool Differ(Layout a, Layout b) const {
    return a != b && (idle_axes == 0 || a.Without(idle_axes) != b.Without(idle_axes));
  }
  bool Allows(const Use& use, Layout from, Layout to) const {
    if (use.is_pinned) return !Differ(from, to);
    return use.may_reduce || (from.partial_axes() & from.AxesUnlike(to)) == 0;
  }
  // Whether `use` needs a buffer.
  bool Copies(const Use& use, const Assignment& assignment) const {
    return Differ(LayoutAt(items[use.item].producer, assignment), LayoutAt(use.at, assignment)) ||
           ViewsCopy(use, assignment[use.at.variable]);
  }
  // A view that fetches its elements is a view of a copy, which counts as a buffer of its base.
  bool ViewsCopy(const Use& use, int option) const {
    return use.is_viewed && Communicates(variables[use.at.variable].set->strategies[option]);
  }
  // What a rank holds of `item` in `layout`, and of its companion of one kind.
  int64_t BytesOf(int item, Layout layout) const;
  int64_t CompanionBytesOf(int item, Layout layout, int kind) const;
};

// For Model::leaders. Counterparts in repeated layers take the same option, if they have the same
// to choose from.
std::vector<int> FindLeaders(const Model& model);

// Refuses options that are out of range. The arguments must outlive the model. It shares the
// strategies of `peer`, if that is given, which must have the same mesh and options.
absl::StatusOr<Model> BuildModel(const Registry& registry, const Graph& graph,
                                 const PlanOptions& options, SearchMonitor& monitor,
                                 const Model* peer = nullptr);

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_MODEL_H_
