#include "engine/plan/workload.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "engine/plan/memory.h"
#include "engine/plan/parameters.h"
#include "engine/plan/roofline.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

using Kind = Workload::Move::Kind;

class Builder {
 public:
  Builder(const Graph& graph, const Plan& plan, const PlanOptions& options)
      : graph_(graph),
        plan_(plan),
        parameters_(graph, options),
        end_(static_cast<int>(plan.nodes.size())),
        block_of_(graph.tensors().size()),
        ready_(graph.tensors().size()),
        readers_(graph.tensors().size()),
        output_of_(graph.tensors().size()) {
    work_.moments.resize(end_ + 1);
    for (const PlannedNode& node : plan.nodes) {
      for (const Slot& input : node.decision.call.inputs()) {
        if (!input || readers_[input->id]++ > 0 || input->id >= graph.inputs().size()) continue;
        // The gradient of an output is an input that comes only with the backward pass.
        const bool is_state = graph.inputs()[input->id].role != Role::kNone;
        ready_[input->id] = is_state ? 0 : static_cast<int>(&node - plan.nodes.data());
      }
    }
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      const GraphOutput& output = graph.outputs()[i];
      ++readers_[output.tensor];
      if (plan.outputs[i].reshard.steps.empty()) output_of_[output.tensor] = &output;
    }
  }

  Workload Run() && {
    for (const GraphInput& input : graph_.inputs()) AddInput(input);
    for (; moment_ < end_; ++moment_) AddNode(plan_.nodes[moment_]);
    for (size_t i = 0; i < plan_.outputs.size(); ++i)
      AddOutput(graph_.outputs()[i], plan_.outputs[i]);
    // Only now is it known which reshards are the last to read a block.
    for (size_t i = 0; i < work_.moves.size(); ++i) Finish(work_.moves[i], routes_[i]);
    for (int block = 0; block < last_read_.size(); ++block) {
      if (last_read_[block] < end_) work_.moments[last_read_[block]].freed.push_back(block);
    }
    return std::move(work_);
  }

 private:
  struct Route {
    TensorSpec tensor;
    const ReshardPlan* plan;
    DType kept;
    std::optional<int> source;  // For one that follows its node.
  };

  int AddBlock(int tensor, Layout layout, MemoryKind kind) {
    const int64_t bytes = PieceBytes(graph_.tensors()[tensor].spec, layout, graph_.mesh());
    work_.blocks.push_back({tensor, layout, kind, bytes});
    last_read_.push_back(moment_);
    return static_cast<int>(last_read_.size()) - 1;
  }

  void Read(int block, int moment) { last_read_[block] = std::max(last_read_[block], moment); }

  void AddInput(const GraphInput& input) {
    const auto add = [&](MemoryKind kind) {
      work_.inputs.push_back(AddBlock(input.tensor, plan_.inputs[input.tensor], kind));
      Read(work_.inputs.back(), end_);
      return work_.inputs.back();
    };
    block_of_[input.tensor] = add(KindOf(input.role));
    const int64_t elements =
        work_.blocks.back().bytes / ByteSize(graph_.tensors()[input.tensor].spec.dtype);
    const Companions beside = parameters_.BesideInput(input.tensor);
    for (int kind = 0; kind < beside.size(); ++kind) {
      if (beside[kind] == 0) continue;
      const int block = add(static_cast<MemoryKind>(kind));
      work_.blocks[block].bytes = std::llround(static_cast<double>(elements) * beside[kind]);
    }
  }

  // Returns the block of its result.
  int AddMove(Workload::Move move, Route route, MemoryKind kind, std::vector<int>& list) {
    const auto& steps = route.plan->steps;
    if (!steps.empty()) route.tensor.layout = steps.front().from;
    move.result =
        AddBlock(route.tensor.id, steps.empty() ? route.tensor.layout : steps.back().to, kind);
    list.push_back(static_cast<int>(work_.moves.size()));
    work_.moves.push_back(std::move(move));
    routes_.push_back(std::move(route));
    return work_.moves.back().result;
  }

  void Finish(Workload::Move& move, const Route& route) {
    if (route.source && last_read_[*route.source] == move.member.node && move.member.node < end_) {
      move.given = route.source;
      last_read_[*route.source] = end_;
    }
    move.footprint = FootprintOf(route.tensor, *route.plan, graph_.mesh(), move.dtype, route.kept,
                                 move.given ? work_.blocks[*move.given].bytes : 0);
    work_.blocks[move.result].bytes = move.footprint.result;
    if (move.footprint.stages.empty()) move.kind = Kind::kBlocking;
    if (route.source && last_read_[move.result] == move.member.node && move.member.node < end_) {
      move.frees_result = true;
      last_read_[move.result] = end_;
    }
  }

  // Returns the block of the copy.
  int AddCopy(const PlannedNode& node, int index) {
    const Reshard& reshard = node.decision.reshards[index];
    const TensorSpec& tensor = *node.decision.call.slots()[reshard.slot];
    int& copy = copies_[{tensor.id, reshard.plan.steps.back().to}];
    if (node.shared_with[index]) return copy;
    const bool may_start_early = ready_[tensor.id] < moment_ && !node.is_kept[index] &&
                                 !IsRagged(reshard.plan) && graph_.WritersOf(tensor.id).empty();
    return copy = AddMove({.member = {moment_, index},
                           .kind = may_start_early ? Kind::kPrefetch : Kind::kBlocking,
                           .ready = ready_[tensor.id],
                           .dtype = tensor.dtype},
                          {tensor, &reshard.plan, tensor.dtype}, MemoryKind::kReshardBuffers,
                          work_.moments[moment_].before);
  }

  void AddNode(const PlannedNode& node) {
    const Decision& decision = node.decision;
    const Call& call = decision.call;
    std::vector<int> operands(call.inputs().size());
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      if (call.inputs()[slot]) Read(operands[slot] = block_of_[call.inputs()[slot]->id], moment_);
    }
    std::vector<int> moved_after(call.slots().size(), -1);
    for (int i = 0; i < decision.reshards.size(); ++i) {
      const int slot = decision.reshards[i].slot;
      if (decision.reshards[i].when == When::kAfter) {
        moved_after[slot] = i;
        continue;
      }
      Read(operands[slot] = AddCopy(node, i), moment_);
      if (!node.is_kept[i]) continue;
      block_of_[call.inputs()[slot]->id] = operands[slot];
      ready_[call.inputs()[slot]->id] = moment_ + 1;
    }
    for (int slot = 0; slot < call.slots().size(); ++slot) {
      if (!call.slots()[slot]) continue;
      if (slot >= operands.size()) AddResult(node, slot, operands);
      AddMoveAfter(node, slot, moved_after[slot]);
    }
  }

  void AddResult(const PlannedNode& node, int slot, const std::vector<int>& operands) {
    const Decision& decision = node.decision;
    const Call& call = decision.call;
    const int tensor = call.slots()[slot]->id;
    const int storage = graph_.tensors()[tensor].storage;
    ready_[tensor] = moment_ + 1;
    if (node.makes_views) {
      const int base = *ViewedSlot(call);
      block_of_[tensor] = operands[base];
      // A view that does nothing else can be taken as soon as its base is there.
      if (operands.size() == 1 && decision.reshards.empty() && !node.routing) {
        ready_[tensor] = ready_[call.inputs()[base]->id];
      }
    } else if (storage != tensor && !ViewedSlot(call)) {
      block_of_[tensor] = block_of_[storage];
    } else {
      block_of_[tensor] =
          AddBlock(tensor, decision.strategy.layouts[slot], MemoryKind::kActivations);
      work_.moments[moment_].made.push_back(block_of_[tensor]);
    }
  }

  // `index` is that of the slot's reshard, or -1. A gradient is cast and handed over even then.
  void AddMoveAfter(const PlannedNode& node, int slot, int index) {
    TensorSpec tensor = *node.decision.call.slots()[slot];
    tensor.layout = node.decision.strategy.layouts[slot];
    const bool is_written = !graph_.WritersOf(tensor.id).empty();
    const GraphOutput* output =
        readers_[tensor.id] == 1 && !is_written ? output_of_[tensor.id] : nullptr;
    const std::optional<int> owner =
        output != nullptr ? parameters_.OwnerOf(*output) : std::nullopt;
    if (index < 0 && !owner) return;
    const ReshardPlan& plan = index < 0 ? no_steps_ : node.decision.reshards[index].plan;
    const int result = AddMove(
        {.member = {moment_, index},
         .kind = owner && !IsRagged(plan) ? Kind::kGradient : Kind::kBlocking,
         .ready = moment_ + 1,
         .dtype = index < 0 ? tensor.dtype : node.sent_as[index].value_or(tensor.dtype)},
        {tensor, &plan, owner ? parameters_.StoredAs(*owner) : tensor.dtype, block_of_[tensor.id]},
        owner ? MemoryKind::kGradients : MemoryKind::kActivations, work_.moments[moment_].after);
    if (!is_written) block_of_[tensor.id] = result;
    ready_[tensor.id] = moment_ + 1;
  }

  void AddOutput(const GraphOutput& output, const PlannedOutput& planned) {
    const int block = block_of_[output.tensor];
    if (!parameters_.IsAccumulated(output) || work_.blocks[block].kind != MemoryKind::kGradients) {
      Read(block, end_);
    }
    if (planned.reshard.steps.empty()) return;
    const TensorSpec& tensor = graph_.tensors()[output.tensor].spec;
    const std::optional<int> owner = parameters_.OwnerOf(output);
    AddMove({.member = {end_}, .dtype = planned.sent_as.value_or(tensor.dtype)},
            {tensor, &planned.reshard, owner ? parameters_.StoredAs(*owner) : tensor.dtype},
            KindOf(output.role), work_.moments[end_].before);
  }

  const Graph& graph_;
  const Plan& plan_;
  const Parameters parameters_;
  const int end_;
  const ReshardPlan no_steps_;
  int moment_ = 0;
  Workload work_;
  std::vector<Route> routes_;   // By move.
  std::vector<int> last_read_;  // By block. It is `end_` for one that no node frees.
  std::map<std::pair<int, Layout>, int> copies_;  // The newest of each tensor in each layout.
  // By tensor.
  std::vector<int> block_of_;
  std::vector<int> ready_;
  std::vector<int> readers_;                   // Outputs count too.
  std::vector<const GraphOutput*> output_of_;  // If it needs no move after the last node.
};

}  // namespace

Workload WorkloadOf(const Graph& graph, const Plan& plan, const PlanOptions& options) {
  return Builder(graph, plan, options).Run();
}

}  // namespace shardwise
