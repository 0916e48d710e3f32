#include "engine/plan/model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/plan/layers.h"
#include "engine/plan/lifetimes.h"
#include "engine/plan/roofline.h"

namespace shardwise {
namespace {

absl::Status CheckOptions(const PlanOptions& options) {
  for (const auto& [name, rate] :
       {std::pair("flops", options.device.flops),
        std::pair("memory bandwidth", options.device.memory_bandwidth)}) {
    if (!std::isfinite(rate) || rate < 1) {
      return Invalid("the device's ", name, ": expected a finite number, 1 or more, found ", rate);
    }
  }
  if (!std::isfinite(options.optimizer_state) || options.optimizer_state < 0) {
    return Invalid("optimizer state: expected 0 bytes or more, found ", options.optimizer_state);
  }
  if (options.memory_limit.value_or(0) < 0) {
    return Invalid("memory limit: expected 0 bytes or more, found ", *options.memory_limit);
  }
  if (std::isnan(options.time_limit_seconds) || options.time_limit_seconds < 0) {
    return Invalid("time limit: expected 0 seconds or more, found ", options.time_limit_seconds);
  }
  if (options.work_limit.value_or(0) < 0) {
    return Invalid("work limit: expected 0 steps or more, found ", *options.work_limit);
  }
  for (const auto& [name, dtype] : {std::pair("parameter", options.parameter_dtype),
                                    std::pair("reduce", options.reduce_dtype)}) {
    if (!dtype || (IsFloating(*dtype) && !IsComplex(*dtype) && ByteSize(*dtype) > 1)) continue;
    return Invalid(name, " dtype: expected a float of 16 bits or more, found ", ToString(*dtype));
  }
  return absl::OkStatus();
}

// A sweep of the optimiser takes about nodes times options squared steps, and this many at most.
int MostOptions(const Graph& graph) {
  constexpr double kSteps = 1e8;
  return static_cast<int>(std::clamp(std::sqrt(kSteps / (graph.nodes().size() + 1.0)), 64., 400.));
}

template <typename T>
int Append(std::vector<T>& list, T entry) {
  list.push_back(std::move(entry));
  return static_cast<int>(list.size()) - 1;
}

// Each use pays for its own reshard, so rows that the forward and the backward pass both read would
// be sent to their experts twice. Such a tensor stays as its first reader has it instead.
std::vector<bool> TensorsToKeep(const Graph& graph, const Routings& routings) {
  std::vector<bool> is_to_keep(graph.tensors().size());
  if (routings.nodes.empty()) return is_to_keep;
  std::vector<const GraphNode*> first_reader(graph.tensors().size());
  for (const GraphNode& node : graph.nodes()) {
    for (const Slot& input : node.call.inputs()) {
      if (!input || !routings.of_tensors[input->id]) continue;
      const GraphNode*& first = first_reader[input->id];
      if (first == nullptr) first = &node;
      is_to_keep[input->id] = first != &node && graph.WritersOf(input->id).empty();
    }
  }
  for (const GraphOutput& output : graph.outputs()) is_to_keep[output.tensor] = false;
  return is_to_keep;
}

class Builder {
 public:
  Builder(const Graph& graph, const PlanOptions& options, SearchMonitor& monitor, Model& model)
      : graph_(graph),
        parameters_(graph, options),
        monitor_(monitor),
        model_(model),
        item_of_(graph.tensors().size(), -1),
        early_output_(graph.tensors().size(), -1),
        is_to_keep_(TensorsToKeep(graph, model.routings)) {}

  absl::Status Run() {
    for (const GraphInput& input : graph_.inputs()) AddInput(input);
    for (int i = static_cast<int>(graph_.outputs().size()) - 1; i >= 0; --i) {
      const GraphOutput& output = graph_.outputs()[i];
      if (output.layout || output.like) early_output_[output.tensor] = i;
    }
    model_.output_items.assign(graph_.outputs().size(), -1);
    for (const GraphNode& node : graph_.nodes()) {
      RETURN_IF_ERROR(Within(absl::StrCat("nodes[", moment_, "]"), AddNode(node)));
      ++moment_;
    }
    for (int i = 0; i < graph_.outputs().size(); ++i) AddOutput(i);
    return absl::OkStatus();
  }

 private:
  int AddVariable(const StrategySet* set) {
    return Append(model_.variables, {.set = set, .moment = moment_});
  }

  int AddItem(Item item) {
    model_.variables[item.producer.variable].items.push_back(static_cast<int>(model_.items.size()));
    return Append(model_.items, item);
  }

  int AddUse(Use use) {
    model_.variables[use.at.variable].uses.push_back(static_cast<int>(model_.uses.size()));
    return Append(model_.uses, use);
  }

  void AddInput(const GraphInput& input) {
    StrategySetPool& pool = *model_.pool;
    const Shape& shape = graph_.tensors()[input.tensor].spec.shape;
    const int variable =
        AddVariable(input.layout ? pool.OfLayout(*input.layout) : pool.OfFreeTensor(shape));
    item_of_[input.tensor] = AddItem({.tensor = input.tensor,
                                      .producer = {variable},
                                      .role = input.role,
                                      .outlives_graph = true,
                                      .beside = parameters_.BesideInput(input.tensor)});
  }

  absl::Status AddNode(const GraphNode& node) {
    const Call& call = node.call;
    const int inputs = static_cast<int>(call.inputs().size());
    std::vector<Binding>& bindings = model_.bindings.emplace_back(call.slots().size());
    if (call.entries().empty()) {
      ASSIGN_OR_RETURN(const int variable, AddCall(call, call));
      for (int slot = 0; slot < bindings.size(); ++slot) bindings[slot].at = {variable, slot};
    }
    for (int i = 0; i < call.entries().size(); ++i) {
      const absl::Span<const Slot> of_entry = call.entries()[i].inputs();
      ASSIGN_OR_RETURN(const int variable, AddCall(call.entries()[i], call));
      for (int slot = 0; slot < of_entry.size(); ++slot) {
        if (of_entry[slot]) bindings[of_entry[slot]->id].at = {variable, slot};
      }
      if (call.outputs().empty()) continue;
      bindings[inputs + i].at = {variable, static_cast<int>(of_entry.size())};
    }
    for (int slot = 0; slot < inputs; ++slot) {
      if (!call.inputs()[slot]) continue;
      const int tensor = call.inputs()[slot]->id;
      bindings[slot].use = AddUse({.item = item_of_[tensor],
                                   .at = bindings[slot].at,
                                   .may_reduce = !parameters_.AwaitsReduction(tensor),
                                   .may_overlap = parameters_.Holds(tensor)});
    }
    AddKeptCopies(call, bindings);
    AddResults(call, bindings);
    return AddTargets(node, bindings);
  }

  // `part` is `call` itself, or one of its entries.
  absl::StatusOr<int> AddCall(const Call& part, const Call& call) {
    RETURN_IF_ERROR(monitor_.Check());
    absl::InlinedVector<const Column*, 8> arrivals;
    for (const Slot& input : part.inputs()) {
      const int tensor = !input ? -1 : part.is_entry() ? call.inputs()[input->id]->id : input->id;
      arrivals.push_back(input ? &model_.ColumnAt(model_.items[item_of_[tensor]].producer)
                               : nullptr);
    }
    // A rewrite makes new tensors, through which a write would not reach the base.
    const bool must_alias = ViewedSlot(call) && !graph_.WritersOf(call.output().id).empty();
    const RoutedNode unrouted;
    const bool is_routed = !part.is_entry() && !model_.routings.nodes.empty();
    ASSIGN_OR_RETURN(const StrategySet* set,
                     model_.pool->OfCall(part, arrivals, !must_alias,
                                         is_routed ? model_.routings.nodes[moment_] : unrouted));
    return AddVariable(set);
  }

  void AddKeptCopies(const Call& call, const std::vector<Binding>& bindings) {
    for (int slot = 0; slot < call.inputs().size(); ++slot) {
      const Slot& input = call.inputs()[slot];
      if (!input || !is_to_keep_[input->id]) continue;
      is_to_keep_[input->id] = false;
      model_.uses[bindings[slot].use].is_kept = true;
      item_of_[input->id] = AddItem(
          {.tensor = input->id, .producer = bindings[slot].at, .base_use = bindings[slot].use});
    }
  }

  void AddResults(const Call& call, const std::vector<Binding>& bindings) {
    const int inputs = static_cast<int>(call.inputs().size());
    const std::optional<int> viewed = ViewedSlot(call);
    if (viewed) model_.uses[bindings[*viewed].use].is_viewed = true;
    for (const Write& write : viewed ? absl::Span<const Write>() : call.writes()) {
      Use& use = model_.uses[bindings[write.input].use];
      use.restored_slot = bindings[write.output < 0 ? write.input : inputs + write.output].at.slot;
      if (write.output >= 0) item_of_[call.output(write.output).id] = use.item;
    }
    for (int slot = inputs; slot < bindings.size(); ++slot) {
      const Slot& result = call.slots()[slot];
      if (!result || item_of_[result->id] >= 0) continue;
      item_of_[result->id] = AddItem({.tensor = result->id,
                                      .producer = bindings[slot].at,
                                      .base_use = viewed ? bindings[*viewed].use : -1});
    }
  }

  // A graph's output moves as soon as it is made, unless it is written to.
  absl::Status AddTargets(const GraphNode& node, std::vector<Binding>& bindings) {
    for (int i = 0; i < node.call.outputs().size(); ++i) {
      if (!node.call.outputs()[i]) continue;
      const int tensor = node.call.output(i).id;
      const bool is_written = !graph_.WritersOf(tensor).empty();
      if (!node.to.empty() && node.to[i]) {
        if (is_written) {
          return Invalid("'to' cannot move ", Quoted(graph_.tensors()[tensor].name),
                         ", whose memory is written in place");
        }
        item_of_[tensor] = AddTarget({.tensor = tensor, .layout = node.to[i]});
      } else if (const int output = early_output_[tensor]; output >= 0 && !is_written) {
        item_of_[tensor] = model_.output_items[output] = AddTarget(graph_.outputs()[output]);
      } else {
        continue;
      }
      bindings[node.call.inputs().size() + i].target_use = model_.items.back().base_use;
    }
    return absl::OkStatus();
  }

  // Returns the item in its final layout.
  int AddTarget(const GraphOutput& output) {
    const SlotRef at = {AddVariable(output.like ? model_.variables[*output.like].set
                                                : model_.pool->OfLayout(*output.layout))};
    model_.variables.back().is_target = true;
    if (output.like) AddUse({.item = *output.like, .at = at, .is_pinned = true});
    const int use = AddUse({.item = item_of_[output.tensor],
                            .at = at,
                            .sent_as = parameters_.SentAs(output),
                            .may_overlap = parameters_.OwnerOf(output).has_value()});
    return AddItem({.tensor = output.tensor,
                    .producer = at,
                    .base_use = use,
                    .beside = parameters_.BesideOutput(output)});
  }

  void AddOutput(int index) {
    const GraphOutput& output = graph_.outputs()[index];
    int& item = model_.output_items[index];
    if (item < 0) item = output.layout || output.like ? AddTarget(output) : item_of_[output.tensor];
    model_.items[item].outlives_graph |= !parameters_.IsAccumulated(output);
    if (model_.items[item].role == Role::kNone) model_.items[item].role = output.role;
  }

  const Graph& graph_;
  const Parameters parameters_;
  SearchMonitor& monitor_;
  Model& model_;
  int moment_ = 0;
  std::vector<int> item_of_;       // For each tensor.
  std::vector<int> early_output_;  // For each tensor, the first output that places it.
  std::vector<bool> is_to_keep_;   // For each tensor, until it is first read.
};

// A view with one reader need not move its base, since the reader can move the view. Pinned, it
// merges with its base, and the problem shrinks by a third.
void PinPlainViews(Model& model) {
  std::vector<int> readers(model.items.size());
  for (const Use& use : model.uses) ++readers[use.item];
  for (int i = 0; i < model.items.size(); ++i) {
    const Item& view = model.items[i];
    if (view.base_use < 0 || readers[i] > 1 || view.outlives_graph) continue;
    Use& use = model.uses[view.base_use];
    if (use.is_kept) continue;
    const StrategySet& set = *model.variables[use.at.variable].set;
    const std::vector<Layout>& taken = model.ColumnAt(use.at).distinct;
    const auto is_taken = [&](Layout layout) { return std::ranges::count(taken, layout) > 0; };
    const auto is_plain = [](const Strategy& strategy) { return strategy.rewrite == nullptr; };
    use.is_pinned |=
        !model.variables[use.at.variable].is_target &&
        model.SpecOf(i).elements() == model.SpecOf(use.item).elements() &&
        std::ranges::all_of(set.strategies, is_plain) &&
        std::ranges::all_of(model.ColumnAt(model.items[use.item].producer).distinct, is_taken);
  }
}

// Memory is added up in 64 bits.
absl::Status CheckTotalBytes(const Model& model) {
  double total = 0;
  const auto add = [&](int item, double extra) {
    const TensorSpec& tensor = model.SpecOf(item);
    total += static_cast<double>(tensor.elements()) * (ByteSize(tensor.dtype) + extra);
  };
  for (int item = 0; item < model.items.size(); ++item) {
    add(item, std::reduce(model.items[item].beside.begin(), model.items[item].beside.end()));
  }
  for (const Use& use : model.uses) add(use.item, 0);
  if (total < 0x1p60) return absl::OkStatus();
  return Invalid("the graph's tensors hold more than the limit of 2^60 bytes in all");
}

}  // namespace

int64_t Model::BytesOf(int item, Layout layout) const {
  return PieceBytes(SpecOf(item), layout, graph->mesh());
}

int64_t Model::CompanionBytesOf(int item, Layout layout, int kind) const {
  if (items[item].beside[kind] == 0) return 0;
  const int64_t elements = BytesOf(item, layout) / ByteSize(SpecOf(item).dtype);
  return std::llround(static_cast<double>(elements) * items[item].beside[kind]);
}

std::vector<int> FindLeaders(const Model& model) {
  const LayerParts parts = FindLayerParts(*model.graph);
  std::vector<int> leaders(model.variables.size());
  std::map<std::tuple<int, int, const StrategySet*>, int> first;
  bool has_followers = false;
  for (int i = 0, ordinal = 0; i < leaders.size(); ++i) {
    const DecisionVariable& variable = model.variables[i];
    const bool is_input = i < parts.of_inputs.size();
    const bool shares_node =
        i > parts.of_inputs.size() && model.variables[i - 1].moment == variable.moment;
    ordinal = shares_node ? ordinal + 1 : 0;
    std::optional<int> part;
    if (is_input) part = parts.of_inputs[i];
    if (!is_input && !variable.is_target) part = parts.of_nodes[variable.moment];
    leaders[i] = part ? first.try_emplace({*part, ordinal, variable.set}, i).first->second : i;
    has_followers |= leaders[i] != i;
  }
  // A gradient's target is its parameter's layout.
  for (const Use& use : model.uses) {
    const bool is_like = use.is_pinned && model.variables[use.at.variable].is_target &&
                         use.item < parts.of_inputs.size() &&
                         model.variables[use.item].set == model.variables[use.at.variable].set;
    if (is_like) leaders[use.at.variable] = leaders[use.item];
  }
  return has_followers ? leaders : std::vector<int>();
}

absl::StatusOr<Model> BuildModel(const Registry& registry, const Graph& graph,
                                 const PlanOptions& options, SearchMonitor& monitor,
                                 const Model* peer) {
  RETURN_IF_ERROR(CheckOptions(options));
  const Mesh& mesh = graph.mesh();
  Model model = {.graph = &graph,
                 .features = options.features,
                 .pool = peer != nullptr ? peer->pool
                                         : std::make_shared<StrategySetPool>(
                                               registry, graph, options.device, monitor,
                                               MostOptions(graph), options.features)};
  for (int axis = 0; axis < mesh.axes(); ++axis) {
    model.idle_axes |= AxisSet{mesh.size(axis) == 1} << axis;
  }
  if (options.features.ragged) {
    ASSIGN_OR_RETURN(model.routings, FindRoutings(graph));
  }
  const absl::Status built = Builder(graph, options, monitor, model).Run();
  RETURN_IF_ERROR(monitor.Check());  // It is no fault of the node that was in hand.
  RETURN_IF_ERROR(built);
  RETURN_IF_ERROR(CheckTotalBytes(model));
  SetLifetimes(model);
  if (!model.is_small()) PinPlainViews(model);
  if (options.uniform_layers) model.leaders = FindLeaders(model);
  return model;
}

}  // namespace shardwise
