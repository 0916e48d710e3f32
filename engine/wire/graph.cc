#include "engine/wire/graph.h"

#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/wire/decode.h"
#include "engine/wire/notation.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;
template <size_t N>
using Keys = std::array<std::string_view, N>;

constexpr Keys<11> kGraphKeys = {"mesh",   "inputs", "nodes", "outputs", "memory_limit", "device",
                                 "expect", "id",     "note",  "source",  "features"};
constexpr Keys<2> kDeviceKeys = {"flops", "memory_bandwidth"};
constexpr Keys<13> kInputKeys = {
    "name",         "shape",   "dtype",          "placements", "role",    "range",       "value",
    "dims_mapping", "partial", "partition_spec", "unreduced",  "reduced", "split_factor"};
constexpr Keys<10> kNodeKeys = {"op", "args",    "kwargs", "schema", "outputs",
                                "to", "inplace", "id",     "note",   "source"};
constexpr Keys<3> kResultKeys = {"name", "shape", "dtype"};
constexpr Keys<4> kOutputKeys = {"ref", "placements", "like", "role"};
constexpr Keys<1> kReferenceKeys = {"ref"};

absl::StatusOr<Mesh> Resized(const Mesh& original, const Mesh& wanted) {
  if (wanted.axes() != original.axes()) {
    return Invalid("the mesh in its place must have ", Counted(original.axes(), "axis", "axes"),
                   " too, found ", wanted.axes());
  }
  MeshOptions options = wanted.options();
  if (options.names.empty()) options.names = original.options().names;
  if (options.bandwidth.empty()) options.bandwidth = original.options().bandwidth;
  if (options.latency.empty()) options.latency = original.options().latency;
  options.load_factor = original.options().load_factor;
  if (!options.cluster) options.cluster = original.options().cluster;
  return Mesh::Create(std::move(options));
}

absl::StatusOr<Device> ReadDevice(Json json) {
  Device device;
  if (!json.is_given()) return device;
  ASSIGN_OR_RETURN(const auto members, json.Members(kDeviceKeys));
  for (const auto& [member, rate] :
       {std::pair(members[0], &device.flops), std::pair(members[1], &device.memory_bandwidth)}) {
    if (!member.is_given()) continue;
    ASSIGN_OR_RETURN(*rate, member.Float());
    if (!std::isfinite(*rate) || *rate < 1) return member.Expected("a finite number, 1 or more");
  }
  return device;
}

// `roles` are those that `words` stand for.
absl::StatusOr<Role> ReadRole(Json json, absl::Span<const std::string_view> words,
                              absl::Span<const Role> roles) {
  if (!json.is_given()) return Role::kNone;
  ASSIGN_OR_RETURN(const int index, json.OneOf(words));
  return roles[index];
}

class GraphReader {
 public:
  GraphReader(const Registry& registry, GraphDescription& read)
      : registry_(registry), graph_(read.graph), hints_(read.hints) {}

  absl::Status ReadAll(Json inputs, Json nodes, Json outputs) {
    RETURN_IF_ERROR(ReadEach(inputs, &GraphReader::ReadInput));
    RETURN_IF_ERROR(ReadEach(nodes, &GraphReader::ReadNode));
    return ReadEach(outputs, &GraphReader::ReadOutput);
  }

 private:
  absl::Status ReadEach(Json list, absl::Status (GraphReader::*read)(Json)) {
    if (list.is_given() && !list.is(Kind::kList)) return list.Expected("a list");
    for (const Json entry : list) RETURN_IF_ERROR((this->*read)(entry));
    return absl::OkStatus();
  }

  absl::Status ReadInput(Json json) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kInputKeys));
    const auto [name, shape, dtype, placements, role, range, value, dims_mapping, partial,
                partition_spec, unreduced, reduced, split_factor] = members;
    if (!name.exists()) return json.Missing("name");
    if (!shape.exists()) return json.Missing("shape");
    ASSIGN_OR_RETURN(const std::string_view text, name.String());
    ASSIGN_OR_RETURN(TensorSpec spec, ReadTensorSpec(shape, dtype));
    ASSIGN_OR_RETURN(const std::optional<Layout> layout,
                     ReadAnyLayout({placements, dims_mapping, partial, partition_spec, unreduced,
                                    reduced, split_factor},
                                   spec, graph_.mesh()));
    spec.layout = layout.value_or(Layout());
    ASSIGN_OR_RETURN(hints_.emplace_back(), ReadHint(range, value, spec));
    ASSIGN_OR_RETURN(const Role its_role,
                     ReadRole(role, {"parameter", "buffer"}, {Role::kParameter, Role::kBuffer}));
    return name.Locate(graph_.AddInput(std::string(text), spec, layout, its_role));
  }

  absl::StatusOr<TensorSpec> ReadName(Json json) const {
    ASSIGN_OR_RETURN(const std::string_view name, json.String());
    return json.Locate(graph_.Ref(name));
  }

  absl::StatusOr<TensorSpec> ReadReference(Json json) const {
    if (!json.Find("ref").exists()) {
      return json.Error(R"(a graph's tensors are written {"ref": NAME}; declare it in 'inputs')");
    }
    ASSIGN_OR_RETURN(const auto members, json.Members(kReferenceKeys));
    return ReadName(members[0]);
  }

  // `declared` gets the result for an op that cannot infer its own, if its shape is recorded.
  static absl::StatusOr<std::optional<NamedResult>> ReadResult(Json json,
                                                               std::vector<Slot>& declared) {
    if (!json.is_given()) {
      declared.emplace_back();
      return std::nullopt;
    }
    ASSIGN_OR_RETURN(const auto members, json.Members(kResultKeys));
    const auto [name, shape, dtype] = members;
    NamedResult result;
    if (!name.exists()) return json.Missing("name");
    ASSIGN_OR_RETURN(result.name, name.String());
    if (dtype.is_given()) {
      ASSIGN_OR_RETURN(const std::string_view text, dtype.String());
      ASSIGN_OR_RETURN(result.dtype, dtype.Locate(ParseDType(text)));
    }
    if (shape.is_given()) {
      ASSIGN_OR_RETURN(declared.emplace_back(), ReadTensorSpec(shape, dtype));
      result.shape = declared.back()->shape;
    }
    return result;
  }

  absl::Status ReadNode(Json json) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kNodeKeys));
    const auto [op, args, kwargs, schema, outputs, to, inplace, id, note, source] = members;
    if (!op.exists()) return json.Missing("op");
    if (inplace.is_given() && !inplace.OneOf({"keep"}).ok()) {
      return inplace.Expected("'keep', since in a graph a written tensor keeps its placements");
    }
    if (outputs.is_given() && !outputs.is(Kind::kList)) return outputs.Expected("a list");
    std::vector<std::optional<NamedResult>> results;
    std::vector<Slot> declared;
    for (const Json entry : outputs) {
      ASSIGN_OR_RETURN(results.emplace_back(), ReadResult(entry, declared));
    }
    if (declared.size() != results.size()) declared.clear();
    const auto read_tensor = [&](Json tensor) { return ReadReference(tensor); };
    ASSIGN_OR_RETURN(Call call, ReadCall(registry_, {op, args, kwargs, schema}, read_tensor,
                                         std::move(declared)));
    Targets targets;
    if (to.is_given()) {
      ASSIGN_OR_RETURN(targets, ReadTargets(to, call.outputs(), graph_.mesh()));
    }
    return (outputs.exists() ? outputs : json)
        .Locate(graph_.AddNode(std::move(call), results, std::move(targets)));
  }

  absl::Status ReadOutput(Json json) {
    ASSIGN_OR_RETURN(const auto members, json.Members(kOutputKeys));
    const auto [ref, placements, like, role] = members;
    if (!ref.exists()) return json.Missing("ref");
    ASSIGN_OR_RETURN(const TensorSpec tensor, ReadName(ref));
    std::optional<Layout> layout;
    if (placements.is_given()) {
      ASSIGN_OR_RETURN(layout, ReadPlacements(placements, tensor, graph_.mesh()));
    }
    std::optional<std::string_view> model;
    if (like.is_given()) {
      ASSIGN_OR_RETURN(model, like.String());
    }
    ASSIGN_OR_RETURN(const Role its_role,
                     ReadRole(role, {"loss", "gradient", "buffer_update"},
                              {Role::kLoss, Role::kGradient, Role::kBufferUpdate}));
    return json.Locate(graph_.AddOutput(ref.node().text, layout, model, its_role));
  }

  const Registry& registry_;
  Graph& graph_;
  std::vector<Domain>& hints_;
};

}  // namespace

bool DescribesGraph(Json json) { return !json.Find("op").exists() && json.Find("nodes").exists(); }

absl::StatusOr<GraphDescription> ReadGraphDescription(const Registry& registry, Json json,
                                                      const std::optional<Mesh>& mesh) {
  if (json.Find("op").exists()) return json.Error("expected a graph, found an op's description");
  if (json.Find("problem").exists()) {
    return json.Error("expected a graph, found a contest problem; pass it with --iopddl");
  }
  ASSIGN_OR_RETURN(const auto members, json.Members(kGraphKeys));
  const auto [mesh_json, inputs, nodes, outputs, limit, device, expect, id, note, source,
              features] = members;
  if (!mesh_json.exists()) return json.Missing("mesh");
  if (!nodes.exists()) return json.Missing("nodes");
  ASSIGN_OR_RETURN(Mesh its_mesh, ReadMesh(mesh_json));
  if (its_mesh.routing() != nullptr) {
    return mesh_json.Error("a graph's mesh takes no 'routing', for its ops give each layer's");
  }
  if (mesh) {
    ASSIGN_OR_RETURN(its_mesh, mesh_json.Locate(Resized(its_mesh, *mesh)));
  }
  GraphDescription read = {.graph = Graph(std::move(its_mesh))};
  ASSIGN_OR_RETURN(read.device, ReadDevice(device));
  ASSIGN_OR_RETURN(read.features, ReadFeatures(features));
  if (limit.is_given()) {
    ASSIGN_OR_RETURN(read.memory_limit, limit.Int());
    if (*read.memory_limit < 0) return limit.Expected("0 bytes or more");
  }
  RETURN_IF_ERROR(GraphReader(registry, read).ReadAll(inputs, nodes, outputs));
  return read;
}

}  // namespace shardwise
