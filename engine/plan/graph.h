// A model as calls in the order that they run, with named tensors between them.
#ifndef SHARDWISE_ENGINE_PLAN_GRAPH_H_
#define SHARDWISE_ENGINE_PLAN_GRAPH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/op/call.h"

namespace shardwise {

enum class Role : uint8_t { kNone, kParameter, kBuffer, kLoss, kGradient, kBufferUpdate };

// What must be known of a tensor beyond its spec, whose id is its index in Graph::tensors().
struct GraphTensor {
  std::string name;
  TensorSpec spec;
  int storage =
      0;  // The first tensor that has this memory: itself, unless it is a view or a write.
};

struct GraphInput {
  int tensor = 0;
  std::optional<Layout> layout;  // Without one, the planner chooses.
  Role role = Role::kNone;
};

struct GraphNode {
  Call call;  // Each of its tensors has its index in Graph::tensors() as its id.
  // Empty, or for each result the layout that it must be moved to, if any.
  std::vector<std::optional<Layout>> to;
};

struct GraphOutput {
  int tensor = 0;
  std::optional<Layout> layout;
  std::optional<int> like;  // The input whose layout it must end in.
  Role role = Role::kNone;
};

// A result of a node, as its author records it.
struct NamedResult {
  std::string name;
  std::optional<Shape> shape;
  std::optional<DType> dtype;
};

// The input slot whose memory the call's results share without writing to it, if there is one.
std::optional<int> ViewedSlot(const Call& call);

// Built in order: inputs, nodes, outputs. Whatever it accepts is well formed.
class Graph {
 public:
  explicit Graph(Mesh mesh) : mesh_(std::move(mesh)) {}

  absl::Status AddInput(std::string name, const TensorSpec& spec, std::optional<Layout> layout = {},
                        Role role = Role::kNone);
  // The tensor of this name, to pass in a request.
  absl::StatusOr<TensorSpec> Ref(std::string_view name) const;
  // `call` takes its tensors from Ref. `results` has nothing for one that is undefined or unnamed,
  // and what it records must be what the op gives.
  absl::Status AddNode(Call call, const std::vector<std::optional<NamedResult>>& results,
                       std::vector<std::optional<Layout>> to = {});
  // With neither `layout` nor `like`, the output stays as its producer leaves it.
  absl::Status AddOutput(std::string_view name, std::optional<Layout> layout = {},
                         std::optional<std::string_view> like = {}, Role role = Role::kNone);

  // Puts `call`, whose tensors are from Ref and whose results are alike, in the place of a node's.
  // Neither may view or write a tensor.
  void ReplaceCall(int node, Call call);
  // For a graph that is made after another, whose output this is but for its tensor's id.
  void CopyOutput(const GraphOutput& output) { outputs_.push_back(output); }
  // The layouts that it was given must fit `mesh`, and are R on any further axes.
  absl::Status SetMesh(Mesh mesh);

  const Mesh& mesh() const { return mesh_; }
  // The inputs come first, in their order.
  const std::vector<GraphTensor>& tensors() const { return tensors_; }
  const std::vector<GraphInput>& inputs() const { return inputs_; }
  const std::vector<GraphNode>& nodes() const { return nodes_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }

  // The nodes, in order, that write to the memory of `tensor` under any of its names.
  absl::Span<const int> WritersOf(int tensor) const;
  // Whether an input, an output or a `to` is fixed in such a layout.
  bool FixesAny(absl::FunctionRef<bool(Layout)> is_such) const;

 private:
  absl::Status AddTensor(std::string name, const TensorSpec& spec);
  absl::Status AddResults(const Call& call, const std::vector<std::optional<NamedResult>>& results);
  void TraceStorage(const Call& call);

  Mesh mesh_;
  std::vector<GraphTensor> tensors_;
  std::vector<GraphInput> inputs_;
  std::vector<GraphNode> nodes_;
  std::vector<GraphOutput> outputs_;
  std::unordered_map<std::string, int> by_name_;
  std::unordered_map<int, std::vector<int>> writers_;  // By storage.
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_PLAN_GRAPH_H_
