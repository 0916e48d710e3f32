#include "engine/plan/simulate.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "engine/base/status.h"
#include "engine/layout/layout_text.h"
#include "engine/plan/input_domains.h"
#include "engine/sim/collectives.h"
#include "engine/sim/compare.h"
#include "engine/sim/limits.h"
#include "engine/sim/proof.h"
#include "engine/sim/routings.h"
#include "engine/sim/trials.h"
#include "engine/solve/routed.h"

namespace shardwise {
namespace {

// Of all nodes together.
constexpr double kMaxGraphLoad = 0x1p29;
constexpr int kMostTrials = 2;
// Floats compute at float64, but a deep graph amplifies their rounding.
constexpr double kTolerance = 1e-7;

std::string NodePlace(size_t node) { return absl::StrCat("nodes[", node, "]"); }

// One run of a graph. The simulator's views are copies, so it carries writes between them.
class Run {
 public:
  Run(Runtime runtime, const Graph& graph, Mesh mesh)
      : runtime_(runtime), graph_(graph), mesh_(std::move(mesh)), values_(graph.tensors().size()) {}

  DistributedTensor& operator[](int tensor) { return values_[tensor]; }

  const Mesh& MeshOf(std::optional<int> routing) const {
    return routing && routed_.contains(*routing) ? routed_.at(*routing) : mesh_;
  }

  absl::Status Execute(const PlannedNode& node, uint64_t seed) {
    if (node.reads_routing) RETURN_IF_ERROR(Read(*node.routing, node.decision));
    const Mesh& mesh = MeshOf(node.routing);
    // The simulator sends a gradient in the dtype that it has.
    Decision decision = node.decision;
    if (std::ranges::any_of(node.sent_as, &std::optional<DType>::has_value)) {
      RETURN_IF_ERROR(Reprice(decision, mesh));
    }
    RETURN_IF_ERROR(Execute(decision, mesh, seed));
    for (size_t i = 0; i < node.is_kept.size(); ++i) {
      const Reshard& reshard = node.decision.reshards[i];
      if (!node.is_kept[i]) continue;
      DistributedTensor& kept = values_[node.decision.call.slots()[reshard.slot]->id];
      RETURN_IF_ERROR(RunReshard(reshard.plan, mesh, kept).status());
    }
    return absl::OkStatus();
  }

  absl::Status Execute(const Decision& decision, const Mesh& mesh, uint64_t seed) {
    const Call& call = decision.call;
    ASSIGN_OR_RETURN(const Executor executor, Executor::Create(runtime_, decision, mesh));
    RETURN_IF_ERROR(executor.CheckBytes());
    std::vector<DistributedTensor*> inputs;
    for (const Slot& input : call.inputs()) inputs.push_back(input ? &values_[input->id] : nullptr);
    const std::optional<int> viewed = ViewedSlot(call);
    DistributedTensor base;  // An op such as squeeze_ must leave the tensor of the old shape.
    if (viewed) inputs[*viewed] = &(base = inputs[*viewed]->Clone());
    ASSIGN_OR_RETURN(Execution execution, executor.Run(inputs, seed));
    for (int i = 0; i < call.outputs().size(); ++i) {
      if (call.outputs()[i]) values_[call.output(i).id] = *std::move(execution.outputs[i]);
    }
    if (viewed) return TraceViews(executor, *viewed, inputs);
    CarryWrites(call);
    return absl::OkStatus();
  }

 private:
  // For each element of each of a view's pieces, its position in that rank's piece of `root`.
  struct Alias {
    int root = 0;
    DistributedTensor positions;
  };

  // A rank learns a part of the routing from an argument that it has whole.
  absl::Status Read(int number, const Decision& decision) {
    const RoutedBy by = *RoutedByOf(decision.call);
    if (decision.strategy.layouts[decision.call.Find(by.argument)->first] != Layout()) {
      return Invalid("no rank has all of ", by.argument, ", which gives the routing");
    }
    const Mesh& before = MeshOf(number);
    TokenRouting routing = routed_.contains(number) ? *before.routing() : TokenRouting();
    const Tensor value = Assemble(values_[decision.call.Tensor(by.argument).id], before);
    RETURN_IF_ERROR(ReadRouting(by, value, routing));
    ASSIGN_OR_RETURN(routed_[number], mesh_.WithRouting(std::move(routing)));
    return absl::OkStatus();
  }

  bool Copies(const Decision& decision, int slot) const {
    return std::ranges::any_of(decision.reshards, [&](const Reshard& reshard) {
      return reshard.slot == slot && std::ranges::any_of(reshard.plan.steps, [&](const Step& step) {
               return mesh_.GroupSize(step.axes) > 1;
             });
    });
  }

  absl::StatusOr<Alias> AliasOf(int tensor) {
    if (aliases_.contains(tensor))
      return Alias{aliases_[tensor].root, aliases_[tensor].positions.Clone()};
    Alias alias = {tensor, values_[tensor].Clone()};
    for (Tensor& piece : alias.positions.pieces) {
      std::iota(piece.values().begin(), piece.values().end(), 0.0);
      const auto count = static_cast<double>(piece.elements());
      if (StoredAs(piece.dtype(), count) == count) continue;
      return NotChecked("cannot follow a write through a view of ", ToString(alias.positions.spec));
    }
    return alias;
  }

  // Takes the same view of the positions. A view of a resharded copy is no view of its argument.
  absl::Status TraceViews(const Executor& executor, int slot,
                          std::vector<DistributedTensor*> inputs) {
    const Call& call = executor.decision().call;
    const int base = call.inputs()[slot]->id;
    if (graph_.WritersOf(base).empty() || Copies(executor.decision(), slot))
      return absl::OkStatus();
    const auto is_complex = [](const Slot& tensor) { return tensor && IsComplex(tensor->dtype); };
    if (call.op().id == "view.dtype" || std::ranges::any_of(call.slots(), is_complex)) {
      return NotChecked("cannot follow a write through ", call.op().name, " of ",
                        ToString(*call.inputs()[slot]));
    }
    ASSIGN_OR_RETURN(Alias alias, AliasOf(base));
    inputs[slot] = &alias.positions;
    ASSIGN_OR_RETURN(Execution execution, executor.Run(inputs));
    for (int i = 0; i < call.outputs().size(); ++i) {
      if (!call.outputs()[i]) continue;
      aliases_[call.output(i).id] = {alias.root, *std::move(execution.outputs[i])};
    }
    return absl::OkStatus();
  }

  // Calls `visit` with each element of a view, and the element of its root that it stands for.
  void Pair(int view, absl::FunctionRef<void(double&, double&)> visit) {
    const auto& [root, positions] = aliases_[view];
    for (size_t rank = 0; rank < positions.pieces.size(); ++rank) {
      const Tensor& places = positions.pieces[rank];
      for (int64_t i = 0; i < places.elements(); ++i) {
        visit(values_[view].pieces[rank][i], values_[root].pieces[rank][std::llround(places[i])]);
      }
    }
  }

  void CarryWrites(const Call& call) {
    std::vector<int> roots;
    for (const Write& write : call.writes()) {
      const int written = call.inputs()[write.input]->id;
      const bool is_view = aliases_.contains(written);
      roots.push_back(is_view ? aliases_[written].root : written);
      if (is_view) Pair(written, [](double& in_view, double& in_root) { in_root = in_view; });
      if (write.output < 0) continue;
      if (is_view) aliases_[call.output(write.output).id] = aliases_[written];
    }
    for (const auto& [view, alias] : aliases_) {
      const auto is_written = [&](int root) {
        return values_[root].pieces[0].SharesStorage(values_[alias.root].pieces[0]);
      };
      if (std::ranges::none_of(roots, is_written)) continue;
      Pair(view, [](double& in_view, double& in_root) { in_view = in_root; });
    }
  }

  Runtime runtime_;
  const Graph& graph_;
  Mesh mesh_;
  std::map<int, Mesh> routed_;  // By the routing's number.
  std::vector<DistributedTensor> values_;
  std::map<int, Alias> aliases_;
};

class Trier {
 public:
  Trier(Runtime runtime, const Graph& graph, const Plan& plan, Report& report)
      : graph_(graph),
        plan_(plan),
        report_(report),
        whole_(runtime, graph, Mesh()),
        sharded_(runtime, plan.GraphOf(graph), graph.mesh()) {}

  absl::Status Try(const Hints& hints, uint64_t seed) {
    Random random(seed);
    for (int i = 0; i < plan_.inputs.size(); ++i) {
      const GraphTensor& input = graph_.tensors()[i];
      ASSIGN_OR_RETURN(const Tensor value,
                       Within(input.name, DrawTensor(input.spec, random.Next(), 0, hints)));
      whole_[i] = Distribute(value, Layout(), Mesh(), random);
      sharded_[i] = Distribute(value, plan_.inputs[i], graph_.mesh(), random);
    }
    for (size_t node = 0; node < plan_.nodes.size(); ++node) {
      const int origin = plan_.OriginOf(node);
      const Call& call = graph_.nodes()[origin].call;
      Strategy replicated;
      replicated.layouts.resize(call.slots().size());
      // A node that runs again has another seed, so that it fails if it draws.
      const uint64_t node_seed = random.Next();
      absl::Status status;
      if (!plan_.IsRepeat(node))
        status = whole_.Execute(Unmoved(call, replicated), Mesh(), node_seed);
      if (!status.ok()) {
        return NotChecked("the unsharded run stops at ", NodePlace(origin), ": ", status.message());
      }
      status = Within(NodePlace(origin), sharded_.Execute(plan_.nodes[node], node_seed));
      if (status.ok()) continue;
      if (IsNotChecked(status)) return status;
      report_.failures.push_back({.message = std::string(status.message())});
      return absl::OkStatus();
    }
    return CheckResults();
  }

 private:
  absl::Status CheckResults() {
    for (int i = 0; i < plan_.outputs.size(); ++i) {
      const GraphOutput& output = graph_.outputs()[i];
      DistributedTensor actual = sharded_[plan_.GraphOf(graph_).outputs()[i].tensor];
      const Mesh& mesh = sharded_.MeshOf(plan_.outputs[i].routing);
      RETURN_IF_ERROR(RunReshard(plan_.outputs[i].reshard, mesh, actual).status());
      const Layout wanted = output.like ? plan_.inputs[*output.like]
                                        : output.layout.value_or(plan_.outputs[i].layout);
      RETURN_IF_ERROR(Check(output.tensor, actual, wanted, mesh));
    }
    for (int i = 0; i < plan_.inputs.size(); ++i) {
      if (graph_.WritersOf(i).empty()) continue;
      RETURN_IF_ERROR(Check(i, sharded_[i], plan_.inputs[i], graph_.mesh()));
    }
    return absl::OkStatus();
  }

  absl::Status Check(int tensor, const DistributedTensor& actual, Layout wanted, const Mesh& mesh) {
    const std::string& name = graph_.tensors()[tensor].name;
    const Tensor& expected = whole_[tensor].pieces[0];
    double largest = 0;
    for (const double value : expected.parts()) {
      if (std::isnan(value)) {
        return NotChecked("the unsharded run gives NaN in ", name, "; give the inputs a 'range'");
      }
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    ++report_.checked;
    // The floor is for a result that cancels to zero but for rounding.
    const Tolerance tolerance = {.relative = kTolerance, .absolute = kTolerance * largest + 1e-12};
    if (actual.spec.layout != wanted) {
      report_.failures.push_back(
          {.tensor = name,
           .message = absl::StrCat(name, " ends as ", ToString(actual.spec.layout, mesh), ", not ",
                                   ToString(wanted, mesh))});
    } else if (const auto difference = Compare(actual, expected, mesh, tolerance)) {
      report_.failures.push_back(FailureAt(name, *difference, mesh));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Plan& plan_;
  Report& report_;
  Run whole_;
  Run sharded_;
};

absl::Status RunEndToEnd(Runtime runtime, const Graph& graph, const Plan& plan,
                         const SimOptions& options, const Hints& hints, Report& report) {
  Random random(options.seed);
  for (; report.trials < std::min(options.trials, kMostTrials) && report.failures.empty();
       ++report.trials) {
    RETURN_IF_ERROR(Trier(runtime, graph, plan, report).Try(hints, random.Next()));
  }
  if (std::ranges::none_of(plan.nodes, &PlannedNode::reads_routing)) return absl::OkStatus();
  for (const Lopsided lopsided : {Lopsided::kLowest, Lopsided::kHighest, Lopsided::kFewValues}) {
    if (!report.failures.empty()) break;
    const absl::Status status = Trier(runtime, graph, plan, report)
                                    .Try(LopsidedHints(graph, hints, lopsided), random.Next());
    // Such data may be more than another op takes.
    if (!IsNotChecked(status)) RETURN_IF_ERROR(status);
    report.trials += status.ok();
  }
  return absl::OkStatus();
}

// The graph's own data is mild, so that it does not saturate. Each node meets hostile data alone.
absl::Status ProveNodes(Runtime runtime, const Graph& graph, const Plan& plan, uint64_t seed,
                        Report& report) {
  std::set<std::string> seen;
  for (size_t node = 0; node < plan.nodes.size(); ++node) {
    const Call& call = plan.nodes[node].decision.call;
    const Strategy& strategy = plan.nodes[node].decision.strategy;
    const std::string text = absl::StrCat(call.op().name, "(", ArgumentsText(call), ") ",
                                          ToString(strategy, call, graph.mesh()));
    const bool is_replicated =
        std::ranges::count(strategy.layouts, Layout()) == strategy.layouts.size();
    if (is_replicated || !seen.insert(text).second) continue;
    const absl::StatusOr<Proof> proof =
        ProveSuspects(runtime, {call, {&strategy, 1}}, graph.mesh(), {.seed = seed});
    // An op may accept only such data as the graph gives it.
    if (IsNotChecked(proof.status())) continue;
    const std::string place = NodePlace(plan.OriginOf(node));
    RETURN_IF_ERROR(Within(place, proof.status()));
    if (!proof->failures[0]) continue;
    report.failures.push_back(
        {.message = absl::StrCat(place, ": ", call.op().name, ": ", proof->failures[0]->message)});
  }
  return absl::OkStatus();
}

absl::Status RunTrials(Runtime runtime, const Graph& graph, const Plan& plan,
                       const SimOptions& options, Report& report) {
  RETURN_IF_ERROR(CheckSimulable(runtime, graph));
  absl::Status status;
  for (const Integers integers : {Integers::kAny, Integers::kZeroOrOne, Integers::kZero}) {
    ASSIGN_OR_RETURN(const Hints hints, InputDomains(graph, options.hints, integers));
    report = {.seed = options.seed};
    status = RunEndToEnd(runtime, graph, plan, options, hints, report);
    if (!IsNotChecked(status) || !report.failures.empty()) break;
  }
  RETURN_IF_ERROR(status);
  if (report.failures.empty())
    RETURN_IF_ERROR(ProveNodes(runtime, graph, plan, options.seed, report));
  return report.checked > 0 || !report.failures.empty()
             ? absl::OkStatus()
             : NotChecked("the graph has no outputs, and writes to no input");
}

}  // namespace

absl::Status CheckSimulable(Runtime runtime, const Graph& graph) {
  const int64_t ranks = graph.mesh().rank_count();
  RETURN_IF_ERROR(CheckRanks(graph.mesh()));
  double load = 0;
  for (const GraphInput& input : graph.inputs()) {
    load += LoadOf(graph.tensors()[input.tensor].spec, ranks);
  }
  for (size_t node = 0; node < graph.nodes().size(); ++node) {
    const Call& call = graph.nodes()[node].call;
    RETURN_IF_ERROR(Within(NodePlace(node), CheckRunnable(runtime.kernels, call, graph.mesh())));
    load += LoadOf(call, ranks);
  }
  if (load <= kMaxGraphLoad) return absl::OkStatus();
  return NotChecked("the graph is too large to simulate: its load of ", load,
                    " elements is past the limit of ", kMaxGraphLoad);
}

absl::StatusOr<Report> ValidatePlan(Runtime runtime, const Graph& graph, const Plan& plan,
                                    const SimOptions& options) {
  Report report = {.seed = options.seed};
  const absl::Status status = RunTrials(runtime, graph, plan, options, report);
  return Conclude(std::move(report), status);
}

}  // namespace shardwise
