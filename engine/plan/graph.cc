#include "engine/plan/graph.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

bool ChangesShape(const Call& call, const Write& write) {
  return write.output >= 0 && call.output(write.output).shape != call.inputs()[write.input]->shape;
}

absl::Status CheckRecord(const NamedResult& record, const Slot& inferred) {
  if (!inferred) return Invalid(Quoted(record.name), " names a result that is undefined");
  const TensorSpec recorded = {record.shape.value_or(inferred->shape),
                               record.dtype.value_or(inferred->dtype)};
  if (recorded.shape == inferred->shape && recorded.dtype == inferred->dtype) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(record.name), " is recorded as ", ToString(recorded), ", but the op gives ",
                 ToString(*inferred));
}

absl::Status CheckGiven(Layout layout, const Shape& shape, const Mesh& mesh) {
  if (!layout.is_ragged()) return CheckLayout(layout, shape, mesh);
  return Invalid("a graph takes no ragged placement; the planner finds those from its ops");
}

absl::Status CheckWanted(const Call& call, const std::vector<std::optional<Layout>>& to,
                         const Mesh& mesh) {
  if (!to.empty() && to.size() != call.outputs().size()) {
    return Invalid("'to' needs one entry per result: expected ", call.outputs().size(), ", found ",
                   to.size());
  }
  for (int i = 0; i < to.size(); ++i) {
    if (!to[i] || !call.outputs()[i]) continue;
    RETURN_IF_ERROR(CheckGiven(*to[i], call.output(i).shape, mesh));
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<int> ViewedSlot(const Call& call) {
  const Schema& schema = call.schema();
  if (schema.results.empty() || call.outputs().empty() || !call.outputs()[0]) return std::nullopt;
  if (!call.writes().empty()) {
    // Such as squeeze_, which changes only how its argument is read.
    const Write& write = call.writes()[0];
    const bool reshapes = call.writes().size() == 1 && ChangesShape(call, write);
    return reshapes ? std::optional(write.input) : std::nullopt;
  }
  // The schema of _unsafe_view hides that it is a view, and that of `to` says that it may be one.
  const int position = schema.name == "_unsafe_view" ? 0 : schema.AliasedBy(0);
  if (position < 0 || call.SlotsOfArgument(position).count != 1) return std::nullopt;
  const int slot = call.SlotsOfArgument(position).first;
  const Slot& base = call.inputs()[slot];
  if (!base || (schema.name == "to" && base->dtype != call.output().dtype)) return std::nullopt;
  return slot;
}

absl::Status Graph::AddTensor(std::string name, const TensorSpec& spec) {
  const int id = static_cast<int>(tensors_.size());
  if (!name.empty() && !by_name_.emplace(name, id).second) {
    return Invalid("the name ", Quoted(name), " is taken by an earlier tensor");
  }
  tensors_.push_back({.name = std::move(name),
                      .spec = {.shape = spec.shape, .dtype = spec.dtype, .id = id},
                      .storage = id});
  return absl::OkStatus();
}

absl::Status Graph::AddInput(std::string name, const TensorSpec& spec, std::optional<Layout> layout,
                             Role role) {
  if (!nodes_.empty()) return Invalid("the input ", Quoted(name), " comes after a node");
  if (name.empty()) return Invalid("an input needs a name");
  RETURN_IF_ERROR(CheckShape(spec.shape, spec.dtype));
  RETURN_IF_ERROR(CheckGiven(layout.value_or(Layout()), spec.shape, mesh_));
  RETURN_IF_ERROR(AddTensor(std::move(name), spec));
  inputs_.push_back({.tensor = tensors_.back().spec.id, .layout = layout, .role = role});
  return absl::OkStatus();
}

absl::StatusOr<TensorSpec> Graph::Ref(std::string_view name) const {
  if (const auto found = by_name_.find(std::string(name)); found != by_name_.end()) {
    return tensors_[found->second].spec;
  }
  std::vector<std::string_view> names;
  names.reserve(tensors_.size());
  for (const GraphTensor& tensor : tensors_) names.push_back(tensor.name);
  return Invalid("no input or earlier result is named ", Quoted(name), DidYouMean(name, names));
}

absl::Status Graph::AddNode(Call call, const std::vector<std::optional<NamedResult>>& results,
                            std::vector<std::optional<Layout>> to) {
  const std::string& op = call.op().name;
  for (int slot = 0; slot < call.inputs().size(); ++slot) {
    const Slot& input = call.inputs()[slot];
    if (!input || (input->id >= 0 && input->id < tensors_.size())) continue;
    return Invalid(op, ": ", Quoted(call.SlotName(slot)), " is no tensor of the graph");
  }
  RETURN_IF_ERROR(Within(op, CheckWanted(call, to, mesh_)));
  call.NumberOutputs(static_cast<int>(tensors_.size()));
  RETURN_IF_ERROR(Within(op, AddResults(call, results)));
  TraceStorage(call);
  nodes_.push_back({.call = std::move(call), .to = std::move(to)});
  return absl::OkStatus();
}

// An undefined result takes up an id too, as in Call::NumberOutputs.
absl::Status Graph::AddResults(const Call& call,
                               const std::vector<std::optional<NamedResult>>& results) {
  if (!results.empty() && results.size() != call.outputs().size()) {
    return Invalid("expected ", Counted(call.outputs().size(), "result"), " in 'outputs', found ",
                   results.size());
  }
  for (int i = 0; i < call.outputs().size(); ++i) {
    const Slot& output = call.outputs()[i];
    const bool is_named = !results.empty() && results[i];
    if (is_named) RETURN_IF_ERROR(CheckRecord(*results[i], output));
    RETURN_IF_ERROR(AddTensor(is_named ? results[i]->name : "", output.value_or(TensorSpec())));
  }
  return absl::OkStatus();
}

void Graph::TraceStorage(const Call& call) {
  const auto input = [&](int slot) -> GraphTensor& { return tensors_[call.inputs()[slot]->id]; };
  if (const std::optional<int> slot = ViewedSlot(call)) {
    for (const Slot& output : call.outputs()) {
      if (output) tensors_[output->id].storage = input(*slot).storage;
    }
    // Reshaped in place, the argument's name stands for the result from here on.
    if (!call.writes().empty()) by_name_[input(*slot).name] = call.output().id;
    return;
  }
  for (const Write& write : call.writes()) {
    const int storage = input(write.input).storage;
    writers_[storage].push_back(static_cast<int>(nodes_.size()));
    if (write.output >= 0) tensors_[call.output(write.output).id].storage = storage;
  }
}

absl::Status Graph::AddOutput(std::string_view name, std::optional<Layout> layout,
                              std::optional<std::string_view> like, Role role) {
  ASSIGN_OR_RETURN(const TensorSpec tensor, Ref(name));
  RETURN_IF_ERROR(CheckGiven(layout.value_or(Layout()), tensor.shape, mesh_));
  GraphOutput output = {.tensor = tensor.id, .layout = layout, .role = role};
  if (like) {
    if (layout) return Invalid("an output takes 'placements' or 'like', not both");
    ASSIGN_OR_RETURN(const TensorSpec model, Within("like", Ref(*like)));
    if (model.id >= inputs_.size()) {
      return Invalid("'like' must name an input, but ", Quoted(*like), " is a node's result");
    }
    const Layout given = inputs_[model.id].layout.value_or(Layout());
    if (model.dims() != tensor.dims() || !CheckLayout(given, tensor.shape, mesh_).ok()) {
      return Invalid(Quoted(name), " is ", ToString(tensor), " and cannot be placed like ",
                     Quoted(*like), ", which is ", ToString(model));
    }
    output.like = model.id;
  }
  outputs_.push_back(output);
  return absl::OkStatus();
}

void Graph::ReplaceCall(int node, Call call) {
  call.NumberOutputs(nodes_[node].call.output().id);
  nodes_[node].call = std::move(call);
}

absl::Status Graph::SetMesh(Mesh mesh) {
  const auto check = [&](int tensor, std::optional<Layout> layout) {
    return Within(tensors_[tensor].name,
                  CheckGiven(layout.value_or(Layout()), tensors_[tensor].spec.shape, mesh));
  };
  for (const GraphInput& input : inputs_) RETURN_IF_ERROR(check(input.tensor, input.layout));
  for (const GraphNode& node : nodes_) RETURN_IF_ERROR(CheckWanted(node.call, node.to, mesh));
  for (const GraphOutput& output : outputs_) RETURN_IF_ERROR(check(output.tensor, output.layout));
  mesh_ = std::move(mesh);
  return absl::OkStatus();
}

absl::Span<const int> Graph::WritersOf(int tensor) const {
  const auto found = writers_.find(tensors_[tensor].storage);
  return found == writers_.end() ? absl::Span<const int>() : found->second;
}

bool Graph::FixesAny(absl::FunctionRef<bool(Layout)> is_such) const {
  const auto is_fixed_so = [&](std::optional<Layout> layout) { return layout && is_such(*layout); };
  return std::ranges::any_of(inputs(), is_fixed_so, &GraphInput::layout) ||
         std::ranges::any_of(outputs(), is_fixed_so, &GraphOutput::layout) ||
         std::ranges::any_of(nodes(), [&](const GraphNode& node) {
           return std::ranges::any_of(node.to, is_fixed_so);
         });
}

}  // namespace shardwise
